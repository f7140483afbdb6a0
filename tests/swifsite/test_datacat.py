"""The datacat command, and through it the catalog's routes."""

from pathlib import Path

import pytest

from swifsite.client import ClientError, datacat
from transfers.catalog.models import Attribute, Container, Dataset, Location
from workflows.datasets import products


@pytest.fixture
def cat(swif):
    return swif.using(datacat)


def lines(output):
    return output.out.splitlines()


def test_the_old_commands_register_and_find(cat, tmp_path):
    for name in ("a.fit", "b.fit", "copy"):
        Path(name).write_text(name.replace("copy", "a.fit"))
    assert cat("registerDataset -G FT1 -DnRun=2 -D 'sBy=me: too' FT1 /L1 a.fit").out == "/L1/FT1/a;v=0\n"
    cat("registerDataset FT2 /L1 b.fit@SLAC -n second -F fits -D nRun=1 -D tStart=2020-01-01T01:00+01:00")
    cat("registerDataset FT1 /L1/old /gone.fit -G FT1")
    cat("addLocation a /L1 copy -G FT1 -S XROOT")
    cat("addMetaData /L1 -G FT1 -n a -D nRun=3 -U sBy")
    cat("addMetaData /L1 -D sMission=LAT")
    a, b, copy = (str(tmp_path / name) for name in ("a.fit", "b.fit", "copy"))
    assert lines(cat("find /L1")) == lines(cat("find /L1 --show-unscanned-locations")) == [a, b]
    cat.settle()
    expected = {
        "": [a, b],
        "--search-folders": [b],
        "--search-groups": [a],
        "--recurse --group FT1": [a],
        "--recurse --group FT1 --show-unscanned-locations": [a],
        "--recurse --group FT1 --show-non-ok-locations": [a, "/gone.fit"],
        "--site XROOT --site farm": [copy],
        "--filter 'nRun < 3' --display tStart --display Name,size": [f"{b}\t2020-01-01T00:00:00Z\tsecond\t5"],
        "--sort nRun --display nRun --display sBy": [f"{b}\t1\t", f"{a}\t3\t"],
        "--sort -name": [b, a],
    }
    assert {flags: lines(cat(f"find /L1 {flags}")) for flags in expected} == expected
    assert cat("path /L1").pairs["metadata.sMission"] == "LAT"


def test_the_new_commands_make_list_and_remove(cat):
    cat("mkdir /a/b/g group --description 'of runs'")
    for number in range(3):
        cat(f"mkds /a/b/g d T root --resource /v{number} -D nTry={number}")
    cat("mkds /a/b e T root --resource root://host//e")
    assert lines(cat("children /a/b")) == ["group   /a/b/g", "dataset /a/b/e"]
    assert lines(cat("search '/a/**' -q 'nTry == 2' --show resource")) == ["/a/b/g/d;v=2\t/v2"]
    assert [each["name"] for each in cat("search '/**' -s name- --max 1 --json").json] == ["e"]
    assert cat("path '/a/b/g/d;v=1'").pairs["resource"] == "/v1"
    cat("rmds '/a/b/g/d;v=2'")
    assert lines(cat("search '/a/*/*^' -q 'nTry == 1'")) == ["/a/b/g/d;v=1"]
    assert cat("path /a/b/g/d --json").json["versions"] == [0, 1]

    cat("addLocation d /a/b/g /copy@far")
    cat.server.patch("catalog/locations/", path="/a/b/g/d", site="far", master=True, scan_status="OK", event_count=7)
    assert lines(cat("find /a/b --filter 'eventCount == 7'")) == ["/copy"]
    cat("rmds /a/b/g/d --site far")
    assert lines(cat("search /a/b/g --show site,eventCount")) == ["/a/b/g/d;v=1\tfarm\t"]
    assert "only location" in cat.refusal("rmds /a/b/g/d --site farm")
    assert "not empty" in cat.refusal("rmdir /a/b/g")
    for line in ("rmds /a/b/g/d", "rmds '/a/b/e;v=0'", "rmdir /a/b/g", "rmdir /a/b", "rmdir /a"):
        cat(line)
    assert not any(model.objects.exists() for model in (Container, Dataset, Location, Attribute))


