"""The slots that one workflow may take in one transaction, and its demands for more.

Workflows are analysed in parallel, so each counts a limit's slots under that limit's lock. If no other workflow waits
for them, it takes what is free. Otherwise it takes only what the sharing loop has offered it.
"""

import math
from collections.abc import Collection, Iterable
from functools import cached_property

from django.db.models import OuterRef, QuerySet

from sites.db.planner import unindexed
from sites.db.prepared import Exists
from sites.loops.leases import Key, wake_each
from sites.models import Login, Loop
from transfers import queue
from workflows.models import Demand, JobCount, Progress, SiteShare, Workflow
from workflows.scheduling.limits import Capacity, Slots

# A site's id, and a login's id or 0 for the site's own limit.
Limit = tuple[int, int]


def lock_site(site_id: int) -> SiteShare:
    return SiteShare.objects.select_for_update().get_or_create(site_id=site_id)[0]


class Allowance(Capacity):
    def __init__(self, workflow: Workflow, *, in_turn: bool = True) -> None:
        super().__init__(workflow.owner_id)
        self.workflow, self.in_turn = workflow, in_turn
        self._locked: set[int] = set()
        # The logins at sites where it is not this workflow's turn.
        self._closed: set[int] = set()
        self._left: dict[Limit, int] = {}
        self._wanted: dict[Limit, int] = {}

    def lock(self, logins: Collection[Login]) -> None:
        """Lock the logins' limits, before any lock but the workflow's. The first call must name all logins."""
        new = [login for login in logins if login.id not in self._locked]
        self._locked.update(login.id for login in new)
        for login in new:
            # With thousands of workflows waiting, most passes end here, without queueing for the lock.
            limit = (login.site_id, 0)
            if login.site.max_active and self.in_turn and not self._offered(limit) and self._others(*limit).exists():
                self._left[limit] = 0
                self._closed.add(login.id)
        if open_logins := [login for login in new if login.id not in self._closed]:
            queue.lock(self.user_id)
            for site_id in sorted({login.site_id for login in open_logins if login.site.max_active}):
                lock_site(site_id)

    def free(self, login: Login, *, with_inputs: bool) -> float:
        return min((self._left[limit] for limit in self._limits(login, with_inputs)), default=math.inf)

    def take(self, login: Login, *, with_inputs: bool) -> None:
        for limit in self._limits(login, with_inputs):
            self._left[limit] -= 1
            self._slots(login, limit).taken[self.workflow.id] += 1

    def wait_at(self, logins: Iterable[Login], jobs: int) -> None:
        """Record that this many jobs found no slot, under each of the logins' limits that has none left."""
        for limit in (limit for login in logins for limit in self._limits(login, with_inputs=True)):
            if self._left[limit] <= 0:
                self._wanted[limit] = self._wanted.get(limit, 0) + jobs

    def store_demands(self) -> None:
        """Store the demands. Any offer is used or declined by now, and a demand without one keeps its turn."""
        ended = {limit: old for limit, old in self._demands.items() if old.offered or limit not in self._wanted}
        if ended:
            Demand.objects.filter(id__in=[each.id for each in ended.values()]).delete()
        for limit, demand in self._demands.items():
            if limit not in ended and demand.wanted != self._wanted[limit]:
                Demand.objects.filter(id=demand.id).update(wanted=self._wanted[limit])
        new = [limit for limit in self._wanted if limit in ended or limit not in self._demands]
        common = {"workflow": self.workflow, "owner_id": self.user_id}
        Demand.objects.bulk_create(
            Demand(site_id=limit[0], login_id=limit[1], wanted=self._wanted[limit], **common) for limit in new
        )
        wake_each(Key(Loop.STAGING, login) if login else Key(Loop.SHARING, site) for site, login in {*ended, *new})

    @cached_property
    def _demands(self) -> dict[Limit, Demand]:
        return {(each.site_id, each.login_id): each for each in self.workflow.demands.all()}

    def _limits(self, login: Login, with_inputs: bool) -> list[Limit]:
        assert login.id in self._locked
        limits = [(login.site_id, 0)] if login.site.max_active else []
        limits += [(login.site_id, login.id)] if with_inputs and login.id not in self._closed else []
        for limit in (each for each in limits if each not in self._left):
            self._left[limit] = self._allowed(limit, self._slots(login, limit).free_for(self.workflow.id))
        return limits

    def _slots(self, login: Login, limit: Limit) -> Slots:
        slots = self.ahead(login) if limit[1] else self.active(login.site)
        assert slots
        return slots

    def _allowed(self, limit: Limit, free: int) -> int:
        site_id, login_id = limit
        # The workflow must not miss its turn at the site while it waits for its turn among its owner's workflows.
        if not (free and self.in_turn) or (login_id and self._offered((site_id, 0))):
            return free
        return min(free, self._offered(limit)) if self._has_rivals(site_id, login_id) else free

    def _has_rivals(self, site_id: int, login_id: int) -> bool:
        # These workflows are about to make demands, as when the workers come back after several were started.
        marked = Workflow.objects.filter(summary__needs_analysis=True, suspended=False, listed=True)
        marked = marked.filter(owner_id=self.user_id) if login_id else marked
        counts = JobCount.objects.filter(unindexed(site_id=site_id), workflow=OuterRef("id"), progress=Progress.PENDING)
        marked = marked.filter(Exists(counts)).exclude(id=self.workflow.id)
        return self._others(site_id, login_id).exists() or marked.exists()

    def _others(self, site_id: int, login_id: int) -> QuerySet[Demand]:
        return Demand.objects.filter(site_id=site_id, login_id=login_id).exclude(workflow=self.workflow)

    def _offered(self, limit: Limit) -> int:
        return self._demands[limit].offered if limit in self._demands else 0
