"""The plots. A trace's `meta` names its colour, which the page looks up in the viewer's theme."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from html import escape
from itertools import cycle
from typing import Any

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
# So that colour is not all that tells them apart.
DASHES = ["solid", "dot", "dash", "dashdot"]
HATCHES: dict[str, str] = {
    Outcome.SKIPPED: "-",
    Progress.PROBLEM: "x",
    Progress.ABANDONED: "/",
    Progress.QUEUED: ".",
    Progress.PREPARING: "\\",
    Progress.REAPING: "|",
}


@dataclass(frozen=True)
class Plot:
    title: str
    note: str
    make: Callable[[Any], go.Figure | None]
    scopes: Iterable[str] = tuple(Scope.values)


def _times(series: Series, *more: datetime) -> list[str]:
    return wall_clock([*series.times, *more])


def wall_clock(times: Iterable[datetime]) -> list[str]:
    """Plotly knows no zones, so it is given the viewer's."""
    return [f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S}" for at in times]


def figure_of(traces: Sequence[Any], unit: str = "", **layout: Any) -> go.Figure | None:
    axes = {"xaxis": {"type": "date"}, "yaxis": {"ticksuffix": unit and f" {unit}", "rangemode": "tozero"}}
    return (
        go.Figure(traces, {"template": {}, "hovermode": "x unified", "showlegend": True, **axes, **layout})
        if traces
        else None
    )


def unit_for(values: Iterable[float | None], scales: Mapping[str, float]) -> tuple[str, float]:
    largest = max((value or 0 for value in values), default=0)
    return next((each for each in scales.items() if largest >= 2 * each[1]), list(scales.items())[-1])


def scaled(values: Values, scale: float) -> Values:
    return [None if value is None else float(f"{value / scale:.4g}") for value in values]


def _states(series: Series, states: Iterable[str]) -> go.Figure | None:
    style = {
        "x": _times(series, series.now),
        "yhoverformat": ",.2~f",
        "stackgroup": "jobs",
        "mode": "lines",
        "line": {"width": 0},
    }
    return figure_of(
        [
            go.Scatter(
                y=jobs, name=state, meta=KINDS.get(state, state), fillpattern={"shape": HATCHES.get(state, "")}, **style
            )
            for state in map(str, states)
            if any(jobs := series.jobs(state))
        ]
    )


def _lines(series: Series, lines: Mapping[str, Values], scales: Mapping[str, float]) -> go.Figure | None:
    lines = {name: values for name, values in lines.items() if any(value is not None for value in values)}
    unit, scale = unit_for((value for values in lines.values() for value in values), scales)
    style = {"x": _times(series), "mode": "lines+markers", "marker": {"size": 4}}
    traces = [
        go.Scatter(y=scaled(values, scale), name=name, meta=colour, line={"width": 2, "dash": dash}, **style)
        for (name, values), colour, dash in zip(lines.items(), cycle(COLOURS), cycle(DASHES))
    ]
    return figure_of(traces, unit)


def ranking(totals: Sequence[tuple[str, float]], colour: str, name: str) -> go.Figure | None:
    # Plotly reads tags and entities in its labels.
    labels = [escape(Truncator(label).chars(LONGEST_LABEL), quote=False) for label, _ in totals]
    places = list(range(len(totals)))
    bars = go.Bar(
        x=[total for _, total in totals],
        y=places,
        orientation="h",
        width=0.7,
        meta=colour,
        name=name,
        hoverinfo="x+name",
    )
    axis = {"tickvals": places, "ticktext": labels, "range": [max(len(totals), 5) - 0.5, -0.5], "showgrid": False}
    return figure_of([bars] if totals else [], xaxis={"showgrid": True}, yaxis=axis, showlegend=False, hovermode="y")


def _outcomes(series: Series) -> go.Figure | None:
    codes = [code for code, _ in series.totals("failed").most_common()]
    failures = {code: series.of(f"failed:{code}") for code in codes[:CODES_SHOWN]}
    failures["other problems"] = series.of(*(f"failed:{code}" for code in codes[CODES_SHOWN:]))
    looks = [("done", ""), ("problem", "x"), ("queued", "/"), ("preparing", "\\"), ("reaping", "."), ("abandoned", "-")]
    bars = [
        go.Bar(x=_times(series), y=attempts, name=name, meta=colour, marker={"pattern": {"shape": hatch}})
        for (name, attempts), (colour, hatch) in zip(
            ({"done": series.of("done")} | failures).items(), looks, strict=False
        )
        if any(attempts)
    ]
    return figure_of(bars, barmode="stack")


