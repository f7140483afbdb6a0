from datetime import timedelta
from pathlib import Path

import pytest

from sites.batch import Refused
from sites.models import Site
from tests.standins.tape import Library
from transfers.models import Transfer
from workflows.models import Attempt, AttemptState, Event, Job, Workflow
from workflows.state.states import IllegalMove, changing


def test_retry_runs_a_new_attempt_and_keeps_the_old_one_s_record(swif, tmp_path):
    swif.add("a", command=f"test -e {tmp_path}/fixed || exit 3")
    swif.run()
    job = swif.job("a")
    assert (job["job_status"], job["job_attempt_status"]) == ("attempting", "problem")
    assert (job["job_attempt_problem"], job["job_attempt_problem_details"]) == ("SLURM_FAILED", "Exited with code 3")
    Path("fixed").touch()
    assert swif("retry-jobs w -problems SWIF-SYSTEM-ERROR SLURM_FAILED").out == "Retried 1 job\n"
    swif.settle()
    job = swif.job("a")
    assert (job["job_status"], "job_attempt_problem" in job) == ("done", False)
    assert [each["slurm_exitcode"] for each in job["attempts"]] == [3, 0]
    assert swif.leftovers() == []
    assert Event.objects.filter(actor="owner", reason="retried", old_state="attempting", new_state="pending").exists()


@pytest.mark.parametrize(
    ("change", "key", "value"),
    [
        ("-ram add 4gb", "ram_bytes", 5 * 10**9),
        ("-ram mult 1.1", "ram_bytes", 1_100_000_000),
        ("-time set 4h", "time_secs", 14400),
        ("-disk add 1G", "disk_bytes", 10**9),
    ],
)
@pytest.mark.once
def test_modify_changes_the_next_attempt_only(swif, change, key, value):
    swif.add("a", "-ram 1GB -time 60", "false")
    swif.run()
    before = getattr(swif.attempt("a"), key)
    swif(f"modify-jobs w {change} -problems SLURM_FAILED")
    swif.settle()
    assert list(Attempt.objects.order_by("id").values_list(key, flat=True)) == [before, value]


@pytest.mark.once
def test_modifying_a_live_job_waits_until_its_batch_job_is_gone(swif, cluster):
    cluster.auto_run = cluster.obeys_cancel = False
    swif.add("a")
    swif.run()
    swif("modify-jobs w -ram set 2GB a")
    swif.settle(60)
    assert len(cluster.jobs) == 1
    assert swif.job("a")["job_waiting_for"] == "waiting for the earlier batch job to be confirmed gone"
    cluster.obeys_cancel = True
    # One poll cancels it, and the next finds it gone.
    swif.settle(45)
    assert [(job.state, job.request.ram_bytes) for job in cluster.jobs] == [("CANCELLED", None), ("PENDING", 2 * 10**9)]


def test_a_person_can_force_a_job_past_a_batch_job_that_will_not_go(swif, cluster):
    cluster.auto_run = cluster.obeys_cancel = False
    swif.add("a")
    swif.run()
    swif("modify-jobs w -ram set 2GB a")
    assert swif("retry-jobs w -force a").out == "Retried 1 job\n"
    swif.settle()
    assert len(cluster.jobs) == 2


@pytest.mark.once
def test_abandon_cancels_discards_and_says_so(swif, cluster):
    Path("in").touch()
    swif.add("failed", "-input in in -output out out", "touch out; false")
    swif.run()
    cluster.auto_run = False
    swif.add("live", "-input in in")
    swif.add("waiting", "-input in in -phase 1")
    swif.settle()
    assert swif("abandon-jobs w -names -regexp '.*'").out == "Abandoned 3 jobs; undelivered files are discarded\n"
    swif.settle()
    assert set(swif.progress().values()) == {"abandoned"}
    assert (cluster.alive(), Path("out").exists(), swif.leftovers()) == ([], False, [])


