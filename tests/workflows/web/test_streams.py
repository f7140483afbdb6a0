"""The lists of streams and process instances, and the page of each."""

from datetime import UTC, datetime

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.pages import address, browser, buttons, exported, links, task_page, text
from tests.tasks import fan_out, job, load, run, script, task
from workflows.models import Job
from workflows.pipelines.models import Stream
from workflows.web import views


@pytest.fixture
def parts(swif):
    """Stream 0 has three parts, of which 0.1 fails. Those of its first execution are superseded."""
    run(
        swif,
        job("split", f"pipelineSet gain $GAIN; {fan_out('part', 3)}", creates="part"),
        script("merge", "print 'merged'", after="part.work"),
        task("part", job("work", "(( PIPELINE_STREAM != 1 || GAIN == 1 ))"), variables={"OUT": "out-${GAIN}"}),
        define="GAIN=1",
    )
    swif.pipeline("rollbackStream T[0] -D GAIN=2")
    swif.settle()


def page_of(swif, name, **conditions):
    return browser(swif).get(Job.objects.get(name=name, **conditions).get_absolute_url())


@pytest.mark.slow
def test_the_filters_narrow_both_lists_their_exports_and_their_dumps(swif, parts):
    client = browser(swif)
    # In New York that is still the first.
    Stream.objects.filter(path="0.2").update(created_at=datetime(2020, 3, 2, 4, tzinfo=UTC))
    client.cookies["zone"] = "America/New_York"
    for query, paths in [
        ({}, "0.2 0.1 0.0"),
        ({"order": "oldest", "from_id": 1}, "0.1 0.2"),
        ({"to_id": 0, "executions": "all"}, "0.0 0.0"),
        ({"status": "not-SUCCESS"}, "0.1"),
        ({"status": "SUCCESS", "executions": "superseded"}, "0.2 0.1 0.0"),
        ({"within": "0.1"}, "0.1"),
        ({"since": "2020-03-01", "until": "2020-03-01"}, "0.2"),
        ({"since": "2020-03-02"}, "0.1 0.0"),
        ({"dated": "ended", "until": "2020-03-02"}, ""),
    ]:
        for rows, column in [("streams", "path"), ("instances", "stream")]:
            shown = client.get(task_page(f"{rows}/", "part", **query)).context["table"].data
            assert [getattr(each, "stream", each).path for each in shown] == paths.split(), (rows, query)
            assert [row[column] for row in exported(client, task_page(f"{rows}.csv", "part", **query))] == paths.split()
            assert client.get(task_page(f"{rows}.txt", "part", **query)).text.split() == [*dict.fromkeys(paths.split())]
    assert [row["process"] for row in exported(client, task_page("instances.csv", process="merge"))] == ["merge"]


@pytest.mark.once
def test_a_filter_that_is_not_valid_is_named_and_matches_nothing(swif):
    run(swif, job("a"))
    client = browser(swif)
    for query in [{"status": "x"}, {"until": "9999-12-31"}, {"to_id": 10**30}, {"within": "0\0"}, {"executions": "x"}]:
        for rows in ("streams", "instances"):
            page = client.get(task_page(f"{rows}/", **query))
            assert ('role="alert">' in page.text, page.context["ids"]) == (True, [])
            refusals = [task_page(rows + end, matching="yes", **query) for end in (".csv", ".txt", "/rollback/")]
            assert [client.get(url).status_code for url in refusals] == [400] * 3
    assert client.get(task_page("instances/", process="b", past="x", up_to=10**30)).context["ids"] == []


