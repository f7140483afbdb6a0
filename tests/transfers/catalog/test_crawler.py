import hashlib
import os
import threading
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import connection

from sites.errors import SiteFault
from sites.models import REMOVED, Lease, Login, Loop, Site
from sites.shells.local import LocalShell
from swifsite.client import datacat
from tests.harness import change
from transfers.catalog import crawler
from transfers.catalog.models import Dataset, Location, Scan, Version
from workflows.datasets import actions
from workflows.formats.catalog import registration


@pytest.fixture
def cat(swif):
    return swif.using(datacat)


def known(name):
    found = Location.objects.filter(version__dataset__name=name).latest("id")
    return found.scan_status, found.size, found.checksum, found.scan_note


def scanned(content):
    return "OK", len(content), f"md5:{hashlib.md5(content).hexdigest()}", ""


def test_it_fills_in_what_is_there_and_says_why_the_rest_is_not(cat):
    odd = "it's a \\ $(file)"
    Path(odd).write_bytes(b"odd")
    Path("directory").mkdir()
    os.mkfifo("pipe")
    for file in (odd, "directory", "pipe", "absent", "root://host//url", "mss:/mss/taped"):
        cat("registerDataset T /f -S SLAC", file)
    cat.settle()
    assert known(odd) == scanned(b"odd")
    assert {name: known(name)[::3] for name in ("directory", "pipe", "absent", "url", "taped")} == {
        "directory": ("MISSING", "Is a directory"),
        "pipe": ("MISSING", "Not a regular file"),
        "absent": ("MISSING", "No such file or directory"),
        "url": ("UNSCANNED", "The crawler does not follow URLs"),
        "taped": ("UNSCANNED", "There is no tape library"),
    }
    assert Dataset.objects.get(name=odd).size == 3


def test_what_is_missing_is_looked_for_ever_more_rarely_and_then_only_on_request(cat, monkeypatch):
    monkeypatch.setattr(crawler, "MOST_TRIES", 2)
    cat("registerDataset T /f late")
    cat("registerDataset T /f never")
    cat.step(Loop.CRAWLER)
    Path("late").write_bytes(b"1")
    for seconds, status, waiting in [(10, "MISSING", 2), (10, "OK", 1), (50, "OK", 1), (15, "OK", 0)]:
        cat.clock.shift(timedelta(seconds=seconds))
        cat.step(Loop.CRAWLER)
        assert (known("late")[0], Scan.objects.count()) == (status, waiting)
    Path("late").rename("never")
    assert cat("rescan /f").out == "The crawler will look at 2 locations\n"
    cat.settle()
    assert (known("late")[:2], known("never")) == (("MISSING", 1), scanned(b"1"))


def test_a_large_file_is_ok_at_once_and_a_detached_task_takes_its_checksum(cat, site, monkeypatch):
    monkeypatch.setattr(crawler, "SMALL_FILE", 2)
    Path("large").write_bytes(b"large")
    cat("registerDataset T /f large")
    cat.step(Loop.CRAWLER)
    assert known("large") == ("OK", 5, "", "")
    cat.until(lambda: not Scan.objects.exists())
    assert known("large") == scanned(b"large")
    assert not list(Path(site.root).glob(".swif/crawler-*"))


def test_a_file_on_tape_is_read_from_its_stub(cat, library):
    library.add("/mss/run/raw.evio", b"events", "vol1", 1)
    cat("registerDataset T /f mss:/mss/run/raw.evio")
    cat("registerDataset T /f /mss/run/none.evio")
    cat.settle()
    assert (known("raw"), known("none")[0]) == (scanned(b"events"), "MISSING")


def test_a_sites_fault_changes_nothing(cat, monkeypatch):
    def down(*arguments):
        raise SiteFault("down")

    Path("d").write_bytes(b"d")
    cat("registerDataset T /f d")
    with monkeypatch.context() as broken:
        broken.setattr(LocalShell, "execute", down)
        cat.settle()
    assert known("d") == ("UNSCANNED", None, "", "")
    assert Lease.objects.get(loop=Loop.CRAWLER).block_reason == "down"
    cat.settle(5)
    assert known("d") == scanned(b"d")


