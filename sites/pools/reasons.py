"""The pool's messages for users: why jobs wait for a node, and why a job will never get one."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC

from django.db.models import F, QuerySet

from sites.models import Login
from sites.pools.backoff import Backoff
from sites.pools.models import NodeClass, Pilot, Pool, Renter
from sites.pools.packing import Need, NodeType, Size

State = Pilot.State


def current() -> QuerySet[Renter]:
    """Return the renters that are kept up to date. One whose pool is gone, or has moved to another site, is not."""
    return Renter.objects.filter(pool__site=F("login__site"))


def for_logins(login_ids: Iterable[int]) -> dict[int, str]:
    """Return why jobs wait for a node, for each of these logins whose site has a pool."""
    pooled = Login.objects.filter(id__in=list(login_ids), site__pool__isnull=False)
    return {id: f"waiting for a node: {why}" if why else "" for id, why in pooled.values_list("id", "renter__reason")}


def on_the_way(pilots: Sequence[Pilot]) -> str:
    """Describe the nodes that have yet to join."""
    states = Counter(pilot.state for pilot in pilots)
    said = sorted({pilot.batch_reason for pilot in pilots if pilot.batch_reason})[:3]
    parts = []
    if requested := states[State.REQUESTED] + states[State.PENDING]:
        parts.append(f"{requested} requested" + (f", Slurm says {' and '.join(said)}" if said else ""))
    if states[State.STARTING]:
        parts.append(f"{states[State.STARTING]} starting")
    return ", and ".join(parts)


def backing_off(backoff: Backoff) -> str:
    died = "the last pilot failed" if backoff.failures == 1 else f"the last {backoff.failures} pilots failed"
    if backoff.until:
        return f"{died} ({backoff.failure}); the next try is at {backoff.until.astimezone(UTC):%H:%M:%S} UTC"
    return f"{died} ({backoff.failure}), so one is tried at a time"


def capped(node_class: NodeClass, own: int, others: int) -> str:
    if not node_class.most:
        return f"the class {node_class} is turned off: its most is 0"
    limit = f"the class {node_class} has its limit of {node_class.most} node{'s' * (node_class.most != 1)}"
    return f"{limit}, of which other users have {others} and you {own}" if others else limit


def misfit(pool: Pool, need: Need, classes: Sequence[NodeClass]) -> str:
    with_disk = any(each.disk for each in classes)
    asked = _size(need.size, with_disk) + (f" for {_time(need.secs)}" if need.secs else "")
    offers = "; ".join(f"{each} has {_offer(each.kind, bool(each.disk))}" for each in classes)
    return f"The job fits no node class of the pool {pool}. It needs {asked}; {offers}"[:900]


def _offer(kind: NodeType, with_disk: bool) -> str:
    return f"{_size(kind.size, with_disk)} for up to {_time(kind.longest_job)}"


def _size(size: Size, with_disk: bool) -> str:
    parts = [f"{size.cores} core{'s' * (size.cores != 1)}", f"{size.memory} MiB of memory"]
    parts += [f"{size.disk} MiB of disk"] if with_disk else []
    parts += [f"{size.gpus} GPU{'s' * (size.gpus != 1)}"] if size.gpus else []
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def _time(secs: int) -> str:
    amounts = zip((secs // 3600, secs // 60 % 60, secs % 60), ("h", "min", "s"), strict=True)
    return " ".join(f"{amount} {unit}" for amount, unit in amounts if amount)
