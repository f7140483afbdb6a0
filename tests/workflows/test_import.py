import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from sites.db import chunks
from sites.models import Site
from workflows.actions import imports
from workflows.errors import NotFound
from workflows.models import Job, Workflow
from workflows.state import cycles

JOB = {"name": "a", "command": ["true"]}


def write(*jobs, **header):
    Path("w.json").write_text(json.dumps({"jobs": list(jobs), "name": "w", **header}, indent=1, ensure_ascii=False))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(imports, "IMPORT_CHUNK", 2)


def test_every_key_arrives(swif, tmp_path):
    job = {
        **{"name": "é", "phase": "2", "command": ["echo", "a b"], "shell": "/bin/sh", "account": "x", "partition": "y"},
        **{
            "constraint": "a,b",
            "cpu_cores": "1",
            "ram_bytes": 2.5e9,
            "disk_bytes": 3,
            "time_secs": 4,
            "exclusive": True,
        },
        **{"batch_flags": ["-q", "debug"], "stdout": "file:/logs/%j", "stderr": None, "disk_bytes_type": "scratch"},
        "inputs": [{"local": "i", "remote": "/mss/raw"}, {"local": "j", "remote": "here"}],
        "outputs": [{"local": "./x/*", "remote": "file:/out", "wildcard": True}],
        "tags": [{"name": "run", "value": "030274"}, {"name": "n", "value": 1}, {"name": "n", "value": 2}],
        "conditions": ["file:////ready"],
    }
    write(job, site_name="farm", max_dispatched=10000, max_problems=3)
    Path("w.json").write_bytes(b"\xef\xbb\xbf\r\n" + Path("w.json").read_bytes().replace(b"\n", b"\r\n"))
    swif("import -file w.json")
    assert swif.summary().items() >= {("max_concurrent", 10000), ("error_limit", 3), ("workflow_suspended", 1)}
    shown = swif.job("é")
    assert {key: value for key, value in shown.items() if key not in ("job_id", "job_waiting_for")} == {
        **{"job_name": "é", "job_status": "pending", "job_phase": 2, "num_attempts": 0, "site_name": "farm"},
        **{
            "site_job_command": "echo a b",
            "site_job_shell": "/bin/sh",
            "site_job_account": "x",
            "site_job_partition": "y",
        },
        **{"site_job_constraint": "a,b", "site_job_cpu_cores": 1, "site_job_ram_bytes": 2_500_000_000},
        **{"site_job_disk_bytes": 3, "site_job_time_secs": 4, "site_job_stdout": "/logs/%j"},
        "site_job_batch_flags": ["-q", "debug"],
        "inputs": [{"local": "i", "remote": "mss:/mss/raw"}, {"local": "j", "remote": f"file:jlab:{tmp_path}/here"}],
        "outputs": [{"local": "match:./x/*", "remote": "/out"}],
        "tags": {"run": "030274", "n": "2"},
        "conditions": ["file:/ready"],
    }


