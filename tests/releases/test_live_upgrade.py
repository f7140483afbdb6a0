"""The released server itself is killed with work under way, and today's code goes on from its home."""

import json
import shutil
import subprocess
from collections import Counter

import pytest

from tests.e2e.server import Server, eventually
from tests.manual import CHECKOUT
from tests.releases import RELEASES
from tests.tasks import document, job, script

WDL = """version 1.0
workflow twice {
  scatter (n in [1, 2]) { call double { input: n = n } }
  call double as again { input: n = double.out[1] }
  output { Int result = again.out }
}
task double {
  input { Int n }
  command <<< COMMAND; echo $((2 * ~{n})) >>>
  output { Int out = read_int(stdout()) }
}
"""


@pytest.mark.once
@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_a_released_server_s_work_goes_on(tmp_path_factory, commit):
    top = tmp_path_factory.mktemp("upgrade")
    (release := top / "release").mkdir()
    archive = subprocess.run(["git", "archive", commit], cwd=CHECKOUT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
    (runs := top / "runs").touch()

    def until_upgraded(name):
        return f"echo {name} >> {runs}; until [ -e {top}/upgraded ]; do sleep 0.2; done"

    # The copy of one input stands still until then, too.
    (top / "bin").mkdir()
    slow_copy = f'case "$*" in *slow.dat*) {until_upgraded("copy")};; esac\nexec {shutil.which("cp")} "$@"'
    (top / "bin/cp").write_text(f"#!/bin/sh\n{slow_copy}\n")
    (top / "bin/cp").chmod(0o755)
    (top / "slow.dat").write_text("staged\n")

    def writes(name, command, *inputs, **more):
        files = {
            "inputs": [{"local": it, "remote": it} for it in inputs],
            "outputs": [{"local": "out", "remote": name}],
        }
        return {"name": name, "command": command, **files, **more}

    server = Server(top)
    server.env["PYTHONPATH"] = str(release)
    try:
        server.start()
        assert server.output("swifsite", "shell -v 0 -c", "import sites; print(sites.__file__)").startswith(
            str(release)
        )
        server.configure(name="local", cores=16, env={"PATH": f"{top}/bin:/usr/bin:/bin"})
        server.load(
            [
                writes("running", f"{until_upgraded('running')}; echo ran > out"),
                writes("staging", f"echo staging >> {runs}; cat slow.dat > out", "slow.dat"),
                writes("last", "cat running staging > out", "running", "staging", antecedents=["running", "staging"]),
            ]
        )
        waiting = f"open('{runs}', 'a').write('scriptlet\\n')\nimport os, time\n"
        waiting += f"while not os.path.exists('{top}/upgraded'): time.sleep(0.2)\npipeline.setVariable('X', 7)"
        reading = 'echo X=${pipeline.getProcessInstance("a").getVariable("X")}'
        (top / "T.xml").write_text(document(script("a", waiting), job("b", reading, after="a")))
        (top / "twice.wdl").write_text(WDL.replace("COMMAND", until_upgraded("call~{n}")))
        server.swif2("add-wdl twice -wdl twice.wdl")
        for name in ("w", "twice"):
            server.swif2("run", name)
        server.pipeline("load T.xml")
        server.pipeline("createStream T")
        under_way = {"running", "copy", "scriptlet", "call1", "call2"}
        eventually(lambda: set(runs.read_text().split()) == under_way)
        # Its queue of worker tasks is left as it was.
        server.kill()

        del server.env["PYTHONPATH"]
        shutil.rmtree(release)
        server.start()
    finally:
        (top / "upgraded").touch()
        try:
            waited = [server.run("swif2", "wait -timeout 100", name).returncode for name in ("w", "T", "twice")]
            results = [server.run("swif2", line).stdout for line in ("logs T b[0] -stdout", "wdl-outputs twice")]
            audit = server.run("swifsite", "audit").stdout
        finally:
            server.stop()
    assert (waited, "Traceback" in server.log.read_text()) == ([0, 0, 0], False), server.log.read_text()
    assert ((top / "last").read_text(), results[0]) == ("ran\nstaged\n", "X=7\n")
    assert json.loads(results[1]) == {"twice.result": 8}
    assert Counter(runs.read_text().split()) == dict.fromkeys([*under_way, "staging", "call4"], 1)
    assert "nothing wrong" in audit
