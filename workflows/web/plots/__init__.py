"""The plots of trends, and what all plots are made with. A trace's `meta` names its colour in the viewer's theme."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from html import escape
from itertools import cycle
from typing import NamedTuple

from django.http import JsonResponse
from django.utils import timezone
from django.utils.text import Truncator
from plotly import graph_objects as go

from sites.models import Sample
from workflows.models import Outcome, Progress, Workflow
from workflows.models.choices import ACTIVE, UNFINISHED
from workflows.reports.trends import Series
from workflows.web.badges import BAR_ORDER

Values = Sequence[float | None]
Scope = Sample.Scope

BARS_SHOWN = 12
LONGEST_LABEL = 28
CODES_SHOWN = 4
TIME_SCALES = {"h": 3600, "min": 60, "s": 1, "ms": 0.001}
SIZE_SCALES = {"TB": 1e12, "GB": 1e9, "MB": 1e6, "kB": 1e3, "B": 1}
COLOURS = ["running", "queued", "done", "preparing", "reaping", "problem", "abandoned"]
KINDS = {Outcome.SKIPPED.value: "bypassed"}
# Dashes and hatches tell traces apart for those who cannot see the colours.
DASHES = ["solid", "dot", "dash", "dashdot"]
HATCHES: dict[str, str] = {
    Outcome.SKIPPED: "-",
    Progress.PROBLEM: "x",
    Progress.ABANDONED: "/",
    Progress.QUEUED: ".",
    Progress.PREPARING: "\\",
    Progress.REAPING: "|",
}


class Plot(NamedTuple):
    title: str
    note: str
    make: Callable[..., go.Figure | None]
    scopes: Iterable[str] = tuple(Scope.values)


def wall_clock(times: Iterable[datetime]) -> list[str]:
    """Format times in the viewer's zone, since Plotly knows no zones."""
    return [f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S}" for at in times]


def figure_of(traces: Sequence[object], unit: str = "", **layout: object) -> go.Figure | None:
    axes = {"xaxis": {"type": "date"}, "yaxis": {"ticksuffix": unit and f" {unit}", "rangemode": "tozero"}}
    layout = {"template": {}, "hovermode": "x unified", "showlegend": True, **axes, **layout}
    return go.Figure(traces, layout) if traces else None


def as_json(figures: Mapping[str, go.Figure | None]) -> JsonResponse:
    """Return the figures by name for plots.js, with null for each that has no data."""
    return JsonResponse({name: figure and figure.to_plotly_json() for name, figure in figures.items()})


def bars(times: list[str], values: Values, name: str, colour: str, hatch: str) -> go.Bar:
    return go.Bar(x=times, y=values, name=name, meta=colour, marker={"pattern": {"shape": hatch}})


def area(times: list[str], values: Values, name: str, colour: str, hatch: str, hover: str) -> go.Scatter:
    style = {"stackgroup": "jobs", "mode": "lines", "line": {"width": 0}, "fillpattern": {"shape": hatch}}
    return go.Scatter(x=times, y=values, name=name, meta=colour, yhoverformat=hover, **style)


def unit_for(values: Iterable[float | None], scales: Mapping[str, float]) -> tuple[str, float]:
    """Return the unit, with its scale, that suits the largest value."""
    largest = max((value or 0 for value in values), default=0)
    return next((each for each in scales.items() if largest >= 2 * each[1]), list(scales.items())[-1])


def scaled(values: Values, scale: float) -> Values:
    return [None if value is None else float(f"{value / scale:.4g}") for value in values]


def _states(states: Iterable[str], series: Series) -> go.Figure | None:
    times = wall_clock([*series.times, series.now])
    traces = [
        area(times, jobs, state, KINDS.get(state, state), HATCHES.get(state, ""), ",.2~f")
        for state in map(str, states)
        if any(jobs := series.jobs(state))
    ]
    return figure_of(traces)


def _lines(series: Series, lines: Mapping[str, Values], scales: Mapping[str, float]) -> go.Figure | None:
    lines = {name: values for name, values in lines.items() if any(value is not None for value in values)}
    unit, scale = unit_for((value for values in lines.values() for value in values), scales)
    style = {"x": wall_clock(series.times), "mode": "lines+markers", "marker": {"size": 4}}
    traces = [
        go.Scatter(y=scaled(values, scale), name=name, meta=colour, line={"width": 2, "dash": dash}, **style)
        for (name, values), colour, dash in zip(lines.items(), cycle(COLOURS), cycle(DASHES))
    ]
    return figure_of(traces, unit)


def ranking(totals: Sequence[tuple[str, float]], colour: str, name: str) -> go.Figure | None:
    """Return a horizontal bar for each label and total."""
    # Plotly reads tags and entities in its labels.
    labels = [escape(Truncator(label).chars(LONGEST_LABEL), quote=False) for label, _ in totals]
    places = list(range(len(totals)))
    values = [total for _, total in totals]
    trace = go.Bar(x=values, y=places, orientation="h", width=0.7, meta=colour, name=name, hoverinfo="x+name")
    axis = {"tickvals": places, "ticktext": labels, "range": [max(len(totals), 5) - 0.5, -0.5], "showgrid": False}
    return figure_of([trace] if totals else [], xaxis={"showgrid": True}, yaxis=axis, showlegend=False, hovermode="y")


