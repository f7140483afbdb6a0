"""Wakes the analysis and sharing loops that a change at a site or a login concerns, and no others."""

from collections.abc import Collection, Iterable, Iterator

from django.db.models import Exists, OuterRef, Q, QuerySet

from sites.db.chunks import chunks
from sites.loops.leases import Key, wake_each
from sites.models import Login, Loop, Site
from workflows.models import Attempt, AttemptState, Demand, JobCount, Progress, Workflow
from workflows.models.workflow import WorkflowQuerySet


def wake_analysis(workflows: QuerySet[Workflow]) -> None:
    wake_each(Key(Loop.ANALYSIS, *row) for row in workflows.values_list("id", "owner_id"))


def loops_waiting_for_slots(owner_id: int, site_ids: Iterable[int], ahead_at: Collection[int]) -> Iterator[Key]:
    """Yield the loops that can offer the slots that this user has freed, under max_active or stage_ahead."""
    for site_id in site_ids:
        if Demand.objects.filter(site_id=site_id, login_id=0).exists():
            yield Key(Loop.SHARING, site_id)
    ahead = Demand.objects.filter(owner_id=owner_id, site_id__in=ahead_at, login_id__gt=0)
    yield from (Key(Loop.STAGING, login_id) for login_id in ahead.values_list("login_id", flat=True).distinct())


def files_settled(attempt_ids: Collection[int], **kwargs: object) -> None:
    for ids in chunks(attempt_ids):
        found = Attempt.objects.filter(id__in=ids).values_list("workflow_id", "workflow__owner_id")
        wake_each(Key(Loop.ANALYSIS, *row) for row in found)


def login_changed(login: Login, **kwargs: object) -> None:
    """Handle a login, or one of its queues, becoming blocked or unblocked."""
    wake_analysis(_with_a_choice(Workflow.objects.filter(owner_id=login.user_id)))
    wake_each(loops_waiting_for_slots(login.user_id, [login.site_id], [login.site_id]))


def places_changed(user_ids: Collection[int], **kwargs: object) -> None:
    """Handle a change in these users' logins or storage."""
    theirs = Workflow.objects.filter(owner_id__in=user_ids)
    wake_analysis(theirs.running().filter(summary__needs_analysis=True))
    wake_analysis(_with_a_choice(theirs))


def site_changed(site: Site, **kwargs: object) -> None:
    """Handle a change in a site's settings or holds."""
    wake_analysis(_with_a_choice(Workflow.objects.all()))
    ready = Attempt.objects.filter(state=AttemptState.READY).values_list("login_id", "login__site_id").distinct()
    ahead = Demand.objects.filter(site_id=site.id, login_id__gt=0).values_list("login_id", flat=True).distinct()
    wake_each([Key(Loop.SHARING, site.id), *(Key(Loop.STAGING, login_id) for login_id in ahead)])
    wake_each(Key(Loop.DISPATCH, login_id) for login_id, site_id in ready if site_id == site.id)


def _with_a_choice(workflows: WorkflowQuerySet) -> QuerySet[Workflow]:
    """Return the workflows whose jobs could go to another site, or that wait for something other than a slot."""
    unsubmitted = JobCount.objects.filter(workflow=OuterRef("id"), progress__in=[Progress.PENDING, Progress.PREPARING])
    other_sites = ~Q(summary__other_sites=[]) & Q(Exists(unsubmitted))
    no_demand = Q(~Exists(Demand.objects.filter(workflow=OuterRef("id"))), summary__needs_analysis=True)
    return workflows.running().filter(other_sites | no_demand)
