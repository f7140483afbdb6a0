"""The sites' limits on starting attempts, and how the workflows that want more share what there is."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum

from sites import holds, leases
from sites.database import unindexed
from sites.models import Login, Loop, Site, SubmitLimit
from transfers.fairness import Sharer, shares
from workflows.models import Attempt, AttemptState, Progress, Tally, Workflow
from workflows.models.choices import ACTIVE

UNSUBMITTED = [AttemptState.PREPARING, AttemptState.READY]
# Nothing gets to run at a site while one of these is held.
ON_THE_WAY = [Loop.TRANSFER, Loop.DISPATCH, Loop.POLLING]


@dataclass
class Pool:
    """Places for attempts, and how many each workflow has."""

    size: int
    taken: Counter[int] = field(default_factory=Counter)
    # Of the workflows that have a claim to it.
    fractions: dict[int, float] = field(default_factory=dict)
    # Attempts that wait for an image to be pulled, or under a submit limit. They count only against their own workflow.
    idle: Counter[int] = field(default_factory=Counter)

    @property
    def free(self) -> int:
        return max(self.size - self.taken.total(), 0)

    def free_for(self, workflow_id: int) -> int:
        return max(self.free - self.idle[workflow_id], 0)

    def due_to(self, workflow_id: int) -> int:
        share = max(math.floor(round(self.size * self.fractions.get(workflow_id, 1), 6)), 1)
        return min(max(share - self.taken[workflow_id], 0), self.free_for(workflow_id))


class Capacity:
    """As it is during one pass of the analysis loop, which alone starts attempts."""

    def __init__(self, wanting: Collection[Workflow] = ()) -> None:
        self.wanting = [each for each in wanting if each.listed and not each.suspended]
        # At first no workflow gets more than its share. What is then left goes to those that were cut short.
        self.by_shares = len(self.wanting) > 1
        self.cut_short: dict[int, None] = {}
        self._active: dict[int, Pool] = {}
        self._ahead: dict[int, Pool] = {}

    def in_order(self, workflows: Iterable[Workflow]) -> list[Workflow]:
        """Whoever has the least for their weight comes first, and equals take turns."""
        if not self.by_shares:
            return list(workflows)
        fractions = _fractions(self.wanting)
        tallies = Tally.objects.filter(workflow_id__in=list(fractions), progress__in=ACTIVE)
        active = dict(tallies.values_list("workflow_id").annotate(Sum("count")))
        return sorted(workflows, key=lambda it: (active.get(it.id, 0) / fractions.get(it.id, 1), it.summary.updated_at))

    def free(self, pool: Pool | None, workflow: Workflow) -> float:
        if pool is None:
            return math.inf
        if not self.by_shares:
            return pool.free_for(workflow.id)
        if (due := pool.due_to(workflow.id)) == 0 < pool.free:
            self.cut_short[workflow.id] = None
        return due

    def active(self, site: Site) -> Pool | None:
        """The site's max_active."""
        if site.max_active and site.id not in self._active:
            tallies = Tally.objects.filter(progress__in=ACTIVE, site=site)
            # What a suspended workflow has not submitted must not keep others out.
            tallies = tallies.exclude(workflow__suspended=True, progress=Progress.PREPARING)
            taken = Counter(dict(tallies.values_list("workflow_id").annotate(Sum("count"))))
            idle = _by_workflow(self.held_back([each for each in self.submit_limits if each.login.site_id == site.id]))
            self._active[site.id] = Pool(site.max_active, taken - idle, _fractions(self._wanting_at(site)), idle)
        return self._active.get(site.id)

    def ahead(self, login: Login) -> Pool:
        """The login's attempts that have inputs and are not yet submitted."""
        if login.id not in self._ahead:
            attempts = Attempt.objects.filter(state__in=UNSUBMITTED, login=login, workflow__suspended=False)
            counts = attempts.exclude(job__data_key=0).values_list("workflow_id", "pulling").annotate(Count("id"))
            rivals = [each for each in self._wanting_at(login.site) if each.owner_id == login.user_id]
            pool = self._ahead[login.id] = Pool(login.site.most_staged_ahead, fractions=_fractions(rivals))
            for workflow_id, pulling, count in counts:
                (pool.idle if pulling else pool.taken)[workflow_id] = count
            limits = [each for each in self.submit_limits if each.login_id == login.id]
            held_back = _by_workflow(self.held_back(limits).exclude(job__data_key=0))
            pool.taken -= held_back
            pool.idle += held_back
        return self._ahead[login.id]

    def is_held(self, login: Login) -> bool:
        return login.site_id in self.held_sites or login.id in self.held_logins

    @property
    def holds_any(self) -> bool:
        return bool(self.held_sites or self.held_logins)

    @cached_property
    def held_sites(self) -> set[int]:
        return set(holds.in_force().values_list("site_id", flat=True))

    @cached_property
    def held_logins(self) -> set[int]:
        return leases.held_logins(Q(loop__in=ON_THE_WAY))

    @cached_property
    def submit_limits(self) -> list[SubmitLimit]:
        return list(SubmitLimit.objects.select_related("login"))

    def held_back(self, limits: Collection[SubmitLimit]) -> QuerySet[Attempt]:
        """The attempts that wait under these limits."""
        among = SubmitLimit.objects.filter(id__in=[each.id for each in limits])
        logins = {each.login_id for each in limits}
        ready = Attempt.objects.filter(unindexed(may_be_running=False), state=AttemptState.READY, login_id__in=logins)
        theirs = Exists(among.filter(login=OuterRef("login"), queue=OuterRef("queue")))
        return ready.filter(theirs, workflow__suspended=False)

    def _wanting_at(self, site: Site) -> list[Workflow]:
        if not self.by_shares:
            return []
        pending = Tally.objects.filter(workflow__in=self.wanting, progress=Progress.PENDING, site=site)
        counted = set(pending.values_list("workflow_id", flat=True))
        return [each for each in self.wanting if each.id in counted or site.id in each.summary.other_sites]


def _by_workflow(attempts: QuerySet[Attempt]) -> Counter[int]:
    return Counter(dict(attempts.values_list("workflow_id").annotate(Count("id"))))


def _fractions(workflows: Collection[Workflow]) -> dict[int, float]:
    found = shares([Sharer(each.owner_id, each.id, each.weight) for each in workflows])
    return {sharer.workflow_id: fraction for sharer, fraction in found.items()}
