from pathlib import Path

import pytest

from workflows.formats import jsub, jsub_xml
from workflows.models import Job, Subscription, Workflow

pytestmark = pytest.mark.once
HEAD = "PROJECT: optics\nTRACK: debug\n"
# What follows it is on line 4.
TEXT = HEAD + "COMMAND: fit\n"
COMMAND = "<Command>fit</Command>"
JOB = f"<Job>{COMMAND}</Job>"


def request(*lines):
    """The first of the lines is line 2."""
    return "\n".join(["<Request>", *lines, "</Request>\n"])


def one_job(element):
    return request(f"<Job>{COMMAND}", element, "</Job>")


def write(content):
    Path("jobs.jsub").write_bytes(content if isinstance(content, bytes) else content.encode())


def add(swif, content, flags=""):
    write(content)
    return swif(f"add-jsub w -script jobs.jsub {flags}")


def load(swif, content):
    """Add the file, and return what show-job says of each job, under shorter keys."""
    jobs = []
    for name in dict.fromkeys(job["name"] for job in add(swif, content, "-display json").json):
        shown = swif.job(name)
        jobs += shown if isinstance(shown, list) else [shown]
    return [
        {
            "name": job["job_name"],
            **{key.removeprefix("site_job_"): value for key, value in job.items() if key.startswith("site_job_")},
            "inputs": {each["local"]: each["remote"].removeprefix("file:jlab:") for each in job.get("inputs", [])},
            "outputs": {each["local"]: each["remote"] for each in job.get("outputs", [])},
        }
        for job in jobs
    ]


def refusal(swif, content, flags=""):
    write(content)
    message = swif.refusal(f"add-jsub w -script jobs.jsub {flags}")
    assert (Workflow.objects.count(), Job.objects.count(), Subscription.objects.count()) == (0, 0, 0)
    return message


def short(value):
    return ascii(value)[-40:]


FULL_TEXT = """\
PROJECT: optics
TRACK: debug
JOBNAME: étalon
OS: el9
NODE_TAG: fast
CPU: 4
MEMORY: 2.5 GB
DISK_SPACE: 300 MB
TIME: 90
COMMAND: fit 'côté # 1'
OPTIONS: --quick
SINGLE_JOB
INPUT_FILES: /raw/été.dat
/mss/raw/b.dat
OUTPUT_DATA: fit.txt
OUTPUT_TEMPLATE: /out/résumé.txt
"""
FULL_XML = request(
    '<Project name="optics"/><Track name="debug"/><Name name="étalon"/><OS name="el9"/><NodeTag name="fast"/>',
    '<CPU core="4"/><Memory space="2.5" unit="GB"/><DiskSpace space="300" unit="MB"/>',
    '<TimeLimit time="1.5" unit="hours"/>',
    "<Job>",
    "<Command>",
    "fit 'côté # 1' --quick",
    "</Command>",
    '<Input src="/raw/été.dat" copyOption="link"/><Input src="mss:/mss/raw/b.dat" dest="b.dat"/>',
    '<Output src="fit.txt" dest="file:/out/résumé.txt"/>',
    "</Job>",
)
FULL_JOB = {
    **{"name": "étalon", "account": "optics", "partition": "debug", "constraint": "el9,fast", "cpu_cores": 4},
    **{"ram_bytes": 2_500_000_000, "disk_bytes": 300_000_000, "time_secs": 5400, "command": "fit 'côté # 1' --quick"},
    "inputs": {"été.dat": "/raw/été.dat", "b.dat": "mss:/mss/raw/b.dat"},
    "outputs": {"fit.txt": "/out/résumé.txt"},
}
DECLARATION = '<?xml version="1.0" encoding="{}"?>\n'
SAVED = {
    "clean text": FULL_TEXT,
    "text from Windows": "\ufeff" + FULL_TEXT.replace("\n", "\r\n"),
    "text with CR alone": FULL_TEXT.replace("\n", "\r"),
    "text joined from two files": FULL_TEXT.replace("OPTIONS", "\ufeffOPTIONS"),
    "text with blank lines and indents": "\n" + FULL_TEXT.replace("\n", " \n\n\t"),
    "text with remarks": "# Zoë's\n" + FULL_TEXT.replace("\n", "  # it's so: yes\n# CPU: 9\n"),
    "text with keys in another case": FULL_TEXT.replace("MEMORY", "Memory").replace("SINGLE_JOB", "single_job"),
    "text without blanks after colons": FULL_TEXT.replace(": ", ":").rstrip(),
    "text with backslashes in a list": FULL_TEXT.replace("été.dat", "été.dat \\"),
    "clean XML": FULL_XML,
    "XML from Windows": "\ufeff" + FULL_XML.replace("\n", "\r\n"),
    "XML after blank lines": "\n \n" + DECLARATION.format("UTF-8") + FULL_XML,
    "XML with comments": "<!-- Zoë's -->" + FULL_XML.replace("/>", "/><!-- <CPU/> -->"),
    "XML in Latin-1": (DECLARATION.format("ISO-8859-1") + FULL_XML).encode("latin-1"),
    "XML in UTF-16": (DECLARATION.format("UTF-16") + FULL_XML).encode("utf-16"),
}


