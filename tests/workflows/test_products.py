"""What scriptlets and plain jobs put into the data catalog, and its lineage."""

import json
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest
from django.db import transaction

from transfers.catalog import tree
from transfers.catalog.models import Dataset, Scan, Version
from transfers.catalog.search import Search
from workflows.datasets import products, relatives
from workflows.errors import Invalid
from workflows.models import Attempt, Event, Job
from workflows.pipelines.scriptlet.datacatalog import DataCatalog, NewDataset
from workflows.state.states import changing


def ask(owner, question, *arguments):
    return json.loads(json.dumps(products.answer(owner, question, *json.loads(json.dumps(arguments)))))


class Scriptlet:
    def __init__(self, attempt):
        self.attempt, self.operations = attempt, []
        self.catalog = DataCatalog(partial(ask, attempt.workflow.owner), self.operations)

    def commit(self):
        operations = json.loads(json.dumps(self.operations))
        self.operations.clear()
        with transaction.atomic(), changing(self.attempt.workflow_id, "test") as change:
            products.apply(change, self.attempt.id, operations)


@pytest.fixture
def script(swif):
    swif.add("script")
    swif.run()
    return Scriptlet(swif.attempt("script"))


def family(related):
    return [(str(each.version), each.generation) for each in related.found]


def test_a_scriptlet_registers_and_reads_back(script):
    catalog, items = script.catalog, {"nRun": 7, "tStart": datetime.fromisoformat("2020-01-02 03:04:05")}
    catalog.registerDataset("FT1", "/L1/run/FT1:r6", "/data/r6.fit@SLAC", "nRun=6:tStart=2020-01-01 10:00:00:sBy=a:b")
    new = catalog.newDataset("r7", "fits", "FT1", "/L1/run", "FT1", "SLAC", "/data/r7.fit")
    new.setVersionID(3)
    made = catalog.registerDataset(new, items, True)
    items["nRun"] = 8
    catalog.registerDataset(NewDataset("r8", "fits", "FT1", "/L1/run", None, None, "/data/u@lab/r8"), items)
    catalog.addDatasetLocation(made, "XROOT", "root://host//r7.fit")
    catalog.addDatasetMetaData("r6", "/L1/run", "FT1", {"quality": 0.5})
    catalog.md("/L1/empty")
    assert catalog.getDataset("r6", "/L1/run", "FT1") is None
    script.commit()

    found = catalog.getDatasets("/L1", True, False, "FT1", False, "nRun > 0", None, None, ["-nRun"])
    assert (found.size(), found.get(0).getName(), found.get(0).getGroup()) == (2, "r7", "FT1")
    assert found.get(0).getLocations().get("XROOT").getPath() == "root://host//r7.fit"
    assert found.get(0).getMetaData() == items | {"nRun": 7}
    assert [found.get(1).metaData[name] for name in ("sBy", "quality")] == ["a:b", 0.5]
    assert [each.name for each in catalog.getDatasets("/L1/run", "nRun >= 7")] == ["r7", "r8"]
    assert [each.name for each in catalog.getDatasets("/L1/run", None, ["XROOT"])] == ["r7"]
    assert repr(catalog.getDataset("r8", "/L1/run", None).getMasterLocation()) == "/data/u@lab/r8@farm"
    assert [catalog.getDatasetLatestVersion(name, "/L1/run", "FT1") for name in ("r6", "r7", "r9")] == [0, 3, -1]
    assert [each.getName() for each in catalog.getLogicalFolders("/L1")] == ["empty", "run"]
    assert catalog.getDatasetGroups("/L1/run").iterator().next().getPath() == "/L1/run/FT1"
    assert catalog.getLogicalFolderParent("/L1/run").getPath() == "/L1"
    labels = [str(each) for each in products.made_by([script.attempt.job_id])]
    assert labels == ["/L1/run/FT1/r6;v=0", "/L1/run/FT1/r7;v=3", "/L1/run/r8;v=0"]


def test_operations_take_effect_in_their_order(script):
    for path in ("/x", "/x", "/y"):
        script.catalog.registerDataset("T", "/f/d", path)
        script.catalog.addDatasetMetaData("/f/d", {"was": path})
    script.commit()
    versions = Version.objects.order_by("number")
    assert [(each.metadata["was"], each.locations.get().current) for each in versions] == [
        ("/x", None),
        ("/x", True),
        ("/y", True),
    ]


def test_a_numbered_version_gives_way_only_if_told_to_and_a_rerun_takes_the_next(script):
    def register(*replace):
        new = NewDataset("d", "fit", "T", "/f", None, "SLAC", "/x")
        new.setVersionID(1)
        script.catalog.registerDataset(new, {}, *replace)
        script.commit()
        return list(Version.objects.order_by("number").values_list("number", "superseded"))

    assert register() == register(True) == [(1, False)]
    with pytest.raises(Invalid, match="/f/d already has a version 1"):
        register()
    products.supersede([script.attempt.job_id])
    assert not products.made_by([script.attempt.job_id])
    assert [each.name for each in Search(filter="superseded == true")] == ["d"]
    assert register() == [(1, True), (2, False)]
    assert list(Search(filter="superseded == true")) == []


