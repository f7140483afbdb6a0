"""Slurm's replies that the testbed cannot produce on demand. tests/e2e has the rest, on the real thing."""

from dataclasses import replace

import pytest
from django.utils import timezone

from sites.batch import Accepted, Deferred, Handle, Refused, Request, Unknown
from sites.batch.slurm import Slurm
from sites.batch.slurm.replies import read_listing, read_sbatch
from sites.errors import SiteFault
from sites.models import Site
from sites.shells.local import LocalShell

pytestmark = pytest.mark.once

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = f"{FAILED}Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
REQUEST = Request("a.1", "/my dir", "/my dir/run", "/100%/log")


def handle(name="a.1", batch_id="1"):
    return Handle(name, batch_id, timezone.now(), f"/jobs/{name}")


def row(batch_id=1, state="RUNNING", code="0:0", name="a.1", directory="/jobs/a.1"):
    return f"{batch_id}|{state}|{code}|5|9|n1|1:00|cpu=1|None|{directory}|{name}"


@pytest.mark.parametrize(
    ("status", "text", "kind"),
    [
        (1, f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", Refused),
        (1, f"{FAILED}Unable to contact slurm controller (receive failure)", Unknown),
        (1, f"{FAILED}Socket timed out on send/recv operation", Unknown),
        (1, f"{FAILED}Zero Bytes were transmitted or received", Unknown),
        (1, f"{FAILED}Connection timed out reading", Unknown),
        (
            1,
            "sbatch: error: Slurm temporarily unable to accept job, sleeping and retrying\n"
            f"{FAILED}Socket timed out on send/recv operation",
            Unknown,
        ),
        (1, f"{FAILED}Invalid partition name specified", Refused),
        (
            1,
            f"sbatch: error: invalid partition specified: credentials\n{FAILED}Invalid partition name specified",
            Refused,
        ),
        (127, "timeout: failed to run command 'sbatch'", Deferred),
        (255, "sbatch: unrecognized option '--frob'", Refused),
        (139, "Segmentation fault", Unknown),
        (124, "", Unknown),
        (0, "", Unknown),
    ],
)
def test_whose_fault_a_failed_sbatch_is(status, text, kind):
    assert type(read_sbatch(status, text)) is kind


def test_passing_refusals_fail_no_job_and_hold_only_what_they_concern():
    for message in [
        "Unable to contact slurm controller (connect failure)",
        "Rate limit exceeded, please retry momentarily",
        "Rate limit exceeded, please retry later",
        "System submissions disabled",
        "Incompatible versions of client and server code",
        "MaxJobCount limit reached",
        "Unable to create job record, try again",
        "Resource temporarily unavailable",
        "I/O error writing script/environment to file",
        "Protocol authentication error",
        "Controller is in standby mode, try a different controller",
        "Invalid user id",
        "There is a problem talking to the database: Connection refused.",
    ]:
        assert read_sbatch(1, FAILED + message) == Deferred(FAILED + message)
    for text in [
        f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}",
        f"sbatch: error: AssocGrpSubmitJobsLimit\n{POLICY}",
        f"sbatch: error: MaxSubmitJobsPerAccount\n{POLICY}",
        f"{FAILED}Required partition not available (inactive or drain)",
        f"{FAILED}Requested reservation not usable now",
    ]:
        assert read_sbatch(1, text) == Deferred(" ".join(text.split()), queue_only=True)


def test_a_banner_or_a_warning_beside_the_id_is_no_failure():
    assert read_sbatch(0, "sbatch: warning: 2 nodes is 1 too many\n77;perlmutter") == Accepted("77")
    assert read_sbatch(0, "Welcome\n2026\n--> Verifying access...OK\n78") == Accepted("78")


@pytest.mark.parametrize(
    ("code", "read"),
    [("768", (3, 0)), ("9", (0, 9)), ("-2", (None, None)), ("3:0", (3, 0)), ("0:9", (0, 9)), ("", (None, None))],
)
def test_exit_codes_are_read_as_each_release_prints_them(code, read):
    [report] = read_listing(row(state="FAILED", code=code), [handle()])
    assert (report.exit_code, report.signal) == read


def test_states_are_read_by_their_first_word():
    listing = (
        "1|CANCELLED by 1000|0:0|5|9|n1|01:00|cpu=1|None|/|a\n2|CANCELLED+|0:0|9|9|None assigned|01:00||None|/|b\n"
        "3|OUT_OF_MEMORY|0:125|5|9|n[1-2]|1-00:00:00|cpu=2,mem=4G,node=2|None|/x|y|c"
    )
    reports = read_listing(listing, [handle(name, "") for name in "abc"])
    assert (reports[2].granted_ram_bytes, reports[2].granted_time_secs) == (2**31, 86400)
    assert [(row.state, row.nodes, bool(row.started_at), row.name) for row in reports] == [
        ("CANCELLED", "n1", True, "a"),
        ("CANCELLED", "", False, "b"),
        ("OUT_OF_MEMORY", "n[1-2]", True, "c"),
    ]