@pytest.mark.parametrize("form", SAVED)
def test_every_setting_arrives_however_the_file_was_saved(swif, form):
    assert load(swif, SAVED[form]) == [FULL_JOB]


def test_the_least_file_makes_a_suspended_workflow_with_a_job_of_one_day(swif):
    job = {"name": "w-1", "command": "fit", "account": "optics", "partition": "debug", "time_secs": 86400}
    assert load(swif, TEXT) == [job | {"inputs": {}, "outputs": {}}]
    assert swif.summary()["workflow_suspended"] == 1


@pytest.mark.parametrize(
    ("lines", "command"),
    [
        ("COMMAND: a $# b#c \\# # remark", "a $# b#c \\#"),
        ("COMMAND: cd /x\n  time fit\nOPTIONS: -a \\\n  -b", "cd /x\n  time fit -a -b"),
        ("COMMAND: go.sh 1\nOTHER_FILES: /bin/go.sh", "./go.sh 1"),
        ("COMMAND: /home/go.sh 1\nCOMMAND_COPY", "./go.sh 1"),
        ("COMMAND: /home/go.sh 1\nCOMMAND_COPY: false", "/home/go.sh 1"),
    ],
)
def test_the_command_is_put_together(swif, lines, command):
    assert load(swif, HEAD + lines)[0]["command"] == command


def test_each_input_file_gets_a_job_with_the_other_files(swif, tmp_path):
    jobs = load(swif, TEXT + "JOBNAME: n\nINPUT_FILES: /raw/a b\nINPUT_DATA: in\nOTHER_FILES:\n/etc/map")
    assert [(job["name"], job["inputs"]) for job in jobs] == [
        ("n-a", {"in": "/raw/a", "map": "/etc/map"}),
        ("n-b", {"in": f"{tmp_path}/b", "map": "/etc/map"}),
    ]


def test_jobs_are_numbered_if_their_files_have_one_name(swif):
    assert [job["name"] for job in load(swif, TEXT + "JOBNAME: n\nINPUT_FILES: /1/a /2/a")] == ["n-1", "n-2"]


@pytest.mark.parametrize(
    ("lines", "outputs"),
    [
        ("OUTPUT_DATA: x\nOUTPUT_TEMPLATE: /o/*.x", {"x": "/o/a.dat.x"}),
        ("OUTPUT_DATA: x y\nOUTPUT_TEMPLATE: /o/@INPUT_DATA@-@OUTPUT_DATA@", {"x": "/o/a.dat-x", "y": "/o/a.dat-y"}),
        ("OUTPUT_DATA: x\nOUTPUT_TEMPLATE: /1\nOUTPUT_DATA: y\nOUTPUT_TEMPLATE: /2\nTOWORK", {"x": "/1", "y": "/2"}),
        ("OUTPUT_DATA: x\nOUTPUT_DATA: y\nOUTPUT_TEMPLATE: /o/", {"x": "/o/", "y": "/o/"}),
        ("OUTPUT_DATA: *.root\nOUTPUT_TEMPLATE: /o/@OUTPUT_DATA@", {"match:*.root": "/o/"}),
        ("OUTPUT_TEMPLATE: /o/", {"match:*": "/o/"}),
        ("OUTPUT_TEMPLATE: /o/x", {"x": "/o/x"}),
    ],
)
def test_a_template_says_where_outputs_go(swif, lines, outputs):
    assert load(swif, TEXT + "INPUT_FILES: /raw/a.dat\n" + lines)[0]["outputs"] == outputs


