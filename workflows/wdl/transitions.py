"""Updates calls and scopes when their jobs change state, in the same transaction."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from django.db.models import F

from sites.db.bulk import update_rows
from sites.db.chunks import CHUNK, chunks
from sites.models import Loop
from workflows.models import JobState
from workflows.state import rollbacks, slices
from workflows.state.states import Change
from workflows.wdl import rollback
from workflows.wdl.graph.scopes import State
from workflows.wdl.models import Call, Run, Undo, pack

_OF_CALL = ("id", "job_id", "run_id", "scope_id", "node", "state", "execution", "per_attempt")
_OF_JOB = ("job__state", "job__execution")


def jobs_changed(change: Change, job_ids: Collection[int]) -> None:
    if change.workflow.deleted:
        return
    current: Any = Call.objects.exclude(state__in=[State.RETIRING, State.RETIRED])
    by_run = defaultdict(list)
    for ids in chunks(job_ids):
        for call in current.filter(job_id__in=ids).values_list(*_OF_CALL, *_OF_JOB, named=True):
            by_run[call.run_id].append(call)
    for run_id, calls in by_run.items():
        released = [call for call in calls if call.state == State.RELEASED]
        ended = [call.id for call in released if call.job__state == JobState.DONE]
        for ids in chunks(ended):
            Call.objects.filter(id__in=ids).update(state=State.ENDED)
        retried = [call.job_id for call in released if call.per_attempt and call.job__state == JobState.PENDING]
        rollback.evaluate_again(retried)
        if rolled_back := [call for call in calls if call.execution != call.job__execution]:
            _undo(change, Run.objects.slim().get(id=run_id), rolled_back)
        if retried or rolled_back:
            Run.objects.filter(id=run_id).update(revision=F("revision") + 1, halted=False)
        if ended or retried or rolled_back:
            wake(change, [run_id])


def _undo(change: Change, run: Run, calls: list[Any]) -> None:
    again = {"outputs": pack({}), "result_id": None}
    update_rows(Call, {call.id: again | {"execution": call.job__execution} for call in calls})
    # Calls that are waiting were already undone, with the calls that they depend on.
    causes = {call.job_id: (call.scope_id, call.node) for call in calls if call.state != State.WAITING}
    (undone := rollback.Rollback(run)).undo_calls(list(causes.values()))
    undone.commit(change, causes)
    rollback.evaluate_again(causes.keys())


def wake(change: Change, run_ids: Iterable[int]) -> None:
    runs = Run.objects.filter(id__in=list(run_ids))
    runs.update(due=True)
    for login_id in runs.values_list("login_id", flat=True):
        change.wake(Loop.WDL, login_id)


def continue_rollbacks(change: Change, run_ids: Collection[int]) -> bool:
    """Do one slice of unfinished rollbacks, and return whether there was any."""
    if run_id := rollback.undo_slice(change, Undo.objects.filter(run_id__in=run_ids)):
        if not Undo.objects.filter(run_id=run_id).exists():
            Run.objects.filter(id=run_id).update(retry_at=None)
            wake(change, [run_id])
    elif not _retire(change, run_ids):
        return False
    slices.mark_slice(change)
    return True


def _retire(change: Change, run_ids: Collection[int]) -> bool:
    retiring = Call.objects.filter(run_id__in=run_ids, state=State.RETIRING)
    if job_ids := list(retiring.values_list("job_id", flat=True)[:CHUNK]):
        Call.objects.filter(job_id__in=job_ids).update(state=State.RETIRED)
        rollbacks.supersede(change, job_ids)
    return bool(job_ids)