def test_a_bad_operation_gets_one_line_and_none_is_carried_out(script):
    good = {"do": "register", "folder": "/f", "name": "d", "data_type": "T", "resource": "/x"}
    for bad, message in [
        ([], "operation 2: [] is not an operation"),
        ({"do": ["register"]}, "is not an operation"),
        (good | {"colour": 1}, "unknown key 'colour'"),
        (good | {"folder": "f"}, "begins with /"),
        (good | {"folder": "/f/../g"}, "'..' cannot be a name"),
        (good | {"folder": "/"}, "needs a folder"),
        (good | {"folder": "/f/d/e", "resource": "/y"}, "/f/d is a folder"),
        (good | {"group": "g*"}, "wildcard"),
        (good | {"name": "a\nb"}, "line break"),
        (good | {"name": "\ud800"}, "not valid text"),
        (good | {"name": "e"}, "/x at farm is already registered as /f/d"),
        (good | {"data_type": "U"}, "has the data type T, not U"),
        (good | {"resource": "x"}, "not an absolute path"),
        (good | {"version": 10**20}, "must be between"),
        (good | {"metadata": "nRun=seven"}, "nRun: must be a number"),
        (good | {"metadata": "seven"}, "not of the form NAME=VALUE"),
        (good | {"metadata": {"a": float("nan")}}, "finite"),
        (good | {"metadata": {"a": [1]}}, "must be text, a number or a timestamp"),
        (good | {"metadata": {"a b": 1}}, "is not a name"),
        (good | {"metadata": {"a": "x" * 257}}, "longer than 256"),
        ({"do": "add_location", "path": "/f/e", "resource": "/y"}, "there is no dataset /f/e"),
        ({"do": "add_location", "path": "/f/d", "resource": "/y"}, "already has a location at farm"),
    ]:
        script.operations += [good, bad]
        with pytest.raises(Invalid) as refusal:
            script.commit()
        assert message in str(refusal.value)
        assert not Dataset.objects.exists()


@pytest.mark.once
def test_questions_are_checked_and_an_expression_changes_nothing(owner):
    for question in [("catalog.drop",), ("catalog.dataset",), ("catalog.dataset", 5), ("catalog.children", "/no", "x")]:
        with pytest.raises(Invalid):
            products.answer(owner, *question)
    with pytest.raises(Invalid, match="at character 3"):
        DataCatalog(partial(ask, owner), None).getDatasets("/", "a b")
    with pytest.raises(RuntimeError, match="cannot change"):
        DataCatalog(partial(ask, owner), None).md("/f")


def test_queries_grow_with_chunks_of_operations_and_not_with_each(script, django_assert_max_num_queries):
    for number in range(300):
        made = script.catalog.registerDataset("T", f"/f/{number % 7}:d{number}", f"/x/{number}", f"nRun={number}")
        script.catalog.addDatasetLocation(made, "other", f"/y/{number}")
        script.catalog.addDatasetMetaData(made, "a=b")
    with django_assert_max_num_queries(120):
        script.commit()
    assert len(list(Search(filter="a == 'b' && nRun < 300", sites=["other"]))) == 300


def test_lineage_follows_the_versions_that_were_read_and_outlives_the_workflow(swif):
    Path("raw").write_text("raw")
    swif.add(
        "fit", "-input in raw -output fit.txt out/fit.txt -catalog /run/7 -tag nRun 7 -tag 'a b' c", "cp in fit.txt"
    )
    swif.add("plot", "-antecedent fit -input in out/fit.txt -output p out/p.png -catalog /plots", "cp in p")
    swif.run()
    fit, plot = tree.version("/run/7/fit.txt"), tree.version("/plots/p.png")
    location = fit.locations.get()
    assert (location.site, location.path, location.scan_status) == ("farm", str(Path("out/fit.txt").resolve()), "OK")
    assert (location.size, location.checksum) == (3, "md5:bdd166af3a63f7be696dd17a218a6ffb")
    assert (fit.metadata, fit.dataset.file_format, Scan.objects.count()) == ({"nRun": 7}, "txt", 0)
    assert swif("export w").json["jobs"][0]["catalog"] == "/run/7"

    # The raw file is registered only now, and the fit is then made again.
    script = Scriptlet(swif.attempt("plot"))
    script.catalog.registerDataset("RAW", "/raw/r7", str(Path("raw").resolve()))
    swif.add("late")
    swif.add("refit", "-phase 1 -output fit.txt out/fit.txt -catalog /run/7", "echo again > fit.txt")
    swif.settle()
    script.attempt = swif.attempt("late")
    script.commit()
    swif("cancel w -delete")
    swif.settle(10)
    assert not Attempt.objects.exists()

    assert family(relatives.ancestors(plot)) == [("/run/7/fit.txt;v=0", 1), ("/raw/r7;v=0", 2)]
    assert family(relatives.descendants(tree.version("/raw/r7"))) == [
        ("/run/7/fit.txt;v=0", 1),
        ("/plots/p.png;v=0", 2),
    ]
    assert family(relatives.descendants(tree.version("/run/7/fit.txt;v=1"))) == []
    assert not relatives.ancestors(plot, generations=1).complete
    assert str(tree.version("/plots/p.png").product.origin) == "attempt 1 of plot in w"


def test_outputs_of_one_name_stay_apart_and_a_refusal_costs_only_its_own_registration(swif, script):
    script.catalog.registerDataset("T", "/elsewhere/d", str(Path("run2/taken").resolve()))
    script.commit()
    swif.add("one", "-output fit run1/fit -catalog /f", "touch fit")
    swif.add("again", "-output fit run1/fit -catalog /f", "touch fit")
    swif.add("two", "-antecedent one -output fit run2/fit -output taken run2/taken -catalog /f", "touch fit taken")
    swif.settle()
    assert set(swif.progress().values()) == {"done"}
    assert [(each.name, each.version_number) for each in Search(["/f"])] == [("fit", 1), ("run2_fit", 0)]
    assert Path("run2/taken").exists()
    why = Event.objects.get(job=Job.objects.get(name="two"), reason__contains="not in the catalog").reason
    assert "already registered as /elsewhere/d" in why
    assert "begins with /" in swif.refusal("add-job w -catalog f true")
