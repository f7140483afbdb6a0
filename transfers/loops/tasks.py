"""Starting and following movers' tasks, which the transfer loop and the tape loop do alike."""

import posixpath
import secrets
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, TypeVar, cast

from django.utils import timezone

from sites.db.bulk import update_rows
from sites.errors import SiteFault
from sites.loops.leases import PassContext, patience, soonest, until, wake
from sites.models import Login, Loop
from sites.movers import load_mover
from sites.shells import NO_PROCESS
from sites.storage.disks import is_full
from transfers import backoff, names, queue, signals
from transfers.models import TAPE_KINDS, TAPE_READ, MoverTask, Transfer, on_tape, path_of
from transfers.movers import RETURNED, Move, Moved, Mover, Progress, Work
from transfers.sources import stalls

# After a fault, a task that has run for this long without one shows that the fault is gone.
PROOF_OF_HEALTH = timedelta(seconds=30)

# It records a task's results. If the task has ended, it also gets the ids of the moves that have none.
Settle = Callable[[MoverTask, Mapping[int, Moved], Collection[int]], None]
# A task's moves that have no result yet.
MovesOf = Callable[[MoverTask], Sequence[Move]]


class Sized(Protocol):
    size: int


S = TypeVar("S", bound=Sized)


def mover_class(kind: str) -> type[Mover]:
    return cast(type[Mover], load_mover(kind))


def create(login: Login, home: Login, kind: str, **values: Any) -> MoverTask:
    return MoverTask.objects.create(
        login=login, home=home, kind=kind, token=secrets.token_hex(8), root=home.root, **values
    )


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


def start(ctx: PassContext, mover: Mover, task: MoverTask, moves_of: MovesOf) -> None:
    """If that fails, the next look finds that the task has not started."""
    backoff.isolating([task], lambda _: mover.start(task, moves_of(task)), partial(backoff.set_task_aside, ctx))


def follow(
    ctx: PassContext, open_tasks: Sequence[MoverTask], moves_of: MovesOf, settle: Settle, wait: float = 0
) -> list[MoverTask]:
    """Record what the tasks have done, and return those that have not ended."""
    look, now = _Look(ctx, moves_of, settle, wait), timezone.now()
    due = [task for task in open_tasks if not task.retry_at or task.retry_at <= now]
    for key in {(task.kind, task.home) for task in due}:
        alike = [task for task in due if (task.kind, task.home) == key]
        backoff.isolating(alike, look.at, partial(backoff.set_task_aside, ctx))
    if look.fault:
        raise SiteFault(look.fault)
    return [task for task in open_tasks if task not in look.ended]


class _Look:
    def __init__(self, ctx: PassContext, moves_of: MovesOf, settle: Settle, wait: float) -> None:
        self.ctx, self.moves_of, self.settle, self.wait = ctx, moves_of, settle, wait
        self.ended: set[MoverTask] = set()
        self.fault = ""

    def at(self, alike: Sequence[MoverTask]) -> None:
        ctx, work = self.ctx, {task: self.moves_of(task) for task in alike}
        mover = mover_class(alike[0].mover_name)(ctx.login, alike[0].home)
        found = mover.follow(work, self.wait)
        for task, progress in found.items():
            _blame_the_host(progress)
            work[task] = _blame_the_disk(task, progress, work[task])
        results = {task: _results(progress, work[task]) for task, progress in found.items()}
        for task, progress in found.items():
            self._tell_of_displaced(task, progress, results[task].keys() if progress.running else progress.displaced)
        troubled = self._record(results)
        news = {task: _news(task, vars(progress)) for task, progress in found.items() if task not in troubled}
        stalled = [task for task in news if found[task].kept is not None]
        if any(news.values()) or stalled:
            with queue.writing(ctx):
                update_rows(MoverTask, {task.id: values for task, values in news.items()})
                for task in stalled:
                    _explain_stall(task, is_over=found[task].unstuck)
        for task, values in news.items():
            vars(task).update(retry_at=values.get("retry_at", task.retry_at))
        self._end(mover, {task: found[task] for task in news if not found[task].running}, work, results)
        ctx.progressed |= any(not moved.error for each in results.values() for moved in each.values())
        self.fault = self.fault or next((names.readable(it.fault) for it in found.values() if it.fault), "")

    def _tell_of_displaced(self, task: MoverTask, progress: Progress, move_ids: Collection[int]) -> None:
        """Before those moves are settled, and the task's records are removed."""
        if ids := [id for id in move_ids if progress.displaced.get(id)]:
            with queue.writing(self.ctx):
                files = {each: progress.displaced[each.id] for each in Transfer.objects.filter(id__in=ids)}
                signals.displaced.send(Transfer, files=files, login_id=task.home_id)

    def _record(self, results: Mapping[MoverTask, Mapping[int, Moved]]) -> Collection[MoverTask]:
        """Returns the tasks that were set aside, since one of their results could not be recorded."""
        errors: dict[MoverTask, Exception] = {}

        def record(pairs: Sequence[tuple[MoverTask, int]]) -> None:
            with queue.writing(self.ctx):
                for task in dict(pairs):
                    self.settle(task, {id: results[task][id] for each, id in pairs if each is task}, ())

        pairs = [(task, move_id) for task in results for move_id in results[task]]
        backoff.isolating(pairs, record, lambda pair, error: errors.update({pair[0]: error}))
        for task, error in errors.items():
            backoff.set_task_aside(self.ctx, task, error)
        return errors

    def _end(
        self,
        mover: Mover,
        ended: Mapping[MoverTask, Progress],
        work: Work,
        results: Mapping[MoverTask, Mapping[int, Moved]],
    ) -> None:
        if not ended:
            return
        unmade = {task: [move for move in work[task] if move.id not in results[task]] for task in ended}
        mover.forget(unmade)
        with queue.writing(self.ctx):
            for task, moves in unmade.items():
                ids, progress = [move.id for move in moves], ended[task]
                if progress.fault and task.kind not in TAPE_KINDS:
                    # The login is held for a fault of the site, so its files need no pause of their own.
                    self.settle(task, dict.fromkeys(ids, RETURNED), ())
                elif progress.full:
                    self.settle(task, dict.fromkeys(ids, Moved(error=progress.full)), ())
                else:
                    self.settle(task, {}, ids)
            MoverTask.objects.filter(id__in=[task.id for task in ended]).delete()
        self.ended.update(ended)