def test_a_job_overrides_the_settings_of_its_request_and_adds_to_its_files(swif):
    content = request(
        '<Job><Name name="own"/><CPU core="8"/><Input src="/raw/a" dest="sub/"/><Stderr dest="/logs/e"/></Job>',
        '<Job><Command><![CDATA[a < b && c]]> &amp; d</Command><Stdout dest="/logs/o"/></Job>',
        f'<Name name="all"/><CPU core="2"/><TimeLimit time="5"/><Input src="/etc/map"/>{COMMAND}',
    )
    shared = {"time_secs": 300, "outputs": {}}
    assert load(swif, content) == [
        {"name": "own", "cpu_cores": 8, "command": "fit", "stderr": "/logs/e", **shared}
        | {"inputs": {"map": "/etc/map", "sub/a": "/raw/a"}},
        {"name": "all", "cpu_cores": 2, "command": "a < b && c & d", "stdout": "/logs/o", **shared}
        | {"inputs": {"map": "/etc/map"}},
    ]


def test_nested_loops_make_a_job_for_each_pair_of_items(swif):
    content = request(
        '<List name="run">07 # cold\n\n08</List><List name="arm">l r</List>',
        '<Variable name="stem" value="${run}${arm}"/><Name name="fit_${stem}"/>',
        '<ForEach list="run"><ForEach list="arm"><Job>',
        '<Command>fit ${stem} ${HOME}</Command><Output src="x" dest="/o/${stem}"/>',
        "</Job></ForEach></ForEach>",
    )
    assert [(job["name"], job["command"], job["outputs"]) for job in load(swif, content)] == [
        (f"fit_{stem}", f"fit {stem} ${{HOME}}", {"x": f"/o/{stem}"}) for stem in ("07l", "07r", "08l", "08r")
    ]


def test_a_loop_inside_a_job_repeats_its_files(swif):
    content = request(
        '<List name="part">a b</List><Variable name="from" value="/old"/>',
        '<Job><Variable name="from" value="/raw"/><Command>merge ${part}</Command>',
        '<ForEach list="part"><Input src="${from}/${part}"/></ForEach></Job>',
    )
    [job] = load(swif, content)
    assert (job["command"], job["inputs"]) == ("merge a b", {"a": "/raw/a", "b": "/raw/b"})


@pytest.mark.parametrize("content", [FULL_TEXT, FULL_XML], ids=["text", "XML"])
def test_the_site_says_what_project_track_and_os_are_called(swif, site, content):
    site.projects, site.tracks, site.features = {"*": "physics"}, {"debug": "short", "*": "long"}, {"el9": ""}
    site.save()
    [job] = load(swif, content)
    assert (job["account"], job["partition"], job["constraint"]) == ("physics", "short", "fast")


@pytest.mark.parametrize("staging", ["OTHER_FILES: shout.sh", "COMMAND_COPY"])
def test_a_staged_script_runs_on_each_input_and_its_output_is_delivered(swif, cluster, staging):
    Path("shout.sh").write_text('#!/bin/sh\n{ echo "$1"; tr a-z A-Z <in; } >out\n')
    Path("shout.sh").chmod(0o755)
    Path("a").write_text("one")
    Path("b").write_text("two")
    files = "INPUT_FILES: a b\nINPUT_DATA: in\nOUTPUT_DATA: out\nOUTPUT_TEMPLATE: results/*.txt\n"
    add(swif, f"{HEAD}JOBNAME: n\nCOMMAND: shout.sh\nOPTIONS: 'é #1'\n{files}{staging}")
    swif.run()
    assert swif.progress() == {"n-a": "done", "n-b": "done"}
    results = {path.name: path.read_text() for path in Path("results").iterdir()}
    assert results == {"a.txt": "é #1\nONE", "b.txt": "é #1\nTWO"}
    assert {(job.request.account, job.request.partition) for job in cluster.jobs} == {("optics", "debug")}


def test_a_script_that_is_not_executable_fails_and_says_so(swif):
    Path("go.sh").write_text("#!/bin/sh\n")
    add(swif, request('<Job><Command>go.sh</Command><Input src="go.sh"/><Stderr dest="log"/></Job>'))
    swif.run()
    assert swif.progress() == {"w-1": "SLURM_FAILED"}
    assert "./go.sh: Permission denied" in Path("log").read_text()


