import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def launched():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@contextmanager
def watched_page(chromium, **options):
    """It fails the test if a page logs an error, opens an alert, or asks anything of another host."""
    with chromium.new_context(**options) as context:
        page = context.new_page()
        errors, hosts = [], set()
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", errors.append)
        page.on("dialog", lambda alert: (errors.append(alert.message), alert.dismiss()))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        yield page
    assert (errors, hosts - {"127.0.0.1", None}) == ([], set())
