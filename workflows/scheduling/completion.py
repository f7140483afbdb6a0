from collections.abc import Sequence

from django.db.models import Count, Min, Q, Sum

from transfers.models import Transfer
from workflows import plugins
from workflows.dataflow import reviews
from workflows.errors import Invalid
from workflows.models import Attempt, AttemptState, JobState, Outcome
from workflows.scheduling import registration
from workflows.state.states import AttemptRow, Change
from workflows.workdir import results


def complete(change: Change, attempts: Sequence[AttemptRow]) -> None:
    """These attempts' outputs are all safe, so they and their jobs are done."""
    if not (attempts := _hand_over_results(change, attempts)):
        return
    change.move_attempts(attempts, AttemptState.DONE)
    ids = [attempt.id for attempt in attempts]
    blessed = {attempt.job_id for attempt in change.attempts(ids, blessed=True)}
    jobs = change.jobs(attempt.job_id for attempt in attempts)
    change.move_jobs([job for job in jobs if job.id in blessed], JobState.DONE, outcome=Outcome.BLESSED)
    change.move_jobs([job for job in jobs if job.id not in blessed], JobState.DONE, outcome=Outcome.SUCCEEDED)
    registration.register_outputs(change, ids)
    if plugins.of(change.workflow).ordered_by_files:
        reviews.note_delivered(change, attempts, blessed)
    # One that was reopened has waited for a person, which says nothing of the pace.
    straight = Attempt.objects.filter(id__in=ids, reopened=False).aggregate(jobs=Count("id"), since=Min("submitted_at"))
    if straight["since"]:
        change.summary.keep_pace(straight["jobs"], straight["since"], change.now)
    inputs = Q(direction=Transfer.Direction.INPUT)
    moved = Transfer.objects.filter(attempt_id__in=ids).aggregate(
        inputs=Sum("size", filter=inputs, default=0),
        outputs=Sum("size", filter=~inputs, default=0),
        from_tape=Sum("size", filter=inputs & Q(carried=True, remote__startswith="mss:"), default=0),
    )
    change.summary.input_bytes += moved["inputs"]
    change.summary.output_bytes += moved["outputs"]
    change.summary.tape_bytes += moved["from_tape"]


def _hand_over_results(change: Change, attempts: Sequence[AttemptRow]) -> Sequence[AttemptRow]:
    """Returns the attempts but for those whose results the plug-in refuses."""
    if not (attempts and plugins.of(change.workflow).takes_results):
        return attempts
    refused = {}
    for attempt_id in results.kept([attempt.id for attempt in attempts]):
        text = results.take(attempt_id)
        try:
            with change.savepoint():
                plugins.of(change.workflow).apply_results(change, attempt_id, text)
        except Invalid as error:
            refused[attempt_id] = results.refusal(error)
    change.fail_each(refused)
    return [attempt for attempt in attempts if attempt.id not in refused]
