"""Command lines, and the output that users' scripts parse."""

import re
import shlex
import socket
import subprocess
import sys

import pytest

from swifsite.client import swif2, units
from swifsite.client.swif2.add_job import job_from
from swifsite.client.swif2.job_actions import selector_from


def parse(line):
    name, *words = shlex.split(line)
    return swif2.find_command(name).parse(words)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("2GB", 2e9),
        ("4gb", 4e9),
        ("20G", 20e9),
        ("1500MB", 15e8),
        ("1TB", 1e12),
        ("25", 25),
        ("3kilo", 3e3),
        ("1.1g", 11e8),
        ("1GiB", 2**30),
    ],
)
def test_sizes_are_decimal(text, size):
    assert units.size(text) == size


@pytest.mark.parametrize(
    "text", ["14400", "14400s", "240m", "240min", "240minutes", "4h", "4hrs", "4hours", "04:00:00"]
)
def test_times(text):
    assert units.seconds(text) == 14400


@pytest.mark.parametrize(
    ("line", "job"),
    [
        ("add-job -workflow w -os el9 /bin/tcsh -f x", {"os": "el9", "command": ["/bin/tcsh", "-f", "x"]}),
        ("add-job -name n w -phase -1 -- -odd", {"name": "n", "phase": -1, "command": ["-odd"]}),
        ("add-job w -sbatch -C knl --qos=x :: run", {"batch_flags": ["-C", "knl", "--qos=x"], "command": ["run"]}),
        (
            "add-job w -disk-scratch 1k run -help",
            {"disk_bytes": 1000, "disk_bytes_type": "scratch", "command": ["run", "-help"]},
        ),
    ],
)
def test_add_job_lines(line, job):
    assert (parse(line)["workflow"], job_from(parse(line))) == ("w", job)


@pytest.mark.parametrize(
    ("line", "selector"),
    [
        ("retry-jobs w 5 6", {"ids": [5, 6], "names": []}),
        ("modify-jobs w -names -ram set 3 7 b", {"ids": [], "names": ["7", "b"]}),
        ("bless-jobs w b", {"ids": [], "names": ["b"]}),
        ("retry-jobs -problems A B -workflow w", {"problems": ["A", "B"], "ids": [], "names": []}),
        ("abandon-jobs w -problems slurm_failed fit 7", {"problems": ["SLURM_FAILED"], "ids": [7], "names": ["fit"]}),
        ("retry-jobs -problems SWIF-SYSTEM-ERROR w", {"problems": ["SWIF-SYSTEM-ERROR"], "ids": [], "names": []}),
        ("retry-jobs w --problems", {"problems": [], "ids": [], "names": []}),
        ("abandon-jobs w -names -regexp .*", {"patterns": [".*"]}),
    ],
)
def test_selectors(line, selector):
    assert (parse(line)["workflow"], selector_from(parse(line))) == ("w", selector)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("list-jobs", "is not a valid swif command"),
        ("add-job w -rm 1GB true", "unknown flag -rm for add-job; did you mean -ram?"),
        ("add-job w -ram 4XB true", "-ram: unknown unit 'xb'"),
        ("add-job w -time soon true", "is not a time"),
        ("add-job w -cores -2 true", "must be between 1"),
        ("add-job w -input one", "-input needs LOCAL REMOTE"),
        ("add-job w -sbatch -C knl true", "must end with ::"),
        ("add-job w -name -ram 2GB true", "-name needs NAME, not -ram"),
        ("add-job w -output a ~/x true", "~ is not expanded"),
        ("add-job w -output a x -output b x true", "two different outputs"),
        ("add-job w -ram 2 GB true", "as one word, such as 2GB"),
        ("add-job w \N{EN DASH}ram 2GB true", "does not begin with a plain dash"),
        ("add-job w -input a -output b /c true", "-input needs LOCAL REMOTE, not -output"),
        ("add-job w", "needs a command"),
        ("add-job nothing true", "no workflow named nothing"),
        ("create w", "a workflow named w already exists"),
        ("create x -site moon", "unknown site moon"),
        ("create x -max-concurrent -1", "max_concurrent: "),
        ("create x y", "unexpected word 'y'"),
        ("status", "needs a workflow"),
        ("status ' '", "no workflow named"),
        ("status w -display pdf", "'pdf' is not"),
        ("status w -user nobody", "nobody has no workflow named w"),
        ("show-job w -name x", "no job named x"),
        ("show-job w -id 987654", "no job with id 987654"),
        ("modify-jobs w -ram double 2", "expected add, mult or set"),
        ("modify-jobs w", "say what to change"),
        ("import -file nothing.json", "nothing.json: No such file"),
    ],
)
def test_bad_input_is_one_line_that_names_the_cause(swif, line, cause):
    swif("create w")
    assert cause in swif.refusal(line)
    assert (swif.summary()["jobs"], len(swif("list -display json").json)) == (0, 1)