def test_bless_delivers_without_running_again(swif, cluster):
    swif.add("a", "-output out out", "echo made > out; exit 1")
    swif.add("b", "-antecedent a")
    swif.run()
    assert not Path("out").exists()
    swif("bless-jobs w a")
    swif.settle()
    assert (Path("out").read_text(), swif.job("a")["job_outcome"], swif.job("a")["num_attempts"]) == (
        "made\n",
        "blessed",
        1,
    )
    assert swif.job("b")["job_outcome"] == "succeeded"


def test_only_blessing_the_missing_output_waives_it(swif):
    swif.add("a", "-output one one -output two two", "touch one; false")
    swif.run()
    swif("bless-jobs w")
    swif.settle()
    assert (swif.progress(), swif.attempt("a").details) == ({"a": "SWIF_MISSING_OUTPUT"}, "Not made: two")
    swif("bless-jobs w")
    swif.settle()
    assert (swif.progress(), Path("one").exists(), Path("two").exists()) == ({"a": "done"}, True, False)


def test_resume_after_an_input_failure_keeps_the_attempt(swif):
    swif.add("a", "-input in late -output in copy")
    swif.run()
    assert swif.progress() == {"a": "SWIF_INPUT_FAIL"}
    Path("late").write_text("here")
    swif("resume-jobs w -problem SWIF_INPUT_FAIL")
    swif.settle()
    assert (Path("copy").read_text(), Attempt.objects.count()) == ("here", 1)


def test_resume_after_an_output_failure_does_not_run_again(swif, cluster):
    Path("blocked").touch()
    swif.add("a", "-output one blocked/one -output two two", "echo 1 > one; echo 2 > two")
    swif.run()
    assert (swif.progress(), Path("two").exists()) == ({"a": "SWIF_OUTPUT_FAIL"}, True)
    Path("blocked").unlink()
    swif("resume-jobs w")
    swif.settle()
    assert (Path("blocked/one").read_text(), len(cluster.jobs), swif.progress()) == ("1\n", 1, {"a": "done"})


def test_an_action_passes_over_jobs_to_which_it_does_not_apply(swif, cluster):
    swif.add("fine")
    swif.add("failed", command="false")
    swif.run()
    cluster.on_submit = lambda request: Refused("Invalid partition name specified")
    swif.add("refused")
    swif.settle()
    assert swif("resume-jobs w").out == "Resumed 0 jobs; passed over 2 to which resume does not apply\n"
    assert swif("bless-jobs w -regexp '.*'").out == "Blessed 1 job; passed over 2 to which bless does not apply\n"
    assert swif("retry-jobs w -problems SLURM_TIMEOUT").out == "Retried 0 jobs\n"
    assert swif("modify-jobs w -ram mult 2 fine").out.startswith("Modified 0 jobs; passed over 1")


def test_resurrect_runs_a_finished_job_again(swif):
    swif.add("a")
    swif.run()
    swif("retry-jobs w -resurrect -names a")
    swif.settle()
    assert list(Attempt.objects.order_by("id").values_list("execution", "state")) == [(1, "done"), (2, "done")]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a nobody", "no job named nobody"),
        ("a 999999999", "no job with id 999999999"),
        ("-names", "at least one name"),
        ("-regexp '('", "not a regular expression"),
        ("-regexp '(x{1000}){1000}'", "repeats too much"),
        ("-regexp '(x|xx)+y?(?<=z)'", "takes too long"),
    ],
)
def test_a_bad_selector_changes_nothing(swif, words, cause):
    swif.add("a")
    swif.add("x" * 200)
    assert cause in swif.refusal(f"abandon-jobs w {words}")
    assert set(swif.progress().values()) == {"pending"}


def test_a_job_of_another_workflow_cannot_be_selected(swif):
    job_id = swif.add("a")
    swif("create other")
    assert "no job with id" in swif.refusal(f"abandon-jobs other {job_id}")