def test_pages_go_by_key_in_both_directions_and_cost_the_same(swif, monkeypatch):
    load(swif, job("a"))
    swif("pause T")
    swif.pipeline("createStream T --nStreams 7")
    monkeypatch.setattr(views, "MANY_JOBS", 0)
    client, url = browser(swif), task_page("streams/")

    def walk(query, button):
        pages = []
        while query:
            page = client.get(url + (last := query))
            pages.append("".join(each.path for each in page.context["table"].data))
            query = next((target for target, words in links(page) if words == button), None)
        return pages, last

    for query, expected in [("?per_page=3", ["654", "321", "0"]), ("?per_page=3&order=oldest", ["012", "345", "6"])]:
        pages, last = walk(query, "Next")
        assert (pages, walk(last, "Previous")[0]) == (expected, expected[::-1])
    for rows in ("streams/", "instances/"):
        with CaptureQueriesContext(connection) as few:
            client.get(task_page(rows, per_page=1))
        few = [each["sql"] for each in few]
        with CaptureQueriesContext(connection) as many:
            client.get(task_page(rows))
        assert (len(many), [sql for sql in few if "COUNT(" in sql or "OFFSET" in sql]) == (len(few), [])


@pytest.mark.once
def test_a_stream_shows_its_executions_its_relatives_and_whether_it_is_superseded(swif, stranger, parts):
    top, client = Stream.objects.get(path="0"), browser(swif)
    old, new = Stream.objects.filter(path="0.1").order_by("id")
    page = client.get(top.get_absolute_url())
    assert "Execution 2 FAILED GAIN 2 Execution 1 SUCCESS until owner rolled it back" in text(page)
    assert "Substreams of part 2 SUCCESS 1 FAILED" in text(page)
    assert "work 1 FAILED of 3" in text(page)
    assert (new.get_absolute_url(), "0.1") in links(page)
    page = client.get(new.get_absolute_url())
    assert {(top.get_absolute_url(), "T[0]"), (old.get_absolute_url(), "Execution 1")} <= set(links(page))
    assert ("by split[0]" in text(page), "OUT out-2 out-${GAIN} task part" in text(page)) == (True, True)
    page = client.get(old.get_absolute_url())
    assert ((new.get_absolute_url(), "See the latest") in links(page), "Roll back" in text(page)) == (True, False)
    seen = text(browser(stranger).get(top.get_absolute_url()))
    assert [word for word in ("GAIN", "Roll back", "Host", "Execution 1") if word in seen] == ["Execution 1"]


@pytest.mark.once
@pytest.mark.slow
def test_a_job_that_is_a_process_instance_shows_that(swif, parts):
    split = text(page_of(swif, "split[0]"))
    assert "execution 2(0/0)" in split
    assert "Execution 2 SUCCESS Attempt 2 , exit code 0 gain 2 Execution 1 SUCCESS until owner" in split
    assert "Attempt 1 , exit code 0 gain 1" in split
    assert "Downstream merge[0] SKIPPED Created part[0.0] SUCCESS part[0.1] FAILED part[0.2] SUCCESS" in split
    assert swif.attempt("split[0]").directory in split
    merge = page_of(swif, "merge[0]")
    assert "Upstream part.work 2 SUCCESS 1 FAILED needs SUCCESS" in text(merge)
    assert ("print 'merged'" in text(merge), buttons(merge)) == (True, ["rollback"])
    work = text(page_of(swif, "part.work[0.1]", superseded=False))
    assert "Upstream split[0] created its stream Downstream merge[0]" in work
    assert "GAIN 2 stream 0" in work
    old = page_of(swif, "part.work[0.1]", superseded=True)
    assert ("It is superseded" in text(old), "See the latest" in text(old), buttons(old)) == (True, True, [])

    client = browser(swif)
    assert text(client.get(address("jobs/", "T-1.0"))).count("superseded") == 3
    assert [row["superseded"] for row in exported(client, address("jobs.csv", "T-1.0"))].count("True") == 3
    assert "is skipped" in text(client.get(address("act/", "T-1.0", action="abandon", matching="yes")))
    tabs = ("", "problems/", "graph/", "trends/", "tags/", "history/")
    others = [address(tab, "T-1.0") for tab in tabs] + [swif.attempt("merge[0]").get_absolute_url(), "/", "/jobs/"]
    assert {client.get(url).status_code for url in others} == {200}
