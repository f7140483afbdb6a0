"""Searching, sorting and filtering the lists."""

from unicodedata import normalize
from urllib.parse import urljoin

import pytest

from sites.db.text import natural_key
from swifsite.client import datacat
from tests.pages import address, browser, exported, hidden_fields, links, listed
from transfers.catalog.models import Dataset
from workflows.models import Attempt, Job
from workflows.web.tables import job_lists
from workflows.web.views import catalog

IN_ORDER = [
    "a",
    "B",
    "job_2",
    "Job_3",
    "job_007",
    "job_10",
    "job_10_9",
    "job_10_10",
    "job_999999999",
    "job_1" + "0" * 15,
]
SHUFFLED = sorted(IN_ORDER)


def test_a_search_ignores_case_in_any_alphabet(swif):
    names = ["Übung_1", normalize("NFD", "übung_2"), "Ubung_3", "ΟΔΟΣ", "Ж[^a]?%", "Жa"]
    swif.load([{"name": name} for name in names])
    client = browser(swif)
    for word, found in {
        "übung": names[:2],
        "ÜBUNG_1": names[:1],
        "οδος": ["ΟΔΟΣ"],
        "ж[^A]?%": [names[4]],
        "ж?": [],
        "ж_": [],
    }.items():
        assert listed(client.get(address("jobs/", q=word))) == found
    swif("create Ärger")
    assert listed(client.get("/", {"q": "äRG"})) == ["Ärger"]


def test_jobs_are_sorted_by_the_numbers_in_their_names_across_pages(swif, monkeypatch):
    swif.load([{"name": name, "tags": [{"name": "run", "value": name}]} for name in SHUFFLED])
    client = browser(swif)
    assert [part.label for part in client.get(address()).context["tags"]] == IN_ORDER
    assert [row["name"] for row in exported(client, address("jobs.csv", sort="name"))] == IN_ORDER
    for many in (False, True):
        for name in ("FEW", "MANY_JOBS", "MAX_SORTED") * many:
            monkeypatch.setattr(job_lists, name, 2)
        for sort, expected in (("name", IN_ORDER), ("-name", IN_ORDER[::-1])):
            pages = (client.get(address("jobs/", sort=sort, per_page=4, page=page)) for page in (1, 2, 3))
            assert [name for page in pages for name in listed(page)] == expected


def test_workflows_and_nodes_are_sorted_likewise(swif, cluster):
    assert sorted(SHUFFLED, key=natural_key) == IN_ORDER
    cluster.auto_run = False
    swif.load([{"name": name} for name in SHUFFLED])
    swif.run()
    for job in Job.objects.all():
        Attempt.objects.filter(job=job).update(nodes=job.name)
        swif("create", job.name)
    client = browser(swif)
    assert listed(client.get(address("jobs/", sort="node"))) == IN_ORDER
    assert listed(client.get("/", {"sort": "name"})) == [*IN_ORDER, "w"]


def test_the_catalog_sorts_likewise_and_finds_what_it_shows(swif, monkeypatch):
    monkeypatch.setattr(catalog, "ROWS", 4)
    for name in SHUFFLED:
        swif.using(datacat)(f"registerDataset T /Data /{name} -n {name} -D tStart=2026-03-01T12:00")
    client = browser(swif)

    def found(url):
        page = client.get(url)
        rest = [found(urljoin(url, link)) for link, words in links(page) if words == "Next"]
        return [dataset.name for dataset, _ in page.context["rows"]] + (rest[0] if rest else [])

    assert found(Dataset.objects.first().container.get_absolute_url()) == IN_ORDER
    assert found("/catalog/search/?sort=dataType,-name") == IN_ORDER[::-1]
    Dataset.objects.filter(name="B").update(scan_status="MISSING")
    for query in (
        "scanStatus=='missing'",
        "scanStatus in ('Missing', 'ok')",
        "scanStatus=~'miss*'",
        "scanStatus!='unscanned'",
    ):
        assert found(f"/catalog/search/?q={query}") == ["B"]
    client.cookies["zone"] = "Asia/Tokyo"
    assert found("/catalog/search/?q=tStart==d'2026-03-01 21:00' and name=='a'") == ["a"]


@pytest.mark.once
def test_a_filter_keeps_all_but_the_page(swif):
    swif.add("a")
    for url in ("/", "/jobs/", address("jobs/"), address("problems/"), address("history/"), "/tasks/"):
        page = browser(swif).get(f"{url}?per_page=7&sort=-name&page=2&q=x")
        assert {key: hidden_fields(page).get(key) for key in ("per_page", "sort", "page")} == {
            "per_page": "7",
            "sort": "-name",
            "page": None,
        }
        assert {link for link, words in links(page) if words.startswith("Clear")} == {f"{url}?per_page=7&sort=-name"}
