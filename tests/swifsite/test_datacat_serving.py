"""Which files the catalog hands out: none that is superseded or differs from its master, and all that are unscanned."""

from pathlib import Path

import pytest

from swifsite.client import datacat
from tests.pages import browser, exported, text
from tests.tasks import load, log, run, script
from transfers.catalog import crawler
from transfers.catalog.models import Scan


@pytest.fixture
def cat(swif):
    return swif.using(datacat)


def statuses(cat, label="/f/m"):
    return {each["site"]: each["scan_status"] for each in cat("path --json", label).json["locations"]}


def test_a_superseded_version_is_left_out_everywhere_unless_it_is_asked_for(swif, cat):
    run(swif, script("register", 'datacatalog.registerDataset("T", "/f/old", "root://host//old")'))
    cat("registerDataset T /f root://host//kept")
    swif("pause T")
    swif.pipeline("rollbackStream T[0]")
    assert cat("search /f").out == "/f/kept;v=0\n"
    assert cat("find /f --display superseded").out == "root://host//kept\tfalse\n"
    assert cat("find /f --show-superseded").out == "root://host//old\tsuperseded\nroot://host//kept\n"
    assert cat("find /f --filter 'superseded == true'").out == "root://host//old\n"
    assert cat("search /f --show-superseded -s name,size").out == "/f/kept;v=0\n/f/old;v=0\tsuperseded\n"
    assert "/f/old (superseded)" in cat("children /f").out
    for asked, found in [({}, [False]), ({"superseded": "true"}, [True, False])]:
        assert [each["superseded"] for each in swif.server.get("catalog/datasets/", **asked)["results"]] == found

    client = browser(swif)
    folder = client.get("/catalog/search/").context["rows"][0][0].container.get_absolute_url()
    assert "Superseded datasets are left out" in text(client.get(folder))
    for url in (folder, "/catalog/search/"):
        assert "old superseded" not in text(client.get(url))
        assert "old superseded" in text(client.get(url, {"superseded": "yes"}))
    assert [len(exported(client, f"/catalog/search.csv{query}")) for query in ("", "?superseded=yes")] == [1, 2]

    reading = """
        print list(datacatalog.getDatasets("/f")), datacatalog.getDataset("old", "/f")
        print [each.isSuperseded() for each in datacatalog.getDatasets("/f", superseded=True)]
        print datacatalog.getDataset("old", "/f", superseded=True), datacatalog.getDataset("/f/old;v=0")
        print datacatalog.getDatasetLatestVersion("old", "/f")
    """
    load(swif, script("read", reading), name="U")
    swif.pipeline("createStream U")
    swif.settle()
    assert log("read[0]") == "[/f/kept;v=0] None\n[True, False]\n/f/old;v=0 /f/old;v=0\n0\n"


@pytest.mark.once
def test_a_file_that_cannot_be_scanned_is_listed_and_a_missing_one_is_not(cat):
    cat("registerDataset T /f root://host//a.fits -S XROOT")
    cat("registerDataset T /f /gone")
    cat.settle()
    assert cat("find /f").out == cat("find /f --site XROOT").out == "root://host//a.fits\n"


@pytest.mark.parametrize(("content", "late"), [("longer", "copy"), ("two", "m")])
def test_a_replica_that_differs_is_not_ok_whichever_is_scanned_first(cat, content, late):
    contents = {"m": "one", "copy": content, "twin": "one"}
    for name in contents.keys() - {late}:
        Path(name).write_text(contents[name])
    cat("registerDataset T /f m")
    cat("addLocation m /f copy -S FAR")
    cat("addLocation m /f twin -S NEAR")
    cat.settle()
    Path(late).write_text(contents[late])
    cat("rescan /f")
    cat.settle()
    assert statuses(cat) == {"farm": "OK", "FAR": "MISMATCH", "NEAR": "OK"}
    assert "of the master at farm" in cat("path /f/m").out
    assert cat("find /f --site FAR,NEAR").out == f"{Path.cwd()}/twin\n"
    assert cat("find /f --site FAR --show-non-ok-locations").out == f"{Path.cwd()}/copy\n"

    cat.server.patch("catalog/locations/", path="/f/m", site="FAR", master=True)
    assert statuses(cat) == {"farm": "MISMATCH", "FAR": "OK", "NEAR": "MISMATCH"}
    assert cat("search /f -q \"scanStatus == 'OK'\"").out == "/f/m;v=0\n"
    cat.server.patch("catalog/locations/", path="/f/m", site="farm", master=True)
    cat("rmds /f/m -S farm")
    assert statuses(cat) == {"FAR": "MISMATCH", "NEAR": "OK"}
    Path("copy").write_text("one")
    cat("rescan /f")
    cat.settle()
    assert statuses(cat) == {"FAR": "OK", "NEAR": "OK"}


@pytest.mark.once
def test_what_is_said_of_a_url_is_compared_too(cat):
    facts = {"resource": "root://a//m", "size": 3, "checksum": "md5:" + "a" * 32}
    cat.server.post("catalog/datasets/", datasets=[{"folder": "/f", "data_type": "T", "site": "A", **facts}])
    for site, checksum in {"B": "b" * 32, "C": "A" * 32, "D": "adler32:1234"}.items():
        cat.server.post("catalog/locations/", path="/f/m", site=site, **facts | {"checksum": checksum})
    cat.server.patch("catalog/locations/", path="/f/m", site="D", scan_status="OK")
    assert statuses(cat) == {"A": "UNSCANNED", "B": "MISMATCH", "C": "UNSCANNED", "D": "OK"}
    cat.server.patch("catalog/locations/", path="/f/m", site="B", checksum="a" * 32)
    cat.server.patch("catalog/locations/", path="/f/m", site="D", scan_status="OK", size=4)
    assert statuses(cat) == {"A": "UNSCANNED", "B": "UNSCANNED", "C": "UNSCANNED", "D": "MISMATCH"}


@pytest.mark.once
def test_a_large_replica_stays_a_mismatch_while_it_is_read_again(cat, monkeypatch):
    monkeypatch.setattr(crawler, "SMALL_FILE", 2)
    Path("m").write_text("one")
    Path("copy").write_text("two")
    cat("registerDataset T /f m")
    cat("addLocation m /f copy -S FAR")
    cat.until(lambda: not Scan.objects.exists())
    cat("rescan /f")
    cat.step("crawler")
    assert (statuses(cat)["FAR"], Scan.objects.filter(summing=True).count()) == ("MISMATCH", 2)
    cat.until(lambda: not Scan.objects.exists())
