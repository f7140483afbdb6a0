"""The dashboard in Chromium, on one real server whose jobs really run. Each test has workflows of its own."""

import json

import pytest
from playwright.sync_api import expect

# Each file's `pytestmark`. The group keeps the tests in one process, so that they share the server.
SHARED_SERVER = [pytest.mark.once, pytest.mark.xdist_group("dashboard")]
PASSWORD = "a long phrase"
MARKUP = '<img src=x onerror=alert(1)><a href="/x">&amp;</a>'

expect.set_options(timeout=30_000)


def sign_in(page, lab):
    page.goto(f"http://{lab.address}/")
    page.get_by_label("User name").fill("owner")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("heading", name="Workflows")).to_be_visible()
    return page


def failed(lab, name, jobs):
    lab.load(jobs, name)
    lab.swif2("run", name)
    lab.swif2("wait", name, code=1)


def states(lab, name):
    jobs = json.loads(lab.swif2("status -jobs -display json", name))["jobs"]
    return {job["job_name"]: job.get("job_attempt_problem", job["job_status"]) for job in jobs}


def visit(page, lab, name, tab=""):
    page.goto(f"http://{lab.address}/")
    page.get_by_role("link", name=name, exact=True).click()
    if tab:
        page.get_by_role("navigation", name="Workflow").get_by_role("link", name=tab).click()
    page.wait_for_load_state()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def answer(page, name, said):
    press(page.get_by_role("dialog"), name)
    expect(page.get_by_role("status").filter(has_text=said)).to_be_visible()
    # Until the new page has its scripts, a button leads to a page and not to a dialog.
    page.wait_for_load_state()


def row(page, name):
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))
