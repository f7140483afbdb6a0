"""Which workflows' analysis, and which sharing of places, a change concerns. No other is woken."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from sites.db.chunks import chunks
from sites.loops.leases import Key, wake_each
from sites.models import Login, Loop, Site
from workflows.models import Attempt, AttemptState, Demand, JobCount, Progress, Workflow


def wake_analysis(workflows: QuerySet[Workflow]) -> None:
    wake_each(Key(Loop.ANALYSIS, *row) for row in workflows.values_list("id", "owner_id"))


def loops_waiting_for_slots(owner_id: int, site_ids: Iterable[int], ahead_at: Collection[int]) -> Iterator[Key]:
    """The loops that have a use for places which this user has freed, under those sites' limits or in staging ahead."""
    for site_id in site_ids:
        if Demand.objects.filter(site_id=site_id, login_id=0).exists():
            yield Key(Loop.SHARING, site_id)
    ahead = Demand.objects.filter(owner_id=owner_id, site_id__in=ahead_at, login_id__gt=0)
    yield from (Key(Loop.STAGING, login_id) for login_id in ahead.values_list("login_id", flat=True).distinct())


def files_settled(attempt_ids: Collection[int], **kwargs: Any) -> None:
    for ids in chunks(attempt_ids):
        found = Attempt.objects.filter(id__in=ids).values_list("workflow_id", "workflow__owner_id")
        wake_each(Key(Loop.ANALYSIS, *row) for row in found)


def login_changed(login: Login, **kwargs: Any) -> None:
    """It has begun or ceased to be held, or one of its queues has."""
    wake_analysis(_with_a_choice(Workflow.objects.filter(owner_id=login.user_id)))
    wake_each(loops_waiting_for_slots(login.user_id, [login.site_id], [login.site_id]))


def places_changed(user_ids: Collection[int], **kwargs: Any) -> None:
    """These users have other logins or storage than before."""
    theirs = Workflow.objects.filter(owner_id__in=user_ids)
    wake_analysis(_running(theirs).filter(summary__needs_analysis=True))
    wake_analysis(_with_a_choice(theirs))


def site_changed(site: Site, **kwargs: Any) -> None:
    """It has other settings or holds than before."""
    wake_analysis(_with_a_choice(Workflow.objects.all()))
    ready = Attempt.objects.filter(state=AttemptState.READY).values_list("login_id", "login__site_id").distinct()
    ahead = Demand.objects.filter(site_id=site.id, login_id__gt=0).values_list("login_id", flat=True).distinct()
    wake_each([Key(Loop.SHARING, site.id), *(Key(Loop.STAGING, login_id) for login_id in ahead)])
    wake_each(Key(Loop.DISPATCH, login_id) for login_id, site_id in ready if site_id == site.id)


def _running(workflows: QuerySet[Workflow]) -> QuerySet[Workflow]:
    return workflows.filter(listed=True, archived=False, suspended=False)


def _with_a_choice(workflows: QuerySet[Workflow]) -> QuerySet[Workflow]:
    """Those whose jobs could go to another site, and those that wait for something else than a place."""
    unsubmitted = JobCount.objects.filter(workflow=OuterRef("id"), progress__in=[Progress.PENDING, Progress.PREPARING])
    other_sites = ~Q(summary__other_sites=[]) & Q(Exists(unsubmitted))
    no_demand = Q(~Exists(Demand.objects.filter(workflow=OuterRef("id"))), summary__needs_analysis=True)
    return _running(workflows).filter(other_sites | no_demand)