def test_names_and_paths_are_not_read_by_a_shell(swif):
    name = "$(echo) `echo`; it's %s"
    Path(name).write_text("data\n")
    command = '<Command>{ cat in; echo "$SWIF_JOB_NAME"; } > out</Command>'
    files = f'<Input src="{name}" dest="in"/><Output src="out" dest="{name}.out"/>'
    add(swif, request(f'<Job><Name name="{name}"/>{command}{files}</Job>'))
    swif.run()
    assert Path(f"{name}.out").read_text() == f"data\n{name}\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT + "MAIL: ann@example.org, bo\nann@example.org",
        request(
            '<Email email="ann@example.org" request="false" job="true"/>',
            '<Email email="cy@example.org" request="false" job="false"/>',
            f'<Job>{COMMAND}<Email email="bo"/></Job>',
        ),
    ],
    ids=["text", "XML"],
)
def test_addresses_are_told_when_the_workflow_is_done_or_stalled(swif, settings, content):
    settings.SWIF_MAIL_DOMAIN = "example.net"
    add(swif, content)
    add(swif, content)
    assert sorted(Subscription.objects.values_list("email", "occasion")) == [
        (email, occasion) for email in ("ann@example.org", "bo@example.net") for occasion in ("done", "stalled")
    ]


def test_a_dry_run_names_the_jobs_and_leaves_nothing(swif):
    shown = add(swif, TEXT + "JOBNAME: n\nINPUT_FILES: a b\nMAIL: ann@example.org", "-dry-run").out
    assert shown.split() == ["Would", "add", "2", "jobs", "n-a", "n-b"]
    assert (Workflow.objects.count(), Job.objects.count(), Subscription.objects.count()) == (0, 0, 0)


def test_unique_adds_only_the_names_that_are_new(swif):
    first = add(swif, TEXT + "JOBNAME: n\nINPUT_FILES: a b", "-display json").json
    second = add(swif, TEXT + "JOBNAME: n\nINPUT_FILES: b c", "-unique -display json").json
    assert second[0] == first[1] | {"skipped": "a job of this name exists"}
    assert sorted(Job.objects.values_list("name", flat=True)) == ["n-a", "n-b", "n-c"]


def test_unique_needs_names(swif):
    assert "-unique needs a name for each job" in refusal(swif, TEXT, "-unique")


