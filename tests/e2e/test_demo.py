import re

import pytest
from playwright.sync_api import expect

from tests.e2e.server import eventually

pytestmark = pytest.mark.once


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.sampled
def test_the_demo_is_finished_from_a_browser_and_works_a_second_time(server, page, tmp_path, times):
    for name, button in [("demo", "Bless"), ("demo-2", "Retry")][:times]:
        server.log.write_text("")
        server.start("demo")
        link = eventually(lambda: re.search(r"http\S+/sign-in/\S+", server.log.read_text()), 120)[0]
        assert re.search(r"^problems +=\s1$", server.log.read_text(), re.MULTILINE)
        assert re.search(
            r"^status +=\sSUCCESS$.*^Would reset 6 jobs$", server.log.read_text(), re.MULTILINE | re.DOTALL
        )
        assert '"survey.richest_in_gc": "soil"' in server.log.read_text()
        page.goto(link)
        page.get_by_role("link", name="Resolve 1 problem").click()
        expect(page.locator(".cause")).to_contain_text("histogram-104")
        page.locator(".cause").get_by_role("button", name=button).click()
        page.get_by_role("button", name=f"{button} 1 job").click()
        expect(page.get_by_role("heading", name=f"{name} finished")).to_be_visible(timeout=60_000)
        assert "in 6 runs, mass 135.0 MeV" in (tmp_path / f"home/demo/{name}/results/pion.txt").read_text()
        server.output("swifsite", "audit --checksums")
        page.goto("about:blank")
        server.stop()
        assert server.process.returncode == 0
