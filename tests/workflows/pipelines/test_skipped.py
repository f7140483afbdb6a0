"""Skipped processes count as succeeded, and their number is shown beside that."""

from tests.pages import browser, exported, links, text
from tests.tasks import job, load
from workflows.models import Workflow


def test_it_is_shown_everywhere_and_follows_a_rollback(swif, client, mailoutbox):
    load(swif, job("a", "test $OK = yes"), job("b", after="a:FAILED"), job("c", after="b"))
    swif("notify T -when done")
    swif.pipeline("createStream T -D OK=yes")
    swif.settle(3)
    summary = swif("status T").pairs
    assert [summary.get(key) for key in ("jobs", "succeeded", "skipped")] == ["3", "3", "2"]
    assert swif("wait T").out == "T-1.0 finished: 3 of 3 jobs done, 2 of them skipped\n"
    assert dict(zip(*map(str.split, swif("list").out.splitlines()), strict=True))["skipped"] == "2"
    assert "succeeded: 3, of which skipped: 2," in mailoutbox[0].body
    assert "swif_jobs_skipped 2.0" in client.get("/metrics").text

    pages, workflow = browser(swif), Workflow.objects.get()
    for url in ("/", workflow.get_absolute_url()):
        response = pages.get(url)
        assert "3 done 2 of them skipped" in text(response)
        assert "1 succeeded; 2 skipped" in response.text
    assert "3 (2 skipped)" in text(response)
    listed = pages.get(next(url for url, label in links(response) if label == "2 of them skipped"))
    rows = exported(pages, next(url for url, label in links(listed) if label == "CSV"))
    assert [(row["name"], row["outcome"]) for row in rows] == [("b[0]", "skipped"), ("c[0]", "skipped")]
    swif.step("trends")
    (plot,) = pages.get(f"/trends/plots.json?workflow={workflow.id}&plot=states").json().values()
    assert {each["name"]: each["y"][-1] for each in plot["data"]}.items() >= {"done": 1, "skipped": 2}.items()

    # They are revived and skipped again, and then they run.
    for value, skipped in [("yes", "2"), ("no", "0")]:
        swif.pipeline(f"rollbackStream T[0] -D OK={value}")
        swif.settle()
        assert swif("status T").pairs["skipped"] == skipped
