"""Awkward values in whatever a page reads from its address or its form: no 500 and no hang."""

import re
from collections import Counter
from copy import deepcopy
from itertools import product
from urllib.parse import parse_qsl, quote, urlencode

import pytest
from django.db import transaction
from django.http import QueryDict
from django.urls import reverse

from tests.fuzz.trials import SEEDS, TEXTS
from tests.pages import hidden_fields
from tests.test_routes import ADMIN_ROWS, ROUTES, patterns, url_of

# A page is costly, so it is spared those that are much like another. No form can send a surrogate.
VALUES = [text for text in TEXTS if text not in ("", " ", "\ud800", "a\nb", "nan", "x" * 255, "(" * 999)]
MOST_PAGES = 4 * (SEEDS or 1)
HEADERS = ["HTTP_HX_CURRENT_URL", "HTTP_REFERER", "HTTP_HX_TARGET", "HTTP_RANGE"]


class Pages:
    def __init__(self, world, findings, monkeypatch):
        self.world, self.findings, self.client = world, findings, world.clients["author"]
        self.asked, self.pages_by_name = set(), Counter()
        for method in ("__getitem__", "getlist", "__contains__"):
            monkeypatch.setattr(QueryDict, method, self._noting(getattr(QueryDict, method)), raising=False)

    def _noting(self, method):
        def noted(values, key, *arguments, **options):
            self.asked.add(key)
            return method(values, key, *arguments, **options)

        return noted

    def send(self, about, path, query, form=None, **meta):
        """Whatever it does is taken back."""
        url, cookies = f"{path}?{urlencode(query)}", deepcopy(self.client.cookies)
        with self.findings.trying(path, about), transaction.atomic():
            if form is None:
                response = self.client.get(url, **meta)
            else:
                response = self.client.post(url, urlencode(form), "application/x-www-form-urlencoded", **meta)
            if response.streaming:
                response.getvalue()
            transaction.set_rollback(True)
            self.client.cookies = cookies
            assert response.status_code < 500
            return response

    def routes(self):
        """Each as its path, its query and its form, if it has one."""
        for name, arguments in patterns():
            if name.startswith("admin:") or name in ("healthz", "metrics"):
                continue
            path, rule = url_of(name, arguments, self.world.ids), ROUTES[name]
            if not path.startswith("/api/"):
                query = dict(parse_qsl(rule.get("query", "")))
                if "GET" in rule:
                    yield path, query, None
                if "POST" in rule:
                    yield path, query, rule["POST"][1]
                if name == "act":
                    yield path, query | {"action": "modify"}, {}
        for rows, rights in ADMIN_ROWS.items():
            yield reverse(f"admin:{rows}_changelist"), {"q": "a"}, None
            if "add" in rights:
                yield reverse(f"admin:{rows}_add"), {}, {}

    def awkward_requests(self, path, query, form):
        """The names are those for which the page is seen to ask."""
        if form is not None and (shown := self.send("", path, query)) and not shown.streaming:
            form = hidden_fields(shown) | form
        self.asked.clear()
        self.send("", path, query, form)
        names = sorted(self.asked - {"csrfmiddlewaretoken"})
        # Many pages share their paging, and their filters with a spreadsheet's.
        self.pages_by_name.update(names)
        for name, value in product([name for name in names if self.pages_by_name[name] <= MOST_PAGES], VALUES):
            if form is None or name in query:
                yield (name, value), path, query | {name: value}, form
            else:
                yield (name, value), path, query, form | {name: value}
        for value in ("0", "9" * 19, "9" * 5000):
            if (other := re.sub(r"/\d+/(?!.*/\d+/)", f"/{value}/", path)) != path:
                yield value, other, query, form


@pytest.fixture
def pages(sealed_world, findings, monkeypatch):
    return Pages(sealed_world, findings, monkeypatch)


@pytest.mark.slow
def test_a_few_awkward_values(pages, findings):
    for route in list(pages.routes())[::15]:
        for request in list(pages.awkward_requests(*route))[::17]:
            pages.send(*request)
    findings.check()


@pytest.mark.slow
def test_each_awkward_value_in_each_name_that_a_page_reads(pages, findings):
    for route in pages.routes():
        for request in pages.awkward_requests(*route):
            pages.send(*request)
    findings.check()


@pytest.mark.slow
def test_awkward_headers_and_cookies(pages, findings):
    path = f"/workflows/{pages.world.ids['workflow']}/pause/"
    for value in [*(quote(text[:2000]) for text in VALUES), "http://[", "//[a]/", "\xff", "..", "America"]:
        for header in HEADERS:
            pages.send((header, value), path, {}, {}, HTTP_HX_REQUEST="true", **{header: value})
        pages.client.cookies["zone"] = value
        pages.send(("zone", value), "/", {})
    for charset in ("utf-16", "rot13", "zlib", "idna", "undefined", "unicode_escape", "utf-7", "nothing"):
        for path, kind in [("/sign-in/", "multipart/form-data; boundary=b"), ("/api/v1/tokens/", "application/json")]:
            with findings.trying(path, charset):
                response = pages.client.generic(
                    "POST", f"{path}?next=%2B2AA-\\ud800", "{}", f"{kind}; charset={charset}"
                )
                assert response.status_code < 500
    findings.check()
