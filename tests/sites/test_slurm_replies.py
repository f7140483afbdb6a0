"""Slurm's replies that the testbed cannot produce on demand. tests/e2e has the rest, on the real thing."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from django.utils import timezone

from sites.batch import Accepted, Deferred, Handle, Refused, Request, Unknown
from sites.batch.slurm import Slurm, read_sacct, read_sbatch, read_squeue, sbatch_arguments
from sites.errors import SiteFault
from sites.shells.local import LocalShell

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = f"{FAILED}Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
REQUEST = Request("a.1", "/my dir", "/my dir/run", "/100%/log")


@pytest.mark.parametrize(
    ("status", "text", "kind"),
    [
        (1, f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", Deferred),
        (1, f"sbatch: error: AssocGrpSubmitJobsLimit\n{POLICY}", Deferred),
        (1, f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", Refused),
        (1, f"{FAILED}Unable to contact slurm controller (connect failure)", Deferred),
        (1, f"{FAILED}Unable to contact slurm controller (receive failure)", Unknown),
        (1, f"{FAILED}Socket timed out on send/recv operation", Unknown),
        (1, f"{FAILED}Zero Bytes were transmitted or received", Unknown),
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


def test_a_warning_beside_the_id_is_no_failure():
    assert read_sbatch(0, "sbatch: warning: 2 nodes is 1 too many\n77;perlmutter") == Accepted("77")


def test_states_are_read_by_their_first_word():
    listing = (
        "1|CANCELLED by 1000|0:0|5|9|n1|01:00|cpu=1|a\n2|CANCELLED+|0:0|9|9|None assigned|01:00||b\n"
        "3|OUT_OF_MEMORY|0:125|5|9|n[1-2]|1-00:00:00|cpu=2,mem=4G,node=2|c|d"
    )
    assert (read_sacct(listing)[2].granted_ram_bytes, read_sacct(listing)[2].granted_time_secs) == (2**31, 86400)
    assert [(row.state, row.nodes, bool(row.started_at), row.name) for row in read_sacct(listing)] == [
        ("CANCELLED", "n1", True, "a"),
        ("CANCELLED", "", False, "b"),
        ("OUT_OF_MEMORY", "n[1-2]", True, "c|d"),
    ]


def test_other_jobs_names_do_not_disturb_the_listing():
    rows = read_squeue(
        "1|RUNNING|0|5|N/A|n1|1:00|cpu=1|None|odd|name\nrest of it\n2|FAILED|768|5|9|n1|1:00|cpu=1|NonZeroExitCode|a.1"
    )
    assert (rows[-1].name, rows[-1].exit_code, rows[-1].final) == ("a.1", 3, True)
    with pytest.raises(SiteFault, match="could not be read"):
        read_squeue("Maintenance until Monday")


def test_the_user_s_flags_override_settings_but_not_what_swif_needs():
    request = replace(REQUEST, ram_bytes=10**9, time_secs=61, disk_bytes=2**30, flags=["-t", "5", "--requeue"])
    assert sbatch_arguments(request, "--gres=disk:{mb}") == [
        *("--mem=954M", "--time=2", "--gres=disk:1024", "-t", "5", "--requeue", "--no-requeue", "--parsable"),
        *("--job-name=a.1", "--chdir=/my dir", "--output=/100%%/log", "--error=/100%%/log", "/my dir/run"),
    ]
    assert "--mem=954M" not in sbatch_arguments(replace(request, flags=["--mem-per-cpu=1G"]), "")


@pytest.fixture
def slurm(tmp_path):
    def with_programs(**programs):
        for name in ("sbatch", "squeue", "sacct", "scancel"):
            (tmp_path / name).write_text(f"#!/bin/sh\n{programs.get(name, 'exit 127')}\n")
            (tmp_path / name).chmod(0o755)
        site = SimpleNamespace(submit_timeout=3, disk_flag="")
        return Slurm(site, LocalShell({"PATH": f"{tmp_path}:/usr/bin:/bin"}))

    return with_programs


@pytest.mark.once
def test_a_hung_sbatch_is_unknown_and_the_rest_are_not_sent(slurm):
    answers = slurm(sbatch="sleep 20").submit([REQUEST, replace(REQUEST, name="b.2")])
    assert answers == {"a.1": Unknown("Command timed out: sbatch"), "b.2": Deferred()}


def test_a_job_array_is_refused(slurm):
    assert "--array=1-9 cannot be used" in slurm().submit([replace(REQUEST, flags=["--array=1-9"])])["a.1"].reason


def test_a_failed_squeue_is_a_fault_even_with_half_a_listing(slurm):
    system = slurm(squeue="echo '1|COMPLETED|0|5|9|n1|1:00|cpu=1|None|a.1'; echo 'Socket timed out' >&2; exit 1")
    with pytest.raises(SiteFault, match="Socket timed out"):
        system.poll([Handle("a.1", "1", timezone.now())])


def test_a_long_listing_arrives_whole_without_the_ends_of_other_jobs(slurm):
    ended = "seq -f '%g|COMPLETED|0|5|9|n1|1:00|cpu=1|None|old' 20000"
    rest = "echo '1|RUNNING|0|5|N/A|n1|1:00|cpu=1|None|é\\ \1'; echo '2|FAILED|768|5|9|n1|1:00|cpu=1|None|a.1'"
    handles = [Handle("a.1", "2", timezone.now())]
    reports = slurm(squeue=f"{ended}; {rest}; echo a warning >&2").poll_with_others(handles)
    assert [(each.name, each.exit_code) for each in reports] == [("é\\ \1", None), ("a.1", 3)]
    assert slurm(squeue=ended).poll(handles) == []


def test_accounting_is_asked_in_chunks_and_a_reused_id_is_ignored(slurm, tmp_path):
    sacct = f"echo \"$@\" >> {tmp_path}/calls; echo '1|TIMEOUT|0:0|5|9|n1|||a.1'; echo '2|FAILED|1:0|5|9|n1|||older'"
    reports = slurm(squeue="true", sacct=sacct).poll([Handle(f"a.{n}", str(n), timezone.now()) for n in range(250)])
    assert [(report.name, report.state) for report in reports] == [("a.1", "TIMEOUT")]
    assert (tmp_path / "calls").read_text().count("--starttime=now-2days") == 3


@pytest.mark.once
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
    assert (tmp_path / "taken/script.submit").read_text().endswith(" '/my dir/run'\n")
