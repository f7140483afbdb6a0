"""WDL on real sites: the demo's workflow on every kind, and calls that run as another Unix user."""

import json
from pathlib import Path

import pytest

from swifsite.demo import tour
from tests.disk import leftovers
from tests.wdls import document, task, workflow

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]

SAMPLES = [f"profile[{number}].{call}" for number in range(3) for call in ("trim", "count_bases")]


def run(server, name, flags):
    """Its outputs, with each file's name and contents, and the jobs that ran."""
    added = server.run("swif2", f"add-wdl {name} -wdl reads/survey.wdl -inputs reads/inputs.json {flags}")
    assert added.returncode == 0, added.stderr
    server.swif2(f"run {name}")
    server.swif2(f"wait {name} -timeout 180")
    outputs = json.loads(server.swif2(f"wdl-outputs {name}"))
    files = [outputs.pop("survey.table"), *outputs.pop("survey.trimmed")]
    jobs = json.loads(server.swif2(f"status {name} -jobs -display json"))["jobs"]
    ran = sorted(job["job_name"] for job in jobs if "job_attempt_id" in job)
    return outputs | {Path(file).name: Path(file).read_text() for file in files}, ran


@pytest.mark.slow
@pytest.mark.parametrize("sites", ["local condor", "local slurm condor"])
def test_it_gives_the_same_outputs_everywhere_and_runs_only_what_has_changed(real_pool, sites):
    server, top = real_pool.start(), tour.write_survey(real_pool.server.directory)
    first, ran = run(server, "first", "-site local")
    rows = [line.split("\t") for line in first["survey.tsv"].splitlines()[1:]]
    assert [(name, round(float(gc))) for name, *_, gc in rows] == [("soil", 64), ("hot_spring", 52), ("seawater", 37)]
    assert first["survey.reads_kept"] == [first[f"{name}.fastq"].count("@read") for name in tour.SAMPLES]
    assert ran == sorted([*SAMPLES, "tabulate"])
    for site in sites.split()[1:]:
        assert run(server, site, f"-site {site} -no-cache") == (first, ran)
    kept = {path.name for path in real_pool.home.glob("swif dir/logs/*/condor/tabulate-*/*")}
    submission = {"script.submit", "stdout.submit", "stderr.submit", "submitFile", "execution.log"}
    assert kept == {"script", "stdout", "stderr", "rc", *submission}

    assert run(server, "again", "-site condor") == (first, [])
    lane = top / "seawater/lane2.fastq"
    lane.write_text("\n".join(lane.read_text().splitlines()[:400]) + "\n")
    changed, ran = run(server, "changed", "-site local")
    assert ran == ["profile[1].count_bases", "profile[1].trim", "tabulate"]
    assert [name for name in first if changed[name] != first[name]] == [
        "survey.reads_kept",
        "survey.tsv",
        "seawater.fastq",
    ]
    real_pool.wait_until_empty()
    assert leftovers(real_pool.home / "swif dir") == []


@pytest.mark.slow
def test_a_call_that_writes_to_its_input_spoils_no_other_unseen(real_pool):
    server, written = real_pool.start(), real_pool.home / "written"
    writer = task("writer", f"chmod u+w '~{{f}}'; echo junk >> '~{{f}}'; touch {written}", "File f")
    reader = task(
        "reader", f"until [ -e {written} ]; do sleep 0.1; done; cat '~{{f}}'", "File f", "File out = stdout()"
    )
    body = 'call reader { input: f = "data" }  call writer { input: f = "data" }'
    (server.directory / "main.wdl").write_text(document(writer, reader, workflow(body)))
    (server.directory / "data").write_text("clean\n")
    server.run("swif2", "add-wdl w -wdl main.wdl -site slurm")
    server.swif2("run w")
    server.swif2("wait w -timeout 60", code=1)
    assert server.states() == {"reader": "SLURM_FAILED", "writer": "SLURM_FAILED"}
    assert "wrote to the shared input" in server.swif2("problems w")
    assert (server.directory / "data").read_text() == "clean\n"
