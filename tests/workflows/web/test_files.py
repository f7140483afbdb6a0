import re
from datetime import timedelta
from pathlib import Path

import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from sites.models import Login, Site, Storage
from tests.pages import browser, confirm, exported, hidden_fields, links, records, text
from transfers.models import CatalogFile, MoverTask, Spooled, StagedCopy, Transfer, source_key
from workflows.models import Attempt, Input, Workflow

MARKUP = '"><script>alert(1)</script>'
PAGES = ["/transfers/", "/transfers/?state=done", "/staged/", "/tape/"]
EXPORTS = ["/transfers.csv", "/transfers.csv?state=done", "/staged.csv", "/tape.csv", "/transfers/rate.json"]


class Rows:
    """Made by hand for an attempt that is in the batch system, since real transfers do not stand still."""

    def __init__(self, swif, workflow="w"):
        swif("add-job -create -workflow", workflow, "-name", f"of-{workflow}", "true")
        swif("run", workflow)
        swif.settle()
        self.attempt = swif.attempt(f"of-{workflow}")
        self.login = self.attempt.login
        self.place = {"login": self.login, "storage": self.attempt.storage}

    def transfer(self, remote, state, direction="input", ago=None, **fields):
        at = None if ago is None else timezone.now() - timedelta(minutes=ago)
        fields |= {"remote": remote, "state": state, "direction": direction, "finished_at": at}
        return Transfer.objects.create(attempt_id=self.attempt.id, local="f", **self.place, **fields)

    def file(self, uri, size):
        Input.objects.create(job=self.attempt.job, local=uri, remote=uri, source_key=source_key(uri))
        return CatalogFile.objects.create(
            owner=self.login.user, uri=uri, source_key=source_key(uri), size=size, data_key=1
        )

    def copy(self, uri, size=0, state="present"):
        return StagedCopy.objects.create(file=self.file(uri, size), state=state, root="/r", **self.place)

    def spooled(self, volume, state="wanted", size=0, uri="mss:/mss/f", **fields):
        file = self.file(uri, size)
        return Spooled.objects.create(login=self.login, file=file, volume=volume, state=state, size=size, **fields)

    def task(self, kind="sftp", **fields):
        token = f"t{MoverTask.objects.count()}"
        return MoverTask.objects.create(home=self.login, kind=kind, inbound=True, token=token, **self.place, **fields)

    def one_of_each(self, word):
        task = self.task(note=f"note-{word}")
        self.transfer(word, "active", task=task)
        self.transfer(word, "failed", error=word)
        self.transfer(word, "done", ago=1, carried=True, size=1, takes_room=True, copy=self.copy(word))
        self.spooled(word, "reading", uri=word, task=self.task("read"))


@pytest.fixture
def rows(swif, cluster):
    cluster.auto_run = False
    return Rows(swif)


def remotes(client, query=""):
    return " ".join(each.remote for each in records(client.get(f"/transfers/?{query}")))


@pytest.fixture
def busy(swif, rows):
    for state in ("queued", "no_room", "tape", "ready", "waiting", "active", "failed", "too_large", "cancelled"):
        rows.transfer(state, state, "output" if state == "tape" else "input", size=len(state))
    for state in ("queued", "done", "failed"):
        rows.transfer(f"check-{state}", state, "check", ago=0)
    rows.transfer("fresh", "done", ago=2, size=600_000, carried=True)
    rows.transfer("shared", "done", ago=3, size=600_000)
    rows.transfer("earlier", "done", "output", ago=30, size=120_000, carried=True)
    rows.transfer("morning", "done", ago=300, size=10**9, carried=True)
    rows.transfer("old", "done", ago=3000)
    return browser(swif)


def test_transfers_are_filtered_and_sorted_by_the_address(busy):
    expected = {
        "": "failed too_large check-failed active queued no_room tape ready waiting",
        "state=idle&sort=-size": "waiting no_room queued ready tape",
        "state=failed&direction=output": "check-failed",
        "state=done": "fresh shared earlier",
        "state=done_day&direction=input": "fresh shared morning",
        "q=ROOM&site=farm&user=owner&workflow=w": "no_room",
        **dict.fromkeys(["user=nobody", "workflow=W", "state=lost", "site=moon", "q=%00"], ""),
    }
    assert {query: remotes(busy, query) for query in expected} == expected
    assert [row["remote"] for row in exported(busy, "/transfers.csv?state=done&sort=size")] == [
        "earlier",
        "fresh",
        "shared",
    ]
    assert {busy.get(f"/{name}.csv?site=moon").status_code for name in ("transfers", "staged", "tape")} == {400}


def test_each_tile_leads_to_that_many_transfers(busy):
    tiles = {url: int(words.split()[0]) for url, words in links(busy.get("/transfers/")) if url.startswith("?state=")}
    assert list(tiles.values()) == [1, 1, 1, 1, 1, 1, 3, 3]
    assert {url: len(records(busy.get(f"/transfers/{url}"))) for url in tiles} == tiles