def test_a_job_is_known_by_its_name_or_by_its_id_and_directory():
    rows = [row(7, name="odd|name\nrest of it"), row(1, name="renamed"), row(2, name="reused", directory="/home")]
    reports = read_listing("\n".join(rows), [handle(), handle("b.2", "2")])
    assert [(each.batch_id, each.name) for each in reports] == [("7", "name"), ("1", "a.1"), ("2", "reused")]


@pytest.mark.parametrize(
    ("states", "state"),
    [("FAILED REVOKED", "FAILED"), ("RUNNING PENDING", "RUNNING"), ("PENDING PENDING", "PENDING"), ("REVOKED",) * 2],
)
def test_of_a_federation_s_rows_that_of_the_cluster_that_runs_the_job_counts(states, state):
    listing = "\n".join(row(state=each) for each in states.split())
    assert [(each.state, each.final) for each in read_listing(listing, [handle()])] == [(state, state == "FAILED")]


@pytest.fixture
def slurm(tmp_path):
    def with_programs(user_env=(), site=(), **programs):
        for name in ("sbatch", "squeue", "sacct", "scancel", "scontrol"):
            version = '[ "$1" != --version ] || exec echo slurm 27.05.1'
            noting = f'echo {name} "$@" $(env | grep -E "^S(BATCH|QUEUE|CANCEL|ACCT|LURM_CL)") >> {tmp_path}/calls'
            (tmp_path / name).write_text(f"#!/bin/sh\n{version}\n{noting}\n{programs.get(name, 'exit 127')}\n")
            (tmp_path / name).chmod(0o755)
        settings = Site(name="far", submit_timeout=3, **dict(site))
        return Slurm(settings, LocalShell({"PATH": f"{tmp_path}:/usr/bin:/bin", **dict(user_env), **settings.env}))

    return with_programs


def calls(tmp_path):
    return [line.split() for line in (tmp_path / "calls").read_text().splitlines()]


@pytest.mark.parametrize("line", ["Maintenance until Monday", f"{row(2, name='other')}\n{row(code='exit=3')}"])
def test_a_reply_that_cannot_be_read_names_the_version_and_the_line(slurm, line):
    with pytest.raises(SiteFault) as fault:
        slurm(squeue=f"echo '{line}'").poll([handle()])
    assert str(fault.value) == f"squeue (slurm 27.05.1) printed a line that cannot be read: {line.splitlines()[-1]}"


def test_no_command_sees_the_user_s_variables_and_sbatch_sees_the_site_s(slurm, tmp_path):
    names = ["SBATCH_WAIT", "SBATCH_QOS", "SQUEUE_NAMES", "SCANCEL_STATE", "SACCT_LOCAL", "SLURM_CLUSTERS"]
    site = {"env": {"SBATCH_ACCOUNT": "lab", "SBATCH_ARRAY_INX": "1-9", "SQUEUE_PARTITION": "x"}}
    system = slurm(dict.fromkeys(names, "1"), site, sbatch="echo 1", squeue="true")
    system.submit([REQUEST])
    system.poll([handle()])
    system.cancel([handle()])
    assert calls(tmp_path)[-1][:3] == ["scancel", "--quiet", "1"]
    seen = [(words[0], [word for word in words if word[0] == "S" and "=" in word]) for words in calls(tmp_path)]
    assert seen == [(name, ["SBATCH_ACCOUNT=lab"]) for name in ("sbatch", "squeue", "sacct", "scancel")]


def test_every_command_goes_to_the_site_s_cluster(slurm, tmp_path):
    system = slurm(site={"cluster": "frontier"}, sbatch="echo '1;frontier'", squeue="true", sacct=f"echo '{row()}'")
    assert system.submit([replace(REQUEST, flags=["-M", "frontier"])]) == {"a.1": Accepted("1")}
    system.cancel(system.poll([handle()]))
    system.queued()
    assert [words[0] for words in calls(tmp_path) if words.count("--clusters=frontier") == 1] == [
        *("sbatch", "squeue", "sacct", "scontrol", "scancel", "squeue")
    ]


