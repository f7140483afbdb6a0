import json
from datetime import timedelta
from pathlib import Path

import pytest

from sites.models import Lease
from workflows.actions.rules import set_defaults
from workflows.formats import rules
from workflows.models import Attempt, Event, Rule


@pytest.fixture
def fail(swif, cluster):
    """Ends every batch job in the given state, again and again, until nothing more is submitted."""
    cluster.auto_run = False

    def fail(state):
        swif.run()
        while alive := cluster.alive():
            for job in alive:
                job.end(state)
            swif.clock.shift(31)
            swif.settle()

    return fail


def asked(name, key):
    return list(Attempt.objects.filter(job__name=name).order_by("id").values_list(key, flat=True))


def by_rules(name):
    events = Event.objects.filter(job__name=name, actor__startswith="rule:", attempt=None)
    return list(events.order_by("id").values_list("actor", "reason"))


@pytest.mark.parametrize(
    ("state", "attempts"),
    [("NODE_FAIL", 4), ("PREEMPTED", 4), ("FAILED", 1), ("TIMEOUT", 1), ("OUT_OF_MEMORY", 1), ("CANCELLED", 1)],
)
@pytest.mark.once
@pytest.mark.sampled
def test_out_of_the_box_only_node_failure_and_preemption_retry(swif, fail, state, attempts):
    swif.add("a")
    fail(state)
    assert (swif.job("a")["num_attempts"], swif.progress()) == (attempts, {"a": f"SLURM_{state}"})
    assert [actor for actor, _ in by_rules("a")] == ["rule:built-in"] * (attempts - 1)


@pytest.mark.once
def test_memory_climbs_to_its_ceiling_and_the_history_names_the_rule(swif, fail):
    swif.add("a", "-ram 1GB")
    rule = swif("add-rule w -problems SLURM_OUT_OF_MEMORY -ram mult 2 -max-ram 20GB").pairs["id"]
    fail("OUT_OF_MEMORY")
    assert asked("a", "ram_bytes") == [n * 10**9 for n in (1, 2, 4, 8, 16, 20)]
    flags = "-problems SLURM_OUT_OF_MEMORY -ram mult 2 -max-ram 20GB -then retry"
    assert by_rules("a")[0] == (f"rule:{rule}", f"retried with -ram 2GB by rule {rule} ({flags})")
    assert f"until someone acts: rule {rule} has reached its ceiling of 20GB" in swif("diagnose w").out
    assert swif("history w a").out.count(f"rule:{rule}: ") == 6
    assert swif.try_to("wait w").code == 1


@pytest.mark.parametrize(
    ("flags", "state", "key", "values"),
    [
        ("-time add 30min -max-time 2h", "TIMEOUT", "time_secs", [3600, 5400, 7200]),
        ("-time mult 2 -max-attempts 2 -max-time 9h", "TIMEOUT", "time_secs", [3600, 7200]),
        ("-time mult 2 -max-time 30min", "TIMEOUT", "time_secs", [3600]),
        ("-disk mult 1.5", "FAILED", "disk_bytes", [1000, 1500, 2250, 3375]),
        ("-ram set 3GB -max-attempts 3", "OUT_OF_MEMORY", "ram_bytes", [10**9, 3 * 10**9]),
    ],
)
@pytest.mark.once
@pytest.mark.sampled
def test_how_a_request_grows(swif, fail, flags, state, key, values):
    swif.add("a", "-ram 1GB -time 1h -disk 1kB")
    swif(f"add-rule w -problems SLURM_{state} {flags}")
    fail(state)
    assert asked("a", key) == values


def test_a_request_in_sbatch_flags_grows_too(swif, fail):
    swif.add("a", "-sbatch --time=1:00:00 --qos=x ::")
    swif("add-rule w -problems SLURM_TIMEOUT -time mult 2 -max-attempts 2")
    fail("TIMEOUT")
    assert swif.job("a").items() >= {"site_job_time_secs": 7200, "site_job_batch_flags": ["--qos=x"]}.items()


