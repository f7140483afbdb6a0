"""Real Apptainer. CONTRIBUTING.md says how to get it."""

import hashlib
import json
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.e2e.server import eventually
from tests.testbed.images import MARK, digest

pytestmark = [pytest.mark.slurm, pytest.mark.slow, pytest.mark.xdist_group("slurm")]


def job(name, image, script, before=""):
    command = f"printf %s {shlex.quote(script)} >script; {before} exec swif-container . script"
    return {"name": name, "image": image, "shell": "/bin/bash", "command": command}


def test_every_kind_of_image_runs_and_is_pulled_once(container_lab):
    lab = container_lab
    sif = lab.work / "tiny one.sif"
    as_user = {"user": lab.user, "env": {"PATH": f"{lab.apptainer.parent}:/usr/bin:/bin"}, "cwd": lab.work}
    subprocess.run([lab.apptainer, "--silent", "build", sif, lab.image.sandbox], check=True, **as_user)
    with lab.image.served() as (registry, asked):
        images = {
            "sandbox": str(lab.image.sandbox),
            "sif": f"file://{sif}",
            "archive": f"docker-archive:{lab.image.save(lab.top / 'tiny.tar')}",
            "registry": f"{registry}/tiny:1",
            "again": f"docker://{registry}/tiny:1",
            "unknown": f"{registry}/tiny:2",
        }
        server = lab.start()
        server.load([job(name, image, f"cat {MARK}") for name, image in images.items()])
        server.swif2("run w")
        server.swif2("wait w -timeout 180s", code=1)
    assert server.states() == dict.fromkeys(images, "done") | {"unknown": "SITE_PREP_FAIL"}
    assert "manifest unknown" in server.jobs()["unknown"]["job_attempt_problem_details"]
    assert {server.swif2("logs w -stdout", name) for name in images.keys() - {"unknown"}} == {"inside\n"}
    assert asked.count(f"/v2/tiny/blobs/{digest(lab.image.layer)}") == 1
    assert len(list(lab.root.glob("images/*.sif"))) == 2
    assert "ok      find the container runtime: apptainer version" in server.output("swifsite", "test-site farm")


def test_jobs_pull_on_their_nodes_if_the_login_host_has_no_apptainer(container_lab):
    lab = container_lab
    # As a module would, and with variables that a user might have in a start-up file.
    on_node = f'export PATH="{lab.apptainer.parent}:$PATH" APPTAINER_PULLDIR=/no/such APPTAINER_OVERLAY=/no/such;'
    with lab.image.served() as (registry, asked):
        server = lab.start(on_login_host=False)
        server.load([job(name, f"{registry}/tiny:1", f"cat {MARK}", on_node) for name in "abc"])
        server.swif2("run w")
        server.swif2("wait w -timeout 180s")
    assert {server.swif2("logs w -stdout", name) for name in "abc"} == {"inside\n"}
    assert asked.count(f"/v2/tiny/blobs/{digest(lab.image.layer)}") == 1
    assert "ok      find the container runtime: it is not on the login" in server.output("swifsite", "test-site farm")


def test_what_a_script_sees_and_what_comes_out_of_it(container_lab):
    lab = container_lab
    (lab.work / "private").write_text("secret")
    looking = f"""
        echo "$(id -u) $(cat) $(cat {lab.reference}/genome) ${{FROM_THE_IMAGE-}} ${{OF_THE_HOST-}}$(ls -A ~)."
        touch made "$TMPDIR/made" && ! touch {lab.reference}/made && [[ ! -e {lab.work}/private ]] &&
            [[ $(stat -c %d /tmp) == "$(stat -c %d .)" ]] && exit 7"""
    patient = "trap 'echo stopped; exit 1' TERM; echo waiting; while :; do sleep 300 & wait; done"
    image = f"docker-archive:{lab.image.save(lab.top / 'tiny.tar')}"
    odd = """mkdir 'a, "b": $c' && mv script a* && cd a* && exec <<<stdin;"""
    server = lab.start()
    server.load([job("looking", image, looking, odd), job("patient", image, patient)])
    server.swif2("run w")
    eventually(lambda: server.run("swif2", "logs w patient -stdout").stdout == "waiting\n")
    server.swif2("cancel-jobs w patient")
    server.swif2("wait w -timeout 120s", code=1)
    assert server.swif2("logs w patient -stdout") == "waiting\nstopped\n"
    assert server.swif2("logs w looking -stdout") == f"{lab.work.stat().st_uid} stdin ACGT yes .\n"
    assert "Read-only file system" in server.swif2("logs w looking -stderr")
    assert server.jobs()["looking"]["slurm_exitcode"] == 7
    assert len(list(lab.root.glob("jobs/*/looking/*/a*/made"))) == 1


WDL = """version 1.1
workflow where {
  input { File reads  File genome  String image }
  call look { input: reads, genome, image }
  output { File report = look.report  String container = look.container }
}
task look {
  input { File reads  File genome  String image }
  command <<<
    cat MARK '~{reads}' '~{genome}' > report.txt
    echo '~{genome}' >> report.txt
    touch '~{genome}' 2> /dev/null || echo read-only >> report.txt
    echo "$APPTAINER_NAME"
  >>>
  runtime { container: image  memory: "200 MB" }
  output { File report = "report.txt"  String container = read_string(stdout()) }
}
""".replace("MARK", MARK)


def test_a_wdl_call_runs_in_its_image_with_an_input_and_a_reference(container_lab):
    lab, genome = container_lab, container_lab.reference / "genome"
    (reads := lab.work / "my reads.txt").write_text("TTGA\n")
    server = lab.start()
    (server.directory / "where.wdl").write_text(WDL)
    with lab.image.served() as (registry, _):
        inputs = {"where.reads": str(reads), "where.genome": str(genome), "where.image": f"{registry}/tiny:1"}
        (server.directory / "inputs.json").write_text(json.dumps(inputs))
        for name in ("w", "again", "afresh"):
            pulled = server.swif2(f"pull-image {registry}/tiny:1") if name == "afresh" else ""
            # It warns of the blank in the site's root.
            added = server.run("swif2", f"add-wdl {name} -wdl where.wdl -inputs inputs.json")
            assert added.returncode == 0, added
            server.swif2("run", name)
            server.swif2("wait -timeout 180s", name)
    outputs = json.loads(server.swif2("wdl-outputs w"))
    assert Path(outputs["where.report"]).read_text() == f"inside\nTTGA\nACGT\n{genome}\nread-only\n"
    assert [outputs["where.container"]] == [path.name for path in lab.root.glob("images/*.sif")]
    assert ['exec "$apptainer"' in path.read_text() for path in lab.root.rglob("dockerScript")] == [True] * 2
    assert [job["outcome"] for job in server.client().jobs("again")] == ["cached"]
    [[attempt]], [image] = [job["attempts"] for job in server.client().jobs("afresh")], lab.root.glob("images/*.sif")
    assert attempt["image_digest"] == f"sha256:{hashlib.sha256(image.read_bytes()).hexdigest()}" == pulled.split()[-1]
