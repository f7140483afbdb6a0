import pytest

from tests.e2e import browser
from tests.e2e.server import new_server


@pytest.fixture
def server(tmp_path):
    yield from new_server(tmp_path)


@pytest.fixture
def chromium():
    with browser.launched() as chromium:
        yield chromium


@pytest.fixture
def page(chromium):
    with browser.watched_page(chromium) as page:
        yield page
