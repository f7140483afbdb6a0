"""Lets dispatch submit an attempt only if the disks have space for its directory and its logs."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from django.db.models import Min
from django.utils import timezone

from sites.loops.leases import PassContext, patience, until
from sites.models import Login, Loop
from sites.storage import disks
from transfers import queue
from transfers.models import Transfer
from transfers.quotas.disks import ran_out, tell_of_full_disk
from workflows.loops import by_workflow, writing
from workflows.models import Attempt, AttemptState
from workflows.state.states import Change
from workflows.workdir import setup


class Need(NamedTuple):
    size: int
    inodes: int


# What Swif itself writes for one attempt, with a little for its job.
FOR_DIRECTORY, FOR_LOGS = Need(80_000, 24), Need(10_000, 4)


def with_room(ctx: PassContext, attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return the attempts for which there is space, and postpone the others."""
    login = ctx.login
    needs = {attempt: _needs(attempt, login) for attempt in attempts}
    spaces = disks.measure(login, {path for each in needs.values() for path in each})
    # The attempts that were submitted earlier may have yet to write their records.
    under_way = Attempt.objects.filter(login=login, may_be_running=True).count()
    going, counts, errors = [], Counter[str](), dict[int, str]()
    for attempt, own in needs.items():
        for path, need in own.items():
            space, count = spaces[path], under_way + counts[spaces[path].device] + 1
            if space.inodes < count * need.inodes:
                errors.setdefault(attempt.id, f"{path}: No space left on device for more files")
            elif space.free - space.reserve < count * need.size:
                errors.setdefault(attempt.id, f"{path}: No space left on device")
        if attempt.id not in errors:
            going.append(attempt)
            counts.update({spaces[path].device for path in own})
    for workflow_id, group in by_workflow(each for each in attempts if each.id in errors):
        with writing(ctx, workflow_id) as change:
            put_off(change, login, group, errors, make_way=not (under_way or going))
    return going


def put_off(
    change: Change, login: Login, attempts: Sequence[Attempt], errors: Mapping[int, str], *, make_way: bool = True
) -> None:
    """Postpone the attempts in `errors`. With `make_way`, those on a full $SWIF_DIR give up their staged inputs."""
    attempts = [each for each in attempts if each.id in errors]
    if not (attempts := change.matching(attempts, state=AttemptState.READY, login_id=login.id)):
        return
    reasons = {each.id: _reason(each, login, errors[each.id]) for each in attempts}
    ends = {each.id: change.now + timedelta(seconds=patience(each.created_at, 2, 30)) for each in attempts}
    change.update_attempts({id: {"batch_reason": reasons[id], "put_off_until": ends[id]} for id in reasons})
    if not make_way:
        return
    tell_of_full_disk(Loop.DISPATCH, login, reasons[attempts[0].id])
    at_root = [each for each in attempts if setup.own_directories(each, login)[0] in errors[each.id]]
    staged = Transfer.objects.filter(attempt_id__in=[each.id for each in at_root], takes_room=True)
    if ids := set(staged.values_list("attempt_id", flat=True)):
        change.move_attempts(change.attempts(ids), AttemptState.PREPARING, "its inputs make room on a full disk")
        queue.give_up_room(login.user_id, ids)
    for storage_id, attempt in {each.storage_id: each for each in at_root}.items():
        queue.lock(login.user_id)
        ran_out(login.id, storage_id, errors[attempt.id])


def next_try(login: Login) -> float | None:
    waiting = Attempt.objects.filter(state=AttemptState.READY, login=login, put_off_until__gt=timezone.now())
    return until(waiting.aggregate(next=Min("put_off_until"))["next"])


def _needs(attempt: Attempt, login: Login) -> dict[str, Need]:
    root, logs = setup.own_directories(attempt, login)
    if not (attempt.directory or attempt.stdout or attempt.stderr or attempt.batch_flags):
        return {root: FOR_DIRECTORY, logs: FOR_LOGS}
    paths = vars(attempt) if attempt.directory else setup.paths(attempt, login)
    files = [path for path in (paths["stdout_path"], paths["stderr_path"]) if not path.startswith("/dev/null")]
    places = (logs if path.startswith(f"{logs}/") else posixpath.dirname(path) for path in files)
    return {root: FOR_DIRECTORY} | {place: FOR_LOGS for place in places if place != root}


def _reason(attempt: Attempt, login: Login, error: str) -> str:
    """Return a wait reason that is the same for all attempts that wait for one disk."""
    places = sorted(_needs(attempt, login), key=len)
    place = next((each for each in reversed(places) if each in error), places[0])
    return f"waiting for room in {place}, since the disk is full: {error.rpartition(': ')[2]}"
