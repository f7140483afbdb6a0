"""The pools, and one pool with its nodes and its history."""

from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse

from sites.pools.models import Pool
from workflows.errors import Invalid
from workflows.reports.pool_status import PoolStatus
from workflows.reports.trends import PERIODS
from workflows.web.decorators import PageRequest, page
from workflows.web.plots import pools
from workflows.web.views import render_system

NODES_SHOWN = 200


def _find(pool_id: int) -> Pool:
    return get_object_or_404(Pool.objects.select_related("site", "slurm"), id=pool_id)


def _period(request: PageRequest) -> str:
    if (name := request.GET.get("period") or "hour") not in PERIODS:
        raise Invalid(f"the period must be one of: {', '.join(PERIODS)}")
    return name


@page
def listing(request: PageRequest) -> HttpResponse:
    pools = [PoolStatus(pool, request.user) for pool in Pool.objects.select_related("site", "slurm")]
    return render_system(request, "pools", {"pools": pools})


@page
def show(request: PageRequest, pool_id: int) -> HttpResponse:
    status, period = PoolStatus(_find(pool_id), request.user), _period(request)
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
        "plots": pools.PLOTS,
        "source": f"{reverse('pool-figures', args=[pool_id])}?period={period}",
    }
    return render(request, "pools/pool.html", context)


@page
def figures(request: PageRequest, pool_id: int) -> JsonResponse:
    history = pools.History(_find(pool_id), PERIODS[_period(request)])
    made = {name: plot.make(history) for name, plot in pools.PLOTS.items()}
    return JsonResponse({name: figure and figure.to_plotly_json() for name, figure in made.items()})
