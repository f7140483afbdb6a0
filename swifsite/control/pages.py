"""The page that shows whether the loops keep up."""

from typing import Any

from django.db.models import Case, Q, When
from django.http import HttpResponse
from django.utils import timezone

from sites.models import Lease
from swifsite.control.metrics import queue_depths
from swifsite.control.models import Cluster
from workflows.waits import NO_WORKER_AFTER_SECONDS
from workflows.web.tables import LoopTable
from workflows.web.views import page, paged
from workflows.web.views.system import may_read_faults, render_system


@page
def loops(request: Any) -> HttpResponse:
    now = timezone.now()
    troubled = Case(When(Q(error="", hold_reason=""), then=1), default=0)
    table = LoopTable(Lease.objects.select_related("login__user", "login__site").order_by(troubled, "scope", "id"))
    for lease in paged(request, table):
        lease.at_work = lease.expires_at > now
        lease.late_by = lag if (lag := lease.lag(now)) > NO_WORKER_AFTER_SECONDS else 0
        trouble = lease.error or lease.hold_reason
        lease.trouble = trouble if not trouble or may_read_faults(request.user, lease) else "Only operators see it."
    context = {"table": table, "depths": queue_depths(), "clusters": Cluster.alive().order_by("name")}
    return render_system(request, "loops", context)
