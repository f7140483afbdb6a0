"""An answer does what its question said, and the message says what it did."""

import pytest

from sites.models import SiteHold
from tests.pages import address, browser, buttons, confirm, hidden_fields, task_page, text
from tests.tasks import batch_job, executions, job, load, run, script
from workflows.models import Attempt, Job, Rule, SiteJob, Workflow

DOUBLE = {"ram_bytes_0": "mult", "ram_bytes_1": 2}


@pytest.fixture
def finish(swif, cluster):
    """Six jobs, of which two are under way. It ends the jobs with those positions."""
    cluster.auto_run = False
    swif.load([{"name": f"r_{number}"} for number in range(1, 7)])
    swif.run("-max-concurrent 2")

    def finish(*positions):
        for position in positions:
            cluster.jobs[position].run()
        swif.settle(5)

    return finish


def first_four(swif):
    return [swif.progress()[f"r_{number}"] for number in range(1, 5)]


@pytest.mark.parametrize(("action", "query"), [("abandon", {"state": "active"}), ("cancel", {})])
def test_an_answer_never_reaches_jobs_that_have_come_to_match(swif, finish, action, query):
    client, url = browser(swif), address("act/", action=action, matching="yes", **query)
    asked = client.get(url)
    assert "2 jobs? r_1 r_2" in text(asked)
    finish(0, 1)
    again = client.post(url, hidden_fields(asked))
    assert "Nothing was done" in text(again)
    client.post(url, hidden_fields(again))
    assert first_four(swif) == ["done", "done", "queued", "queued"]


def test_the_message_says_how_many_were_left(swif, finish):
    asked = (client := browser(swif)).get(url := address("act/", action="abandon", matching="yes", state="active"))
    finish(0)
    said = text(client.post(url, hidden_fields(asked), follow=True))
    assert "Abandoned r_2. It left 1 job that had changed" in said
    assert first_four(swif) == ["done", "abandoned", "queued", "pending"]


def test_a_job_that_has_started_is_not_stopped_without_a_warning(swif, finish):
    url = address("act/", action="abandon", job=Job.objects.get(name="r_3").id)
    asked = (client := browser(swif)).get(url)
    assert "live attempts" not in text(asked)
    finish(0)
    again = client.post(url, hidden_fields(asked))
    assert "The live attempts of 1 job are cancelled" in text(again)
    assert swif.progress()["r_3"] == "queued"
    assert "Abandoned r_3" in text(client.post(url, hidden_fields(again), follow=True))


@pytest.mark.parametrize(("tab", "stopped"), [("cancel/", "USER_CANCEL"), ("pause/", "pending")])
def test_the_heading_stops_what_it_counted_and_asks_about_the_rest(swif, finish, tab, stopped):
    asked = (client := browser(swif)).get(url := address(tab))
    finish(0)
    again = client.post(url, hidden_fields(asked) | {"cancel_attempts": "on"})
    assert "That leaves 1 job that started while you were being asked" in text(again)
    swif.settle(5)
    assert first_four(swif) == ["done", stopped, "queued", "pending"]
    client.post(url, hidden_fields(again) | {"cancel_attempts": "on"})
    assert first_four(swif) == ["done", stopped, stopped, "pending"]


def test_a_workflow_that_has_got_more_jobs_is_not_deleted_unasked(swif):
    swif.add("a")
    asked = (client := browser(swif)).get(url := address("delete/"))
    swif.add("b")
    again = client.post(url, hidden_fields(asked))
    assert "Delete it and its 2 jobs" in text(again)
    assert Workflow.objects.listed().count() == 1
    client.post(url, hidden_fields(again))
    assert Workflow.objects.listed().count() == 0


def test_a_count_that_was_tampered_with_takes_nothing(swif):
    swif.add("a")
    url = address("act/", action="abandon", matching="yes")
    assert "This form is not whole" in text(confirm(browser(swif), url, counted="W1sxXSx7fV0:x:y"))
    assert swif.progress() == {"a": "pending"}


def test_a_rollback_whose_reach_has_grown_is_asked_about_again(swif, cluster):
    cluster.auto_run = False
    register = script("b", "datacatalog.registerDataset('RAW', '/runs/r1', '/data/r1.dat')", after="a")
    run(swif, job("a"), register)
    client, url = browser(swif), task_page("streams/rollback/", matching="yes")
    asked = client.get(url)
    assert "No dataset is touched" in text(asked)
    batch_job(cluster, "a[0]").run()
    swif.settle(5)
    said = text(again := client.post(url, hidden_fields(asked) | {"arguments": "X=1"}))
    assert ("reach further" in said, "1 dataset marked as superseded" in said, "X=1" in again.text) == (
        True,
        True,
        True,
    )
    assert executions() == {"a[0]": 1, "b[0]": 1}
    assert "Rolled back: 2 jobs reset" in text(client.post(url, hidden_fields(again), follow=True))