def _bytes_moved(series: Series) -> go.Figure | None:
    moved = {direction: series.of(f"bytes:{direction}") for direction in ("input", "output")}
    return _in_and_out(_times(series), moved)


def transfer_rate(moved: Mapping[tuple[str, datetime], int], minutes: int) -> go.Figure | None:
    """`moved` has bytes by direction and minute."""
    now = timezone.now().replace(second=0, microsecond=0)
    times = [now - timedelta(minutes=ago) for ago in range(minutes, -1, -1)]
    rates = {direction: [moved.get((direction, at), 0) / 60 for at in times] for direction in ("input", "output")}
    return _in_and_out(wall_clock(times), rates, "/s")


def _in_and_out(times: list[str], moved: Mapping[str, Sequence[float]], per: str = "") -> go.Figure | None:
    unit, scale = unit_for(map(sum, zip(*moved.values(), strict=True)), SIZE_SCALES)
    bars = [
        go.Bar(
            x=times,
            y=scaled(sizes, scale),
            name=f"{name}s",
            meta=colour,
            marker={"pattern": {"shape": hatch}},
        )
        for (name, sizes), colour, hatch in zip(moved.items(), ("preparing", "reaping"), ("", "/"), strict=True)
        if any(sizes)
    ]
    return figure_of(bars, unit + per, barmode="stack")


def _spread(measure: str) -> Callable[[Series], go.Figure | None]:
    return lambda series: _lines(series, {"mean": series.mean(measure), "longest": series.most(measure)}, TIME_SCALES)


def _memory(series: Series) -> go.Figure | None:
    lines = {
        "used, mean": series.mean("used"),
        "used, most": series.most("used"),
        "asked for, mean": series.mean("asked"),
    }
    return _lines(series, lines, SIZE_SCALES)


def _by_workflow(series: Series) -> go.Figure | None:
    held = [(int(workflow_id), seconds) for workflow_id, seconds in series.totals("held").most_common(BARS_SHOWN)]
    names = dict(Workflow.objects.listed().filter(id__in=dict(held)).values_list("id", "name"))
    hours = [(names.get(workflow_id, "(deleted)"), float(f"{seconds / 3600:.4g}")) for workflow_id, seconds in held]
    return ranking(hours, "running", "core hours")


def _loops(series: Series) -> go.Figure | None:
    loops = sorted(series.totals("count:loop"))
    return _lines(series, {loop: series.mean(f"loop:{loop}") for loop in loops}, TIME_SCALES)


_WIDER = [Scope.ALL, Scope.SITE, Scope.USER]
PLOTS = {
    "states": Plot(
        "Jobs by state",
        "",
        lambda series: _states(series, [Progress.DONE, Outcome.SKIPPED, *BAR_ORDER[1:]]),
        [Scope.WORKFLOW],
    ),
    "unfinished": Plot(
        "Jobs by state",
        "unfinished ones",
        lambda series: _states(series, [state for state in BAR_ORDER if state in UNFINISHED]),
        _WIDER,
    ),
    "active": Plot(
        "Active jobs", "", lambda series: _states(series, [state for state in BAR_ORDER if state in ACTIVE])
    ),
    "outcomes": Plot("Completions and failures", "attempts in each step", _outcomes),
    "nodes": Plot(
        "Failures by node",
        "over the period",
        lambda series: ranking(series.totals("node").most_common(BARS_SHOWN), "problem", "failures"),
    ),
    "wait": Plot("Queue wait", "from submission to start", _spread("wait")),
    "wall": Plot("Wall time", "", _spread("wall")),
    "cpu": Plot(
        "CPU efficiency",
        "CPU time over cores times wall time",
        lambda series: _lines(series, {"efficiency": series.mean("cpu")}, {"%": 0.01}),
    ),
    "memory": Plot("Memory", "asked for against used", _memory),
    "bytes": Plot("Bytes moved", "in each step", _bytes_moved),
    "workflows": Plot("Core hours by workflow", "over the period", _by_workflow, _WIDER),
    "loops": Plot("Loop timings", "mean time of a pass", _loops, [Scope.ALL, Scope.SITE]),
    "database": Plot(
        "Database timings",
        "one small query",
        lambda series: _lines(series, {kind: series.mean(kind) for kind in ("read", "write")}, TIME_SCALES),
        [Scope.ALL],
    ),
}


def of_scope(scope: str) -> dict[str, Plot]:
    return {name: plot for name, plot in PLOTS.items() if scope in plot.scopes}