@pytest.mark.once
def test_mistakes_get_one_line(cat):
    cat("registerDataset T /f /d -G g")
    expected = {
        "regsterDataset": "did you mean registerDataset?",
        "find": "required: folder",
        "find /f --recursive": "unrecognized arguments: --recursive",
        "find /nowhere": "there is no folder or group /nowhere",
        "find f": "not a path in the catalog",
        "find /f --filter 'a = b'": "at character 5",
        "find /f --sort resource": "cannot be sorted by resource",
        "find /f --sort 'a b'": "not the name of a field",
        "search '/f/a**'": "must stand alone",
        "registerDataset T /f /e -D nRun": "needs NAME=VALUE",
        "registerDataset T /f /e -D nRun=x": "nRun: must be a number",
        "registerDataset T /f ''": "resource: must not be empty",
        "registerDataset T /f/g/h /e": "/f/g is a group",
        "registerDataset T /f /e -n g": "/f/g is a group",
        "addMetaData /f": "needs -D",
        "addLocation e /f /e": "there is no dataset /f/e",
        "mkdir /f": "/f exists",
        "mkdir /f/g/d": "/f/g/d is a dataset",
        "path '/f/g/d;v=1'": "there is nothing at",
        "rmds /f": "there is no dataset /f",
        "rmdir /": "cannot be removed",
        "children /f/g/d": "there is no folder or group",
    }
    assert {line: why for line, why in expected.items() if why not in cat.refusal(line)} == {}
    assert all(name in cat(f"{name} --help").out for name in datacat.COMMANDS)


def test_a_job_is_linked_to_what_it_registers_if_it_is_the_users_own(swif, cat, stranger, monkeypatch):
    Path("raw").touch()
    cat("registerDataset RAW /f raw")
    job = swif.add("fit", "-input in raw")
    swif.run()
    monkeypatch.setenv("SWIF_JOB_ATTEMPT_ID", str(swif.attempt("fit").id))
    cat("registerDataset FIT /f /fit")
    stranger.using(datacat)("registerDataset FIT /f /other")
    assert cat("path /f/fit --json").json["made_by"]["inputs"] == [str(Path("raw").resolve())]
    assert stranger.using(datacat)("path /f/fit --json").json["made_by"]["inputs"] == []
    assert cat("path /f/other --json").json["made_by"] is None
    products.supersede([job])
    assert lines(cat("lineage /f/raw")) == ["Ancestors: none", "Descendants:", "  /f/fit;v=0 (superseded)"]
    assert lines(cat("search /f -q 'superseded == true'")) == ["/f/fit;v=0\tsuperseded"]


def test_only_its_keepers_give_a_dataset_a_new_version_and_the_file_is_scanned_as_whoever_named_it(cat, stranger):
    cat("registerDataset T /f /d")
    assert "stranger may not change /f/d, which is owner's" in stranger.using(datacat).refusal(
        "registerDataset T /f /d"
    )
    assert stranger.using(datacat)("rescan /").out == "The crawler will look at 0 locations\n"
    operator = cat.person("operator", "operator").using(datacat)
    assert "may not register datasets for owner" in operator.refusal("registerDataset T /f /d --user owner")
    operator("registerDataset T /f /d")
    assert [each.owner.username for each in Location.objects.order_by("id")] == ["owner", "operator"]
    assert Dataset.objects.get().owner == cat.user


def test_the_api_registers_all_or_none_once_for_a_key_and_pages(swif):
    datasets = [{"folder": f"/f/{number}", "data_type": "T", "resource": f"/{number}"} for number in range(5)]
    with pytest.raises(ClientError, match="dataset 6: data_type: is missing"):
        swif.server.post("catalog/datasets/", datasets=[*datasets, {"folder": "/f"}])
    with pytest.raises(ClientError, match="already registered"):
        swif.server.post("catalog/datasets/", datasets=[*datasets, datasets[0] | {"name": "other"}])
    assert not Container.objects.exists()
    client, key = swif.server.client, {"Idempotency-Key": "k"}
    replies = [
        client.post("/api/v1/catalog/datasets/", {"datasets": datasets}, "application/json", headers=key) for _ in "12"
    ]
    assert replies[0].json() == replies[1].json()
    for route, query in [("datasets", "path=/f/*&sort=name"), ("containers", "path=/f")]:
        page, names = {"next": f"/api/v1/catalog/{route}/?{query}&page_size=2"}, ""
        while page["next"]:
            page = client.get(page["next"]).json()
            names += "".join(each["name"] for each in page["results"])
        assert names == "01234"
