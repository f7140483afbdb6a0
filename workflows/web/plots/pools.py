"""The plots of a pool's cores and node hours."""

from datetime import UTC, datetime

from django.utils import timezone
from plotly import graph_objects as go

from sites import samples
from sites.pools import reasons, usage
from sites.pools.models import Pool
from workflows.reports.trends import Period
from workflows.web.plots import Plot, area, bars, figure_of, scaled, wall_clock


class History:
    def __init__(self, pool: Pool, period: Period) -> None:
        now, width = timezone.now().timestamp(), period.width
        starts = range(int(now - period.seconds) // width * width, int(now) + 1, width)
        self.times = wall_clock(datetime.fromtimestamp(start, UTC) for start in starts)
        self.sums = {name: [0.0] * len(starts) for name in usage.FIGURES}
        rows = usage.samples_from(pool, period.step, starts[0]).filter(start__lte=now)
        for start, figures in samples.totals(rows, "start", usage.FIGURES).items():
            for name, value in figures.items():
                self.sums[name][(start - starts[0]) // width] += value
        # While the pool is in use, time has been counted only up to the latest pass.
        busy = (each for each in reasons.current().filter(pool=pool) if not each.at_rest)
        counted = max((each.looked_at.timestamp() for each in busy if each.looked_at), default=now)
        self.lengths = [min(counted - start, width) for start in starts]

    def mean(self, name: str) -> list[float]:
        pairs = zip(self.sums[name], self.lengths, strict=True)
        return [round(total / length, 2) for total, length in pairs if length >= 1]


def _demand(history: History) -> go.Figure | None:
    demand = [
        area(history.times, cores, f"jobs {name}", colour, hatch, ",.1~f")
        for name, colour, hatch in [("running", "running", ""), ("waiting", "queued", ".")]
        if any(cores := history.mean(name))
    ]
    style = {"x": history.times, "mode": "lines", "yhoverformat": ",.1~f"}
    supply = [
        go.Scatter(y=cores, name=name, meta=colour, line={"width": 2.5, "dash": dash}, **style)
        for name, colour, dash in [("rented", "done", "solid"), ("requested", "abandoned", "dot")]
        if any(cores := history.mean(name))
    ]
    return figure_of([*demand, *supply])


def _hours(history: History) -> go.Figure | None:
    traces = [
        bars(history.times, scaled(seconds, 3600), name, colour, hatch)
        for name, colour, hatch in [("used", "running", ""), ("idle", "abandoned", "/")]
        if any(seconds := history.sums[name])
    ]
    return figure_of(traces, "h", barmode="stack")


PLOTS = {
    "demand": Plot("Demand against supply", "in cores", _demand),
    "hours": Plot("Node hours", "used and idle, in each step", _hours),
}
