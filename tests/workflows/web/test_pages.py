import re
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from sites.errors import SiteFault
from sites.loops import message_log
from sites.models import Login, Site
from tests.pages import address, browser, exported, links, listed, text
from workflows.actions.sites import holds
from workflows.models import Job, SiteJob, Workflow
from workflows.reports import logs
from workflows.web import tags

MARKUP = '"><script>alert(1)</script>'
TABS = ["", "problems/", "jobs/", "jobs.csv", "graph/", "graph/?fold=name", "trends/", "rules/", "history/", "tags/"]
ELSEWHERE = ["/", "/jobs/", "/trends/", "/trends/plots.json", "/sites/", "/loops/", "/messages/", "/history/"]
OF_FILES = ["/transfers/", "/staged/", "/tape/", "/logins/", "/logins/health/"]


def every_page(swif, job, workflow="w"):
    attempt = swif.attempt(job)
    own = [address(tab, workflow) for tab in [*TABS, "act/?action=abandon&matching=yes", "share/", "delete/"]]
    return [*ELSEWHERE, "/profile/", "/submit/", *own, attempt.job.get_absolute_url(), attempt.get_absolute_url()]


@pytest.fixture
def mixed(swif):
    def tagged(run):
        return {"tags": [{"name": "run", "value": run}]}

    swif.load(
        [
            {"name": "Recon-1", **tagged("r1")},
            {"name": "Recon-2", "command": "echo Error: no field map >&2; false", **tagged("r2")},
            {"name": "Recon-10", "command": "exit 3", **tagged("r2")},
            {"name": "skim-1", "antecedents": ["Recon-1"], **tagged("r1")},
            {"name": "skim-2", "antecedents": ["Recon-2"], **tagged("r2")},
            {"name": "merge", "phase": 1},
        ]
    )
    swif.run()
    return browser(swif)


def test_a_sign_in_link_works_once_and_expires(swif, clock):
    swif("create w")
    first, second = (urlsplit(swif("web w").out.strip()).path for _ in range(2))
    assert "Run</button>" in Client().get(first, follow=True).text
    assert Client().get(first).status_code == 403
    clock.shift(timedelta(minutes=61))
    assert Client().get(second).status_code == 403


@pytest.mark.once
def test_the_overview_puts_what_needs_me_first(swif, stranger, site, clock, give_login):
    give_login(stranger, site)
    made = [(swif, "broken", "false"), (swif, "fine", "true"), (stranger, "Theirs", "false"), (swif, "forgotten", "")]
    for person, name, command in made:
        person("add-job -create", name, command or "true")
        if command:
            person("run", name)
        swif.settle()
        clock.shift(60)
    client = browser(swif)
    assert listed(client.get("/")) == ["broken", "forgotten", "fine", "Theirs"]
    assert text(client.get("/")).count("needs you") == 2
    assert listed(browser(stranger).get("/")) == ["Theirs", "broken", "forgotten", "fine"]
    assert listed(client.get("/?show=mine&sort=name")) == ["broken", "fine", "forgotten"]
    assert [listed(client.get(f"/?q={word}")) for word in ("tHEIR", "strange", "%")] == [["Theirs"], ["Theirs"], []]


def test_archived_workflows_are_behind_a_filter_and_a_passer_by_leaves_them_there(swif, stranger):
    swif("create w")
    Workflow.objects.update(archived=True)
    browser(stranger).get(address())
    assert [listed(browser(swif).get(page)) for page in ("/", "/?show=archived")] == [[], ["w"]]
    browser(swif).get(address())
    assert listed(browser(swif).get("/")) == ["w"]


def test_the_finish_is_estimated_from_busy_time_alone(swif, cluster, clock):
    def finish_one(after):
        clock.shift(timedelta(minutes=after))
        cluster.alive()[0].run()
        swif.settle(5)

    cluster.auto_run = False
    swif.load([{"name": f"j{number}"} for number in range(8)])
    swif.run("-max-concurrent 1")
    assert browser(swif).get(address()).context["finish"] is None
    swif("pause w")
    finish_one(after=10)
    clock.shift(timedelta(days=1))
    swif.run()
    finish_one(after=10)
    left = browser(swif).get(address()).context["finish"] - timezone.now()
    assert left.total_seconds() / 60 == pytest.approx(60, abs=2)


