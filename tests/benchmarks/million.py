"""A workflow of a million jobs: importing it, looking at it and acting on it. SWIF_BENCH_JOBS gives another size."""

import json
import os
import statistics
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil

from tests.benchmarks import million_fill, million_routes
from tests.benchmarks.timing import report, timed
from tests.e2e.server import BIN

JOBS = int(os.environ.get("SWIF_BENCH_JOBS", "1000000"))
# The size of the workflow that is each figure's baseline.
FEW = 2000
RUNS = 3


def verdict(met):
    return "met" if met else "MISSED"


def write(path, jobs, *, chained=False, linked=False):
    """A chain is written with indentation, as a person's script might.

    Of `linked` jobs, each reads the output of the one 1,000 further on in the file, but for the last 1,000.
    """
    with path.open("w") as file:
        file.write('{"jobs": [')
        for n in range(jobs):
            job = {
                "name": f"fit_{n}",
                "command": [f"fit --part {n}"],
                "inputs": [{"local": "in.dat", "remote": f"/data/raw/run{n // 100}/part{n}.dat"}],
                "outputs": [{"local": "out.root", "remote": f"/data/fits/run{n // 100}/part{n}.root"}],
                "tags": [{"name": "run", "value": str(n // 100)}, {"name": "kind", "value": str(n % 3)}],
            } | ({"antecedents": [f"fit_{n - 1}"]} if chained and n else {})
            if linked and (writer := n + 1000) < jobs:
                job["inputs"][0]["remote"] = f"/data/fits/run{writer // 100}/part{writer}.root"
            file.write("," * bool(n) + json.dumps(job, indent=2 if chained else None))
        file.write('], "name": "unnamed"}')


@contextmanager
def every(seconds, measure):
    """Yields a list to which a thread adds what it measures."""
    figures, over = [], threading.Event()

    def repeat():
        while not figures or not over.wait(seconds):
            figures.append(measure())

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield figures
    finally:
        over.set()
        thread.join()


def largest(processes):
    """In MB."""
    sizes = [0]
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            sizes.append(process.memory_info().rss / 10**6)
    return max(sizes)


def watched(server, *words):
    """Run swif2. Returns the seconds, and the most memory of the client and of any of the server's processes."""
    family, started = server.family(), time.perf_counter()
    client = psutil.Popen([BIN / "swif2", *words], env=server.env, cwd=server.directory, stdout=subprocess.DEVNULL)
    with every(0.1, lambda: (largest([client]), largest(family))) as sizes:
        assert client.wait() == 0
    return time.perf_counter() - started, *map(max, zip(*sizes, strict=True))


def load(server, name, label, target=4000, **options):
    client, file = server.client(), server.directory / "million.json"

    def other_write():
        return timed(lambda: client.add_jobs("other", [{"command": "true"}], create=True))

    alone = max(other_write() for _ in range(20))
    write(file, FEW, **options)
    few_seconds, *few_memory = watched(server, "import", "-file", file, "-workflow", f"{name}-few")
    write(file, JOBS, **options)
    with every(0.5, other_write) as waits:
        seconds, *memory = watched(server, "import", "-file", file, "-workflow", name)
    assert client.workflow(name)["jobs"] == JOBS
    print(f"  swif2 import of {JOBS:,} jobs, {label} ({file.stat().st_size / 10**6:.0f} MB): {seconds:.0f} s")
    print(f"    {JOBS / seconds:,.0f} jobs/s; target {target:,}: {verdict(JOBS / seconds >= target)}")
    print(
        f"    client {memory[0]:.0f} MB, largest server process {memory[1]:.0f} MB;"
        f" target 300: {verdict(max(memory) <= 300)}"
    )
    print(f"    the longest of {len(waits)} other writes: {max(waits):.2f} s; target 1: {verdict(max(waits) < 1)}")
    print(
        f"    baseline, {FEW:,} jobs: {FEW / few_seconds:,.0f} jobs/s, {few_memory[0]:.0f} and {few_memory[1]:.0f} MB;"
    )
    print(f"      the longest of 20 writes with no import: {alone:.2f} s", flush=True)
    file.unlink()


def browser(server):
    """Returns what fetches an address as the owner, to its end."""
    opener = build_opener(ProxyHandler({}), HTTPCookieProcessor())
    opener.open(server.swif2("web").strip()).close()

    def fetch(route):
        with opener.open(f"http://{server.address}{route}") as reply:
            assert "/login/" not in reply.url
            while reply.read(2**16):
                pass

    return fetch


def pages(server, name):
    client, fetch = server.client(), browser(server)

    def measure(name):
        workflow = client.workflow(name)
        first = client.get("jobs/", workflow=workflow["id"], page_size=1)["results"][0]["id"]
        return {
            kind: {route: 1000 * statistics.median(timed(fetch, route) for _ in range(RUNS)) for route in routes}
            for kind, routes in million_routes.of(workflow["id"], first, workflow["jobs"]).items()
        }

    summaries = [[timed(client.workflow, each) for _ in range(30)] for each in (name, f"{name}-few")]
    report("the summary of swif2 status, over HTTP", summaries[0], f"with {FEW:,} jobs", summaries[1], 50, "ms")
    few = measure(f"{name}-few")
    for kind, times in measure(name).items():
        missed = {route: ms for route, ms in times.items() if ms > 300}
        print(
            f"  {kind} ({len(times)} addresses): median {statistics.median(times.values()):.0f} ms, slowest"
            f" {max(times.values()):.0f} ms; target 300 ms: {verdict(not missed)}"
        )
        print(
            f"    with {FEW:,} jobs: median {statistics.median(few[kind].values()):.0f} ms,"
            f" slowest {max(few[kind].values()):.0f} ms"
        )
        for route, ms in missed.items():
            print(f"    {ms:.0f} ms: {route}", flush=True)


def show_stream(label, few, many, target=None):
    for jobs, (seconds, client, served) in ((JOBS, many), (FEW, few)):
        start = f"  {label}, of {jobs:,} jobs" if jobs == JOBS else f"    baseline, {jobs:,} jobs"
        print(f"{start}: {seconds:.3g} s, {f'client {client:.0f} MB, ' * bool(client)}server {served:.0f} MB")
    if target:
        print(f"    target {target} s for a million: {verdict(many[0] * 10**6 / JOBS <= target)}")
    flat = all(large < small + 50 for large, small in zip(many[1:], few[1:], strict=True))
    print(f"    target, flat memory (under 50 MB more): {verdict(flat)}", flush=True)


def status_of_jobs(server, name, *forms):
    for line in (f"status -jobs -display {form}" for form in forms):
        few, many = (watched(server, *line.split(), "-workflow", each) for each in (f"{name}-few", name))
        show_stream(f"swif2 {line}", few, many, 40)


def streams(server, name):
    def as_csv(each):
        with every(0.1, lambda: largest(family)) as sizes:
            seconds = timed(fetch, f"/workflows/{server.client().workflow(each)['id']}/jobs.csv")
        return seconds, 0, max(sizes)

    fetch, family, both = browser(server), server.family(), (f"{name}-few", name)
    show_stream("swif2 export", *(watched(server, "export", "-workflow", each) for each in both))
    status_of_jobs(server, name, "simple", "json", "xml")
    show_stream("the page's CSV", *map(as_csv, both))


def commands(server, name):
    """With a limit that lets no job start. The last deletes the workflow, which goes on for minutes."""

    def swif2(command, *words):
        # With that limit, the workflow is stuck.
        server.swif2(command, *words, code=int(command == "wait"))

    lines = [
        "status",
        "diagnose",
        "problems",
        "run -max-concurrent 0",
        "wait",
        "add-job -name more -antecedent fit_1 true",
    ]
    for command, *flags in map(str.split, [*lines, "pause -now", "cancel", "cancel -delete"]):
        many, few = (timed(swif2, command, each, *flags) for each in (name, f"{name}-few"))
        print(f"  swif2 {' '.join([command, *flags])}: {1000 * many:.0f} ms; with {FEW:,} jobs {1000 * few:.0f} ms")
    client = server.client()
    with every(0.2, lambda: timed(lambda: client.add_jobs("other", [{"command": "true"}], create=True))) as waits:
        time.sleep(10)
    print(
        f"  the longest other write while its rows are removed: {max(waits):.2f} s; target 1: {verdict(max(waits) < 1)}"
    )


def importing(server):
    load(server, "imported", "each with an input, an output and two tags")
    pages(server, "imported")
    streams(server, "imported")


def antecedents(server):
    load(server, "chained", "each also waiting for the one before, indented", chained=True)


def linked_by_files(server):
    load(server, "linked", "each reading a later one's output", 3000, linked=True)
    server.swif2("run linked -max-concurrent 0")
    assert "part1000.root from fit_1000" in next(server.client().waiting(server.client().workflow("linked")))["reason"]


def mostly_done(server):
    for name, jobs in (("done-few", FEW), ("done", JOBS)):
        shares = {"--done": jobs * 17 // 20, "--problems": jobs // 10, "--pending": jobs // 20, "--phases": 10}
        million_fill.through(server, name, *(word for pair in shares.items() for word in pair))
    print(f"  {JOBS:,} jobs, of which 85% are done and 10% have problems")
    pages(server, "done")
    status_of_jobs(server, "done", "xml")
    commands(server, "done")
