"""Starts and follows mover tasks. The transfer loop and the tape loop both use it."""

import posixpath
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial

from django.utils import timezone

from sites.db.bulk import update_rows
from sites.errors import SiteFault
from sites.loops.leases import PassContext, patience, soonest, until, wake
from sites.models import Login, Loop
from sites.shells import NO_PROCESS
from transfers import backoff, names, queue, signals
from transfers.loops.task_results import met_full_disk
from transfers.models import MoverTask, Transfer, on_tape, path_of
from transfers.movers import INTERRUPTED, RETURNED, Move, Moved, Mover, Progress, Work, mover_class
from transfers.sources import stalls
from transfers.states import Values

# After a fault, a task that has run for this long without one shows that the fault is gone.
PROOF_OF_HEALTH = timedelta(seconds=30)

# A task's results, by the ids of its moves.
Results = Mapping[int, Moved]
Settle = Callable[[MoverTask, Results], None]
# Returns a task's moves that have no result yet.
MovesOf = Callable[[MoverTask], Sequence[Move]]


def create(login: Login, home: Login, kind: str, **values: object) -> MoverTask:
    token = secrets.token_hex(8)
    return MoverTask.objects.create(login=login, home=home, kind=kind, token=token, root=home.root, **values)


def start(ctx: PassContext, mover: Mover, task: MoverTask, moves_of: MovesOf) -> None:
    """Start a committed task. If that fails, the next poll finds that it has not started."""
    backoff.isolating([task], lambda _: mover.start(task, moves_of(task)), partial(backoff.set_task_aside, ctx))


def follow(
    ctx: PassContext, open_tasks: Sequence[MoverTask], moves_of: MovesOf, settle: Settle, wait: float = 0
) -> list[MoverTask]:
    """Record what the tasks have done, and return those that have not ended."""
    poller, now = _Poller(ctx, moves_of, settle, wait), timezone.now()
    due = [task for task in open_tasks if not task.retry_at or task.retry_at <= now]
    for key in {(task.kind, task.home) for task in due}:
        group = [task for task in due if (task.kind, task.home) == key]
        backoff.isolating(group, poller.poll, partial(backoff.set_task_aside, ctx))
    if poller.fault:
        raise SiteFault(poller.fault)
    return [task for task in open_tasks if task not in poller.ended]


def next_poll(ctx: PassContext, running: Sequence[MoverTask]) -> float | None:
    """Return the seconds until these tasks should be polled again."""
    # A task meets a fault only after the pass that started it, so that pass must not unblock the lease.
    if running and not ctx.progressed:
        ctx.in_doubt = timezone.now() - max(task.started_at for task in running) < PROOF_OF_HEALTH
    limits = {task: mover_class(task.mover_name).poll_seconds for task in running}
    return soonest(*(until(task.retry_at) or patience(task.started_at, *limits[task]) for task in running))


