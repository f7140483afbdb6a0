"""Carries out a change that is too large for one transaction as a series of slices."""

import time
from collections.abc import Callable

from sites.db import sqlite_write_lock
from workflows import plugins
from workflows.models import Workflow
from workflows.state.states import Change, changing

LONGEST_PAUSE_SECONDS = 1.0


def mark_slice(change: Change) -> None:
    """Mark this transaction as one of a series, so that SQLite lets other writers in between."""
    change.summary.updated_at = change.now
    sqlite_write_lock.give_way_after()


def jobs_per_slice(workflow: Workflow, most: int) -> int:
    """Return how many jobs to take so that about `most` move, counting those that the plug-in moves in turn."""
    return max(most // plugins.of(workflow).max_fan_out(workflow), 1)


def run_to_completion(workflow_id: int, actor: str, step: Callable[[Change], bool]) -> None:
    """Repeat the step until it returns False, and back off while the analysis loop is doing the same work."""
    left_at, pause = None, 0.0
    while True:
        with changing(workflow_id, actor) as change:
            is_alone = left_at in (None, change.summary.updated_at)
            if not step(change):
                return
            mark_slice(change)
        left_at, pause = change.now, 0 if is_alone else min(2 * pause + 0.02, LONGEST_PAUSE_SECONDS)
        time.sleep(pause)
