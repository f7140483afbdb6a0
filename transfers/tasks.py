"""Starting and following movers' tasks, which the transfer loop and the tape loop do alike."""

import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, Protocol, TypeVar

from django.utils import timezone
from django.utils.module_loading import import_string

from sites.database import update_rows
from sites.errors import SiteFault
from sites.leases import Turn, patience, soonest
from sites.models import Login
from sites.shells import NO_PROCESS
from transfers import queue
from transfers.models import Task
from transfers.movers import Move, Moved, Mover, Progress

# Loaded when they are needed, since paramiko and the Globus SDK are slow to import.
MOVERS = {
    Task.Kind.COPY: "copy.CopyMover",
    Task.Kind.SFTP: "sftp.SftpMover",
    Task.Kind.GLOBUS: "globus.GlobusMover",
    Task.Kind.READ: "tape.TapeMover",
    Task.Kind.WRITE: "tape.TapeMover",
}
# After a fault, a task that has run for this long without one shows that the fault is gone.
PROOF_OF_HEALTH = timedelta(seconds=30)

# It records a task's results. If the task has ended, it also gets the ids of the moves that have none.
Settle = Callable[[Task, Mapping[int, Moved], Collection[int]], None]


class Sized(Protocol):
    size: int


S = TypeVar("S", bound=Sized)


def mover_class(kind: str) -> type[Mover]:
    return import_string(f"transfers.movers.{MOVERS[Task.Kind(kind)]}")


def create(login: Login, home: Login, kind: str, **values: Any) -> Task:
    return Task.objects.create(login=login, home=home, kind=kind, token=secrets.token_hex(8), root=home.root, **values)


def batches(files: Sequence[S], mover: type[Mover]) -> Iterator[list[S]]:
    batch: list[S] = []
    size = 0
    for file in files:
        if batch and (len(batch) == mover.task_files or size + file.size > mover.task_bytes):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch


def follow(turn: Turn, work: Mapping[Task, Sequence[Move]], settle: Settle, wait: float = 0) -> list[Task]:
    """Record what the tasks have done, and return those that still run."""
    running, fault = [], ""
    for kind, home in {(task.kind, task.home) for task in work}:
        mover = mover_class(kind)(turn.login, home)
        found = mover.follow({task: work[task] for task in work if (task.kind, task.home) == (kind, home)}, wait)
        for progress in found.values():
            _blame_the_host(progress)
        results = {
            task: {move.id: progress.results[move.id] for move in work[task] if move.id in progress.results}
            for task, progress in found.items()
        }
        news = {task: _news(task, vars(progress)) for task, progress in found.items()}
        if any(results.values()) or any(news.values()):
            with queue.writing(turn):
                update_rows(Task, {task.id: values for task, values in news.items()})
                for task in (task for task in found if results[task]):
                    settle(task, results[task], ())
        ended = {
            task: [move for move in work[task] if move.id not in results[task]]
            for task, progress in found.items()
            if not progress.running
        }
        if ended:
            mover.forget(ended)
            with queue.writing(turn):
                for task, moves in ended.items():
                    settle(task, {}, [move.id for move in moves])
                Task.objects.filter(id__in=[task.id for task in ended]).delete()
        running += [task for task in found if task not in ended]
        turn.progressed |= any(not moved.error for each in results.values() for moved in each.values())
        fault = fault or next((progress.fault for progress in found.values() if progress.fault), "")
    if fault:
        raise SiteFault(fault)
    return running


def next_look(turn: Turn, running: Sequence[Task]) -> float | None:
    """When the pass should run again for the sake of these tasks."""
    # A task meets a fault only after the pass that started it, so that pass must not lift the hold.
    if running and not turn.progressed:
        turn.in_doubt = timezone.now() - max(task.started_at for task in running) < PROOF_OF_HEALTH
    return soonest(*(patience(task.started_at, *mover_class(task.kind).look_every) for task in running))


def _blame_the_host(progress: Progress) -> None:
    """A move for which no process could be started has no result, and so is made again."""
    for move_id, moved in list(progress.results.items()):
        if found := NO_PROCESS.search(moved.error):
            del progress.results[move_id]
            progress.fault = progress.fault or f"files cannot be moved: {found[0]}"


def _news(task: Task, progress: Mapping[str, Any]) -> dict[str, Any]:
    values = {"note": progress["note"]} | {
        name: progress[name] for name in ("bytes_moved", "external_id") if progress[name]
    }
    return {name: value for name, value in values.items() if value != getattr(task, name)}
