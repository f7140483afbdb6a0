from pathlib import Path
from urllib.parse import urljoin

import pytest

from swifsite.client import datacat
from tests.pages import browser, exported, links, text
from transfers.catalog.models import Dataset, Scan
from workflows.datasets import products
from workflows.web.views import catalog

pytestmark = pytest.mark.once


def follow(client, response, words):
    (url, *_) = [url for url, label in links(response) if label == words]
    return client.get(urljoin(response.wsgi_request.get_full_path(), url))


def shown(response):
    return [dataset.name for dataset, _ in response.context["rows"]]


def test_browsing_searching_sorting_and_paging(swif, monkeypatch):
    monkeypatch.setattr(catalog, "ROWS", 2)
    client = browser(swif)
    assert "Nothing is registered here" in text(client.get("/catalog/"))
    for run, name in enumerate(["=c", "<b>", "a"]):
        swif.using(datacat)(f"registerDataset T /Data /{run} -G raw -D nRun={run} -n", name)
    group = follow(client, follow(client, follow(client, client.get("/"), "Catalog"), "Data /"), "raw")
    assert (shown(group), shown(follow(client, group, "Next"))) == (["<b>", "=c"], ["a"])
    assert "&lt;b&gt;" in group.text

    found = client.get("/catalog/search/", {"path": "/Data/**", "q": "nRun > 0"})
    assert shown(found) == ["<b>", "a"]
    assert shown(follow(client, follow(client, found, "nRun"), "nRun")) == ["a", "<b>"]
    rows = exported(client, next(url for url, label in links(found) if label == "CSV"))
    assert [(row["path"], row["resource"], row["metadata.nRun"]) for row in rows] == [
        ("/Data/raw/<b>", "/1", "1"),
        ("/Data/raw/a", "/2", "2"),
    ]


def test_a_bad_search_is_explained_in_place(swif):
    client = browser(swif)
    response = client.get("/catalog/search/", {"q": "nRun > <i>"})
    assert "At character 8: expected a value" in text(response)
    assert "nRun &gt; <mark>&lt;</mark>i&gt;" in response.text
    for query, why in [("path=/no", "There is no folder"), ("cursor=x", "cursor"), ("sort=%00", "not the name")]:
        assert why in text(client.get(f"/catalog/search/?{query}"))
    assert client.get("/catalog/search.csv?q=(").status_code == 400


def test_a_dataset_leads_to_its_attempt_and_its_relatives_and_back(swif, stranger):
    Path("raw").touch()
    swif.using(datacat)("registerDataset RAW /raw raw")
    job = swif.add("fit", "-input in raw -output fit out/fit -catalog /fits", "touch fit")
    swif.run()
    products.supersede([job])
    client = browser(swif)
    page = follow(client, client.get(swif.attempt("fit").get_absolute_url()), "/fits/ fit")
    assert "has since been rolled back" in text(page)
    assert "Went into Generation 1: /fits/ fit version 0 superseded" in text(follow(client, page, "/raw/ raw"))
    assert follow(client, page, "Attempt 1").context["attempt"].job_id == job

    url = Dataset.objects.get(name="fit").get_absolute_url()
    assert "Inputs" not in text(browser(stranger).get(url))
    assert [client.get(f"{url}?version={each}").status_code for each in ("0", "1", "x", "%00")] == [200, 404, 404, 404]
    client.post(f"{url}rescan/")
    assert Scan.objects.count() == 1
    swif("cancel w -delete")
    assert "Workflow w (deleted)" in text(client.get(url))
