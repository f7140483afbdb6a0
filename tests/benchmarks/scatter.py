"""How long it takes until a wide WDL scatter is queued."""

import json

from tests.benchmarks.timing import report, timed

SHARDS = 10_000
WDL = """version 1.1
workflow wide {
  input { Array[File] parts  File shared }
  scatter (part in parts) {
    String name = basename(part, ".txt")
    call work { input: part, shared, name }
  }
  output { Array[File] all = work.out }
}
task work {
  input { File part  File shared  String name }
  command <<< cat ~{shared} ~{part} > ~{name}.out >>>
  output { File out = "~{name}.out" }
  runtime { cpu: 1  memory: "~{100 + ceil(size(part, 'MB'))} MB" }
}
"""


def queue(server, name):
    """Returns when every shard has its job, and has been looked for in the cache. None may start."""
    client = server.client()
    server.swif2(f"create {name} -max-concurrent 0")
    server.swif2(f"add-wdl {name} -wdl wide.wdl -inputs wide.json")
    server.swif2(f"run {name}")
    assert client.wait(client.workflow(name)) == "stuck"
    assert client.workflow(name)["jobs"] == SHARDS


def run(server):
    (server.directory / "wide.wdl").write_text(WDL)
    (server.directory / "shared.txt").write_text("shared\n")
    times = []
    for run in range(3):
        # New files each time, so that no checksum is known.
        (directory := server.directory / f"parts{run}").mkdir()
        parts = [directory / f"{number}.txt" for number in range(SHARDS)]
        for part in parts:
            part.write_text(part.name)
        inputs = {"wide.parts": list(map(str, parts)), "wide.shared": "shared.txt"}
        (server.directory / "wide.json").write_text(json.dumps(inputs))
        times.append(timed(queue, server, f"wide-{run}"))
    files = [[{"local": "part", "remote": str(part)}, {"local": "shared", "remote": "shared.txt"}] for part in parts]
    jobs = [{"command": "true", "inputs": inputs} for inputs in files]
    imports = [timed(server.load, jobs, f"plain-wide-{run}") for run in range(3)]
    report(f"a {SHARDS:,}-way scatter is queued", times, "swif2 import of as many plain jobs", imports, 20)
