"""What the testbed's HTCondor cannot be made to say on demand, and requests that never reach it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from django.utils import timezone

from sites.batch import Accepted, Deferred, Handle, Refused, Request, Unknown
from sites.batch.htcondor import HTCondor, queue, read_submit
from sites.batch.htcondor import events as condor_events
from sites.batch.htcondor.description import EVICTED, OVER_TIME, Unfit, describe
from sites.errors import SiteFault
from sites.shells.local import LocalShell

pytestmark = pytest.mark.once

REQUEST = Request("a.1", "/d", "/d/run", "/d/log")
COMMIT = "ERROR: Failed to commit job submission into the queue."
STARTED = (1, "Job executing on host: <10.0.0.7:9618?alias=n7.lab>\n\tSlotName: slot1_1@n7.lab\n\tMemory = 128")
EVICTION, DISCONNECTED = (4, "Job was evicted."), (22, "Job disconnected, attempting to reconnect")


def exited(code):
    return 5, f"Job terminated.\n\t(1) Normal termination (return value {code})"


def held(reason, code):
    return 12, f"Job was held.\n\t{reason}\n\tCode {code} Subcode 0"


def removed(reason="via condor_rm"):
    return 9, f"Job was aborted.\n\t{reason} (by user alice)"


def log(*events):
    return "".join(f"{code:03} (012.003.000) 2026-01-02 03:04:05 {text}\n...\n" for code, text in events)


@pytest.mark.parametrize(
    ("flags", "asked"),
    [
        ("--gres=gpu", {"request_gpus": "1"}),
        ("--gres=gpu:2", {"request_gpus": "2"}),
        ("--gres=disk:9,gpu:v100", {"request_gpus": "1"}),
        ("--gres=disk:9", {"request_gpus": "0"}),
        ("--gpus=3", {"request_gpus": "3"}),
        ("-G a100:2,v100:1", {"request_gpus": "3"}),
        ("-n 2 --gpus-per-task=2", {"request_gpus": "4", "request_cpus": "2"}),
        ("-N 1 -n 2 -c 3 --mem-per-cpu=100", {"request_cpus": "6", "request_memory": "600M"}),
        ("--tmp=2G --time=1-0", {"request_disk": "2097152K", "MY.SwifWallSeconds": "86400"}),
        ("-p gpu --qos=long --exclusive", {"MY.SwifPartition": '"gpu"', "request_cpus": "1"}),
    ],
)
def test_sbatch_flags_are_translated(flags, asked):
    description = describe(replace(REQUEST, flags=flags.split()), "tag", {})
    assert asked.items() <= description.items()
    assert description.keys() == describe(REQUEST, "tag", {}).keys()


def test_a_list_of_nodes_is_spelled_out():
    assert '"a,n08,n09,n10,n20"' in describe(replace(REQUEST, flags=["-xa,n[08-10,20]"]), "", {})["requirements"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"flags": ["--array=1-9"]}, "one batch job"),
        ({"flags": ["-N", "2"]}, "runs on one node"),
        ({"flags": ["--dependency=afterok:7"]}, "give an antecedent"),
        ({"flags": ["--exclude=n[1-999999999]"]}, "at most 1000 nodes"),
        ({"flags": ['--nodelist=a") || true']}, "as in a,b"),
        ({"directory": "/a\nqueue"}, r"'\\n'"),
        ({"log": "/$$(Name)"}, "no way to take"),
        ({"account": "a\\"}, "backslash"),
    ],
)
def test_what_cannot_be_said_is_refused(change, words):
    with pytest.raises(Unfit, match=words):
        describe(replace(REQUEST, **change), "tag", {})


@pytest.mark.parametrize(
    ("status", "errors", "kind"),
    [
        (1, "ERROR: Failed to connect to local queue manager\nAUTHENTICATE:1003:Failed to authenticate", Deferred),
        (1, "ERROR: Failed to create proc\nNumber of submitted jobs would exceed MAX_JOBS_PER_OWNER", Deferred),
        (1, "ERROR: User alice@lab is disabled : over quota\nUser is disabled", Deferred),
        (1, "ERROR: Unknown User alice@lab. Use condor_qusers to add user before submitting jobs.", Deferred),
        (1, "Failed to process job credential requests: 'no credd'; BAILING OUT.", Deferred),
        (1, "ERROR: Failed to set JobStatus=1 for job 7.0 (110)\nERROR: Failed to queue job.", Deferred),
        (1, "ERROR: Failed to set Owner=1 for job 7.0 (13)\nERROR: Failed to queue job.", Refused),
        (1, 'ERROR: Invalid log file: "/d/.swif/events" (Disk quota exceeded)', Deferred),
        (127, "timeout: failed to run command 'condor_submit'", Deferred),
        (1, f"{COMMIT}\nERROR: Jobs must name a project", Refused),
        (1, COMMIT, Unknown),
        (124, "", Unknown),
        (139, "Segmentation fault", Unknown),
        (0, "", Unknown),
    ],
)
def test_whose_fault_a_failed_submission_is(status, errors, kind):
    assert type(read_submit(status, "", errors)) is kind


@pytest.mark.parametrize(
    ("events", "state"),
    [
        ([STARTED, DISCONNECTED, (23, "Job reconnected"), exited(0)], "COMPLETED"),
        ([held("by hand", 1), (13, "Job was released."), STARTED, exited(0)], "COMPLETED"),
        ([STARTED, exited(13)], "FAILED"),
        ([STARTED, (5, "Job terminated.\n\t(0) Abnormal termination (signal 9)")], "FAILED"),
        # The schedd lost count of the first start, and the wrapper's lock stopped the second.
        ([STARTED, STARTED, exited(13)], "PREEMPTED"),
        ([STARTED, EVICTION, held(EVICTED, 3), removed()], "PREEMPTED"),
        ([STARTED, DISCONNECTED, removed(OVER_TIME)], "NODE_FAIL"),
        ([STARTED, held("Job has gone over cgroup memory limit of 128 megabytes", 34), removed()], "OUT_OF_MEMORY"),
        ([STARTED, held("Job has exceeded allocated disk", 34), removed()], "HELD"),
        ([STARTED, held("The job exceeded allowed execute duration of 0+01:00:00", 47), removed()], "TIMEOUT"),
        ([STARTED, held("Over the pool's limit on wall time", 26), removed()], "TIMEOUT"),
        ([held("Asks for too much memory", 26), removed()], "HELD"),
        ([held("by hand", 1), (13, "Job was released."), removed()], "CANCELLED"),
    ],
)
def test_how_a_job_ended(events, state):
    [report] = condor_events.read("a", log(*events), terminated=False)
    assert (report.batch_id, report.state, report.nodes) == ("12.3", state, "n7.lab" if STARTED in events else "")


def test_a_job_that_was_signalled_has_not_succeeded():
    [report] = condor_events.read("a", log(STARTED, exited(0)), terminated=True)
    assert (report.state, report.granted_ram_bytes) == ("PREEMPTED", 2**27)


@pytest.mark.parametrize("text", ["", log(STARTED, EVICTION), log(STARTED, exited(0))[:-4], "005 (1.0.0) \n" * 4000])
def test_a_log_without_a_whole_last_event_says_nothing(text):
    assert condor_events.read("a", text, terminated=False) == []


@pytest.mark.parametrize(
    ("machines", "words", "reason"),
    [
        ("8\t9000\t9000000\t1", "", "waiting for a node that is free and accepts it"),
        ("8\t9000\t9e99\tundefined\n8\t9000\t9000000.0\t0", "no match found", "no node in the HTCondor pool has 1 GPU"),
        ("8\t9000\t9000000\t0\n1\t9000\t9000000\t1", "", "has 2 cores, 512 MiB of memory, 1 MiB of disk, 1 GPU"),
        ("", "concurrency limit reached ", "HTCondor passed it over: concurrency limit reached"),
    ],
)
def test_why_a_job_is_idle(machines, words, reason):
    jobs = queue.read_jobs(f"1.0\ta\t1\t2\t512\t1024\t1\t0\tundefined\tundefined\t\t{words}\n")
    [report] = queue.reports(jobs, lambda: queue.read_machines(machines))
    assert report.reason.endswith(reason)


@pytest.fixture
def htcondor(tmp_path):
    def with_program(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
        return HTCondor(SimpleNamespace(submit_timeout=60, env={}), LocalShell({"PATH": f"{tmp_path}:/usr/bin:/bin"}))

    return with_program


def test_a_schedd_that_is_nearly_full_takes_as_many_as_it_can(htcondor, tmp_path):
    script = f"""n=$(tail -n 1 | tr -dc 0-9); had=$(cat {tmp_path}/count); sum=$((n + ${{had:-0}}))
    [ $sum -le 5 ] || {{ echo 'would exceed MAX_JOBS_PER_OWNER' >&2; exit 1; }}
    echo $sum > {tmp_path}/count; echo "$sum.0 - $sum.$((n - 1))" """
    answers = htcondor("condor_submit", script).submit([replace(REQUEST, name=str(n)) for n in range(8)])
    assert list(answers.values())[:5] == [Accepted(each) for each in ("4.0", "4.1", "4.2", "4.3", "5.0")]
    assert [type(each) for each in answers.values()][5:] == [Deferred] * 3
    assert "MAX_JOBS_PER_OWNER" in answers["5"].reason


@pytest.mark.parametrize("script", ["echo '-- Failed to fetch ads' >&2; exit 1", "echo Welcome"])
def test_a_listing_that_failed_or_cannot_be_read_is_a_fault(htcondor, script):
    with pytest.raises(SiteFault, match=r"fetch ads|Welcome"):
        htcondor("condor_q", script).poll([Handle("a.1", "1.0", timezone.now())])


def test_a_held_job_is_not_asked_after_again_beyond_the_limit_on_queries(htcondor, tmp_path):
    htcondor("condor_rm", "true")
    row = "1.0\\ta.1\\t5\\t1\\t512\\t1024\\t0\\t0\\tundefined\\t1\\t\\tby hand\\n"
    system = htcondor("condor_q", f"echo >>{tmp_path}/calls; printf '{row}'")
    system.may_query = lambda: False
    [report] = system.poll([Handle("a.1", "1.0", timezone.now())])
    assert (report.state, (tmp_path / "calls").read_text()) == ("COMPLETING", "\n")


def test_the_end_record_of_a_signalled_job_is_not_left_to_decide(htcondor, tmp_path):
    (tmp_path / ".swif").mkdir()
    system, handle = htcondor("condor_q", "true"), Handle("a.1", "1.0", timezone.now(), str(tmp_path))
    assert system.poll([handle]) == []
    (tmp_path / ".swif/terminated").touch()
    assert [report.state for report in system.poll([handle])] == ["PREEMPTED"]
