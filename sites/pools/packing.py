"""Works out how many nodes of which classes the waiting jobs need. It reads and writes nothing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

# The disk of a class that does not say. Jobs work on the shared file system, so any request is met.
UNCOUNTED_DISK = 2**30


class Size(NamedTuple):
    """Memory and disk are in MiB. The costliest resource comes first, so that sizes sort by their cost."""

    gpus: int = 0
    memory: int = 0
    cores: int = 0
    disk: int = 0

    def times_within(self, free: "Size") -> int:
        return max(min((have // need for need, have in zip(self, free, strict=True) if need), default=0), 0)

    def plus(self, other: "Size", times: int = 1) -> "Size":
        return Size(*(mine + times * theirs for mine, theirs in zip(self, other, strict=True)))

    def share_of(self, whole: "Size") -> float:
        """Return the largest share of any resource: a job that has all the memory leaves the other cores useless."""
        return min(max(part / total for part, total in zip(self, whole, strict=True) if total), 1)


class Need(NamedTuple):
    size: Size
    # None if the job has no time limit.
    secs: int | None = None


def margin(wall_secs: int) -> int:
    """Return the seconds that a node is allowed for joining the pool, and again for leaving it."""
    return min(max(wall_secs // 20, 10), 600)


def untimed_secs(wall_secs: int) -> int:
    """Return the time that a node must have left to take a job with no time limit."""
    return wall_secs // 2


@dataclass(frozen=True)
class NodeType:
    """What packing needs to know of a node class."""

    id: int
    size: Size
    wall_secs: int
    most: int

    @property
    def longest_job(self) -> int:
        return self.wall_secs - 2 * margin(self.wall_secs)

    def new_node(self) -> "Capacity":
        return Capacity(self.size, self.longest_job, self.wall_secs)


@dataclass
class Capacity:
    """The resources and the time that a node has left."""

    free: Size
    secs_left: float
    wall_secs: int

    def places_for(self, need: Need) -> int:
        secs = untimed_secs(self.wall_secs) if need.secs is None else need.secs
        return need.size.times_within(self.free) if secs <= self.secs_left else 0

    def take(self, need: Need, jobs: int) -> int:
        """Place up to that many jobs on the node, and return how many fitted."""
        taken = min(self.places_for(need), jobs)
        self.free = self.free.plus(need.size, -taken) if taken else self.free
        return taken


@dataclass
class Packing:
    # Waiting jobs by the node that has room for them, and nodes to add by class.
    placed: Counter[int] = field(default_factory=Counter)
    new: Counter[int] = field(default_factory=Counter)
    misfits: Counter[Need] = field(default_factory=Counter)


def kind_for(need: Need, kinds: Sequence[NodeType]) -> NodeType | None:
    """Return the cheapest class that fits, even if it is full, so that small jobs never use up the costliest nodes."""
    fitting = (kind for kind in kinds if kind.new_node().places_for(need))
    return min(fitting, key=lambda kind: (not kind.most, kind.size, kind.wall_secs, kind.id), default=None)


def pack(waiting: Mapping[Need, int], nodes: Mapping[int, Capacity], kinds: Sequence[NodeType]) -> Packing:
    """Place the jobs by first fit, largest first. `nodes` are filled in their order, and before any new one.

    No class is asked for more than one node past its `most`, so a long queue costs no more than a short one.
    """
    packing = Packing()
    capacities = {node_id: Capacity(**vars(capacity)) for node_id, capacity in nodes.items()}
    added: list[Capacity] = []
    for need in sorted(waiting, key=lambda need: (need.size, need.secs or 0), reverse=True):
        jobs = waiting[need]
        for node_id, capacity in capacities.items():
            if jobs and (taken := capacity.take(need, jobs)):
                packing.placed[node_id] += taken
                jobs -= taken
        if (kind := kind_for(need, kinds)) is None:
            packing.misfits += {need: jobs}
            continue
        for capacity in added:
            jobs -= jobs and capacity.take(need, jobs)
        while jobs and packing.new[kind.id] <= kind.most:
            added.append(capacity := kind.new_node())
            packing.new[kind.id] += 1
            jobs -= capacity.take(need, jobs)
    return packing
