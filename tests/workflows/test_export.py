import json
from pathlib import Path

import pytest

from sites.models import Site


def exported(swif, name):
    text = swif("export", name).out
    assert (text.count("\n"), text.isascii()) == (1, True)
    return json.loads(text)


def test_a_workflow_survives_export_and_import(swif, tmp_path):
    Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"))
    swif("create w -max-concurrent 7 -max-problems 3 -site-storage nersc:m1")
    swif.add("é", "-account a -partition p -constraint c -cores 2 -ram 1GB -time 1h -disk-scratch 1kB -exclusive")
    swif.add("b", "-site far -phase -1 -shell /bin/sh -sbatch -C 'a b' :: -stdout o/%j -stderr e", "echo 'a  b'\nls")
    swif.add("b", "-tag run 007 -tag run 8 -antecedent é -condition file:///ready -input i /mss/i -input d/j j")
    swif.add("c", "-output match:*.root /results -output f mss:/mss/f")
    swif("add-rule w -problems SLURM_TIMEOUT -time mult 1.5 -max-time 1day -backoff 1min")
    swif("run w -joblimit 0 -phaselimit 2")
    first = exported(swif, "w")
    Path("w.json").write_text(json.dumps(first))
    swif("import -file w.json -workflow copy")
    assert exported(swif, "copy") == first | {"name": "copy"}

    def shown(name):
        jobs = swif("status -jobs -display json", name).json["jobs"]
        return [job | {"job_id": 0, "job_waiting_for": ""} for job in jobs], swif("list-rules", name).out.count("1.5")

    assert shown("copy") == shown("w")
    assert first["jobs"][2]["tags"] == [{"name": "run", "value": "007"}, {"name": "run", "value": "8"}]
    assert {key: value for key, value in first.items() if key != "jobs"} == {
        **{"name": "w", "site": "farm", "site_storage": "nersc:m1"},
        **{"max_dispatched": 7, "max_problems": 3, "job_limit": 0, "phase_limit": 2},
        "rules": [
            {
                **{"problems": ["SLURM_TIMEOUT"], "time_secs": {"operation": "mult", "value": 1.5}},
                **{"max_time_secs": 86400, "backoff_secs": 60, "then": "retry"},
            }
        ],
    }


@pytest.mark.parametrize("count", [0, 1100])
def test_an_export_has_every_job_in_order(swif, count):
    swif("create w")
    if count:
        swif.server.add_jobs("w", [{"command": f"echo {n}"} for n in range(count)])
    assert [job["command"] for job in exported(swif, "w")["jobs"]] == [[f"echo {n}"] for n in range(count)]


def test_swif1_s_keys_are_read_and_the_site_translates_them(swif, site):
    Site.objects.update(tracks={"analysis": "production"}, projects={"*": "lab"}, features={"centos7": ""})
    job = {
        **{"name": "a", "command": "run 1", "project": "gluex", "track": "analysis", "os": "centos7"},
        **{"cpuCores": "2", "ramBytes": 3, "diskBytes": 4, "timeSecs": 5, "tags": {"run": "01"}, "stdout": "file:/o"},
        **{"input": [{"local": "i", "remote": "mss:/mss/i"}], "output": [{"local": "o", "remote": "file:/out"}]},
    }
    Path("w.json").write_text(json.dumps({"name": "w", "jobs": [job]}))
    swif("import -file w.json")
    assert exported(swif, "w")["jobs"] == [
        {
            **{"name": "a", "phase": 0, "command": ["run 1"], "account": "lab", "partition": "production"},
            **{"cpu_cores": 2, "ram_bytes": 3, "disk_bytes": 4, "time_secs": 5, "stdout": "/o"},
            **{"tags": [{"name": "run", "value": "01"}], "inputs": job["input"], "outputs": job["output"]},
        }
    ]
