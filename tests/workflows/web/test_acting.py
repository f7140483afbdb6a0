import re
from datetime import timedelta

import pytest

from sites.models import Site
from tests.pages import address, browser, buttons, confirm, hidden_fields, text
from workflows.models import Job, SiteJob, Workflow


def failing(swif, *names):
    swif.load([{"name": name, "command": f"echo Error: {name[0]} broke >&2; false"} for name in names])
    swif.run()


@pytest.mark.parametrize(
    ("flags", "command", "offered"),
    [
        ("", "false", "abandon bless modify retry"),
        ("-input in nothing", "true", "abandon modify resume retry"),
        ("-output out out", "true", "abandon bless modify resume retry"),
    ],
)
@pytest.mark.once
def test_buttons_appear_only_where_they_apply(swif, flags, command, offered):
    swif.add("a", flags, command)
    swif.run()
    attempt = swif.attempt("a")
    pages = [address("problems/"), address("jobs/"), attempt.job.get_absolute_url(), attempt.get_absolute_url()]
    assert [buttons(browser(swif).get(page)) for page in pages] == [offered.split()] * 4


def test_a_job_that_has_no_problem_offers_what_is_left(swif, cluster):
    def offered():
        return buttons(browser(swif).get(Job.objects.get().get_absolute_url()))

    cluster.auto_run = False
    swif.add("a")
    assert offered() == ["abandon", "modify"]
    swif.run()
    assert offered() == ["abandon", "cancel", "modify"]
    cluster.jobs[0].run()
    swif.settle(5)
    assert (offered(), buttons(browser(swif).get(address("jobs/")))) == (["rerun", "rollback"], ["rollback"])


def test_an_earlier_attempt_and_a_passer_by_get_no_buttons(swif, stranger):
    failing(swif, "a")
    first = swif.attempt("a")
    swif("retry-jobs w")
    swif.settle()
    assert buttons(browser(swif).get(first.get_absolute_url())) == []
    assert [buttons(browser(stranger).get(address(tab))) for tab in ("problems/", "jobs/")] == [[], []]


@pytest.mark.parametrize(
    ("scope", "taken"), [("one", ["a1"]), ("ticked", ["a1", "b1"]), ("cause", ["a1", "a2"]), ("filter", ["a2", "b2"])]
)
@pytest.mark.once
def test_each_scope_states_its_count_and_takes_those_jobs(swif, scope, taken):
    failing(swif, "a1", "a2", "b1", "b2")
    query = {
        "cause": {"matching": "yes", "cause": swif.attempt("a1").cause},
        "filter": {"matching": "yes", "q": "2"},
    }.get(scope) or {"job": [swif.attempt(name).job_id for name in taken]}
    client, url = browser(swif), address("act/", action="abandon", **query)
    assert f"Abandon {len(taken)} job" in text(client.get(url))
    assert "abandoned" not in swif.progress().values()
    confirm(client, url)
    assert sorted(name for name, state in swif.progress().items() if state == "abandoned") == taken


@pytest.mark.parametrize(
    "query", [{}, {"job": 99999}, {"matching": "yes", "phase": "x"}, {"matching": "yes", "state": "lost"}]
)
def test_no_ticks_and_a_broken_filter_take_nothing(swif, query):
    failing(swif, "a")
    client, url = browser(swif), address("act/", action="abandon", **query)
    assert "There is nothing to abandon" in text(client.get(url))
    confirm(client, url)
    assert swif.progress() == {"a": "SLURM_FAILED"}


def test_another_workflow_s_job_is_not_taken(swif):
    failing(swif, "a")
    swif("create other")
    confirm(browser(swif), address("act/", "other", action="abandon", job=Job.objects.get().id))
    assert swif.progress() == {"a": "SLURM_FAILED"}


def test_jobs_that_fail_or_are_added_after_the_question_are_left(swif, cluster, clock):
    cluster.auto_run = False
    swif.load([{"name": name, "command": "false"} for name in ("early", "late")])
    swif.run()
    cluster.jobs[0].run()
    swif.settle(5)
    client, url = browser(swif), address("act/", action="abandon", matching="yes", state="problem")
    asked = client.get(url)
    assert "Abandon 1 job?" in text(asked)
    clock.shift(timedelta(seconds=1))
    cluster.jobs[1].run()
    swif.settle(5)
    client.post(url, hidden_fields(asked))
    assert swif.progress() == {"early": "abandoned", "late": "SLURM_FAILED"}

    asked = client.get(url := address("act/", action="abandon", matching="yes"))
    swif.add("new")
    client.post(url, hidden_fields(asked))
    assert swif.progress() == {"early": "abandoned", "late": "abandoned", "new": "pending"}