class _Poller:
    def __init__(self, ctx: PassContext, moves_of: MovesOf, settle: Settle, wait: float) -> None:
        self.ctx, self.moves_of, self.settle, self.wait = ctx, moves_of, settle, wait
        self.ended: set[MoverTask] = set()
        self.fault = ""

    def poll(self, tasks: Sequence[MoverTask]) -> None:
        """Poll tasks that have the same kind and the same home login."""
        ctx, work = self.ctx, {task: self.moves_of(task) for task in tasks}
        mover = mover_class(tasks[0].mover_name)(ctx.login, tasks[0].home)
        found = mover.follow(work, self.wait)
        results = {task: _results(progress, work[task]) for task, progress in found.items()}
        for task, progress in found.items():
            self._report_displaced(task, progress, results[task])
        failed = self._record(results)
        changes = {task: _changed_fields(task, progress) for task, progress in found.items() if task not in failed}
        stalled = [task for task in changes if found[task].kept is not None]
        if any(changes.values()) or stalled:
            with queue.writing(ctx):
                update_rows(MoverTask, {task.id: values for task, values in changes.items()})
                for task in stalled:
                    _explain_stall(task, is_over=found[task].unstuck)
        for task in changes:
            task.retry_at = None
        if ended := {task: found[task] for task in changes if not found[task].running}:
            self._end(mover, ended, {task: [m for m in work[task] if m.id not in results[task]] for task in ended})
        ctx.progressed |= any(not moved.error for each in results.values() for moved in each.values())
        faults = (each.fault for task, each in found.items() if each.fault and not _filled_disk(task, each))
        self.fault = self.fault or names.readable(next(faults, ""))

    def _report_displaced(self, task: MoverTask, progress: Progress, results: Results) -> None:
        """Report the files that were moved aside, before their moves are settled and the task's records removed."""
        if ids := [id for id, files in progress.displaced.items() if files and (id in results or not progress.running)]:
            with queue.writing(self.ctx):
                files = {each: progress.displaced[each.id] for each in Transfer.objects.filter(id__in=ids)}
                signals.displaced.send(Transfer, files=files, login_id=task.home_id)

    def _record(self, results: Mapping[MoverTask, Results]) -> set[MoverTask]:
        """Store the results. Set aside, and return, the tasks with a result that could not be stored."""
        errors: dict[MoverTask, Exception] = {}

        def record(pairs: Sequence[tuple[MoverTask, int]]) -> None:
            with queue.writing(self.ctx):
                for task in dict(pairs):
                    self.settle(task, {id: results[task][id] for each, id in pairs if each is task})

        pairs = [(task, move_id) for task in results for move_id in results[task]]
        backoff.isolating(pairs, record, lambda pair, error: errors.update({pair[0]: error}))
        for task, error in errors.items():
            backoff.set_task_aside(self.ctx, task, error)
        return set(errors)

    def _end(self, mover: Mover, ended: Mapping[MoverTask, Progress], unfinished: Work) -> None:
        """Clean up after the ended tasks, settle their unfinished moves, and delete the tasks."""
        # A full disk delays only the files that were going there, and their partial files must not keep it full.
        full = {task for task, progress in ended.items() if _filled_disk(task, progress)}
        mover.forget({**unfinished, **{task: [replace(m, cancelled=True) for m in unfinished[task]] for task in full}})
        with queue.writing(self.ctx):
            for task, progress in ended.items():
                # A fault of the site blocks the login, so its files need no back-off of their own.
                outcome = RETURNED if progress.fault else INTERRUPTED
                if task in full:
                    outcome = Moved(error=names.readable(progress.fault))
                self.settle(task, {move.id: outcome for move in unfinished[task]})
            MoverTask.objects.filter(id__in=[task.id for task in ended]).delete()
        self.ended.update(ended)


def _filled_disk(task: MoverTask, progress: Progress) -> bool:
    return not progress.running and met_full_disk(task, progress.fault)


def _results(progress: Progress, moves: Sequence[Move]) -> Results:
    """Return the results of these moves. One that failed for lack of a process gets none, and sets the fault."""
    for move_id, moved in list(progress.results.items()):
        if found := NO_PROCESS.search(moved.error):
            del progress.results[move_id]
            progress.fault = progress.fault or f"files cannot be moved: {found[0]}"
    results = {move.id: RETURNED for move in moves if progress.kept is not None and move.id not in progress.kept}
    for id in (move.id for move in moves if move.id in progress.results):
        moved = results[id] = progress.results[id]
        if moved.error or id in progress.left_alone:
            left_alone = moved.left_alone or id in progress.left_alone
            results[id] = replace(moved, error=names.readable(moved.error), left_alone=left_alone)
    return results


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


def _changed_fields(task: MoverTask, progress: Progress) -> Values:
    values: Values = {"note": names.readable(progress.note), "setbacks": 0, "retry_at": None}
    values["bytes_moved"] = progress.bytes_moved or task.bytes_moved
    values["external_id"] = progress.external_id or task.external_id
    return {name: value for name, value in values.items() if value != getattr(task, name)}
