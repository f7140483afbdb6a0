"""Changes that are too large for one transaction, and are carried out in slices."""

import time
from collections.abc import Callable

from sites.db import sqlite_write_lock
from workflows import plugins
from workflows.models import Workflow
from workflows.state.states import Change, changing

LONGEST_PAUSE_SECONDS = 1.0


def mark_slice(change: Change) -> None:
    """Say that more changes like this one follow at once, so that other writers go between them."""
    change.summary.updated_at = change.now
    sqlite_write_lock.give_way_after()


def jobs_per_slice(workflow: Workflow, most: int) -> int:
    """How many jobs to take, so that with those that follow from them about `most` are moved."""
    return max(most // plugins.of(workflow).max_fan_out(workflow), 1)


def run_to_completion(workflow_id: int, actor: str, step: Callable[[Change], bool]) -> None:
    """Take the step until it says that nothing is left. While the analysis loop does the same, mostly wait for it."""
    left_at, pause = None, 0.0
    while True:
        with changing(workflow_id, actor) as change:
            is_alone = left_at in (None, change.summary.updated_at)
            if not step(change):
                return
            mark_slice(change)
        left_at, pause = change.now, 0 if is_alone else min(2 * pause + 0.02, LONGEST_PAUSE_SECONDS)
        time.sleep(pause)