def test_the_rate_counts_only_bytes_that_were_carried(busy):
    assert "1 kB/s arrived in the last 10 min" in text(busy.get("/transfers/"))
    figure = busy.get("/transfers/rate.json").json()["rate"]
    assert figure["layout"]["yaxis"]["ticksuffix"] == " kB/s"
    assert {bars["name"]: sum(bars["y"]) for bars in figure["data"]} == {"inputs": 10, "outputs": 2}
    assert busy.get("/transfers/rate.json?user=nobody").json() == {"rate": None}


def test_a_task_shows_its_mover_rate_and_note(swif, rows):
    task = rows.task("globus", bytes_moved=10**10, note="Paused", started_at=timezone.now() - timedelta(seconds=10**5))
    for state in ("active", "active", "done"):
        rows.transfer("f", state, task=task)
    assert "Globus to farm · owner · 2 files left Paused 10 GB 100 kB/s" in text(browser(swif).get("/transfers/"))


def test_the_job_s_page_has_the_states_in_words_and_a_check_only_if_it_failed(busy, rows):
    said = text(busy.get(rows.attempt.job.get_absolute_url()))
    assert all(words in said for words in ("waiting for room", "waiting for tape", "too large", "f to check-failed"))
    assert not re.search("check-(queued|done)", said)


@pytest.mark.slow
def test_failed_transfers_are_resumed_singly_or_as_shown(swif):
    for workflow, name in [("w", "one"), ("w", "x-1"), ("v", "x-2"), ("v", "x-late"), ("v", "other")]:
        swif(f"add-job {workflow} -create -name {name} -input in {name} true")
    swif("run v")
    swif.run()
    client = browser(swif)
    assert client.get("/transfers/").text.count('value="resume"') == 5
    for name in ("one", "x-1", "x-2", "other"):
        Path(name).touch()
    page = client.get("/transfers/?q=/one")
    url = re.findall(r'action="([^"]*/act/)"', page.text)[0]
    assert "Resumed one." in text(confirm(client, f"{url}?action=resume&job={hidden_fields(page)['job']}"))

    question = client.get(url := "/transfers/resume/?q=/x-")
    assert "Resume 3 jobs?" in text(question)
    swif("resume-jobs v x-late")
    swif.settle()
    # A second click is told what the first did.
    for _ in range(2):
        assert "Resumed 2 jobs. It left 1 job" in text(client.post(url, hidden_fields(question), follow=True))
    swif.settle()
    done = dict.fromkeys(["one", "x-1", "x-2"], "done")
    assert swif.progress() == done | dict.fromkeys(["x-late", "other"], "SWIF_INPUT_FAIL")
    assert "nothing to resume" in text(client.get("/transfers/resume/?state=active"))
    swif("abandon-jobs v other")
    assert [Path(each.remote).name for each in records(client.get("/transfers/"))] == ["x-late"]


def test_staged_files_show_their_pins_and_each_storage_its_use(swif, rows, site):
    Storage.objects.update(quota=10_000, jammed=True)
    rows.transfer("used", "done", copy=rows.copy("used", 1000), takes_room=True)
    rows.transfer("idle", "done", copy=rows.copy("idle", 2000))
    coming = rows.copy("coming", 3000, "absent")
    rows.transfer("out", "failed", "output", size=500, takes_room=True)
    client = browser(swif)
    said = text(client.get("/staged/"))
    assert re.search(r"default at farm · everyone's jammed .* 6.5 kB of 10 kB", said)
    assert f"{coming.file_id} reserved 3 kB coming farm owner default just now" in said
    expected = {"pinned=yes": ["used"], "pinned=no&sort=size": ["idle", "coming"], "state=absent": ["coming"]}
    assert {key: [each.file.uri for each in records(client.get(f"/staged/?{key}"))] for key in expected} == expected
    assert [(row["source"], row["pinned"]) for row in exported(client, "/staged.csv?sort=size&state=present")] == [
        ("used", "True"),
        ("idle", "False"),
    ]


def test_the_tape_queue_is_summed_by_volume_with_the_oldest_wait_first(swif, rows):
    Site.objects.update(jget="jget -m {pairs}", spool_quota=1000)
    for state, size in [("wanted", 1), ("wanted", 2), ("granted", 4), ("reading", 8), ("present", 16)]:
        rows.spooled("A", state, size)
    rows.spooled("B", size=32, wanted_at=timezone.now() - timedelta(hours=2))
    rows.spooled("C", "present", 64, wanted_at=timezone.now() - timedelta(hours=9))
    rows.spooled("", "granted", 128)
    output = rows.transfer("mss:/mss/out", "tape", "output", size=256)
    Spooled.objects.create(login=rows.login, transfer=output, state="present", size=256)
    page = browser(swif).get("/tape/")
    assert [row["volume"] for row in records(page)] == ["B", "A", "C"]
    for words in (
        "Use 476 B of 1 kB From the cache 1 file · 128 B",
        "Waiting to be written 1 file · 256 B",
        "3 volumes 7 files · 127 B",
        "B for owner Waiting for room or a drive: 1 · 32 B 2 h ago",
        "Waiting for room or a drive: 2 · 3 B Next to read: 1 · 4 B Being read: 1 · 8 B In the spool: 1 · 16 B",
    ):
        assert words in text(page)
    assert [row["size"] for row in exported(browser(swif), "/tape.csv?q=b")] == ["32"]


