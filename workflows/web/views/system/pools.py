"""The pools, and one pool with its nodes and its history."""

from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from sites.pools.models import Pool
from workflows.reports.pool_status import PoolStatus
from workflows.reports.trends import PERIODS
from workflows.web.decorators import PageRequest, page
from workflows.web.plots import as_json
from workflows.web.plots.pools import PLOTS, History
from workflows.web.views import render_system
from workflows.web.views.trends import chosen_period

NODES_SHOWN = 200


def _find(pool_id: int) -> Pool:
    return get_object_or_404(Pool.objects.select_related("site", "slurm"), id=pool_id)


@page
def listing(request: PageRequest) -> HttpResponse:
    pools = [PoolStatus(pool, request.user) for pool in Pool.objects.select_related("site", "slurm")]
    return render_system(request, "pools", {"pools": pools})


@page
def show(request: PageRequest, pool_id: int) -> HttpResponse:
    status, period = PoolStatus(_find(pool_id), request.user), chosen_period(request) or "hour"
    hours = status.hours_by_user(PERIODS[period].seconds, PERIODS[period].step)
    total = {name: sum(row[name] for row in hours) for name in ("used", "idle")}
    context = {
        "section": "system",
        "pool": status.pool,
        "status": status,
        "nodes": status.nodes[:NODES_SHOWN],
        "hours": [row | {"all": row["used"] + row["idle"]} for row in [*hours, *[total] * (len(hours) > 1)]],
        "periods": PERIODS,
        "period": period,
        "plots": PLOTS,
        "source": f"{reverse('pool-figures', args=[pool_id])}?period={period}",
    }
    return render(request, "pools/pool.html", context)


@page
def figures(request: PageRequest, pool_id: int) -> JsonResponse:
    history = History(_find(pool_id), PERIODS[chosen_period(request) or "hour"])
    return as_json({name: plot.make(history) for name, plot in PLOTS.items()})