def test_antecedents_may_point_forward_across_chunks(swif, cluster):
    last = {"name": "last", "command": "true", "antecedents": ["a", "middle"]}
    write(last, JOB, {"name": "middle", "command": "true", "antecedents": ["a"]}, JOB, JOB)
    swif("import -file w.json")
    swif.run()
    assert [job.request.name.partition(".")[0] for job in cluster.jobs] == ["a", "a", "a", "middle", "last"]


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"ram_bytes": "lots"}, "job 4 'z': ram_bytes: must be a whole number, not 'lots'"),
        ({"ram": 1}, "unknown key 'ram'"),
        ({"command": []}, "command: must not be empty"),
        ({"command": None}, "command: is missing"),
        ({"command": ["a\0b"]}, "not valid text"),
        ({"name": "a\nb"}, "control character"),
        ({"name": "x" * 256}, "longer than 255"),
        ({"cpu_cores": 0}, "must be between 1"),
        ({"site": "moon"}, "unknown site moon"),
        ({"antecedents": ["nobody"]}, "job z: its antecedent nobody is not a job"),
        ({"antecedents": ["z"]}, "cycle: z waits for z"),
        ({"name": "a", "antecedents": ["b"]}, "waits for b"),
        ({"name": "a", "phase": 1}, "cycle: a job in phase 0 waits for a"),
        ({"inputs": [{"local": "../x", "remote": "/x"}]}, "inside the job's directory"),
        ({"inputs": [{"local": "x", "remote": "/x"}, {"local": "./x", "remote": "/y"}]}, "both called 'x'"),
        ({"inputs": [{"local": "x", "remote": "/x"}, {"local": "x/y", "remote": "/y"}]}, "both a file and a directory"),
        ({"inputs": [{"local": "x", "remote": "http://host/x"}]}, "not a path on disk"),
        ({"outputs": [{"local": "/etc/passwd", "remote": "/x"}]}, "inside the job's directory"),
        ({"outputs": [{"local": ".swif/run", "remote": "/x"}]}, "Swif's own"),
    ],
)
def test_a_bad_job_is_named_and_nothing_is_added(swif, job, cause):
    write(JOB, JOB, {"name": "b", "command": "true", "antecedents": ["a"]}, {"name": "z", "command": "true", **job})
    assert cause in swif.refusal("import -file w.json")
    assert swif("list -archived -display json").json == []
    swif.settle()
    assert (Workflow.objects.count(), Job.objects.count()) == (0, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"name": "w", "jobs": [{"command": "a"},]}', "not valid JSON"),
        (b'{"name": "w\xe9"}', "UTF-8"),
        (b"[]", "one object"),
        (b'{"jobs": []}', "name: is missing"),
        (b'{"name": "w", "jobs": {}}', "jobs: must be a list"),
        (b'{"name": "w", "jobs": [], "jobs": []}', "repeated key"),
        (b'{"name": "w", "jobs": [3]}', "job 1: must be an object"),
        (b'{"name": "w", "jobs": ' + b"[" * 99999, "nested"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_file_names_the_cause(swif, content, cause):
    Path("w.json").write_bytes(content)
    assert cause in swif.refusal("import -file w.json")


def test_a_name_that_is_taken_even_while_the_import_runs(swif, monkeypatch):
    write(JOB, JOB, JOB)
    monkeypatch.setattr(imports.dependencies, "check_antecedents_exist", lambda workflow_id: swif("create w"))
    assert "named w already exists" in swif.refusal("import -file w.json")
    assert "named w already exists" in swif.refusal("import -file w.json")
    assert swif.summary()["jobs"] == 0


def test_swif2_s_default_site_stands_for_ours_unless_there_is_one(swif):
    write(JOB, site="jlab/enp")
    swif("import -file w.json")
    Site.objects.create(name="jlab/enp", batch="fake", root="/swif")
    swif("import -file w.json -workflow x")
    assert [each["workflow_site"] for each in swif("list -display json").json] == ["farm", "jlab/enp"]


def test_a_cycle_is_found_across_chunks_and_named(swif, monkeypatch):
    monkeypatch.setattr(cycles, "CHUNK", 3)
    ring = [{**JOB, "name": f"j{n}", "antecedents": [f"j{(n + 1) % 12}", "free"]} for n in range(12)]
    write({**JOB, "name": "free", "conditions": ["/ready"]}, *ring)
    *names, gap, last = swif.refusal("import -file w.json").partition("cycle: ")[2].strip().split(" waits for ")
    assert (names, gap, last) == ([f"j{(int(last[1:]) + n) % 12}" for n in range(6)], "...", names[0])
    write({**JOB, "name": "free"}, *ring[:-1], {**JOB, "name": "j11"})
    assert swif("import -file w.json").pairs["jobs"] == "13"


@pytest.mark.parametrize("step", [1, -1], ids=["on the next", "on the last"])
def test_waits_that_all_lead_one_way_need_no_graph_in_memory(swif, monkeypatch, step):
    monkeypatch.setattr(cycles, "CHUNK", 3)
    monkeypatch.setattr(chunks, "RANGE_FROM", 2)
    monkeypatch.setattr(cycles.Graph, "__init__", None)
    jobs = [{**JOB, "name": f"j{n}", "outputs": [{"local": "out", "remote": f"/data/{n}"}]} for n in range(8)]
    for n in range(2, 6):
        jobs[n] |= {"antecedents": [f"j{n + step}"], "inputs": [{"local": "in", "remote": f"/data/{n + 2 * step}"}]}
    write(*jobs)
    swif("import -file w.json")
    assert list(Job.objects.order_by("id").values_list("unmet", flat=True)) == [0, 0, 2, 2, 2, 2, 0, 0]


def test_a_file_that_would_fill_the_server_s_disk_is_refused(swif, monkeypatch):
    write({"command": "x" * 900_000})
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=10**6))
    assert "on the server, which has 1 MB free" in swif.refusal("import -file w.json")
    write(JOB)
    assert swif("import -file w.json").pairs["jobs"] == "1"


def test_the_reply_says_how_far_the_import_has_come(swif):
    write(JOB, JOB, {**JOB, "name": "b", "antecedents": ["a"]})
    steps, size = [], Path("w.json").stat().st_size
    assert swif.server.import_file("w.json", on_progress=lambda *step: steps.append(step))["jobs"] == 3
    assert steps == [
        ("reading", size, size),
        ("adding", 2, 3),
        ("adding", 3, 3),
        ("checking", 0, 1),
        ("linking", 2, 3),
        ("linking", 3, 3),
    ]


def test_a_chunk_of_large_jobs_ends_early(swif, monkeypatch):
    monkeypatch.setattr(imports, "IMPORT_CHUNK", 1000)
    write(*[{"command": "x" * 900_000}] * 7)
    steps = []
    swif.server.import_file("w.json", on_progress=lambda *step: steps.append(step))
    assert [done for step, done, _ in steps if step == "adding"] == [3, 6, 7]


def test_an_import_that_is_broken_off_leaves_nothing(swif):
    write(*[JOB] * 5)
    with Path("w.json").open("rb") as file:
        steps = imports.import_file(swif.user, swif.user, file)
        assert [next(steps).step, next(steps).step, Job.objects.count()] == ["reading", "adding", 2]
        assert swif("list -display json").json == []
        steps.close()
    swif.settle()
    assert not Job.objects.exists()


def test_what_a_killed_server_had_written_is_swept_after_an_hour(swif):
    write(*[JOB] * 5)
    with Path("w.json").open("rb") as file:
        steps = imports.import_file(swif.user, swif.user, file)
        assert [next(steps).step, next(steps).step] == ["reading", "adding"]
        for minutes, left in ((59, 2), (2, 0)):
            swif.clock.shift(timedelta(minutes=minutes))
            swif.step("analysis")
            swif.settle()
            assert Job.objects.count() == left
        with pytest.raises(NotFound):
            next(steps)
