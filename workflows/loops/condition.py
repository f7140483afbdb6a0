"""The condition loop: look for the files that jobs wait for, as the jobs' owner."""

from datetime import timedelta

from django.db.models import Exists, F, OuterRef, Q
from django.utils import timezone

from sites.db.chunks import CHUNK
from sites.logins.selection import home_of
from sites.loops.leases import PassContext
from sites.shells import call
from workflows.loops import writing
from workflows.models import Barrier, Dependency, JobState, Workflow

CHECK_EVERY = timedelta(seconds=2)
LOOK_FOR = 'look_for() { [[ ! -e $2 ]] || reply "$1"; }'


def run(ctx: PassContext) -> float | None:
    login = ctx.login
    running = Workflow.objects.listed().filter(owner_id=login.user_id, site_id=login.site_id, suspended=False)
    running = running.exclude(id__in=ctx.set_aside.ids("workflow"))
    awaited = Barrier.objects.filter(kind=Barrier.Kind.FILE, met=False, workflow__in=running).filter(
        Exists(Dependency.objects.filter(barrier=OuterRef("id"), job__state=JobState.PENDING))
    )
    now = timezone.now()
    due = awaited.filter(Q(checked_at__isnull=True) | Q(checked_at__lte=now - CHECK_EVERY))
    barriers = {barrier.id: barrier for barrier in due.order_by(F("checked_at").asc())[:CHUNK]}
    if not barriers:
        return CHECK_EVERY.total_seconds() if awaited.exists() else None
    calls = [call("look_for", barrier.id, barrier.subject.removeprefix("file:")) for barrier in barriers.values()]
    found = {int(barrier_id) for (barrier_id,) in home_of(login).shell().ask(LOOK_FOR, calls)}
    for workflow_id in {barrier.workflow_id for barrier in barriers.values()}:
        with writing(ctx, workflow_id) as change:
            ids = {barrier.id for barrier in barriers.values() if barrier.workflow_id == workflow_id}
            Barrier.objects.filter(id__in=ids).update(checked_at=now)
            Barrier.objects.filter(id__in=ids & found).update(met=True, outstanding=0, changed=True)
            for barrier_id in ids & found:
                change.record(f"found {barriers[barrier_id].subject}")
                change.needs_analysis = True
    return CHECK_EVERY.total_seconds() / (10 if len(barriers) == CHUNK else 1)