@pytest.mark.parametrize("tab", ["", "?by=run", "tags/"])
@pytest.mark.sampled
def test_every_count_is_a_link_to_just_that_many_jobs(mixed, tab):
    pages = [mixed.get(page) for page in (address(tab), "/", "/sites/")]
    found = {
        (url, int(number[1]))
        for page in pages
        for url, words in links(page)
        if ("/jobs/" in url or "/problems/" in url) and (number := re.fullmatch(r"(\d+)(?: [a-z]+)?", words))
    }
    assert len(found) > 20
    lists = {url: mixed.get(url) for url, _ in found}
    assert {(url, page.context["total"]) for url, page in lists.items()} == found
    assert {(url, len(listed(page))) for url, page in lists.items()} == found


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("q=recon", "Recon-1 Recon-2 Recon-10"),
        ("q=recon*1", "Recon-1 Recon-10"),
        ("name=Recon-1", "Recon-1"),
        ("kind=skim-*", "skim-1 skim-2"),
        ("kind=.*", ""),
        ("state=unfinished&phase=0", "Recon-2 Recon-10 skim-2"),
        ("problem=SLURM_FAILED&tag=run%3Dr2&sort=-id", "Recon-10 Recon-2"),
        ("after=Recon-2", "skim-2"),
        ("site=farm&from_phase=1", "merge"),
        ("sort=-name&per_page=2&page=2", "Recon-10 Recon-2"),
        ("sort=nonsense&per_page=0&page=99", "Recon-1"),
        ("page=x&per_page=999999999999999999999&state=done", "Recon-1 skim-1"),
    ],
)
@pytest.mark.sampled
def test_filters_and_sorting_live_in_the_address(mixed, query, names):
    assert listed(mixed.get(address(f"jobs/?{query}"))) == names.split()


@pytest.mark.slow
def test_every_column_sorts_both_ways(mixed):
    for page in ("/", address("jobs/"), "/jobs/", "/loops/", "/logins/health/"):
        columns = [column.name for column in mixed.get(page).context["table"].columns if column.orderable]
        assert {mixed.get(f"{page}?sort={sign}{name}").status_code for name in columns for sign in ("", "-")} == {200}


@pytest.mark.parametrize("query", ["phase=x", "phase=1e99", "state=lost", "site=moon", "q=%00", "before=-"])
@pytest.mark.once
@pytest.mark.sampled
def test_a_broken_filter_is_named_and_matches_nothing(mixed, query):
    page = mixed.get(address(f"jobs/?{query}"))
    assert (listed(page), 'role="alert"' in page.text) == ([], True)
    assert mixed.get(address(f"jobs.csv?{query}")).status_code == 400


def test_a_passer_by_sees_states_and_cannot_ask_about_the_rest(mixed, stranger):
    client = browser(stranger)
    assert "Recon-2 SLURM_FAILED" in text(client.get(address("jobs/")))
    for tab in ("jobs/", "problems/", "jobs.csv"):
        assert client.get(address(tab, tag="run=r2")).status_code == 403
    assert len(listed(client.get("/jobs/?tag=run%3Dr2"))) == 6


def test_the_export_follows_the_filters_and_the_sorting(mixed):
    rows = exported(mixed, address("jobs.csv?state=problem&sort=-id"))
    assert [(row["name"], row["exit_code"], row["tags"]) for row in rows] == [
        ("Recon-10", "3", "run=r2"),
        ("Recon-2", "1", "run=r2"),
    ]
    assert rows[1]["telling_line"] == "Error: no field map"


def test_no_cell_becomes_a_formula(swif):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\uff1d1", 'a";=1', "a,=1"]
    swif.load(
        [{"name": name, "phase": -1, "command": "\t=cmd", "tags": [{"name": "=x", "value": "y"}]} for name in names]
    )
    rows = exported(browser(swif), address("jobs.csv"))
    assert [row["name"] for row in rows] == [*(f"'{name}" for name in names[:6]), *names[6:]]
    assert {(row["phase"], row["tags"], row["command"][0]) for row in rows} == {("-1", "'=x=y", "'")}


def test_a_job_s_page_says_what_it_waits_for_and_what_waits_for_it(mixed, swif):
    def said(name):
        return text(mixed.get(Job.objects.get(name=name).get_absolute_url()))

    assert "Waits for Recon-2 SLURM_FAILED Waited for by the later phases" in said("skim-2")
    assert "Waits for nothing Waited for by skim-2 pending the later phases" in said("Recon-2")
    assert "Waits for phase 0 unfinished Waited for by nothing" in said("merge")