def test_a_bad_file_leaves_an_existing_workflow_as_it_was(swif):
    swif.add("old")
    write(TEXT + "INPUT_FILES: a b\nMAIL: ann@example.org nobody@")
    assert "'nobody@' is not an e-mail address" in swif.refusal("add-jsub w -script jobs.jsub")
    assert (list(swif.progress()), swif.summary()["jobs"], Subscription.objects.count()) == (["old"], 1, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n", "the file is empty"),
        ("PROJECT: optics\nTRACK:", "the file gives no TRACK and no COMMAND"),
        ((TEXT + "JOBNAME: é").encode("latin-1"), "line 4: the file is not text in UTF-8"),
        (TEXT + "OS: \0", "line 4: the file is not text in UTF-8"),
        (TEXT + "MEMROY: 1 GB", "line 4: unknown key 'MEMROY'; did you mean MEMORY?"),
        (TEXT + "disk space: 1 GB", "line 4: unknown key 'disk space'; did you mean DISK_SPACE?"),
        (TEXT + "SINGLEJOB", "line 4: unknown key 'SINGLEJOB'; did you mean SINGLE_JOB?"),
        (TEXT + "CPU=2", "line 4: CPU must be followed by a colon"),
        (TEXT + "INPUT_FILES: a\ntime 20", "line 5: time must be followed by a colon"),
        (TEXT + "OS: el9\nel8", "line 5: expected KEY: value, not 'el8'"),
        (TEXT + "TRACK: other", "line 4: TRACK: already has another value, on line 2"),
        (TEXT + "MEMORY: 2,5 GB", "line 4: MEMORY: must be a number with MB or GB"),
        (TEXT + "MEMORY: 2000", "line 4: MEMORY: must be a number with MB or GB"),
        (TEXT + "TIME: 01:30", "line 4: TIME: must be a number of minutes or hours"),
        (TEXT + "TIME: 99999999999", "line 4: TIME: '99999999999' is too large"),
        (TEXT + "SINGLE_JOB: maybe", "line 4: SINGLE_JOB: must be true or false"),
        (TEXT + "INPUT_FILES: a\n/raw/*", "line 5: INPUT_FILES: '/raw/*': wildcards are not expanded"),
        (TEXT + "INPUT_FILES: a, b", "line 4: INPUT_FILES: 'a,': write paths without quotes or commas"),
        (TEXT + "INPUT_FILES: a\n~/b", "line 5: inputs: remote: '~/b': ~ is not expanded"),
        (TEXT + "INPUT_FILES: a b\nINPUT_DATA: in\nSINGLE_JOB", "line 5: INPUT_DATA: cannot name all 2"),
        (TEXT + "OUTPUT_DATA: x", "line 4: OUTPUT_DATA: no OUTPUT_TEMPLATE follows"),
        (TEXT + "OUTPUT_DATA: 'x y'\nOUTPUT_TEMPLATE: /o/", 'line 4: OUTPUT_DATA: "\'x": write paths without quotes'),
        (TEXT + "OUTPUT_DATA: x y\nOUTPUT_TEMPLATE: /o", "line 5: OUTPUT_TEMPLATE: 'x' and 'y' would both become"),
        (TEXT + "OUTPUT_DATA: *.x\nOUTPUT_TEMPLATE: /o", "line 5: OUTPUT_TEMPLATE: the files that match '*.x' cannot"),
        (TEXT + "OUTPUT_DATA: ../x\nOUTPUT_TEMPLATE: /o", "'../x' must name something inside the job's directory"),
        (TEXT + "OUTPUT_TEMPLATE: /o/*", "line 4: OUTPUT_TEMPLATE: * stands for the name of the job's one input"),
        (TEXT + "OUTPUT_TEMPLATE: /o/@OUTPUT@", "line 4: OUTPUT_TEMPLATE: unknown placeholder '@OUTPUT@'"),
        (TEXT + "INPUT_FILES: a b\nOUTPUT_TEMPLATE: /o/x", "line 5: OUTPUT_TEMPLATE: several jobs would write '/o/x'"),
    ],
    ids=short,
)
def test_bad_text_names_the_cause_and_adds_nothing(swif, content, cause):
    assert cause in refusal(swif, content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('<!DOCTYPE Request [<!ENTITY a "b">]>' + request(JOB), "line 1: a DTD (<!DOCTYPE ...>) is not allowed"),
        ('\n<!DOCTYPE Request SYSTEM "own.dtd">' + request(JOB), "line 2: a DTD"),
        (f"\n{request(JOB)}<!-- é -->".encode("cp1252"), "the file is not valid UTF-8; save it as UTF-8, or declare"),
        (DECLARATION.format("klingon") + request(JOB), "the encoding that the file declares is not supported"),
        (request(JOB, "<Job>"), "line 4: the file is not valid XML: mismatched tag in the <Job> of line 3"),
        (request("<Job><Command>a && b</Command></Job>"), "of line 2; a command that holds & or < belongs in"),
        (JOB, "line 1: <Job>: must be inside a <Request>"),
        (request(COMMAND), "line 1: <Request>: holds no <Job>"),
        (request(JOB, "<Job/>"), "line 3: <Job>: has no <Command>"),
        (one_job(JOB), "line 3: <Job>: cannot be inside <Job>"),
        (one_job("stray"), "line 3: <Job> cannot hold text, such as 'stray'"),
        (one_job("<memory/>"), "line 3: unknown element 'memory'; did you mean Memory?"),
        (one_job('<CPU cores="2"/>'), "line 3: <CPU>: unknown attribute 'cores'; did you mean core?"),
        (one_job('<CPU core="0"/>'), "line 3: <CPU>: must be between 1"),
        (one_job('<Memory space="2"/>'), "line 3: <Memory>: the attribute unit is missing"),
        (one_job("<Command>other</Command>"), "line 3: <Command>: already has another value, on line 2"),
        (one_job('<Input src="/a" copyOption="move"/>'), "line 3: <Input>: copyOption: must be copy or link"),
        (one_job('<Input src="/1/a"/><Input src="/2/a"/>'), "line 2: inputs: two different files are both called 'a'"),
        (one_job('<Stdout dest="/logs/${USER}"/>'), "line 3: <Stdout>: unknown variable 'USER'"),
        (
            one_job('<Variable name="run" value="7"/><Output src="x" dest="/o/${runs}"/>'),
            "line 3: <Output>: unknown variable 'runs'; did you mean run?",
        ),
        (one_job('<Variable name="a" value="${a}"/><Name name="${a}"/>'), "line 3: <Variable>: 'a' refers to itself"),
        (request(f'<ForEach list="a">{JOB}</ForEach>'), "line 2: <ForEach>: unknown list 'a'"),
        (request(f'<List name="a"/><ForEach list="a">{JOB}</ForEach>'), "makes no job, since its lists are empty"),
        (one_job('<ForEach list="a"><CPU core="1"/></ForEach>'), "line 3: <CPU>: cannot be repeated"),
        (
            request('<List name="a">x ~</List>', f'<ForEach list="a">{JOB}</ForEach>', '<Input src="${a}"/>'),
            "line 3 for '~': inputs: remote: '~': ~ is not expanded",
        ),
    ],
    ids=short,
)
def test_bad_xml_names_the_cause_and_adds_nothing(swif, content, cause):
    assert cause in refusal(swif, content)