def test_a_federation_is_asked_about_only_for_its_own_ids(slurm, tmp_path):
    for batch_id in (1, 2**26 + 1):
        slurm(squeue=f"echo '{row(batch_id)}'").poll([handle(batch_id=str(batch_id))])
    assert [words[1] for words in calls(tmp_path)] == ["--local", "--sibling"]


def test_a_hung_sbatch_is_unknown_and_the_rest_are_not_sent(slurm):
    answers = slurm(sbatch="sleep 20").submit([REQUEST, replace(REQUEST, name="b.2")])
    assert answers == {"a.1": Unknown("Command timed out: sbatch"), "b.2": Deferred()}


def test_a_failed_squeue_is_a_fault_even_with_half_a_listing(slurm):
    system = slurm(squeue=f"echo '{row(state='COMPLETED')}'; echo 'Socket timed out' >&2; exit 1")
    with pytest.raises(SiteFault, match="Socket timed out"):
        system.poll([handle()])


def test_a_long_listing_arrives_whole_without_the_ends_of_other_jobs(slurm):
    ended = f"seq -f '{row('%g', 'COMPLETED', name='old', directory='/')}' 20000"
    odd = "é\\ \1 b"
    rest = f"echo '{row(name=odd, directory='/')}'; echo '{row(2, 'FAILED', '3:0')}'"
    reports = slurm(squeue=f"{ended}; {rest}; echo a warning >&2").poll_with_others([handle(batch_id="2")])
    assert [(each.name, each.exit_code) for each in reports] == [(odd, None), ("a.1", 3)]
    assert slurm(squeue=ended).poll([handle(batch_id="2")]) == []


def test_accounting_is_asked_once_and_tells_of_a_job_s_last_run_and_not_of_a_reused_id(slurm, tmp_path):
    rows = [row(1, "REQUEUED"), row(1, "TIMEOUT"), row(2, "FAILED", name="older", directory="/")]
    system = slurm(squeue="true", sacct=f"printf '%s\\n' '{chr(10).join(rows)}'")
    reports = system.poll([handle(f"a.{n}", str(n)) for n in range(250)])
    assert [(report.name, report.state) for report in reports] == [("a.1", "TIMEOUT")]
    assert [words[0] for words in calls(tmp_path)] == ["squeue", "sacct"]
    system.may_query = lambda: False
    assert (system.poll([handle()]), len(calls(tmp_path))) == ([], 3)


@pytest.mark.parametrize(
    ("scontrol", "alive"),
    [
        ("echo JobId=1 JobName=a.1", True),
        ("echo 'Unable to contact slurm controller' >&2; exit 1", True),
        ("echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1", False),
        ("echo JobId=1 JobName=later", False),
    ],
)
def test_a_job_that_accounting_calls_alive_is_so_unless_the_controller_denies_it(slurm, scontrol, alive):
    reports = slurm(squeue="true", sacct=f"echo '{row()}'", scontrol=scontrol).poll([handle()])
    assert [each.state for each in reports] == (["RUNNING"] if alive else [])


def test_each_job_is_left_its_own_paperwork(slurm, tmp_path):
    changes = {"taken": {}, "array": {"flags": ["--array=1-9"]}, "refused": {"partition": "none"}}
    for name in changes:
        (tmp_path / name).mkdir()
    requests = [replace(REQUEST, name=name, paperwork=str(tmp_path / name), **each) for name, each in changes.items()]
    sbatch = 'case "$*" in *=none*) echo "no such partition" >&2; exit 1; esac; echo "a warning" >&2; echo 77'
    assert slurm(sbatch=sbatch).submit(requests)["taken"] == Accepted("77")
    papers = {name: [(tmp_path / name / f"std{it}.submit").read_text() for it in ("out", "err")] for name in changes}
    assert (papers["taken"], papers["refused"]) == (["77\n", "a warning\n"], ["", "no such partition\n"])
    assert "cannot be used" in papers["array"][1]
    assert (
        (tmp_path / "taken/script.submit")
        .read_text()
        .endswith(
            "--no-requeue --parsable --job-name=taken '--chdir=/my dir' --output=/100%%/log --error=/100%%/log"
            " --open-mode=append '/my dir/run'\n"
        )
    )


def test_a_job_without_what_the_site_requires_is_refused_with_the_cure(slurm):
    system = slurm(site={"sbatch_required": ["account", "qos", "time"]}, sbatch="echo 1")
    assert system.submit([replace(REQUEST, time_secs=60)])["a.1"] == Refused(
        "far requires --account and --qos of every job: give it -account and -sbatch --qos=VALUE ::"
    )
    assert system.submit([replace(REQUEST, account="x", flags=["-q", "debug", "-t5"])])["a.1"] == Accepted("1")
