"""What a dataset is said to have been made from."""

from pathlib import Path

import pytest

from swifsite.client import datacat
from tests.pages import browser, text
from tests.tasks import job, run, script
from transfers.catalog.models import Dataset


@pytest.fixture
def cat(swif):
    return swif.using(datacat)


def registers(name, after=""):
    return script(name, f'datacatalog.registerDataset("T", "/f/{name}", {name.upper()})', after)


def relatives(cat, name, side="ancestors"):
    found = cat(f"lineage --json /f/{name}").json[side]["found"]
    return {f"{it['dataset']['path'][3:]};v={it['dataset']['version']}": it for it in found if it["generation"] == 1}


def parents(cat, name):
    return sorted(relatives(cat, name))


def bases(cat, name):
    return {label: each["basis"] for label, each in relatives(cat, name).items()}


def test_arguments_that_name_outputs_are_no_inputs_even_after_a_rollback_or_in_another_stream(swif, cat):
    cat("registerDataset T /f /data/in")
    define = "IN=/data/in,MID=/data/mid,FINAL=/data/final,TOP=/data"
    run(swif, registers("mid"), registers("final", "mid"), define=define)
    for version, again in enumerate(["rollbackStream T[0]", f"createStream T -D {define}", ""]):
        assert parents(cat, "mid") == ["in;v=0"]
        assert parents(cat, "final") == ["in;v=0", f"mid;v={version}"]
        assert relatives(cat, "final", "descendants") == {}
        if again:
            swif.pipeline(again)
            swif.settle()
    made_by = cat("path /f/mid --json").json["made_by"]
    assert made_by["inputs"] == made_by["inferred_inputs"] == ["/data/in"]
    assert bases(cat, "final") == {"in;v=0": "argument", "mid;v=2": "upstream"}


@pytest.mark.slow
def test_scriptlets_that_nothing_waits_for_are_ordered_by_what_they_wait_for(swif, cat):
    jobs = [job("a"), job("b", after="a"), job("c")]
    scripts = [registers("mid", "a"), registers("final", "b"), registers("side", "c")]
    run(swif, *jobs, *scripts, define="MID=/mid,FINAL=/final,SIDE=/side")
    for name in ("mid", "final", "side"):
        swif.pipeline("rollbackProcess T[0]", name)
        swif.settle()
    assert [parents(cat, name) for name in ("mid", "final", "side")] == [[], ["mid;v=1"], []]


def test_files_in_variables_are_inferred_for_scriptlets_and_jobs_and_it_is_said(swif, cat, monkeypatch):
    for file in ("/calib/v3.db", "root://host:1094//map", "/listed"):
        cat("registerDataset T /f", file)
    variables = {"DIR": "/calib", "CALIB": "${DIR}//v3.db", "OPTIONS": "--map=root://host:1094//map -l /x:/listed"}
    run(swif, registers("out"), job("job"), variables=variables | {"LATE": "/late"}, define="OUT=/out")
    monkeypatch.setenv("SWIF_JOB_ATTEMPT_ID", str(swif.attempt("job[0]").id))
    cat("registerDataset T /f /of_job")
    monkeypatch.delenv("SWIF_JOB_ATTEMPT_ID")
    cat("registerDataset T /f /late")
    expected = dict.fromkeys(["v3;v=0", "map;v=0", "listed;v=0"], "variable")
    assert parents(cat, "out") == sorted(expected)
    assert bases(cat, "out") == bases(cat, "of_job") == expected
    assert relatives(cat, "v3", "descendants")["out;v=0"]["inferred"]
    assert "  /f/v3;v=0 (inferred: a variable names its file)\n" in cat("lineage /f/out").out
    page = text(browser(swif).get(Dataset.objects.get(name="out").get_absolute_url()))
    assert "v3 version 0 (inferred: a variable names its file)" in page
    assert "/calib/v3.db (inferred)" in page


def test_a_job_that_updates_its_input_does_not_descend_from_itself(swif, cat):
    Path("db").write_text("0")
    cat("registerDataset T /f db")
    swif.add("update", "-input in db -output out db -catalog /f", "cat in in > out")
    swif.run()
    swif("rollback w -names update")
    swif.settle()
    assert cat("lineage /f/db").out == "Ancestors:\n  /f/db;v=0\nDescendants: none\n"
    assert cat("path /f/db").pairs["version"] == "2"
    assert relatives(cat, "db")["db;v=0"]["inferred"] is False


def test_what_is_registered_later_at_an_inputs_path_counts_only_if_it_can_be_what_was_read(swif, cat, monkeypatch):
    names = ["same", "altered", "delivered", "cycle"]
    for name in names:
        Path(name).write_text(name)
    swif.add("fit", " ".join(f"-input {name} {name}" for name in names) + " -output fit fit -catalog /f", "touch fit")
    swif.run()
    swif("add-job other -create -name writer -output delivered delivered -catalog /f", "printf delivered > delivered")
    swif("add-job other -name reader -input fit fit true")
    swif("run other")
    swif.settle()
    Path("altered").write_text("now another")
    for name in ("same", "altered", "delivered -S FAR -n copy"):
        cat(f"registerDataset T /f {name}")
    monkeypatch.setenv("SWIF_JOB_ATTEMPT_ID", str(swif.attempt("reader").id))
    cat("registerDataset T /f cycle")
    swif.settle()
    assert (parents(cat, "fit"), parents(cat, "cycle")) == (["same;v=0"], ["fit;v=0"])
    assert bases(cat, "fit") == {"same;v=0": "later"}
