import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.server import eventually

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=QUIET).new_page()
        errors = []
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


def test_the_demo_is_finished_from_a_browser_and_works_a_second_time(server, page, tmp_path):
    for name, button in [("demo", "Bless"), ("demo-2", "Retry")]:
        server.log.write_text("")
        server.start("demo")
        link = eventually(lambda: re.search(r"http\S+/sign-in/\S+", server.log.read_text()))[0]
        assert re.search(r"^problems +=\s1$", server.log.read_text(), re.MULTILINE)
        page.goto(link)
        page.get_by_role("link", name="histogram-104").click()
        page.get_by_role("link", name="Attempt 1").click()
        expect(page.get_by_text("The stale lock has been removed")).to_be_visible()
        page.get_by_role("button", name=button).click()
        expect(page.get_by_role("heading", name=f"{name} finished")).to_be_visible(timeout=60_000)
        assert "in 6 runs, mass 135.0 MeV" in (tmp_path / f"home/demo/{name}/results/pion.txt").read_text()
        page.goto("about:blank")
        server.stop()
        assert server.process.returncode == 0
