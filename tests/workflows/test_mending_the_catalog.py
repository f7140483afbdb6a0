"""The migrations that mend what 0.1.0 stored in the catalog. Today's rows are first made into those that it had."""

from importlib import import_module
from pathlib import Path

from django.apps import apps

from swifsite.client import datacat
from tests.tasks import run, script
from transfers.catalog import tree
from transfers.catalog.models import Location
from workflows.models import Ingredient, Origin


def store(links):
    """Each is a product, a path, and the version that the path was taken for."""
    Origin.objects.update(stream="")
    Ingredient.objects.all().delete()
    for product, path, parent in links:
        origin = tree.version(f"/f/{product}").product.origin
        Ingredient.objects.create(origin=origin, path=path, version=parent and tree.version(f"/f/{parent}"))
    import_module("workflows.migrations.0003_mend_0_1_records").mend_lineage(apps, None)


def parents(swif, label):
    found = swif.using(datacat)(f"lineage --json '/f/{label}'").json["ancestors"]["found"]
    return {
        f"{it['dataset']['path'][3:]};v={it['dataset']['version']}": it["basis"]
        for it in found
        if it["generation"] == 1
    }


def test_a_deleted_tasks_arguments_that_were_outputs_are_dropped(swif):
    swif.using(datacat)("registerDataset T /f /in")
    registers = 'datacatalog.registerDataset("T", "/f/{0}", "/{0}")'.format
    run(swif, script("mid", registers("mid")), script("final", registers("final"), "mid"))
    for line in ("rollbackStream T[0]", "createStream T"):
        swif.pipeline(line)
        swif.settle()
    swif("cancel T -delete")
    swif.settle(5)
    links = [("mid;v=0", "/mid", None), ("mid;v=0", "/final", "final;v=0"), ("final;v=0", "/final", None)]
    for new, old in [(1, 0), (2, 1)]:
        links += [(f"mid;v={new}", "/mid", f"mid;v={old}"), (f"mid;v={new}", "/final", f"final;v={old}")]
        links += [(f"final;v={new}", "/final", f"final;v={old}")]
    for number in range(3):
        links += [(f"{name};v={number}", "/in", "in") for name in ("mid", "final")]
        links += [(f"final;v={number}", "/mid" if number else "", f"mid;v={number}"), (f"mid;v={number}", "/top", None)]
    store(links)
    for number, basis in enumerate(["upstream", "argument", "argument"]):
        assert parents(swif, f"mid;v={number}") == {"in;v=0": "argument"}
        assert parents(swif, f"final;v={number}") == {"in;v=0": "argument", f"mid;v={number}": basis}
    assert swif.using(datacat)("path /f/mid --json").json["made_by"]["inputs"] == ["/in"]


def test_a_plain_jobs_inputs_stay_and_lose_only_their_false_versions(swif, monkeypatch):
    cat, here = swif.using(datacat), Path.cwd()
    cat("registerDataset T /f /raw")
    swif.add("a[1]", "-output a a -catalog /f", "touch a")
    swif.run()
    swif.add("b", "-output b b -catalog /f", "touch b")
    swif.add("c")
    swif.settle()
    cat("registerDataset T /f /late")
    monkeypatch.setenv("SWIF_JOB_ATTEMPT_ID", str(swif.attempt("c").id))
    cat("registerDataset T /f /c")
    read = [("/raw", "raw"), ("/late", "late"), (f"{here}/b", "b"), ("/c", "c"), (f"{here}/a", "a")]
    store([("c", f"{here}/a", "a"), *(("a", *each) for each in read)])
    assert (parents(swif, "a"), parents(swif, "c")) == ({"raw;v=0": "input", "late;v=0": "later"}, {"a;v=0": "input"})
    assert cat("path /f/a --json").json["made_by"]["inputs"] == [path for path, _ in read]


def test_replicas_that_were_taken_for_ok_are_compared(swif):
    cat = swif.using(datacat)
    for name, content in {"m": "one", "copy": "two", "twin": "one"}.items():
        Path(name).write_text(content)
        cat("registerDataset T /f m" if name == "m" else f"addLocation m /f {name} -S {name}")
    swif.settle()
    Location.objects.update(scan_status="OK", scan_note="")
    import_module("transfers.catalog.migrations.0002_mismatch").compare_replicas(apps, None)
    assert dict(Location.objects.values_list("site", "scan_status")) == {"farm": "OK", "copy": "MISMATCH", "twin": "OK"}