def test_a_job_s_page_has_its_files_and_every_attempt_s_time(swif, cluster, clock):
    cluster.auto_run = False
    Path("in.dat").write_bytes(bytes(1500))
    job_id = swif.add("a", "-time 1h -input in in.dat -output out out.dat", "false")
    swif.run()
    clock.shift(timedelta(minutes=2))
    cluster.jobs[0].start()
    swif.settle(35)
    clock.shift(timedelta(minutes=30))
    page = browser(swif).get(f"/jobs/{job_id}/")
    [(_, spans)] = page.context["timeline"]
    assert [(span.state, span.seconds // 60) for span in spans] == [("preparing", 0), ("queued", 2), ("running", 30)]
    assert [(meter.name, meter.percent) for meter in page.context["meters"]][1] == ("Time", pytest.approx(50, abs=1))
    assert re.search(r"input in from \S+in.dat md5:\w+ 1.5 kB done .* output out to \S+out.dat not moved", text(page))


def test_a_long_log_shows_its_end_and_downloads_whole(swif, monkeypatch):
    monkeypatch.setattr(logs, "PIECE_BYTES", 100_000)
    swif.add("a", command=r"seq 60000; printf '\033[31mred\033[0m \377'")
    swif.run()
    attempt, client = swif.attempt("a"), browser(swif)
    page = client.get(f"/attempts/{attempt.id}/stdout/").text
    assert ("\n60000\nred \ufffd" in page, "\n100\n" in page) == (True, False)
    whole = client.get(f"/attempts/{attempt.id}/stdout.txt")
    assert whole.getvalue() == Path(attempt.log_path("stdout")).read_bytes()
    assert "Some is left out" in client.get(f"/attempts/{attempt.id}/stdout/?offset=5").text
    Path(attempt.log_path("stdout")).unlink()
    assert "cannot be read" in text(client.get(f"/attempts/{attempt.id}/stdout/"))
    assert client.get(f"/attempts/{attempt.id}/stdout.txt").status_code == 404


def test_no_page_asks_a_site_anything(mixed, swif, monkeypatch):
    monkeypatch.delattr(Login, "shell")
    assert {mixed.get(page).status_code for page in [*every_page(swif, "Recon-2"), *OF_FILES]} == {200}


@pytest.mark.parametrize("running", [True, False])
def test_a_site_s_fault_takes_the_place_of_a_log(swif, cluster, monkeypatch, running):
    def refuse(login):
        raise SiteFault("connection refused")

    cluster.auto_run = not running
    swif.add("a")
    swif.run()
    if running:
        cluster.jobs[0].start()
        swif.settle(35)
    monkeypatch.setattr(Login, "shell", refuse)
    for query in ("", "?offset=3"):
        page = browser(swif).get(f"/attempts/{swif.attempt('a').id}/stdout/{query}")
        assert (text(page).count("does not answer: connection refused."), "hx-get" in page.text) == (1, running)


def test_a_job_with_several_site_jobs_shows_and_exports_them(swif, tmp_path):
    job_id = swif.add("a", command="echo here")
    for name in ("far", "farther"):
        place = Site.objects.create(name=name, batch="fake", root=str(tmp_path / name))
        SiteJob.objects.create(job_id=job_id, site=place, command=f"echo {name}")
    client = browser(swif)

    def row():
        [found] = exported(client, address("jobs.csv"))
        return found["command"], found["sites"]

    assert "Settings at far one of 3 sites that may run it Command echo far" in text(client.get(f"/jobs/{job_id}/"))
    assert row() == ("echo here", "far; farm; farther")
    SiteJob.objects.filter(site__name="farm").delete()
    assert row() == ("echo far", "far; farther")


def test_the_history_can_be_narrowed_to_what_people_and_rules_did(mixed, swif):
    def actors(query):
        return {event.actor for event in mixed.get(address(f"history/?{query}")).context["table"].data}

    rule = swif("add-rule w -exit-code 3 -then abandon").pairs["id"]
    swif.settle()
    assert [actors(query) for query in ("by=people", "by=rules", "to=problem&hours=1")] == [
        {"owner"},
        {f"rule:{rule}"},
        {"loop:polling"},
    ]


@pytest.mark.parametrize(
    ("zone", "shown"), [("Asia%2FKolkata", "17:30"), ("Mars", "12:00"), ("..%2Fetc", "12:00"), ("Asia", "12:00")]
)
@pytest.mark.once
def test_times_are_in_the_viewer_s_zone(swif, zone, shown):
    swif("create w")
    Workflow.objects.update(created_at="2026-06-01T12:00:00Z")
    client = browser(swif)
    client.cookies["zone"] = zone
    assert f"Created 2026-06-01 {shown}:00" in text(client.get(address()))
    assert client.get("/api/v1/workflows/").json()["results"][0]["created_at"] == "2026-06-01T12:00:00Z"


def test_empty_pages_say_what_to_do(swif):
    client = browser(swif)
    assert "swif2 add-job first" in text(client.get("/"))
    swif("create w")
    assert all("swif2 add-job w" in text(client.get(address(tab))) for tab in ("", "jobs/", "graph/"))
    assert {client.get(page).status_code for page in [*ELSEWHERE, *map(address, TABS)]} == {200}


def test_markup_stays_text_on_every_page(swif, site, cluster):
    swif.user.groups.add(Group.objects.create(name=MARKUP))
    words = ["-tag", MARKUP, MARKUP, "-output", "out", f"/{MARKUP}", "-account", MARKUP, f"echo '{MARKUP}' >&2; false"]
    swif("add-job -create -workflow", MARKUP, "-name", MARKUP, *words)
    swif("add-job -workflow", MARKUP, "-antecedent", MARKUP, "-condition", f"file:///{MARKUP}", "true")
    swif("add-rule -workflow", MARKUP, "-exit-code", 9, "-log-matches", MARKUP)
    swif("share -workflow", MARKUP, "-group", MARKUP)
    swif("run", MARKUP)
    swif.settle(20)
    holds.place(swif.user, site, MARKUP)
    client, waiting = browser(swif), Job.objects.latest("id").get_absolute_url()
    for page in [*every_page(swif, MARKUP, MARKUP), waiting, address("jobs/", MARKUP, q=MARKUP, cause=MARKUP)]:
        if (response := client.get(page))["Content-Type"].startswith("text/html"):
            shows_it = page not in ("/trends/", "/submit/")
            assert (page, "<script>alert" in response.text, "&lt;script&gt;" in response.text) == (
                page,
                False,
                shows_it,
            )


@pytest.mark.once
@pytest.mark.parametrize("more", [1, 4])
@pytest.mark.sampled
def test_queries_do_not_grow_with_the_rows(swif, site, cluster, tmp_path, more):
    def grow(numbers):
        for number in numbers:
            word = "xyz"[number % 3] * number
            Path(word).touch()
            files = f"-input in {word} -output out out-{word} -tag {word} 1 -tag run {number}"
            swif.add(f"fails-{word}", files, f"echo Error: {word} >&2; false")
            swif.add("a", f"{files} -antecedent early", "false")
            swif.add(f"waits-{word}", "-antecedent a")
            swif.add(f"later-{word}", f"-phase {number}")
            swif("add-rule w -exit-code", number + 1)
            place = Site.objects.create(name=word, batch="fake", root=str(tmp_path / word))
            holds.place(swif.user, place, "why")
            swif.add(f"held-{word}", f"-site {word}")
            message_log.post(message_log.Level.INFO, "polling", word, login=place.logins.get())
            swif.person(word)("add-job -create other true")
            swif("retry-jobs w")
            swif.run()
        swif.settle(20)
        # These could start, and have an earlier attempt to look at.
        swif("retry-jobs w -regexp", "fails-.*")
        client, counts = browser(swif), []
        for page in every_page(swif, "a"):
            with CaptureQueriesContext(connection) as queries:
                response = client.get(page)
                assert response.status_code == 200
                response.getvalue()
            counts.append((re.sub(r"\d+", "N", page), len(queries)))
        return counts

    swif.add("early")
    assert grow(range(1, 3)) == grow(range(3, 3 + more))


@pytest.mark.parametrize(
    ("show", "value", "shown"),
    [
        *(
            (tags.duration, *each)
            for each in [(0, "0 s"), (0.25, "250 ms"), (59.6, "1 min"), (3725, "1 h 2 min"), (86400, "1 d")]
        ),
        *((tags.size, *each) for each in [(0, "0 B"), (999, "999 B"), (999_999, "1 MB"), (1_540_000_000, "1.54 GB")]),
    ],
)
def test_amounts_read_well(show, value, shown):
    assert show(value) == shown


def test_a_page_that_outlives_its_sign_in_is_loaded_anew(swif):
    assert Client().get("/attempts/1/stdout/?offset=9", headers={"HX-Request": "true"})["HX-Refresh"] == "true"


def test_a_tag_may_hold_the_sign_that_parts_name_from_value(swif):
    swif.add("a", "-tag x=y z=1")
    assert [listed(browser(swif).get(address("jobs/", tag=tag))) for tag in ("x=y=z=1", "x=y", "x")] == [
        ["a"],
        ["a"],
        [],
    ]


def test_the_heading_above_what_is_out_of_date_is_refreshed(swif):
    swif("add-job w -create true")
    assert "suspended" in text(browser(swif).get(address("stale/"), headers={"HX-Request": "true"}))