@pytest.mark.parametrize("command", list(swif2.commands()), ids=lambda command: command.name)
def test_each_command_has_help_whose_examples_parse(command, capsys):
    assert swif2.run([command.name, "-help"]) == 0
    examples = capsys.readouterr().out.split("example: swif2 ")[1:]
    assert {"help" in parse(example) for example in examples} == {False}


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("create -workflow w -site-name s -maxconcurrent 9", {"site": "s", "max_concurrent": 9}),
        ("create w -site s -site-storage s:m1", {"site": "s", "site_storage": "s:m1"}),
        ("run w -errorlimit none -joblimit 2", {"max_problems": None, "joblimit": 2}),
        ("cancel --delete -workflow w", {"delete": True}),
        ("status -user u -display json -workflow w", {"user": "u", "display": "json"}),
        ("status w -problems -jobs", {"problems": [], "jobs": True}),
        ("modify-jobs -disk mult 1.5 -workflow w", {"disk": {"operation": "mult", "value": 1.5}}),
        ("modify-jobs w -time 2h", {"time": {"operation": "set", "value": 7200}}),
        ("notify w -when done,stalled", {"when": [["done", "stalled"]]}),
    ],
)
def test_other_lines(line, options):
    assert parse(line) == {"workflow": "w", "words": [], **options}


def test_create_and_add_job_print_their_columns(swif):
    lines = swif("create -workflow w").out.splitlines()
    assert [(line.split()[0], line.index("=") + 1) for line in lines] == [
        (f"workflow_{key}", 40) for key in ("id", "name", "user")
    ]
    assert re.fullmatch(r"id {16}= \d+\nname {14}= w-1\n", swif("add-job w true").out)


@pytest.fixture
def mixed(swif):
    swif.add("good", "-tag run 030274 -output f f", "touch f")
    swif.add("bad", "-tag run 030275", "exit 2")
    swif.add("unstaged", "-input in nothing")
    swif.add("later", "-phase 1")
    swif.run()


def test_the_summary(swif, mixed):
    [summary] = swif("status w -display json").json
    counts = {
        "jobs": 4,
        "undispatched": 1,
        "dispatched": 0,
        "succeeded": 1,
        "abandoned": 0,
        "problems": 2,
        "attempts": 3,
    }
    assert (
        summary.items() >= {**counts, "problem_types": "SLURM_FAILED,SWIF_INPUT_FAIL", "workflow_suspended": 0}.items()
    )
    assert 1e12 < summary["create_ts"] <= summary["update_ts"] <= summary["summary_ts"] < 1e13
    text = swif("status w")
    assert (text.pairs.keys(), text.pairs["attempts"]) == (summary.keys(), "3")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.0", text.pairs["create_ts"])
    assert [key for key in text.pairs if "jobs" in key or "succeeded" in key] == [
        "jobs",
        "succeeded",
        "xfer_globus_jobs",
    ]


def test_problems_name_each_code_once(swif, mixed):
    text = swif("status w -problems").out
    assert (text.count("SLURM_FAILED"), text.count("SWIF_INPUT_FAIL"), text.index("=") + 1) == (1, 1, 31)
    assert swif("status w -problems SLURM_FAILED").pairs["job_name"] == "bad"


def test_jobs_as_text_and_as_json(swif, mixed):
    good = swif("status w -jobs").out.split("\n\n")[0]
    wanted = [line.split() for line in good.splitlines() if line.split()[0] in ("run", "slurm_exitcode", "slurm_state")]
    assert good.startswith("job_id ")
    assert wanted == [["run", "=", "030274"], ["slurm_exitcode", "=", "0"], ["slurm_state", "=", "COMPLETED"]]
    jobs = swif("status w -jobs -display json").json["jobs"]
    assert ["job_attempt_problem" in job for job in jobs] == [False, True, True, False]
    assert list(swif("status w -summary -problems -jobs -display json").json) == ["summary", "problems", "jobs"]


def test_list_starts_each_row_with_the_name(swif, mixed):
    header, row = swif("list").out.splitlines()
    assert (header.count("|"), row[:2]) == (row.count("|"), "w ")


def test_a_server_that_is_down_is_named(monkeypatch, capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SWIF_URL", url := f"http://127.0.0.1:{unused.getsockname()[1]}")
        assert (swif2.run(["list"]), swif2.run(["wait", "w"])) == (1, 3)
    assert capsys.readouterr().err == f"swif2: cannot reach the server at {url}: Connection refused\n" * 2


def test_the_client_loads_only_the_standard_library():
    program = """import sys; before = set(sys.modules)
from swifsite.client import swif2; list(swif2.commands())
print(*set(sys.modules) - before)"""
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"swifsite"}