def test_a_pattern_matches_whole_names(swif):
    swif.add("sim_1")
    swif.add("sim_10")
    swif("abandon-jobs w -names -regexp sim_.")
    assert swif.progress() == {"sim_1": "abandoned", "sim_10": "pending"}


def test_pause_lets_batch_jobs_finish(swif, cluster):
    cluster.auto_run = False
    swif.add("a")
    swif.add("b", "-phase 1")
    swif.run()
    swif("pause w")
    cluster.jobs[0].run()
    swif.settle(3)
    assert swif.progress() == {"a": "done", "b": "pending"}


@pytest.mark.parametrize(("command", "progress"), [("pause w -now", "pending"), ("cancel w", "USER_CANCEL")])
@pytest.mark.once
def test_stopping_a_workflow_cancels_its_batch_jobs(swif, cluster, command, progress):
    cluster.auto_run = False
    swif.add("a")
    swif.add("b", "-phase 1")
    swif.run()
    swif(command)
    swif.settle()
    assert (swif.progress(), cluster.alive()) == ({"a": progress, "b": "pending"}, [])
    cluster.auto_run = True
    swif("retry-jobs w")
    swif.run()
    assert set(swif.progress().values()) == {"done"}


def test_delete_frees_the_name_at_once_and_leaves_nothing_behind(swif, cluster):
    Path("in").touch()
    swif.add("failed", "-input in in -tag a b", "false")
    swif.add("after", "-antecedent failed -input in in")
    swif.run()
    cluster.auto_run = False
    swif.add("live", "-input in in")
    swif.settle()
    swif("cancel w --delete")
    assert "no workflow named w" in swif.refusal("status w")
    swif("create w")
    swif.settle(5)
    assert (cluster.alive(), swif.leftovers(), Workflow.objects.count()) == ([], [], 1)
    assert (Job.objects.count(), Transfer.objects.count()) == (0, 0)


def test_an_import_that_lost_its_process_is_swept_up(swif, clock):
    swif.add("a")
    Workflow.objects.update(listed=None)
    swif.settle(30)
    assert Job.objects.exists()
    clock.shift(timedelta(hours=2))
    swif.settle(5)
    assert not Workflow.objects.exists()


def test_an_illegal_or_stale_move_is_refused_whole(swif):
    swif.add("a")
    swif.run()
    attempt, events = swif.attempt("a"), Event.objects.count()
    with pytest.raises(IllegalMove, match="from done to ready"), changing(attempt.workflow_id, "test") as change:
        change.move_attempts(change.attempts([attempt.id]), AttemptState.READY)
    with pytest.raises(IllegalMove, match="no longer ready"), changing(attempt.workflow_id, "test") as change:
        change.move_attempts([change.attempts([attempt.id])[0]._replace(state="ready")], AttemptState.DISPATCHED)
    assert (swif.attempt("a").state, Event.objects.count()) == ("done", events)


@pytest.mark.once
def test_resuming_a_job_whose_output_was_on_tape_already_runs_it(swif, tmp_path):
    tape = Library(tmp_path / "library")
    Site.objects.update(**tape.settings)
    tape.add("/mss/in", bytes(2 * 10**6), "V1", 1)
    tape.add("/mss/old/out", b"precious", "V1", 2)
    swif.add("a", "-input in /mss/in -output out /mss/old/out", "wc -c < in > out")
    swif.run()
    swif("resume-jobs w")
    swif.settle()
    assert (swif.progress(), swif.attempt("a").submitted_at) == ({"a": "SWIF_OUTPUT_FAIL"}, None)
    swif("resume-jobs w -redirect /mss/old /mss/new")
    swif.settle(30)
    assert (swif.progress(), swif.attempt("a").number) == ({"a": "done"}, 1)
    assert (tape.read("/mss/old/out"), tape.read("/mss/new/out")) == (b"precious", b"2000000\n")
    assert swif.summary()["xfer_mb_from_tape"] == 2