@pytest.mark.once
def test_a_rollback_takes_no_stream_that_was_created_since(swif):
    load(swif, job("a"))
    swif.pipeline("createStream T")
    swif.settle()
    asked = (client := browser(swif)).get(url := task_page("streams/rollback/", matching="yes"))
    swif.pipeline("createStream T")
    swif.settle()
    client.post(url, hidden_fields(asked))
    assert executions() == {"a[0]": 2, "a[1]": 1}


def test_a_job_with_nothing_to_multiply_is_passed_over_and_counted(swif):
    swif.add("asks", "-ram 1GB", "false")
    swif.add("silent", "", "false")
    swif.run()
    client, url = browser(swif), address("act/", action="modify", matching="yes")
    assert "Modified asks. There was nothing to multiply for 1 job" in text(confirm(client, url, **DOUBLE))
    assert swif.progress() == {"asks": "pending", "silent": "SLURM_FAILED"}
    assert swif("modify-jobs w -ram mult 2").out == (
        "Modified 0 jobs; passed over 1 to which modify does not apply; nothing to multiply for 1 job: use set\n"
    )
    # The form that comes back can be mended.
    url = address("act/", action="modify", matching="yes", state="problem")
    refused = confirm(client, url, **DOUBLE)
    client.post(url, hidden_fields(refused) | {"ram_bytes_0": "set", "ram_bytes_1": 3, "ram_bytes_2": "GB"})
    assert list(SiteJob.objects.order_by("id").values_list("ram_bytes", flat=True)) == [2 * 10**9, 3 * 10**9]


@pytest.mark.parametrize(
    ("change", "used", "ram", "note"),
    [
        ("mult 2", 3 * 10**9, 6 * 10**9, ""),
        ("mult 2", None, None, "has nothing to multiply, since the job asks for no memory"),
        ("set 3GB", 3 * 10**9, None, "would give it no more memory than it has run out of"),
    ],
)
@pytest.mark.once
def test_a_rule_multiplies_what_was_used_or_does_not_retry(swif, cluster, change, used, ram, note):
    cluster.auto_run = False
    swif.add("a")
    swif.run()
    cluster.jobs[0].end("OUT_OF_MEMORY")
    swif.settle(40)
    Attempt.objects.update(max_rss_bytes=used, granted_ram_bytes=None)
    swif(f"add-rule w -problems SLURM_OUT_OF_MEMORY -ram {change}")
    swif.settle()
    assert (SiteJob.objects.get().ram_bytes, Attempt.objects.count()) == (ram, 2 if ram else 1)
    assert swif.attempt("a").rule_note == (note and f"{Rule.objects.get()} {note}")


def test_results_that_were_refused_cannot_be_blessed(swif):
    run(swif, job("a", "pipelineCreateStream nowhere 1"))
    assert swif.attempt("a[0]").details.startswith("Its results cannot be used")
    pages = [address("problems/", "T-1.0"), Job.objects.get().get_absolute_url()]
    assert ["bless" in buttons(browser(swif).get(page)) for page in pages] == [False, False]
    assert swif("bless-jobs T").out.startswith("Blessed 0 jobs")
    swif("add-rule T -problems -then bless")
    swif.settle()
    assert not swif.attempt("a[0]").blessed


@pytest.mark.once
def test_a_site_is_said_to_be_released_only_when_its_last_hold_ends(swif):
    swif.hold()
    swif.hold()
    first, second = (f"/holds/{hold.id}/release/" for hold in SiteHold.objects.order_by("id"))
    said = [text(browser(swif).post(url, follow=True)) for url in (first, second, second)]
    assert "Ended that hold. farm is still held, for: new disks" in said[0]
    assert ["Released farm" in each for each in said] == [False, True, False]


@pytest.mark.once
def test_a_change_that_would_do_nothing_or_less_than_it_seems_is_refused(swif):
    limited = swif.add("limited", "-time 1h")
    swif.add("free")
    client, url = browser(swif), address("act/", action="modify", matching="yes")
    hour = {"time_secs_1": 1, "time_secs_2": "h"}
    assert "and not set for 1 job" in text(client.get(url))
    assert "nothing to add to" in text(confirm(client, url, time_secs_0="add", **hour))
    one = address("act/", action="modify", job=limited)
    assert "That changes nothing" in text(confirm(client, one, time_secs_0="set", **hour))
    assert "Modified 2 jobs" in text(confirm(client, url, time_secs_0="set", **hour))
