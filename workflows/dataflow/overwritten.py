"""Keeps a job that runs again from reading what it has itself put over its input, or a job that comes after it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from transfers.models import Transfer, path_of
from workflows.dataflow import outputs, reruns
from workflows.dataflow.outputs import Moved
from workflows.models import Attempt, Event, Job, JobState
from workflows.state import dependencies, rollbacks
from workflows.state.states import Change

DONE = Transfer.State.DONE


def restore(change: Change, attempt_ids: Collection[int]) -> tuple[set[int], dict[int, str]]:
    """For attempts whose inputs are staged. If an input's writer can make it again, both are rolled back.

    Returns the attempts that are, and why others must not run.
    """
    jobs = dict(Attempt.objects.filter(id__in=attempt_ids).values_list("id", "job_id"))
    reads = [(uri, it) for uri, it in outputs.transfers(jobs, Transfer.Direction.INPUT) if it.state == DONE]
    known = outputs.find(change.workflow.id, {uri for uri, _ in reads})
    reads = [(uri, it) for uri, it in reads if len(known.get(uri, ())) > 1 or it.job_id in known.get(uri, ())]
    if not reads:
        return set(), {}
    delivered = outputs.deliveries(change.workflow.id, {uri for uri, _ in reads})
    writers = reruns.done_writers({it.job_id for _, it in reads})
    again: dict[int, set[int]] = defaultdict(set)
    refusals = {}
    for uri, read in reads:
        arrived = [each for each in delivered.get(uri, ()) if each.state == DONE]
        if not _has_a_later_file(change, read, arrived):
            continue
        if source := next((each for each in reversed(arrived) if each.attempt_id in writers[read.job_id]), None):
            if not outputs.are_the_same(source, read):
                again[read.attempt_id] |= {source.job_id, *_to_keep_in_order(change, read, arrived[-1])}
                change.record(f"it runs again, since {path_of(uri)} is needed as it made it", source.job_id)
        elif any(each.job_id == read.job_id for each in arrived) and _was_sent_back_by_swif(read.job_id):
            refusals[read.attempt_id] = (
                f"{path_of(uri)} holds what this job made of it before. Put the original back, from .swif-kept"
                " beside it, and resume the job; or retry the job, to update the file once more"
            )
    _roll_back(change, again)
    return set(again), refusals


def _has_a_later_file(change: Change, read: Moved, arrived: Sequence[Moved]) -> bool:
    if not arrived or not outputs.are_the_same(last := arrived[-1], read):
        return False
    if last.job_id != read.job_id:
        return dependencies.comes_after(change.workflow.id, last.job_id, read.job_id)
    # An update that has changed nothing has left the original.
    then = outputs.transfers({last.attempt_id: last.job_id}, Transfer.Direction.INPUT)
    return not any(outputs.are_the_same(each, last) for _, each in then)


def _to_keep_in_order(change: Change, read: Moved, later: Moved) -> set[int]:
    """The reader, and the jobs between it and the later writer, which could otherwise overtake it."""
    if later.job_id == read.job_id:
        return {read.job_id}
    return dependencies.with_dependents(change.workflow.id, [read.job_id])


def _was_sent_back_by_swif(job_id: int) -> bool:
    last = Event.objects.filter(job_id=job_id, new_state=JobState.PENDING).order_by("id").last()
    return last is not None and last.actor.startswith(("loop:", "rule:"))


def _roll_back(change: Change, job_ids: Mapping[int, set[int]]) -> None:
    jobs = Job.objects.filter(id__in=set().union(*job_ids.values())).exclude(state=JobState.ABANDONED)
    rollbacks.schedule(change, jobs.values_list("id", "execution"))
