"""Shares a class's nodes among logins, and decides what one login rents and returns. It reads and writes nothing."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# With more logins than nodes, this is how long one keeps a node while another has none.
TURN_SECONDS = 3600
# A request that waits in Slurm outlasts a short lull, such as that between two steps, and so keeps its place.
PENDING_GRACE_SECONDS = 20

OVER_SHARE, IDLE, UNWANTED, IN_THE_WAY = "over its share", "idle", "no longer needed", "another node is needed"


@dataclass(frozen=True)
class Claim:
    """One login's demand for the nodes of one class."""

    wants: int
    # How many of its nodes it has a use for.
    has: int
    # The time since it last got a node.
    age_secs: float = 0


def fair_shares(most: int, claims: Mapping[int, Claim]) -> dict[int, int]:
    """Return equal shares, with what one login does not want going to the others. An odd node stays where it is."""

    def rank(login_id: int, share: int) -> tuple[int, int, float, int]:
        claim = claims[login_id]
        turn_is_over = share == 0 and claim.age_secs > TURN_SECONDS
        standing = 1 if claim.has <= share else 2 if turn_is_over else 0
        return share, standing, claim.age_secs if standing == 2 else -claim.age_secs, login_id

    shares = dict.fromkeys(claims, 0)
    heap = sorted(rank(login_id, 0) for login_id, claim in claims.items() if claim.wants)
    for _ in range(most):
        if not heap:
            break
        login_id = heapq.heappop(heap)[-1]
        shares[login_id] += 1
        if shares[login_id] < claims[login_id].wants:
            heapq.heappush(heap, rank(login_id, shares[login_id]))
    return shares


@dataclass(frozen=True)
class Node:
    id: int
    running: int
    # How many waiting jobs it has the capacity and the time for.
    placed: int
    started: bool
    secs_left: float
    unneeded_secs: float
    expiring: bool = False


@dataclass
class Holding:
    """One login's nodes of one class."""

    # The most valuable first.
    needed: list[Node]
    standby: list[Node]
    spare: list[Node]
    wants: int

    @classmethod
    def of(cls, nodes: Sequence[Node], new: int, least: int) -> "Holding":
        ranked = sorted(nodes, key=lambda node: (-node.running, -node.started, -node.placed, -node.secs_left, node.id))
        needed = [node for node in ranked if node.running or node.placed]
        rest = [node for node in ranked if not (node.running or node.placed)]
        standby = [node for node in rest if not node.expiring][: max(least - len(needed) - new, 0)]
        return cls(needed, standby, [node for node in rest if node not in standby], max(len(needed) + new, least))

    @property
    def has(self) -> int:
        return len(self.needed) + len(self.standby)


@dataclass
class Moves:
    rent: int = 0
    # The reason for each node, by id.
    give_back: dict[int, str] = field(default_factory=dict)


def decide(
    holding: Holding,
    login_id: int,
    claims: Mapping[int, Claim],
    *,
    most: int,
    kept: int,
    leaving: int,
    idle_secs: float,
) -> Moves:
    """Decide one login's moves. `kept` and `leaving` count all logins' nodes, and both count against `most`."""
    shares = fair_shares(most, claims)
    share = shares[login_id]
    give_back = {node.id: OVER_SHARE for node in [*holding.needed, *holding.standby][share:]}
    # The class would have this many nodes too many if every login had its share.
    excess = kept + sum(shares[each] - claim.has for each, claim in claims.items()) - most
    for node in reversed(holding.spare):
        if not node.started and node.unneeded_secs >= min(idle_secs, PENDING_GRACE_SECONDS):
            give_back[node.id] = UNWANTED
        elif node.unneeded_secs >= idle_secs:
            give_back[node.id] = IDLE
        elif excess > 0:
            give_back[node.id] = IN_THE_WAY
        excess -= node.id in give_back
    return Moves(max(min(share - holding.has, most - kept - leaving), 0), give_back)