def test_exit_codes_and_logs_choose_the_rule(swif):
    swif.add("harmless", "-output f f", "touch f; exit 3")
    swif.add("doomed", command="echo 'Bad calibration' >&2; exit 1")
    swif.add("flaky", command=f"mkdir {Path.cwd()}/once || exit 0; echo 'db: Connection refused'; seq 9999; exit 1")
    swif.add("other", command="exit 1")
    swif("add-rule w -problems SLURM_FAILED -exit-code 3 -then bless")
    swif("add-rule w -problems SLURM_FAILED -log-matches '^Bad cal' -then abandon")
    swif("add-rule w -problems SLURM_FAILED -log-matches '(?i)connection (refused|reset)$'")
    swif.run()
    assert swif.progress() == {"harmless": "done", "doomed": "abandoned", "flaky": "done", "other": "SLURM_FAILED"}
    assert (swif.job("harmless")["job_outcome"], Path("f").exists()) == ("blessed", True)
    assert [swif.job(name)["num_attempts"] for name in swif.progress()] == [1, 1, 2, 1]


@pytest.mark.once
def test_the_narrowest_rule_wins_and_a_workflow_s_own_beats_its_site_s(swif, site):
    set_defaults(site, rules.read_all([{"problems": ["SLURM_FAILED"], "exit_code": 2, "max_attempts": 5}]))
    for code in (1, 2):
        swif.add(f"exit{code}", command=f"exit {code}")
    swif.run()
    assert [swif.job(name)["num_attempts"] for name in ("exit1", "exit2")] == [1, 5]
    swif("pause w")
    swif("add-rule w -problems -max-attempts 3")
    swif("add-rule w -problems SLURM_FAILED -exit-code 2 -then abandon")
    swif.run()
    assert swif.progress() == {"exit1": "SLURM_FAILED", "exit2": "abandoned"}
    assert swif.job("exit1")["num_attempts"] == 3
    origins = [rule["origin"] for rule in swif("list-rules w -display json").json]
    assert origins == ["workflow", "workflow", "site", "built-in"]


def test_retries_come_before_giving_up_and_the_next_phase_then_starts(swif):
    swif.add("a", command="false")
    swif.add("b", "-phase 1")
    swif("add-rule w -problems SLURM_FAILED -max-attempts 3 -then abandon")
    swif.run()
    assert (swif.progress(), swif.job("a")["num_attempts"]) == ({"a": "abandoned", "b": "done"}, 3)


def test_a_back_off_keeps_the_workflow_moving_and_yields_to_a_person(swif):
    for name in "ab":
        swif.add(name, command="false")
    rule = swif("add-rule w -problems SLURM_FAILED -backoff 1min -max-attempts 2").pairs["id"]
    swif.run()
    assert f"rule {rule} tries again after a back-off, within 1 min" in swif("diagnose w").out
    assert swif.try_to("wait w -timeout 0").code == 2
    swif("abandon-jobs w b")
    swif.clock.shift(50)
    swif.settle()
    assert swif.job("a")["num_attempts"] == 1
    swif.settle(15)
    assert [swif.job(name)["num_attempts"] for name in "ab"] == [2, 1]
    assert swif.try_to("wait w").code == 1


def test_removing_a_rule_ends_its_back_off(swif):
    swif.add("a", command="false")
    rule = swif("add-rule w -problems SLURM_FAILED -backoff 1h").pairs["id"]
    swif.run()
    assert swif("remove-rule w", rule).out == f"Removed rule {rule}\n"
    swif.settle()
    assert (swif.try_to("wait w -timeout 0").code, swif.job("a")["num_attempts"]) == (1, 1)


def test_a_rule_for_any_problem_leaves_what_a_person_cancelled(swif, cluster):
    cluster.auto_run = False
    swif.add("a")
    swif("add-rule w -problems")
    swif.run()
    swif("cancel-jobs w -all")
    swif.settle(31)
    assert (swif.progress(), len(cluster.jobs)) == ({"a": "USER_CANCEL"}, 1)


