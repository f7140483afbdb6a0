"""How long it takes to create substreams, and to finish one among few and among many."""

import itertools
import time

from tests.benchmarks.timing import report, timed

SUBSTREAMS = 10_000
IN_A_ROW = 30
TASK = """<pipeline><task name="{name}" type="Data">
  <process name="split">{creator}<createsSubtasks><subtask>sub</subtask></createsSubtasks></process>
  <process name="merge"><job executable="true"/><depends><after process="sub.work"/></depends></process>
  <task name="sub" type="Data"><process name="work"><job executable="true"/></process></task>
</task></pipeline>"""
CREATORS = {
    "a scriptlet": '<script>for n in range(N): pipeline.createSubstream("sub", n, "PART=%d" % n)</script>',
    "a job": '<job>seq -f "PipelineCreateStream.sub.%.0f: PART=1" $N > "$PIPELINE_SUMMARY"</job>',
}


def create(server, name, creator, count):
    """Returns the seconds from createStream until every substream has its job. A throttle keeps those from running."""
    client, file = server.client(), server.directory / "task.xml"
    file.write_text(TASK.format(name=name, creator=creator))
    server.pipeline("load --site local", file)
    server.pipeline(f"throttle {name} work 0")
    started = time.perf_counter()
    server.pipeline(f"createStream {name} -D N={count}")
    while client.workflow(name)["jobs"] < count + 2:
        time.sleep(0.1)
    return time.perf_counter() - started, client


def fan_out(server):
    jobs = [{"command": "true", "name": f"j{n}"} for n in range(SUBSTREAMS)]
    imports = [timed(server.load, jobs, f"plain-{run}") for run in range(3)]
    for number, (label, creator) in enumerate(CREATORS.items()):
        times = [create(server, f"Out{number}{run}", creator, SUBSTREAMS)[0] for run in range(3)]
        report(f"{SUBSTREAMS:,} substreams, by {label}", times, "swif2 import of as many plain jobs", imports, 10)


def fan_in(server):
    def one_after_another(name, count):
        seconds, client = create(server, name, CREATORS["a job"], count)
        print(f"  {count:,} substreams were created in {seconds:.3g} s")
        client.throttle(client.task(name), 1, "work")
        marks = [time.perf_counter()]
        for done in range(2, IN_A_ROW + 2):
            while client.workflow(name)["progress"]["done"] < done:
                time.sleep(0.02)
            marks.append(time.perf_counter())
        client.pause(name)
        return [after - before for before, after in itertools.pairwise(marks)]

    few, many = one_after_another("Few", IN_A_ROW), one_after_another("Many", 100_000)
    report("a substream, from start to end, among 100,000", many, f"among {IN_A_ROW}", few, None)


SLOW = r"""<pipeline><task name="{name}" type="Data"><process name="work">
  <variables><var name="FILE">run_{letters}${{pipeline.stream}}.dat.root</var></variables>
  <job executable="true" maxCPU='${{FILE.matches("(\\w|[a-z]|_)*[.]root{tail}") ? 60 : 120}}'/>
</process></task></pipeline>"""


def slow_expressions(server, name, tail=r"\\1", count=500):
    """With its tail, the pattern takes all the time that it is given, in each stream."""
    (file := server.directory / "task.xml").write_text(SLOW.format(name=name, letters="a" * 60, tail=tail))
    server.pipeline("load --site local", file)
    server.pipeline(f"createStream {name} --nStreams {count}")
