import re
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from sites.models import Site
from workflows.models import Job

MARKUP = "<script>alert(1)</script>"


def browser(swif):
    client = Client()
    client.force_login(swif.user)
    return client


def pages(swif, name):
    attempt = swif.attempt(name)
    return ["/", *(each.get_absolute_url() for each in (attempt.workflow, attempt.job, attempt))]


def buttons(response):
    return re.findall(r'name="action" value="(bless|retry|resume|abandon)"', response.text)


def test_a_sign_in_link_works_once_and_expires(swif, clock):
    swif("create w")
    first, second = (urlsplit(swif("web w").out.strip()).path for _ in range(2))
    assert "Run</button>" in Client().get(first, follow=True).text
    assert Client().get(first).status_code == 403
    clock.shift(timedelta(minutes=61))
    assert Client().get(second).status_code == 403


def test_pages_need_a_sign_in_and_details_need_the_owner(swif, stranger):
    job_id = swif.add("private-name", command="false")
    swif.run()
    assert {Client().get(page).status_code for page in pages(swif, "private-name")} == {302}
    responses = [browser(stranger).get(page) for page in pages(swif, "private-name")]
    assert [(each.status_code, "private-name" in each.text) for each in responses] == [(200, False)] * 2 + [
        (403, False)
    ] * 2
    assert browser(stranger).post(f"/jobs/{job_id}/act/", {"action": "abandon"}).status_code == 403


def test_markup_in_names_and_logs_stays_text(swif):
    swif("add-job -create -workflow", MARKUP, "-name", MARKUP, "-tag", MARKUP, MARKUP, f"echo '{MARKUP}'; false")
    swif("run", MARKUP)
    swif.settle()
    for page in pages(swif, MARKUP):
        text = browser(swif).get(page).text
        assert (MARKUP in text, "&lt;script&gt;" in text) == (False, True)


@pytest.mark.parametrize(
    ("flags", "command", "offered"),
    [
        ("", "false", ["bless", "retry", "abandon"]),
        ("-input in nothing", "true", ["retry", "resume", "abandon"]),
        ("", "true", []),
    ],
)
def test_buttons_appear_only_where_they_apply(swif, flags, command, offered):
    swif.add("a", flags, command)
    swif.run()
    assert [buttons(browser(swif).get(page)) for page in pages(swif, "a")[1:]] == [offered] * 3


@pytest.mark.parametrize(("action", "state"), [("bless", "attempting"), ("retry", "pending"), ("abandon", "abandoned")])
def test_a_button_acts_once_and_only_by_post_with_its_token(swif, action, state):
    url = f"/jobs/{swif.add('a', command='false')}/act/"
    swif.run()
    forged = Client(enforce_csrf_checks=True)
    forged.force_login(swif.user)
    assert (forged.post(url, {"action": action}).status_code, forged.get(url).status_code) == (403, 405)
    assert "Nothing was done" not in browser(swif).post(url, {"action": action}, follow=True).text
    assert "Nothing was done" in browser(swif).post(url, {"action": action}, follow=True).text
    assert Job.objects.get().state == state


def test_queries_do_not_grow_with_the_rows(swif):
    def queries_after_adding(count):
        for _ in range(count):
            swif.add("a", command="false")
            swif("create", f"other-{Job.objects.count()}")
        swif.run()
        client, urls = browser(swif), pages(swif, "a")
        with CaptureQueriesContext(connection) as queries:
            assert {client.get(page).status_code for page in urls} == {200}
        return len(queries)

    assert queries_after_adding(1) == queries_after_adding(8)


def test_a_site_can_be_added_in_the_admin(swif):
    client = browser(swif)
    form = {"name": "new", "batch": "slurm", "root": "relative", "submit_timeout": 60}
    assert "must be an absolute path" in client.post("/admin/sites/site/add/", form).text
    client.post("/admin/sites/site/add/", form | {"root": "/scratch"})
    assert Site.objects.get(name="new").logins.get().user == swif.user
    for model in ("sites/site", "sites/login", "sites/lease", "accounts/user", "accounts/token"):
        assert client.get(f"/admin/{model}/").status_code == 200