def test_blessing_by_rule_cannot_go_round_for_ever(swif):
    Path("full").touch()
    swif.add("missing", "-output nothing nothing", "false")
    swif.add("unstaged", "-input in nothing")
    swif.add("undeliverable", "-output f full/f", "touch f; false")
    swif("add-rule w -problems -then bless")
    swif.run()
    swif.settle(5)
    assert swif.progress() == {"missing": "done", "unstaged": "SWIF_INPUT_FAIL", "undeliverable": "SWIF_OUTPUT_FAIL"}


def test_a_rule_resumes_deliveries_without_another_run(swif, cluster):
    for name in ("brief", "lasting"):
        Path(name).touch()
        swif.add(name, f"-output f {name}/f", "touch f")
    swif.add("failed", command="false")
    swif("add-rule w -problems -then resume -backoff 5 -max-attempts 3")
    swif.run()
    Path("brief").unlink()
    swif.settle(20)
    assert swif.progress() == {"brief": "done", "lasting": "SWIF_OUTPUT_FAIL", "failed": "SLURM_FAILED"}
    assert (swif("history w lasting").out.count("resumed by rule"), len(cluster.jobs)) == (2, 3)


def test_a_pattern_that_backtracks_for_ever_is_switched_off(swif):
    for n in range(5):
        swif.add(f"j{n}", command=f"echo {'a' * 60}!; false")
    swif("add-rule w -problems SLURM_FAILED -log-matches '^(a|aa)+$'")
    swif.run()
    rests = Lease.objects.get(loop="rules")
    assert rests.blocked_until > rests.finished_at + timedelta(seconds=1)
    swif.settle(10)
    assert set(swif.progress().values()) == {"SLURM_FAILED"}
    assert "switched off" in swif("list-rules w").out
    assert swif("history w").out.count("took too long") == 3


def test_adding_a_rule_again_changes_nothing(swif):
    swif("create w")
    first, second = (swif("add-rule w -problems SLURM_FAILED -ram add 1GB").out for _ in range(2))
    assert (first, Rule.objects.count()) == (second, 1)


def test_the_listed_flags_make_the_same_rule(swif):
    swif("create w")
    swif("create x")
    flags = "-problems SLURM_FAILED -exit-code 0 -ram add 1500MB -time mult 1.25 -disk set 1001 -max-time 90min"
    swif(f"add-rule w {flags} -backoff 61 -max-attempts 7 -then abandon -log-matches", "it's \\d+ é")
    swif(f"add-rule x {swif('list-rules w -display json').json[0]['flags']}")
    first, second = map(rules.write, Rule.objects.all())
    assert first == second
    assert first["log_matches"] == "it's \\d+ é"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("add-rule w -ram mult 2", "say which problems"),
        ("add-rule w -problems SLURM_TIMEUOT", "did you mean SLURM_TIMEOUT?"),
        ("add-rule w -problems -log-matches '('", "is not a regular expression"),
        ("add-rule w -problems -log-matches '((a{999}){999}){999}'", "repeats too much"),
        ("add-rule w -problems -max-attempts 0", "max_attempts: must be between 1"),
        ("add-rule w -problems -then pray", "must be retry, resume, bless or abandon"),
        ("add-rule w -problems -ram mult 0", "-ram: "),
        ("add-rule w -problems -max-ram 8GB", "a ceiling needs a change"),
        ("add-rule w -problems -ram add 2", "a number without a unit is bytes"),
        ("add-rule w -problems -ram mult 2 -max-ram 16", "a number without a unit is bytes"),
        ("add-rule w -problems -time add 1h -then resume", "does not run again"),
        ("add-rule w -problems SLURM_OOM", "there are: "),
        ("remove-rule w 99", "has no rule 99"),
        ("remove-rule w", "needs the ids"),
    ],
)
def test_a_bad_rule_is_refused(swif, line, cause):
    swif("create w")
    assert (cause in swif.refusal(line), Rule.objects.count()) == (True, 0)


def test_a_bad_rule_in_an_import_is_named(swif):
    Path("w.json").write_text(json.dumps({"name": "w", "rules": [{"problems": []}, {"problems": [], "ram": 1}]}))
    assert "rules: rule 2: unknown key 'ram'" in swif.refusal("import -file w.json")
