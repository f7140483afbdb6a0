"""How many bundles a queue needs. Nothing here reads or writes anything."""

from collections.abc import Sequence

# This many are submitted at once, before anything is known of how long the attempts take.
AT_FIRST = 4
# An attempt that has waited this long is overdue. A long queue has longer, as bundles may be working it off quickly.
OVERDUE_SECONDS = 1.5
OVERDUE_SECONDS_PER_ATTEMPT = 0.01
# Where bundles wait long for a node, more of them must wait at once, or few would ever be running.
SECONDS_PER_QUEUED_BUNDLE = 15
# Bundles that each start this many attempts a second are as fast as the server can feed them, so more would only cost.
BRISK_PER_SECOND = 10


def overdue_after(waiting: int) -> float:
    return OVERDUE_SECONDS + waiting * OVERDUE_SECONDS_PER_ATTEMPT


def more_bundles(waits: Sequence[float], queued: int, running: int, started_per_second: float = 0) -> int:
    """Return how many bundles to submit, given how many seconds each waiting attempt has waited.

    While attempts are overdue, some bundles are always queued, so a node that comes free is used. The number can
    triple each time that they have all started, and never exceeds the attempts that wait.
    """
    is_brisk = running and started_per_second >= BRISK_PER_SECOND * running
    overdue = 0 if is_brisk else sum(wait >= overdue_after(len(waits)) for wait in waits)
    most = max(2 * AT_FIRST, 2 * running, int(max(waits, default=0) / SECONDS_PER_QUEUED_BUNDLE))
    return max(min(len(waits), AT_FIRST) - running - queued, min(overdue, most) - queued, 0)
