import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.once


@pytest.mark.slow
def test_a_token_is_made_used_and_revoked_in_a_browser(server, page):
    server.env["DJANGO_SUPERUSER_PASSWORD"] = "a long phrase"
    server.start("serve", "--no-workers", health=503)
    assert server.run("swifsite", "createsuperuser --noinput --username alice --email a@example.org").returncode == 0

    page.goto(f"http://{server.address}/profile/")
    page.get_by_label("User name").fill("alice")
    page.get_by_label("Password").fill("a long phrase")
    page.get_by_role("button", name="Sign in").click()
    page.get_by_label("New token").fill("laptop")
    page.get_by_role("button", name="Make token").click()
    token = page.locator("#secret").inner_text()
    line = page.locator("#login-line").inner_text()

    assert "as alice" in server.swif2(line.removeprefix("swif2 "), "-token", token)
    assert re.match(r"name += alice\n", server.swif2("whoami"))

    page.get_by_role("link", name="alice").click()
    expect(page.get_by_text(token)).to_have_count(0)
    page.get_by_role("link", name="Revoke laptop").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("Revoked the token laptop.")).to_be_visible()
    assert "the token is not valid" in server.run("swif2", "whoami").stderr