def test_each_file_is_looked_at_through_its_owners_login_at_its_site(cat, stranger, give_login, site, monkeypatch):
    far = Site.objects.create(name="far", batch="fake", root="/scratch", host="127.0.0.1", port=1)
    change(far, aliases=["NERSC"])
    logins, asked = {give_login(stranger, each): each for each in (site, far)}, []
    on_disk = crawler.on_disk
    monkeypatch.setattr(crawler, "on_disk", lambda login, paths: asked.append((login, *paths)) or on_disk(login, paths))
    stranger.using(datacat)("registerDataset T /f /here@SLAC")
    stranger.using(datacat)("registerDataset T /f /there@NERSC")
    cat("registerDataset T /f /beyond@far")
    cat.settle()
    assert {(logins[login].name, path) for login, path in asked} == {("farm", "/here"), ("far", "/there")}
    assert known("beyond")[::3] == ("UNSCANNED", "Its owner has no login at far")


def test_a_scan_waits_for_a_login_and_outlives_one(cat, stranger, give_login, site):
    Path("d").write_bytes(b"d")
    stranger.using(datacat)("registerDataset T /f d")
    assert known("d")[::3] == ("UNSCANNED", "Its owner has no login")
    change(old := give_login(stranger, site), name="old", method=REMOVED)
    Scan.objects.update(login=old, summing=True)
    give_login(stranger, site)
    cat.settle()
    assert known("d") == scanned(b"d")


def test_a_result_for_a_file_that_has_since_been_registered_again_is_dropped(cat, monkeypatch):
    Path("d").write_bytes(b"old")
    cat("registerDataset T /f d")
    sums = crawler._sums

    def meanwhile(replies):
        monkeypatch.setattr(crawler, "_sums", sums)
        Path("d").write_bytes(b"newer")
        cat("registerDataset T /f d")
        return sums(replies)

    monkeypatch.setattr(crawler, "_sums", meanwhile)
    cat.settle()
    assert [each.size for each in Location.objects.order_by("id")] == [None, 5]


def test_with_nothing_to_do_a_pass_is_one_query(cat, django_assert_num_queries):
    cat.settle()
    ctx = crawler.PassContext(Lease.objects.select_related("login").get(loop=Loop.CRAWLER, login=Login.objects.get()))
    with django_assert_num_queries(1):
        assert crawler.run(ctx) is None


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_registrations_at_the_same_moment_each_get_a_version(django_user_model):
    user, errors = django_user_model.objects.create_user("many"), []

    def register():
        try:
            for number in range(10):
                keys = {"folder": f"/new/{number}", "group": "g", "data_type": "T", "resource": f"/{number}"}
                actions.register(user, user, [registration(keys, "SLAC")])
        except Exception as error:
            errors.append(error)
        finally:
            connection.close()

    # SQLite's database for tests is in memory, where writers fail rather than wait.
    threads = [threading.Thread(target=register) for _ in range(4 if connection.vendor == "mysql" else 1)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert errors == []
    assert sorted(Version.objects.values_list("number", flat=True)) == sorted([*range(len(threads))] * 10)
    assert Location.objects.filter(current=True).count() == 10


@pytest.mark.once
def test_an_error_over_one_file_stops_no_other(cat, monkeypatch):
    sound = crawler._seen
    monkeypatch.setattr(crawler, "_seen", lambda source, at: sound(source, at) if source.size != 3 else 1 / 0)
    for name in ("bad", "good"):
        Path(name).write_text(name)
        cat("registerDataset T /f -S SLAC", name)
    cat.settle()
    assert (known("good"), known("bad")[3].endswith("division by zero")) == (scanned(b"good"), True)
    monkeypatch.setattr(crawler, "_seen", sound)
    cat.settle(20)
    assert known("bad") == scanned(b"bad")