def loops(depth, inside, items=1000):
    numbers = " ".join(map(str, range(items)))
    lists = "".join(f'<List name="l{level}">{numbers}</List>' for level in range(depth))
    return lists + "".join(f'<ForEach list="l{level}">' for level in range(depth)) + inside + "</ForEach>" * depth


def chain(length, copies):
    """Each variable holds that many copies of the one before."""
    links = (f'<Variable name="v{n + 1}" value="{f"${{v{n}}}" * copies}"/>' for n in range(length))
    return request('<Variable name="v0" value="x"/>', *links, f"<Job><Command>${{v{length}}}</Command></Job>")


TOO_MUCH = {
    "the file has more than 500000 lines": lambda: TEXT + "\n" * 500_000,
    "<Job>: is nested more than 32 deep": lambda: request(loops(31, JOB, items=1)),
    "<Job>: the file makes more than 100000 jobs": lambda: request(loops(2, JOB)),
    "<Input>: the jobs have more than 1000000 inputs and outputs": lambda: one_job(
        loops(2, '<Input src="/a"/>', items=1001)
    ),
    "<ForEach>: the file takes more than 10000000 steps": lambda: one_job(loops(3, "", items=300)),
    "<Command>: the file expands to more than 200000000 characters": lambda: chain(4, copies=250),
    "variables refer to one another more than 32 deep": lambda: chain(40, copies=1),
    "the jobs have more than 1000000 inputs": lambda: f"{TEXT}INPUT_FILES:{' a' * 1001}\nOTHER_FILES:{' b' * 1000}",
    "line 4: MAIL: there are more than 50 addresses": lambda: TEXT + "MAIL:" + "".join(f" u{n}" for n in range(51)),
    "line 3: COMMAND: is longer than 1000000 characters": lambda: HEAD + "COMMAND:" + "x" * 1_000_001,
}


@pytest.mark.parametrize("cause", TOO_MUCH)
def test_a_file_that_is_too_much_is_refused_with_the_limit(swif, cause):
    assert cause in refusal(swif, TOO_MUCH[cause]())


@pytest.mark.parametrize(
    ("module", "limit", "most", "content", "cause"),
    [
        (jsub, "MAX_BYTES", 10**6 + 1, TEXT.ljust(10**6 + 1, "#"), "the file is larger than 1 MB"),
        (jsub, "MAX_JOBS", 2, TEXT + "INPUT_FILES: a b", "makes more than 1 jobs"),
        (jsub, "MAX_JOBS", 4, request(loops(2, JOB, items=2)), "makes more than 3 jobs"),
        (jsub_xml, "MAX_ELEMENTS", 3, request(JOB), "has more than 2 elements"),
    ],
    ids=["bytes", "jobs in text", "jobs in XML", "elements"],
)
def test_a_file_may_reach_a_limit_but_not_pass_it(swif, monkeypatch, module, limit, most, content, cause):
    monkeypatch.setattr(module, limit, most - 1)
    assert cause in refusal(swif, content)
    monkeypatch.setattr(module, limit, most)
    assert {job["command"] for job in load(swif, content)} == {"fit"}