def _outcomes(series: Series) -> go.Figure | None:
    codes = [code for code, _ in series.totals("failed").most_common()]
    outcomes = {"done": series.of("done")} | {code: series.of(f"failed:{code}") for code in codes[:CODES_SHOWN]}
    outcomes["other problems"] = series.of(*(f"failed:{code}" for code in codes[CODES_SHOWN:]))
    looks = [("done", ""), ("problem", "x"), ("queued", "/"), ("preparing", "\\"), ("reaping", "."), ("abandoned", "-")]
    times, parts = wall_clock(series.times), zip(outcomes.items(), looks, strict=False)
    traces = [bars(times, attempts, name, *look) for (name, attempts), look in parts if any(attempts)]
    return figure_of(traces, barmode="stack")


def _bytes_moved(series: Series) -> go.Figure | None:
    moved = {direction: series.of(f"bytes:{direction}") for direction in ("input", "output")}
    return _in_and_out(wall_clock(series.times), moved)


def transfer_rate(moved: Mapping[tuple[str, datetime], int], minutes: int) -> go.Figure | None:
    """Plot the rate of transfers. `moved` has the bytes by direction and minute."""
    now = timezone.now().replace(second=0, microsecond=0)
    times = [now - timedelta(minutes=ago) for ago in range(minutes, -1, -1)]
    rates = {direction: [moved.get((direction, at), 0) / 60 for at in times] for direction in ("input", "output")}
    return _in_and_out(wall_clock(times), rates, "/s")


def _in_and_out(times: list[str], moved: Mapping[str, Sequence[float]], per: str = "") -> go.Figure | None:
    unit, scale = unit_for(map(sum, zip(*moved.values(), strict=True)), SIZE_SCALES)
    parts = zip(moved.items(), [("preparing", ""), ("reaping", "/")], strict=True)
    traces = [bars(times, scaled(sizes, scale), f"{name}s", *look) for (name, sizes), look in parts if any(sizes)]
    return figure_of(traces, unit + per, barmode="stack")


def _spread(measure: str, series: Series) -> go.Figure | None:
    return _lines(series, {"mean": series.mean(measure), "longest": series.most(measure)}, TIME_SCALES)


def _nodes(series: Series) -> go.Figure | None:
    return ranking(series.totals("node").most_common(BARS_SHOWN), "problem", "failures")


def _cpu(series: Series) -> go.Figure | None:
    return _lines(series, {"efficiency": series.mean("cpu")}, {"%": 0.01})


def _database(series: Series) -> go.Figure | None:
    return _lines(series, {kind: series.mean(kind) for kind in ("read", "write")}, TIME_SCALES)


def _memory(series: Series) -> go.Figure | None:
    used = {"used, mean": series.mean("used"), "used, most": series.most("used")}
    return _lines(series, used | {"asked for, mean": series.mean("asked")}, SIZE_SCALES)


def _by_workflow(series: Series) -> go.Figure | None:
    held = [(int(workflow_id), seconds) for workflow_id, seconds in series.totals("held").most_common(BARS_SHOWN)]
    names = dict(Workflow.objects.listed().filter(id__in=dict(held)).values_list("id", "name"))
    hours = [(names.get(workflow_id, "(deleted)"), float(f"{seconds / 3600:.4g}")) for workflow_id, seconds in held]
    return ranking(hours, "running", "core hours")


def _loops(series: Series) -> go.Figure | None:
    loops = sorted(series.totals("count:loop"))
    return _lines(series, {loop: series.mean(f"loop:{loop}") for loop in loops}, TIME_SCALES)


_WIDER = [Scope.ALL, Scope.SITE, Scope.USER]
_ALL_STATES = [Progress.DONE, Outcome.SKIPPED, *BAR_ORDER[1:]]
_UNFINISHED = [state for state in BAR_ORDER if state in UNFINISHED]
PLOTS = {
    "states": Plot("Jobs by state", "", partial(_states, _ALL_STATES), [Scope.WORKFLOW]),
    "unfinished": Plot("Jobs by state", "unfinished ones", partial(_states, _UNFINISHED), _WIDER),
    "active": Plot("Active jobs", "", partial(_states, [state for state in BAR_ORDER if state in ACTIVE])),
    "outcomes": Plot("Completions and failures", "attempts in each step", _outcomes),
    "nodes": Plot("Failures by node", "over the period", _nodes),
    "wait": Plot("Queue wait", "from submission to start", partial(_spread, "wait")),
    "wall": Plot("Wall time", "", partial(_spread, "wall")),
    "cpu": Plot("CPU efficiency", "CPU time over cores times wall time", _cpu),
    "memory": Plot("Memory", "asked for against used", _memory),
    "bytes": Plot("Bytes moved", "in each step", _bytes_moved),
    "workflows": Plot("Core hours by workflow", "over the period", _by_workflow, _WIDER),
    "loops": Plot("Loop timings", "mean time of a pass", _loops, [Scope.ALL, Scope.SITE]),
    "database": Plot("Database timings", "one small query", _database, [Scope.ALL]),
}