def test_each_sees_their_own_and_what_is_shared_and_operators_see_all(swif, rows, site):
    people = {
        name: swif.person(name, name if name == "operator" else "user") for name in ("member", "other", "operator")
    }
    people["member"].user.groups.add(Group.objects.create(name="hall"))
    kept = Rows(swif, "kept")
    rows.one_of_each("SHARED")
    kept.one_of_each("PRIVATE")
    swif("share w -group hall")
    Storage.objects.create(site=site, user=swif.user, name="OWN", root="/own")

    def seen(person, pages, query=""):
        client = browser(person)
        found = [client.get(page + ("&" if "?" in page else "?") + query).getvalue().decode() for page in pages]
        return [" ".join(sorted(set(re.findall(r"SHARED|PRIVATE", each)))) for each in found]

    everywhere = [*PAGES, *EXPORTS[:-1]]
    for person, words in [
        (swif, "PRIVATE SHARED"),
        *zip(people.values(), ["SHARED", "", "PRIVATE SHARED"], strict=True),
    ]:
        assert seen(person, everywhere) == [words] * len(everywhere)
        assert ("OWN at" in text(browser(person).get("/staged/"))) == ("PRIVATE" in words)
        assert ("note-" in text(browser(person).get("/transfers/"))) == ("PRIVATE" in words)
    assert set(seen(swif, everywhere, "workflow=kept")) == {"PRIVATE"}
    assert set(seen(people["member"], everywhere, "workflow=kept")) == {""}
    assert browser(people["other"]).get("/transfers/rate.json").json() == {"rate": None}
    Workflow.objects.update(listed=None)
    assert remotes(browser(swif)) == ""


@pytest.mark.once
def test_markup_stays_text_and_every_column_sorts(swif, rows):
    rows.one_of_each(MARKUP)
    client = browser(swif)
    for page in PAGES:
        response = client.get(page)
        assert ("<script>alert" in response.text, "&lt;script&gt;" in response.text) == (False, True)
        for column in (each.name for each in response.context["table"].columns if each.orderable):
            assert records(client.get(f"{page.partition('?')[0]}?sort=-{column}"))


def queries_of(client, page):
    with CaptureQueriesContext(connection) as queries:
        client.get(page).getvalue()
    return [each["sql"] for each in queries]


@pytest.mark.once
def test_queries_do_not_grow_with_the_rows(swif, rows, site):
    workflows = {name: Rows(swif, name) for name in "abcd"}

    def grow(names):
        for name in names:
            more = workflows[name]
            more.login = more.place["login"] = Login.objects.create(user=swif.user, site=site, name=name)
            more.place["storage"] = Storage.objects.create(site=site, name=name, root="/r")
            more.one_of_each(name)
        return [len(queries_of(browser(swif), page)) for page in [*PAGES, *EXPORTS]]

    assert grow("a") == grow("bcd")


@pytest.mark.once
@pytest.mark.slow
def test_no_query_reads_all_that_is_done(swif, rows, site):
    """SQLite counts its steps, and twice as much history must add next to none."""
    rows.one_of_each("f")
    for name in "abc":
        Login.objects.create(user=swif.user, site=site, name=name, method="ssh")
    swif.user.tier = "user"
    swif.user.save()
    clients = [browser(swif), browser(swif.person("operator", "operator"))]
    old = {"attempt_id": rows.attempt.id, "state": "done", "finished_at": timezone.now() - timedelta(days=2)}

    def steps():
        Transfer.objects.bulk_create(Transfer(direction="input", **rows.place, **old) for _ in range(500))
        numbers = range(made := Attempt.objects.count() + 1, made + 500)
        ended = {"job": rows.attempt.job, "workflow": rows.attempt.workflow, "state": "done", **rows.place}
        Attempt.objects.bulk_create(Attempt(number=number, **ended) for number in numbers)
        counted = []
        connection.connection.set_progress_handler(lambda: counted.append(1), 1)
        for client in clients:
            for page in [
                *PAGES,
                *EXPORTS,
                "/transfers/?state=done_day&workflow=w",
                "/staged/?pinned=no",
                "/logins/health/",
            ]:
                client.get(page).getvalue()
        connection.connection.set_progress_handler(None, 1)
        return len(counted)

    before = steps()
    assert steps() - before < 500


@pytest.mark.once
def test_empty_pages_say_what_will_be_there(swif):
    client = browser(swif)
    said = {"transfers": "Nothing waits to be moved", "staged": "Nothing is staged", "tape": "There is no tape library"}
    assert [words for page, words in said.items() if words not in text(client.get(f"/{page}/"))] == []


def test_a_transfer_of_a_held_login_says_so(swif, rows):
    rows.transfer("f", "no_room")
    assert "login held" not in browser(swif).get("/transfers/").text
    rows.login.leases.filter(loop="transfer").update(block_reason="no answer")
    assert "login held" in browser(swif).get("/transfers/").text