def test_a_second_click_does_nothing_twice_and_a_forged_one_nothing_at_all(swif):
    job_id = swif.add("a", "-ram 1GB")
    client, url = browser(swif), address("act/", action="modify", job=job_id)
    answer = hidden_fields(client.get(url)) | {"ram_bytes_0": "mult", "ram_bytes_1": 2}
    assert browser(swif, enforce_csrf_checks=True).post(url, answer).status_code == 403
    for _ in range(2):
        assert "Modified a." in text(client.post(url, answer, follow=True))
    assert SiteJob.objects.get().ram_bytes == 2 * 10**9


def test_an_answer_that_comes_too_late_says_so(swif):
    failing(swif, "a")
    client, url = browser(swif), address("act/", action="bless", job=Job.objects.get().id)
    asked = client.get(url)
    swif("abandon-jobs w")
    assert "Nothing was done" in text(client.post(url, hidden_fields(asked)))


def test_the_question_warns_of_what_is_lost_and_counts_what_is_passed_over(swif):
    swif.add("ran", "-output out out", "false")
    swif.add("fine")
    swif.run()
    client, url = browser(swif), address("act/", action="abandon", matching="yes")
    assert "It passes over 1 job" in text(client.get(url))
    assert "undelivered outputs of 1 job are discarded" in text(client.get(url))
    assert "Abandoned ran. The undelivered outputs of 1 job are discarded." in text(confirm(client, url))


def test_modify_changes_each_setting_and_moves_the_job_s_count_to_its_new_site(swif, tmp_path):
    Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"))
    job_id = swif.add("a", "-ram 1GB -time 1h -output out /old/out")
    fields = {
        **{"ram_bytes_0": "add", "ram_bytes_1": "0.5", "ram_bytes_2": "GB"},
        **{"time_secs_0": "set", "time_secs_1": "90", "time_secs_2": "min"},
        **{"cores": 4, "partition": "big", "site": "far", "more_batch_flags": "--comment='two words'"},
        **{"old_directory": "/old", "new_directory": "/new", "command": "echo one\r\necho two"},
    }
    confirm(browser(swif), address("act/", action="modify", job=job_id), **fields)
    swif.settle()
    assert SiteJob.objects.values_list(
        "ram_bytes", "time_secs", "cores", "partition", "batch_flags", "command"
    ).get() == (*(1_500_000_000, 5400, 4, "big", ["--comment=two words"], "echo one\necho two"),)
    assert (Job.objects.get().outputs[0]["remote"], Job.objects.get().site.name) == ("file:/new/out", "far")


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "Say what to change"),
        ({"ram_bytes_0": "mult", "ram_bytes_1": "0"}, "Give a number above 0"),
        ({"ram_bytes_0": "mult", "ram_bytes_1": "nan"}, "Enter a number"),
        ({"ram_bytes_0": "mult", "ram_bytes_1": "4000"}, "A factor can be at most 100"),
        ({"ram_bytes_0": "mult", "ram_bytes_1": "2"}, "There is nothing to multiply"),
        ({"ram_bytes_0": "set", "ram_bytes_1": "4"}, "Choose a unit"),
        ({"ram_bytes_1": "4"}, "Enter a complete value"),
        ({"more_batch_flags": "'open"}, "No closing quotation"),
        ({"old_directory": "/a"}, "Give both directories"),
        ({"old_directory": "/a", "new_directory": "/b"}, "None of these jobs has an output under /a"),
        ({"site": "nowhere"}, "Select a valid choice"),
    ],
)
@pytest.mark.once
@pytest.mark.sampled
def test_a_bad_change_is_named_and_changes_nothing(swif, fields, said):
    failing(swif, "a")
    assert said in text(confirm(browser(swif), address("act/", action="modify", matching="yes"), **fields))
    assert swif.progress() == {"a": "SLURM_FAILED"}


def test_an_operator_changes_resources_and_not_what_runs(swif):
    failing(swif, "a")
    client, url = browser(swif.person("operator", "operator")), address("act/", action="modify", matching="yes")
    assert 'name="command"' not in client.get(url).text
    assert confirm(client, url, command="id", cores=2).status_code == 403
    confirm(client, url, cores=2)
    assert SiteJob.objects.values_list("cores", "command").get() == (2, "echo Error: a broke >&2; false")


