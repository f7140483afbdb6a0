"""Plots of how long a task's streams and processes take, from a sample of the latest that have ended."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from operator import itemgetter
from typing import Any

from django.db.models import Min
from plotly import graph_objects as go

from sites.db.chunks import chunks
from sites.db.planner import in_id_order
from workflows.models import Attempt, AttemptState, Workflow
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.statuses import FAILURES, Status
from workflows.pipelines.tree import ProcessNode, TaskNode
from workflows.web.plots import BARS_SHOWN, TIME_SCALES, Plot, figure_of, ranking, scaled, unit_for, wall_clock

# Each row has "at" (when it ended), "failed", and its measures, which may be None.
Sample = Sequence[dict[str, Any]]

SAMPLE = 2000
BINS = 30
MEASURED = [Status.SUCCESS, *FAILURES]
# Each outcome has a colour, and a hatch and a symbol for those who cannot tell the colours apart.
OUTCOMES = [(False, "SUCCESS", "done", "", "circle"), (True, "not SUCCESS", "problem", "x", "x")]


def sample_of_streams(task: TaskNode) -> Sample:
    ended = Stream.objects.filter(task_id=task.id, latest=True, status__in=MEASURED)
    found = []
    for ids in chunks(ended.order_by("-id").values_list("id", flat=True)[:SAMPLE]):
        attempts = Attempt.objects.filter(job__instance__stream_id__in=ids)
        starts = dict(attempts.values_list("job__instance__stream_id").annotate(Min("started_at")))
        rows = Stream.objects.filter(id__in=ids).values_list("id", "status", "created_at", "ended_at")
        for id, status, created, at in rows:
            spans = {"elapsed": _between(created, at), "wait": _between(created, starts.get(id))}
            found.append({"at": at, "failed": status != Status.SUCCESS, **spans})
    return found


def sample_of_process(workflow: Workflow, process: ProcessNode) -> Sample:
    """Return the latest attempts that ran, whatever has become of their instances since."""
    instances = Instance.objects.filter(process_id=process.id)
    ended = instances.filter(latest__in=[True, False], status__in=[*MEASURED, Status.CANCELED])
    job_ids = set(ended.order_by("-id").values_list("job_id", flat=True)[:SAMPLE])
    # No index tells which of the instances that wait have run before.
    for ids in chunks(in_id_order(workflow.attempts.all()).reverse().values_list("job_id", flat=True)[:SAMPLE]):
        rows = Instance.objects.filter(job_id__in=ids).values_list("job_id", "process_id")
        job_ids |= {job_id for job_id, process_id in rows if process_id == process.id}
    found = []
    for ids in chunks(job_ids):
        ran = Attempt.objects.filter(job_id__in=ids, started_at__isnull=False, ended_at__isnull=False)
        fields = ("state", "submitted_at", "started_at", "ended_at", "cpu_secs", "nodes")
        for state, submitted, started, at, cpu, nodes in ran.values_list(*fields):
            wall = _between(started, at)
            busy = cpu / wall if cpu is not None and wall else None
            spans = {"wall": wall, "pending": _between(submitted, started), "cpu": cpu, "busy": busy}
            found.append({"at": at, "failed": state == AttemptState.PROBLEM, "family": host_family(nodes), **spans})
    return sorted(found, key=itemgetter("at"))[-SAMPLE:]


def host_family(nodes: str) -> str:
    """Return the first host's name, up to its number or its domain."""
    return re.split(r"[-_]?[\d\[.,]", nodes, maxsplit=1)[0] or nodes.partition(",")[0]


def _between(start: datetime | None, end: datetime | None) -> float | None:
    # A node's clock may be behind the server's.
    return max((end - start).total_seconds(), 0) if start and end else None


def _plots(measure: str, title: str, note: str, scales: dict[str, float] = TIME_SCALES) -> dict[str, Plot]:
    """Return the histogram and the timeline of one measure."""

    def make(sample: Sample, *, timeline: bool) -> go.Figure | None:
        sample = [each for each in sample if each[measure] is not None and each["at"]]
        unit, scale = unit_for((each[measure] for each in sample), scales)
        traces = []
        for failed, name, colour, hatch, symbol in OUTCOMES:
            if not (rows := [each for each in sample if each["failed"] == failed]):
                continue
            values, look = scaled([each[measure] for each in rows], scale), {"name": name, "meta": colour}
            if timeline:
                times, marker = wall_clock(each["at"] for each in rows), {"size": 6, "symbol": symbol, "opacity": 0.7}
                traces.append(go.Scatter(x=times, y=values, mode="markers", marker=marker, **look))
            else:
                traces.append(go.Histogram(x=values, nbinsx=BINS, marker={"pattern": {"shape": hatch}}, **look))
        if timeline:
            return figure_of(traces, unit, hovermode="closest")
        return figure_of(traces, xaxis={"ticksuffix": f" {unit}"}, barmode="stack", bargap=0.08)

    return {
        measure: Plot(title, note, partial(make, timeline=False)),
        f"{measure}-timeline": Plot(f"Timeline: {title}", "by when each ended", partial(make, timeline=True)),
    }


def _by_family(sample: Sample) -> go.Figure | None:
    seconds = defaultdict(list)
    for each in sample:
        if each["family"] and each["cpu"] is not None:
            seconds[each["family"]].append(each["cpu"])
    busiest = sorted(seconds.items(), key=lambda item: -len(item[1]))[:BARS_SHOWN]
    means = {f"{family} ({len(cpu):,})": sum(cpu) / len(cpu) for family, cpu in busiest}
    unit, scale = unit_for(means.values(), TIME_SCALES)
    figure = ranking([(label, float(f"{mean / scale:.4g}")) for label, mean in means.items()], "running", "mean CPU")
    return figure and figure.update_layout(xaxis_ticksuffix=f" {unit}")


OF_STREAMS = {
    **_plots("elapsed", "Elapsed time", "from a stream's creation to its last end"),
    **_plots("wait", "Wait", "from a stream's creation to its first start"),
}
OF_A_PROCESS = {
    **_plots("wall", "Wall time", "from start to end"),
    **_plots("pending", "Pending time", "from submission to start"),
    **_plots("cpu", "CPU time", "of all its cores"),
    **_plots("busy", "CPU over wall time", "100% for each busy core", {"%": 0.01}),
    "families": Plot("CPU time by host family", "the mean, and how many ran there", _by_family),
}
