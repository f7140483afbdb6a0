"""The transfer loop: start and follow one login's input and output moves."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from sites.database import CHUNK, digest, update_rows
from sites.leases import Turn, patience, wake
from sites.models import Login, Loop
from transfers import sources as looks
from transfers.models import CatalogFile, Copy, Task, Transfer, data_key, source_key
from transfers.movers import Move, Moved, Source
from transfers.movers.copy import CopyMover

State, Direction = Transfer.State, Transfer.Direction

MAX_TASKS = 4
# A task copies its files in turn, so these bound how long a small file waits behind others.
TASK_FILES = 50
TASK_BYTES = 10**9
# For a source that changes while it is copied.
MAX_TRIES = 3
# A pass waits this long for the tasks that it starts, which spares small files a second pass.
QUICK_COPY_SECONDS = 0.1


def run(turn: Turn) -> float | None:
    mover = CopyMover(turn.login, turn.login)
    tasks = _follow(turn, mover, list(Task.objects.filter(login=turn.login)))
    queued = _transfers(turn.login).filter(state=State.QUEUED).order_by("id")
    if (room := MAX_TASKS - len(tasks)) > 0 and (candidates := list(queued[: TASK_FILES * room])):
        tasks += _follow(turn, mover, _start(turn, mover, candidates, room), QUICK_COPY_SECONDS)
        if len(tasks) < MAX_TASKS and queued.exists():
            return 0.02
    return patience(max(task.started_at for task in tasks), 0.02, 2) if tasks else None


def _transfers(login: Login) -> QuerySet[Transfer]:
    return Transfer.objects.filter(login=login)


def _path(uri: str) -> str:
    return uri.partition(":")[2]


def _move(transfer: Transfer) -> Move:
    if copy := transfer.copy:
        return Move(
            transfer.id,
            _path(transfer.remote),
            copy.path,
            copy.partial,
            transfer.size,
            copy.file.stamp,
            "",
            transfer.cancel_requested,
        )
    partial = f"{_path(transfer.remote).rpartition('/')[0]}/.swif-{transfer.id}.part"
    return Move(
        transfer.id, transfer.local, _path(transfer.remote), partial, transfer.size, cancelled=transfer.cancel_requested
    )


def _follow(turn: Turn, mover: CopyMover, tasks: list[Task], wait: float = 0) -> list[Task]:
    """Record what the tasks have done, and return those that still run."""
    if not tasks:
        return []
    active: dict[int | None, list[Transfer]] = defaultdict(list)
    for transfer in _transfers(turn.login).filter(state=State.ACTIVE).select_related("copy__file"):
        active[transfer.task_id].append(transfer)
    unwanted = {task: [_move(each) for each in active[task.id]] for task in tasks}
    found = mover.follow(unwanted, wait)
    results = {
        transfer.id: moved
        for task, progress in found.items()
        for transfer in active[task.id]
        if (moved := progress.results.get(transfer.id))
    }
    ended = {
        task: [_move(transfer) for transfer in active[task.id] if transfer.id not in results]
        for task, progress in found.items()
        if not progress.running
    }
    if results:
        with turn.write():
            _settle(turn.login, results)
    if ended:
        mover.forget(ended)
        with turn.write():
            _interrupt(turn.login, [move.id for moves in ended.values() for move in moves])
            Task.objects.filter(id__in=[task.id for task in ended]).delete()
    return [task for task in tasks if task not in ended]


def _still(ids: Sequence[int], state: str) -> list[Transfer]:
    """Those of the transfers that are still in `state`: a user may have cancelled some since we read them."""
    return [each for each in Transfer.objects.filter(id__in=ids).order_by("id") if each.state == state]


def _settle(login: Login, results: dict[int, Moved]) -> None:
    now = timezone.now()
    changes: dict[int, dict[str, Any]] = {}
    for transfer in (transfers := _still(list(results), State.ACTIVE)):
        moved = results[transfer.id]
        followers = Transfer.objects.filter(copy_id=transfer.copy_id or 0, state=State.WAITING)
        if not moved.error:
            outcome = {"state": State.DONE, "checksum": moved.checksum, "size": moved.size, "finished_at": now}
            if transfer.copy_id:
                Copy.objects.filter(id=transfer.copy_id).update(state=Copy.State.PRESENT, stamp=moved.stamp)
                CatalogFile.objects.filter(copies=transfer.copy_id).update(checksum=moved.checksum)
                followers.update(**outcome)
            outcome["carried"] = True
        else:
            if transfer.cancel_requested:
                outcome = {"state": State.CANCELLED}
            elif moved.error == "cancelled" or (moved.transient and transfer.tries + 1 < MAX_TRIES):
                outcome = {"state": State.QUEUED, "tries": transfer.tries + 1}
            else:
                outcome = {"state": State.FAILED, "error": moved.error, "finished_at": now}
            if transfer.copy_id:
                followers.update(**(outcome if outcome["state"] == State.FAILED else {"state": State.QUEUED}))
        changes[transfer.id] = outcome
    update_rows(Transfer, changes)
    _announce(login, transfers)


def _announce(login: Login, stopped: list[Transfer]) -> None:
    """Attempts move on when their transfers settle, and a clean-up may have been waiting for cancelled ones."""
    if stopped:
        wake(Loop.ANALYSIS)
    if any(transfer.cancel_requested for transfer in stopped):
        wake(Loop.REAP, login.id)


def _interrupt(login: Login, ids: list[int]) -> None:
    """The task was killed, or never started. That is no fault of these files."""
    _announce(login, transfers := _still(ids, State.ACTIVE))
    for transfer in transfers:
        Transfer.objects.filter(id=transfer.id).update(
            state=State.CANCELLED if transfer.cancel_requested else State.QUEUED
        )
        if transfer.copy_id:
            Transfer.objects.filter(copy_id=transfer.copy_id, state=State.WAITING).update(state=State.QUEUED)


def _start(turn: Turn, mover: CopyMover, candidates: list[Transfer], room: int) -> list[Task]:
    if not candidates:
        return []
    unmeasured = _unmeasured(candidates)
    inputs = [each for each in [*candidates, *unmeasured] if each.direction == Direction.INPUT]
    sources = looks.on_disk(turn.login, {_path(each.remote) for each in inputs if each.remote.startswith("file:")})
    with turn.write():
        _refuse_too_large(unmeasured, sources)
        to_move = _sort_out(turn.login, _still([each.id for each in candidates], State.QUEUED), sources)
        started = {}
        for batch in [*_batches([it for it in to_move if it.copy]), *_batches([it for it in to_move if not it.copy])][
            :room
        ]:
            task = Task.objects.create(
                login=turn.login,
                home=turn.login,
                kind="copy",
                inbound=bool(batch[0].copy),
                token=secrets.token_hex(8),
                root=turn.login.root,
            )
            Transfer.objects.filter(id__in=[each.id for each in batch]).update(state=State.ACTIVE, task=task)
            started[task] = batch
        _wait_for_active_copies(turn.login, candidates)
    for task, batch in started.items():
        mover.start(task, [_move(transfer) for transfer in batch])
    return list(started)


def _unmeasured(candidates: list[Transfer]) -> list[Transfer]:
    """All the inputs of those attempts that asked for disk and have yet to move any."""
    attempt_ids = {each.attempt_id for each in candidates if each.disk_bytes}
    inputs = Transfer.objects.filter(attempt_id__in=attempt_ids)
    begun = set(inputs.exclude(state=State.QUEUED).values_list("attempt_id", flat=True).distinct())
    return list(inputs.exclude(attempt_id__in=begun))


def _refuse_too_large(inputs: list[Transfer], sources: dict[str, Source]) -> None:
    sizes: dict[tuple[int, int], dict[str, int]] = defaultdict(dict)
    for each in inputs:
        sizes[each.attempt_id, each.disk_bytes or 0][each.remote] = sources.get(_path(each.remote), Source()).size
    for (attempt_id, disk_bytes), by_uri in sizes.items():
        if (total := sum(by_uri.values())) > disk_bytes:
            Transfer.objects.filter(attempt_id=attempt_id, state=State.QUEUED).update(
                state=State.TOO_LARGE,
                error=f"Inputs of {total} bytes exceed the disk request of {disk_bytes} bytes",
                finished_at=timezone.now(),
            )
            wake(Loop.ANALYSIS)


def _sort_out(login: Login, transfers: list[Transfer], sources: dict[str, Source]) -> list[Transfer]:
    """Settle the transfers that need no copying or cannot have any, and return those that need it."""
    now = timezone.now()
    changes: dict[int, dict[str, Any]] = defaultdict(dict)
    copies: dict[str, Copy] = {}
    being_staged = set(_transfers(login).filter(state=State.ACTIVE).values_list("copy_id", flat=True))
    to_move = []
    for transfer in transfers:
        if not transfer.remote.startswith("file:"):
            error = f"{transfer.remote}: site {login.site} has no tape library"
            changes[transfer.id] = {"state": State.FAILED, "error": error, "finished_at": now}
        elif transfer.direction == Direction.OUTPUT:
            to_move.append(transfer)
        elif (source := sources[_path(transfer.remote)]).error:
            error = f"{_path(transfer.remote)}: {source.error}"
            changes[transfer.id] = {"state": State.FAILED, "error": error, "finished_at": now}
        else:
            if transfer.remote not in copies:
                copies[transfer.remote] = _copy_of(login, transfer.remote, source)
            copy = copies[transfer.remote]
            if copy.state == Copy.State.REMOVING:
                continue
            if transfer.copy_id not in (None, copy.id):
                Copy.objects.filter(id=transfer.copy_id).update(maybe_unused=True)
            transfer.copy, transfer.size = copy, source.size
            changes[transfer.id] = {"copy_id": copy.id, "file_id": copy.file_id, "size": source.size}
            if copy.state == Copy.State.PRESENT:
                changes[transfer.id] |= {"state": State.DONE, "checksum": copy.file.checksum, "finished_at": now}
            elif copy.id not in being_staged:
                being_staged.add(copy.id)
                to_move.append(transfer)
    update_rows(Transfer, changes)
    if any("state" in change for change in changes.values()):
        wake(Loop.ANALYSIS)
    return to_move


def _copy_of(login: Login, uri: str, source: Source) -> Copy:
    """The login's copy of this version of the source."""
    file, _ = CatalogFile.objects.get_or_create(
        identity=digest(login.user_id, uri, source.stamp),
        defaults={
            "owner_id": login.user_id,
            "uri": uri,
            "source_key": source_key(uri),
            "size": source.size,
            "stamp": source.stamp,
            "data_key": data_key(uri, "", 0),
        },
    )
    copy, _ = Copy.objects.get_or_create(file=file, login=login, storage=login.storage, defaults={"root": login.root})
    copy.file = file
    return copy


def _wait_for_active_copies(login: Login, candidates: list[Transfer]) -> None:
    staging = _transfers(login).filter(state=State.ACTIVE, copy__isnull=False).values_list("copy_id", flat=True)
    Transfer.objects.filter(
        id__in=[each.id for each in candidates], state=State.QUEUED, copy_id__in=list(staging[:CHUNK])
    ).update(state=State.WAITING)


def _batches(transfers: list[Transfer]) -> Iterator[list[Transfer]]:
    batch: list[Transfer] = []
    for transfer in transfers:
        if batch and (len(batch) == TASK_FILES or transfer.size + sum(each.size for each in batch) > TASK_BYTES):
            yield batch
            batch = []
        batch.append(transfer)
    if batch:
        yield batch