@pytest.mark.once
def test_a_cause_s_suggested_fix_fills_in_the_form(swif, cluster):
    cluster.auto_run = False
    swif.add("a", "-ram 1GB")
    swif.run()
    cluster.jobs[0].end("OUT_OF_MEMORY")
    swif.settle(40)
    [cause] = browser(swif).get(address("problems/")).context["causes"]
    form = browser(swif).get(address("act/", action=cause["suggested"], **cause["query"])).context["form"]
    assert (cause["suggested"], form["ram_bytes"].value()[:2]) == ("modify", ["mult", "2"])


@pytest.mark.parametrize(
    ("current", "back"), [("http://testserver/sites/?a=1#b", "/sites/?a=1"), ("http://x//elsewhere.example/", None)]
)
def test_an_answer_leads_back_to_the_page_that_asked_and_never_off_the_site(swif, current, back):
    swif("create w")
    response = browser(swif).post(address("run/"), headers={"HX-Request": "true", "HX-Current-URL": current})
    assert {name: response.get(name) for name in ("HX-Refresh", "HX-Redirect")} == {
        "HX-Refresh": back and "true",
        "HX-Redirect": None if back else address(),
    }


@pytest.mark.parametrize("mend", ["modify-jobs w -command true", "bless-jobs w"])
@pytest.mark.once
def test_a_question_that_was_left_open_spares_a_job_that_someone_has_mended(swif, mend):
    failing(swif, "a")
    asked = (client := browser(swif)).get(url := address("act/", action="abandon", job=Job.objects.get().id))
    swif(mend)
    assert "the jobs have changed" in text(client.post(url, hidden_fields(asked)))
    swif.settle()
    assert swif.progress() == {"a": "done"}


@pytest.mark.parametrize(
    ("jobs", "waiting"),
    [
        ([{"name": "ab", "antecedents": ["a"]}, {"name": "c", "antecedents": ["a", "ab"]}], "1 job"),
        ([{"name": "b", "antecedents": ["a"]}, *({"name": c, "antecedents": ["b"]} for c in ("c1", "c2"))], "3 jobs"),
        (
            [
                {"name": "b", "antecedents": ["a"], "outputs": [{"local": "f", "remote": "/x/f"}]},
                {"name": "c", "inputs": [{"local": "f", "remote": "/x/f"}]},
                {"name": "free"},
                {"name": "next", "phase": 1},
            ],
            "3 jobs",
        ),
    ],
)
def test_abandoning_names_how_many_would_wait_for_good(swif, jobs, waiting):
    swif.load([{"name": "a"}, *jobs])
    url = address("act/", action="abandon", matching="yes", q="a")
    assert f"That leaves {waiting} waiting for good" in text(browser(swif).get(url))
    confirm(browser(swif), url)
    swif.run()
    assert list(swif.progress().values()).count("pending") == int(waiting[0])


def test_the_causes_and_their_buttons_follow_the_filter(swif):
    failing(swif, "a1", "a2", "b1")
    [cause] = browser(swif).get(address("problems/", q="2")).context["causes"]
    assert cause["group"].count == 1
    assert "Retry 1 job? a2" in text(browser(swif).get(address("act/", action="retry", **cause["query"])))


def test_modify_shows_what_the_jobs_have_and_leaves_an_untouched_command_alone(swif):
    job_id = swif.add("a", "-ram 1GB", "echo one\necho two")
    swif.add("b", "-ram 4GB")
    client, url = browser(swif), address("act/", action="modify", job=job_id)
    assert "Now 1 GB to 4 GB." in text(client.get(address("act/", action="modify", matching="yes")))
    assert "echo one\necho two</textarea>" in client.get(url).text
    assert "Say what to change" in text(confirm(client, url, command="echo one\r\necho two"))


def test_saving_limits_leaves_those_that_someone_else_has_changed(swif):
    swif("create w")
    asked = (client := browser(swif)).get(address("limits/"))
    swif("run w -max-concurrent 7")
    initial = dict(re.findall(r'name="(initial-\w+)" value="(\w+)"', asked.text))
    client.post(address("limits/"), initial | {"max_concurrent": 500, "priority": 0, "max_problems": 50})
    assert Workflow.objects.values_list("max_concurrent", "max_problems").get() == (7, 50)
