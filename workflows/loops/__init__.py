"""The engine's loops, a file each. `run(turn)` is one bounded pass; sites/leases.py decides when it is called."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sites.leases import Turn
from workflows.models import Attempt
from workflows.states import Change, changing


@contextmanager
def writing(turn: Turn, workflow_id: int) -> Iterator[Change]:
    with turn.write(), changing(workflow_id, f"loop:{turn.lease.loop}") as change:
        yield change


def by_workflow(attempts: Iterable[Attempt]) -> Iterable[tuple[int, list[Attempt]]]:
    groups = defaultdict(list)
    for attempt in attempts:
        groups[attempt.workflow_id].append(attempt)
    return groups.items()
