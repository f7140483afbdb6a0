"""A pool's status as one user may see it, for the pages and the API."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.utils import timezone

from sites import samples
from sites.limits import holds
from sites.models import Lease, Login, Loop, SiteHold
from sites.pools import reasons, usage
from sites.pools.models import NodeClass, Pilot, Pool, Renter
from sites.users import User
from workflows.formats.values import Json
from workflows.permissions import Right, may

ENDED_SHOWN = 20
MISFITS_SHOWN_FOR = timedelta(days=1)
# The states of a node that has not ended, in the order in which they are shown.
STANDINGS = ["busy", "idle", "draining", "starting", "requested"]


@dataclass(frozen=True)
class Wait:
    login: Login
    jobs: int
    # This is empty for a user who may not read it.
    reason: str
    is_fault: bool


@dataclass(frozen=True)
class Misfit:
    login: Login
    at: datetime
    jobs: int
    reason: str


def standing(pilot: Pilot) -> str:
    if pilot.state == Pilot.State.ENDED:
        return "failed" if pilot.failure else "returned"
    if pilot.state == Pilot.State.LEAVING or (pilot.is_up and pilot.returning):
        return "draining"
    if not pilot.is_up:
        return "requested"
    return "starting" if pilot.state == Pilot.State.STARTING else "busy" if pilot.running_jobs else "idle"


class PoolStatus:
    def __init__(self, pool: Pool, user: User) -> None:
        self.pool, self.user = pool, user

    def may_read(self, login: Login) -> bool:
        """Return whether the user may read the login's errors, which may name its owner's files and accounts."""
        return may(self.user, Right.SEE_DETAILS, login.user)

    @cached_property
    def nodes(self) -> list[Any]:
        live = self._shown(self.pool.pilots.filter(followed=True, ended_at=None).order_by("id"))
        return sorted(live, key=lambda pilot: STANDINGS.index(pilot.standing))

    @cached_property
    def ended(self) -> list[Any]:
        return self._shown(self.pool.pilots.filter(ended_at__isnull=False).order_by("-ended_at", "-id")[:ENDED_SHOWN])

    def _shown(self, rows: QuerySet[Pilot]) -> list[Any]:
        """Return the pilots with a `standing`, and without the errors that the user may not read."""
        pilots: list[Any] = list(rows.select_related("login__user"))
        for pilot in pilots:
            pilot.standing = standing(pilot)
            if not self.may_read(pilot.login):
                pilot.failure = pilot.last_words = pilot.batch_reason = ""
        return pilots

    @cached_property
    def counts(self) -> dict[str, int]:
        found = Counter(pilot.standing for pilot in self.nodes)
        return {name: found[name] for name in STANDINGS}

    @cached_property
    def classes(self) -> list[NodeClass]:
        nodes = Counter(pilot.node_class_id for pilot in self.nodes)
        classes: list[Any] = list(self.pool.classes.all())
        for each in classes:
            each.nodes = nodes[each.id]
        return classes

    @cached_property
    def renters(self) -> list[Renter]:
        return list(reasons.current().filter(pool=self.pool).select_related("login__user").order_by("login_id"))

    @property
    def waiting_jobs(self) -> int:
        return sum(each.waiting_jobs for each in self.renters)

    @property
    def running_jobs(self) -> int:
        return sum(each.running_jobs for each in self.renters)

    @cached_property
    def holds(self) -> list[SiteHold]:
        return list(holds.in_force().filter(site__in=[self.pool.site, self.pool.slurm]).select_related("site"))

    @cached_property
    def waits(self) -> list[Wait]:
        leases = Lease.objects.filter(loop=Loop.POOL, login__site=self.pool.site).select_related("login__user")
        troubled = leases.exclude(block_reason="", error="")
        faults = {lease.login: lease.block_reason or lease.error for lease in troubled if lease.login}
        by_login = {each.login: each.reason for each in self.renters if each.reason} | faults
        jobs = {each.login: each.waiting_jobs for each in self.renters}
        return [
            Wait(login, jobs.get(login, 0), reason if self.may_read(login) else "", login in faults)
            for login, reason in by_login.items()
        ]

    @cached_property
    def misfits(self) -> list[Misfit]:
        found = [
            Misfit(renter.login, datetime.fromtimestamp(each["at"], UTC), each["jobs"], each["reason"])
            for renter in self.renters
            if self.may_read(renter.login)
            for each in renter.misfits
        ]
        recent = (each for each in found if each.at > timezone.now() - MISFITS_SHOWN_FOR)
        return sorted(recent, key=lambda each: each.at, reverse=True)

    def hours_by_user(self, seconds: int = 86400, step: int = 600) -> list[dict[str, Json]]:
        """Return the node hours of the last `seconds`, the heaviest user first, from samples `step` apart."""
        first = int(timezone.now().timestamp() - seconds) // step * step
        totals = samples.totals(usage.samples_from(self.pool, step, first), "user_id", ["used", "idle"])
        names = get_user_model().objects.filter(id__in=list(totals)).order_by("username").values_list("id", "username")
        rows = [
            {"user": name, "used": totals[id]["used"] / 3600, "idle": totals[id]["idle"] / 3600} for id, name in names
        ]
        return sorted((row for row in rows if row["used"] or row["idle"]), key=lambda row: -row["used"] - row["idle"])