def next_look(ctx: PassContext, running: Sequence[MoverTask]) -> float | None:
    """When the pass should run again for the sake of these tasks."""
    # A task meets a fault only after the pass that started it, so that pass must not lift the hold.
    if running and not ctx.progressed:
        ctx.in_doubt = timezone.now() - max(task.started_at for task in running) < PROOF_OF_HEALTH
    return soonest(
        *(until(it.retry_at) or patience(it.started_at, *mover_class(it.mover_name).look_every) for it in running)
    )


def _results(progress: Progress, moves: Sequence[Move]) -> dict[int, Moved]:
    given_up = {move.id: RETURNED for move in moves if progress.kept is not None and move.id not in progress.kept}
    made = {move.id: progress.results[move.id] for move in moves if move.id in progress.results}
    made |= {id: replace(made[id], left_alone=True) for id in made.keys() & progress.left_alone}
    return given_up | {id: replace(it, error=names.readable(it.error)) if it.error else it for id, it in made.items()}


def _explain_stall(task: MoverTask, *, is_over: bool) -> None:
    active = Transfer.objects.filter(task=task, state=Transfer.State.ACTIVE)
    waiting = Transfer.objects.filter(login_id=task.login_id, state=Transfer.State.WAITING)
    for transfer in active.exclude(wait_reason="") if is_over else active.filter(wait_reason=""):
        directory = task.home.spool if on_tape(transfer.remote) else posixpath.dirname(path_of(transfer.remote))
        reason = "" if is_over else stalls.reason(directory)
        active.filter(id=transfer.id).update(wait_reason=reason)
        if transfer.copy_id:
            waiting.filter(copy_id=transfer.copy_id).update(wait_reason=reason)
            wake(Loop.STAGING, task.login_id)


def _blame_the_disk(task: MoverTask, progress: Progress, moves: Sequence[Move]) -> Sequence[Move]:
    """A full disk holds back only the files that were going there, and their parts must not keep it full."""
    if not is_full(progress.fault) or progress.running or task.kind not in ("sftp", TAPE_READ):
        return moves
    progress.full, progress.fault = names.readable(progress.fault), ""
    return [replace(move, cancelled=True) for move in moves]


def _blame_the_host(progress: Progress) -> None:
    """A move for which no process could be started has no result, and so is made again."""
    for move_id, moved in list(progress.results.items()):
        if found := NO_PROCESS.search(moved.error):
            del progress.results[move_id]
            progress.fault = progress.fault or f"files cannot be moved: {found[0]}"


def _news(task: MoverTask, progress: Mapping[str, Any]) -> dict[str, Any]:
    values = {"note": names.readable(progress["note"]), "setbacks": 0, "retry_at": None} | {
        name: progress[name] for name in ("bytes_moved", "external_id") if progress[name]
    }
    return {name: value for name, value in values.items() if value != getattr(task, name)}
