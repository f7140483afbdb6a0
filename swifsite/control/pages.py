"""The page that shows whether the loops keep up."""

from collections.abc import Iterable
from itertools import islice

from django.db.models import Case, When
from django.http import HttpResponse
from django.utils import timezone

from sites.loops import set_aside
from sites.loops.leases import TROUBLED
from sites.models import Lease, Site
from sites.models.loop import SCOPES, Scope
from swifsite.control.metrics import queue_depths
from swifsite.control.models import Cluster
from workflows.models import Workflow
from workflows.permissions import Right, may
from workflows.reports.pending_reasons import NO_WORKER_AFTER_SECONDS
from workflows.web.decorators import PageRequest, page
from workflows.web.tables import LoopTable
from workflows.web.tables.paging import paged
from workflows.web.views import render_system


@page
def loops(request: PageRequest) -> HttpResponse:
    now = timezone.now()
    troubled = Case(When(TROUBLED, then=0), default=1)
    table = LoopTable(Lease.objects.select_related("login__user", "login__site").order_by(troubled, "priority", "id"))
    shown = list(paged(request, table))
    workflows = Workflow.objects.select_related("owner").in_bulk(_ids(shown, Scope.WORKFLOW))
    sites = Site.objects.in_bulk(_ids(shown, Scope.SITE))
    for lease in shown:
        lease.at_work = lease.expires_at > now
        lease.late_by = lag if (lag := lease.lag(now)) > NO_WORKER_AFTER_SECONDS else 0
        lease.workflow = workflows.get(lease.scope) if SCOPES[lease.loop] == Scope.WORKFLOW else None
        lease.subject = lease.login or (sites.get(lease.scope) if SCOPES[lease.loop] == Scope.SITE else None)
        owner = lease.workflow.owner if lease.workflow else lease.login and lease.login.user
        aside = (f"{row.kind} {row.id}: {failure.error}" for row, failure in set_aside.read(lease.set_aside).items())
        trouble = lease.error or lease.block_reason or "; ".join(islice(aside, 3))
        lease.trouble = (
            trouble if not trouble or may(request.user, Right.SEE_DETAILS, owner) else "Only operators see it."
        )
    context = {"table": table, "depths": queue_depths(), "clusters": Cluster.alive().order_by("name")}
    return render_system(request, "loops", context)


def _ids(leases: Iterable[Lease], scope: Scope) -> list[int]:
    return [lease.scope for lease in leases if SCOPES[lease.loop] == scope]
