"""What the pages count, and finding things in their lists."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

from tests import tasks
from tests.e2e.dashboard import SHARED_SERVER, answer, press, visit
from tests.e2e.server import eventually

# Quicker tests show the same without a browser.
pytestmark = [*SHARED_SERVER, pytest.mark.slow]


def test_searching_and_sorting_keep_the_size_of_a_page(page, lab):
    lab.load([{"name": name, "command": "true"} for name in ("Übung_10", "Übung_2", "Übung_1", "other")], "finding")
    visit(page, lab, "finding", "Jobs")
    page.goto(f"{page.url}?per_page=2")
    page.get_by_role("columnheader").get_by_role("link", name="Job", exact=True).click()
    page.get_by_role("searchbox").fill("übung")
    press(page, "Filter")
    names = page.locator("tbody .label")
    expect(names).to_have_text(["Übung_1", "Übung_2"])
    page.get_by_role("link", name="Next").click()
    expect(names).to_have_text(["Übung_10"])


def test_problems_gains_its_filters_and_the_summary_counts_each_job_once(page, lab):
    parts = [{"name": f"part_{n}", "command": "echo Error: bad >&2; false"} for n in range(3)]
    lab.load([*parts, {"name": "merge", "command": "true", "antecedents": [it["name"] for it in parts]}], "counting")
    visit(page, lab, "counting", "Problems")
    expect(page.get_by_role("searchbox")).to_be_hidden()
    lab.swif2("run counting")
    expect(page.get_by_role("searchbox")).to_be_visible()
    lab.swif2("wait counting", code=1)
    lab.swif2("abandon-jobs counting part_1")
    visit(page, lab, "counting")
    expect(page.locator(".reasons tr", has_text="antecedent")).to_have_text([re.compile(r"^\s*1\s.*for 2 more")])
    expect(page.locator(".breakdown .count.abandoned")).to_have_text(["1", "1"])
    assert page.locator(".scroll:has(.breakdown)").first.evaluate("box => box.scrollWidth <= box.clientWidth")
    visit(page, lab, "counting", "Jobs")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert [row["why"][:11] for row in rows] == ["Error: bad", "", "Error: bad", "waiting for"]


def test_a_process_with_a_long_name_from_its_count_to_its_attempt_and_back(page, lab):
    name, logs = "reconstruct_" * 5 + "WWWW", lab.directory / "long-logs"
    (lab.directory / "Long.xml").write_text(
        tasks.document(tasks.job(name, "false"), name="Long", variables={"logRoot": logs})
    )
    lab.pipeline("load Long.xml")
    lab.pipeline("createStream Long")
    page.goto(f"http://{lab.address}/tasks/")
    page.get_by_role("link", name="Long", exact=True).click()
    count = page.get_by_role("row").filter(has_text=name).locator(".count.problem")
    expect(count).to_be_in_viewport(ratio=1)
    count.click()
    page.get_by_role("link", name=name, exact=True).click()
    expect(page.locator("dd", has_text=str(logs)).first).to_contain_text(re.compile(r"/archive/\d+/"))
    page.get_by_role("link", name="Attempt 1").first.click()
    page.locator(".trail").get_by_role("link", name="Long[0]").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Long[0]")


def test_the_time_of_a_cancelled_job_is_in_the_trends(page, lab):
    lab.load([{"name": "a", "command": "sleep 600"}], "stopped")
    lab.swif2("run stopped")
    visit(page, lab, "stopped")
    expect(page.locator(".tiles .running b")).to_have_text("1")
    press(page, "Cancel all")
    answer(page, re.compile("^Cancel 1"), "Cancelled")
    page.get_by_role("link", name="Trends").last.click()
    expect(page.get_by_role("heading", name="What to ask for")).to_be_visible()
    source = page.locator("[data-plots]").get_attribute("data-plots")
    eventually(lambda: json.loads(page.request.get(f"http://{lab.address}{source}").text())["wall"])
