"""Plans what one login rents and returns. It runs under the pool's lock, so that logins together keep to each limit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db.models import Count, Q

from sites.limits import holds
from sites.logins.selection import places
from sites.models import Login
from sites.pools import backoff, fair_share, reasons, transitions
from sites.pools.htcondor import Queue
from sites.pools.models import NodeClass, Pilot, Pool, Renter
from sites.pools.packing import Capacity, Need, NodeType, margin, pack
from sites.pools.pilot import new_pilot

State = Pilot.State

RENTS_PER_PASS = 50
HISTORY = 200
STUCK_AFTER = timedelta(minutes=5)
# A login whose loop has been blocked for this long leaves its share to the others.
CLAIMS_LAST = timedelta(minutes=5)


@dataclass
class Plan:
    new: list[Pilot] = field(default_factory=list)
    # The pilots that make up a class's minimum, and so must not leave when they fall idle.
    to_keep: list[Pilot] = field(default_factory=list)
    # The jobs that fit no class: how many have each need, and the reason to show.
    misfits: dict[Need, tuple[int, str]] = field(default_factory=dict)


class Planner:
    """Marks the pilots that are to be given back, and brings the renter's claims and reason up to date."""

    def __init__(self, pool: Pool, renter: Renter, pilots: Sequence[Pilot], queue: Queue, now: datetime) -> None:
        self.pool, self.renter, self.pilots, self.queue, self.now = pool, renter, pilots, queue, now
        self.login: Login = renter.login
        self.classes = list(pool.classes.all())
        place = places(self.login.user_id, self.login.name).get(pool.slurm_id)
        self.slurm_login = place.login if place else None
        self.obstacle = self._obstacle()
        self.others = pool.renters.filter(looked_at__gt=now - CLAIMS_LAST).exclude(login=self.login)
        self.plan = Plan()

    def make(self) -> Plan:
        self._retire()
        # Filling the busiest first lets the others empty. Of the rest, those that will be ready soonest come first.
        usable = [each for each in self.pilots if not each.returning and each.state != State.LEAVING]
        usable.sort(key=lambda pilot: (not pilot.is_up, pilot.state != State.JOINED, -pilot.load, pilot.id))
        self.packing = pack(
            self.queue.waiting, {each.id: self._capacity(each) for each in usable}, [each.kind for each in self.classes]
        )
        for pilot in usable:
            self._check_stuck(pilot)
        earlier, self.renter.claims = self.renter.claims, {}
        parts = [self._for_class(each, usable, earlier) for each in self.classes]
        if self.classes:
            misfits = self.packing.misfits.items()
            self.plan.misfits = {need: (jobs, reasons.misfit(self.pool, need, self.classes)) for need, jobs in misfits}
        else:
            parts = [self.obstacle]
        awaited = [each for each in usable if each.needed_at == self.now and not each.returning]
        parts.insert(0, reasons.on_the_way([*awaited, *self.plan.new]))
        self.renter.reason = "; ".join(dict.fromkeys(filter(None, parts)))
        return self.plan

    def _obstacle(self) -> str:
        """Return what keeps this login from renting any node, if anything does."""
        if self.pool.paused:
            return f"the pool {self.pool} is paused"
        if not self.classes:
            return f"the pool {self.pool} has no node classes"
        if not self.slurm_login:
            return f"{self.login.user} has no login at {self.pool.slurm}, where the pool {self.pool} rents its nodes"
        hold = holds.in_force().filter(site_id__in=[self.pool.site_id, self.pool.slurm_id]).first()
        return f"the site {hold}" if hold else ""

    def _retire(self) -> None:
        recipes = {each.id: each.recipe for each in self.classes}
        for pilot in self.pilots:
            if self.pool.paused:
                pilot.give_back("the pool is paused")
            elif pilot.node_class_id not in recipes:
                pilot.give_back("its class was removed")
            elif pilot.recipe != recipes[pilot.node_class_id]:
                pilot.give_back("its settings were changed")
            elif pilot.closes_at and pilot.closes_at <= self.now:
                pilot.give_back("its wall time is nearly up")

    def _capacity(self, pilot: Pilot) -> Capacity:
        capacity = NodeType(0, pilot.size, pilot.wall_secs, 0).new_node()
        if pilot.closes_at:
            capacity.secs_left = (pilot.closes_at - self.now).total_seconds()
        capacity.free = capacity.free.plus(transitions.taken(pilot, self.queue), -1)
        return capacity

    def _check_stuck(self, pilot: Pilot) -> None:
        """Give back a node that takes no work, which would otherwise count as supply for good."""
        placed = self.packing.placed[pilot.id]
        just_worked = pilot.needed_at == self.now
        if placed:
            pilot.needed_at = self.now
        if just_worked or not (pilot.state == State.STARTING or (pilot.state == State.JOINED and placed)):
            pilot.stuck_since = None
        elif self.now - (since := pilot.stuck_since or self.now) < STUCK_AFTER:
            pilot.stuck_since = since
        else:
            pilot.failure = transitions.why_stuck(pilot)
            pilot.give_back("it takes no jobs")

    def _for_class(self, node_class: NodeClass, usable: Sequence[Pilot], earlier: dict[str, list[float]]) -> str:
        """Plan one class. Return why the login gets fewer of its nodes than it could use, if it does."""
        pilots = [each for each in usable if each.node_class_id == node_class.id and not each.returning]
        least = node_class.least if self.pool.stands_by_for(self.login) else 0
        holding = fair_share.Holding.of([self._node(each) for each in pilots], self.packing.new[node_class.id], least)
        if not (pilots or holding.wants):
            return ""
        short = holding.wants - holding.has
        pause = backoff.after(self._history(node_class), self.now) if short else backoff.Backoff()
        # The login must not claim nodes that it cannot rent now, or it would keep them from others.
        wants = holding.has + min(short, 0 if self.obstacle else pause.allowed)
        key = str(node_class.id)
        served_at = max(
            ((each.started_at or self.now).timestamp() for each in pilots),
            default=earlier[key][2] if key in earlier and not earlier[key][1] else self.now.timestamp(),
        )
        self.renter.claims[key] = [wants, holding.has, served_at]
        claims = {
            each.login_id: self._claim(*each.claims[key]) for each in [*self.others, self.renter] if key in each.claims
        }
        others, others_leaving = self._of_others(node_class)
        own = sum(each.node_class_id == node_class.id for each in self.pilots)
        moves = fair_share.decide(
            holding,
            self.login.id,
            claims,
            most=node_class.most,
            kept=others - others_leaving + len(pilots),
            leaving=others_leaving + own - len(pilots),
            idle_secs=self.pool.idle.total_seconds(),
        )
        self._carry_out(node_class, pilots, {node.id for node in [*holding.needed, *holding.standby][:least]}, moves)
        if moves.rent >= short:
            return ""
        if self.obstacle or pause.failures:
            return self.obstacle or reasons.backing_off(pause)
        return reasons.capped(node_class, own + moves.rent, others)

    def _carry_out(
        self, node_class: NodeClass, pilots: Sequence[Pilot], least: set[int], moves: fair_share.Moves
    ) -> None:
        for pilot in pilots:
            if pilot.id in moves.give_back:
                pilot.give_back(moves.give_back[pilot.id])
            elif pilot.id in least:
                pilot.needed_at = self.now
                self.plan.to_keep.append(pilot)
        for _ in range(min(moves.rent, RENTS_PER_PASS - len(self.plan.new))):
            assert self.slurm_login
            self.plan.new.append(new_pilot(node_class, self.login, self.slurm_login, self.now))

    def _node(self, pilot: Pilot) -> fair_share.Node:
        secs_left = self._capacity(pilot).secs_left
        return fair_share.Node(
            id=pilot.id,
            running=pilot.running_jobs,
            placed=self.packing.placed[pilot.id],
            started=pilot.is_up,
            secs_left=secs_left,
            unneeded_secs=(self.now - pilot.needed_at).total_seconds(),
            expiring=secs_left < margin(pilot.wall_secs),
        )

    def _claim(self, wants: int, has: int, served_at: float) -> fair_share.Claim:
        return fair_share.Claim(wants, has, self.now.timestamp() - served_at)

    def _history(self, node_class: NodeClass) -> list[Pilot]:
        stored = Pilot.objects.filter(login=self.login, recipe=node_class.recipe).defer("last_words").order_by("-id")
        fresh = {each.id: each for each in self.pilots}
        return [fresh.get(each.id, each) for each in stored[:HISTORY]]

    def _of_others(self, node_class: NodeClass) -> tuple[int, int]:
        """Return how many nodes of the class other logins have, and how many of those are being given back."""
        theirs = Pilot.objects.filter(followed=True, node_class=node_class, ended_at=None).exclude(login=self.login)
        # Slurm has ended a node that is past its time, though its login may be blocked and not have heard.
        theirs = theirs.exclude(closes_at__lt=self.now - timedelta(seconds=2 * margin(node_class.wall_secs)))
        counts = theirs.aggregate(
            all=Count("id"), leaving=Count("id", filter=~Q(returning="") | Q(state=State.LEAVING))
        )
        return counts["all"], counts["leaving"]
