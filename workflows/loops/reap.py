"""The reap loop: find finished attempts' outputs and queue them; remove directories and staged inputs."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import copy
from datetime import timedelta
from functools import partial

from django.db.models import OuterRef, Q, QuerySet

from sites.db.bulk import delete_rows
from sites.db.chunks import CHUNK
from sites.db.prepared import Exists
from sites.loops.leases import PassContext, patience, soonest
from sites.models import Installation, Login, Loop
from sites.storage import claims, serials
from transfers import queue
from transfers.models import NO_ATTEMPT, StagedCopy, Transfer
from transfers.names import readable
from workflows import plugins
from workflows.dataflow import conflicts, replacement, reruns
from workflows.errors import Invalid
from workflows.loops import attempts_of, by_workflow, isolating, with_workflows, writing
from workflows.models import Attempt, AttemptState, Input, JobCount, LostAttempt, Problem, Progress, Stray
from workflows.models.choices import LIVE_ATTEMPT
from workflows.problems import causes
from workflows.scheduling import completion, limits
from workflows.state.states import Change, Failure
from workflows.workdir import cleanup, ledger, output_files, records, results

log = logging.getLogger(__name__)

# How long a network file system may take to show here what a compute node wrote.
OUTPUT_GRACE = timedelta(seconds=60)
# So few directories are left for a later pass, if this one has woken the loops that lead to the next job.
FEW_TO_REMOVE, CLEAN_UP_AFTER_SECONDS = 10, 0.3
# The fields of an attempt that collecting its outputs reads.
NEEDED = [
    *("login_id", "storage_id", "directory", "stdout_path", "stderr_path", "batch_id", "exit_code", "reaping_since"),
    *("root", "reopened", "number", "waive_missing_outputs", "waive_checks", "redirected", "removed_since_backup"),
    *("job__name", "job__image", "job__outputs", "job__check_command", "workflow_id"),
]


def run(ctx: PassContext) -> float | None:
    delay = _collect_outputs(ctx)
    removal = CLEAN_UP_AFTER_SECONDS if ctx.woken and _can_wait(ctx) else _remove_directories(ctx)
    return soonest(delay, removal, _remove_strays(ctx), _remove_copies(ctx))


def _can_wait(ctx: PassContext) -> bool:
    """Return whether only a few directories are to be removed, and their workflows' next jobs should start first."""
    goes_on = Exists(JobCount.objects.filter(workflow=OuterRef("workflow"), progress=Progress.PENDING))
    # Staged inputs and delivered outputs take room that the next job may need.
    has_files = Exists(Transfer.objects.filter(attempt_id=OuterRef("id")))
    due = _quiet(ctx).filter(cleanup_due=True).annotate(goes_on=goes_on, has_files=has_files)
    found = list(due.values_list("goes_on", "has_files")[:FEW_TO_REMOVE])
    return 0 < len(found) < FEW_TO_REMOVE and set(found) == {(True, False)}


def _quiet(ctx: PassContext) -> QuerySet[Attempt]:
    """Return the attempts whose batch jobs are confirmed gone and whose transfers have stopped."""
    return attempts_of(ctx).filter(~limits.has_unsettled_transfers("id")).exclude(may_be_running=True)


def _collect_outputs(ctx: PassContext) -> float | None:
    waiting = _quiet(ctx).filter(state=AttemptState.REAPING, outputs_queued=False)
    attempts = with_workflows(waiting.select_related("job").only(*NEEDED).order_by("reaping_since")[:CHUNK])
    if not attempts:
        return None
    serials.require_current(ctx.login)
    if _complete_removed(ctx, attempts):
        return 0
    delays = isolating(ctx, attempts, partial(_collect, ctx))
    return soonest(0 if len(attempts) - len(delays) == CHUNK else None, *delays)


def _complete_removed(ctx: PassContext, attempts: Sequence[Attempt]) -> bool:
    """Complete attempts blessed after a restore, which have nothing to collect. Return whether there were any."""
    removed = [each for each in attempts if each.removed_since_backup]
    with_results = results.kept([each.id for each in removed]) if removed else []
    # If there are no stored results, the plug-in must decide whether it can do without.
    ready = [each for each in removed if not plugins.of(each.workflow).takes_results or each.id in with_results]
    for workflow_id, group in by_workflow(ready):
        with writing(ctx, workflow_id) as change:
            ids = [each.id for each in group]
            outputs = Transfer.objects.filter(attempt_id__in=ids, direction=Transfer.Direction.OUTPUT)
            delete_rows(outputs.exclude(state=Transfer.State.DONE))
            completion.complete(change, change.attempts(ids, state=AttemptState.REAPING))
    return bool(ready)


def _collect(ctx: PassContext, attempts: Sequence[Attempt]) -> list[float]:
    """Queue the attempts' outputs. Return a delay for each attempt whose outputs are not all visible yet."""
    inputs = defaultdict(set)
    staged = Transfer.objects.filter(attempt_id__in=[each.id for each in attempts], direction=Transfer.Direction.INPUT)
    for attempt_id, name in staged.values_list("attempt_id", "local"):
        inputs[attempt_id].add(name)
    found = output_files.collect(ctx.login, attempts, inputs)
    # A directory that seems empty may have been removed after a restored backup, so check the root's serial.
    claims.foreign(ctx.login, (each.root for each in attempts if each.id in found and found[each.id].lagging))
    for _, group in by_workflow(each for each in attempts if each.id in found):
        plugins.of(group[0].workflow).collect_outputs(ctx.login, group, found)
    lacking = [each for each in attempts if each.id in found and found[each.id].is_explained_by_logs]
    logs = dict(records.read_log_tails(ctx.login, lacking))
    problems = {each.id: _problem(each, found[each.id], logs.get(each.id)) for each in attempts if each.id in found}
    delays = [0.0] * (len(attempts) - len(found))
    for workflow_id, group in by_workflow(each for each in attempts if each.id in found):
        with writing(ctx, workflow_id) as change:
            visible = []
            for attempt in change.matching(group, state=AttemptState.REAPING):
                since = attempt.reaping_since or change.now
                # A person who blessed or resumed the attempt has seen the directory, and may have changed it.
                if found[attempt.id].lagging and not attempt.reopened and change.now - since < OUTPUT_GRACE:
                    delays.append(patience(since, 0.2, 5))
                else:
                    visible.append(attempt)
            _queue_outputs(change, visible, found, problems)
    return delays


def _queue_outputs(
    change: Change,
    attempts: Sequence[Attempt],
    found: Mapping[int, output_files.FoundOutputs],
    failures: Mapping[int, Failure | None],
) -> None:
    problems = {each.id: problem for each in attempts if (problem := failures[each.id])}
    packed = {}
    for attempt in attempts if plugins.of(change.workflow).takes_results else ():
        try:
            packed[attempt.id] = results.pack(found[attempt.id].results)
        except Invalid as error:
            problems[attempt.id] = results.refusal(error)
    results.keep(packed)
    change.fail_each(problems)
    going = [attempt for attempt in attempts if attempt.id not in problems]
    ids = [attempt.id for attempt in going]
    files = replacement.with_replaceable(change, going, [file for id in ids for file in found[id].files])
    if plugins.of(change.workflow).ordered_by_files:
        reruns.note_found(change, going, {id: found[id].files for id in ids})
        files = conflicts.with_contested(change, files)
    queue.forget(Transfer.Direction.OUTPUT, ids)
    queue.enqueue(Transfer.Direction.OUTPUT, files)
    change.update_attempts({id: {"outputs_queued": True} for id in ids if found[id].files})
    completion.complete(change, change.attempts(id for id in ids if not found[id].files))


def _problem(attempt: Attempt, found: output_files.FoundOutputs, logs: records.LogTails | None) -> Failure | None:
    logs = logs or records.LogTails()
    if found.error:
        return Problem.SWIF_OUTPUT_FAIL.value, found.error
    if found.missing and not attempt.waive_missing_outputs:
        code, details = Problem.SWIF_MISSING_OUTPUT.value, f"Not made: {output_files.some_of(found.missing)}"
        # A script may fail and still exit with 0. Then its log says why the files are missing.
        logged_error = causes.telling_line(logs.stderr, logs.stdout, causes.Weight.ERROR)
        return code, details, causes.of_problem(code, logged_error or details)
    if problem := output_files.check_problem(attempt, found, logs.stderr):
        return problem
    sources: dict[str, str] = {}
    for file in found.files:
        if sources.setdefault(file.remote, file.local) != file.local:
            return Problem.SWIF_OUTPUT_FAIL.value, f"Two different outputs would both become {readable(file.remote)}"
    return None


def _remove_directories(ctx: PassContext) -> float | None:
    due = _quiet(ctx).filter(cleanup_due=True)
    rows = due.select_related("job").only("login_id", "directory", *ledger.NEEDED)
    if not (found := with_workflows(rows[:CHUNK])):
        return None
    attempts, errors = _remove(ctx.login, found)
    for workflow_id, group in by_workflow(attempts):
        with writing(ctx, workflow_id) as change:
            ids = [attempt.id for attempt in group]
            Attempt.objects.filter(id__in=ids).update(cleanup_due=False, cleaned=True)
            queue.unlink(change.workflow.owner_id, ids)
            if plugins.of(change.workflow).takes_results:
                results.forget(ids)
            for attempt in (each for each in group if each.id in errors):
                change.record(f"its directory was not removed: {errors[attempt.id]}", attempt.job_id, attempt.id)
            if change.workflow.deleted:
                change.wake(Loop.ANALYSIS)
    return 0 if len(found) == CHUNK or len(attempts) < len(found) else None


def _remove(login: Login, attempts: Sequence[Attempt], *, left: bool = False) -> tuple[list[Attempt], dict[int, str]]:
    """Record the first attempts' ends in the ledger, and remove their directories. Return them, and any errors."""
    foreign = claims.foreign(login, (each.root for each in attempts))
    calls, ours = ledger.calls_to_end(login, [each for each in attempts if each.root not in foreign], left=left)
    kept = [each for each in attempts if each.root in foreign]
    return ours + kept, cleanup.remove_directories(login, ours, calls) | {each.id: foreign[each.root] for each in kept}


def _remove_strays(ctx: PassContext) -> float | None:
    login, rows = ctx.login, Stray.objects.filter(login=ctx.login)
    if not (strays := list(rows.order_by("-attempt_id")[:CHUNK])):
        return None
    if strays[-1].attempt_id == NO_ATTEMPT and _lost_attempts_may_run(login):
        strays = [each for each in strays if each.attempt_id != NO_ATTEMPT]
    attempts = (
        Attempt.objects.select_related("job").prefetch_related("workflow").only("login_id", "directory", *ledger.NEEDED)
    )
    known, as_they_were = attempts.in_bulk([each.attempt_id for each in strays]), []
    for stray in (each for each in strays if each.attempt_id in known):
        as_they_were.append(attempt := copy(known[stray.attempt_id]))
        attempt.login_id, attempt.root, attempt.directory = login.id, stray.root, stray.directory
    for attempt_id, error in _remove(login, as_they_were, left=True)[1].items():
        log.warning("an earlier directory of attempt %s was not removed: %s", attempt_id, error)
    rest = [each for each in strays if each.attempt_id not in known]
    foreign = claims.foreign(login, (each.root for each in rest))
    for path, error in cleanup.remove_strays(login, [each for each in rest if each.root not in foreign]).items():
        log.warning("%s was not removed: %s", path, error)
    with ctx.write():
        rows.filter(id__in=[each.id for each in strays]).delete()
    return 0 if len(strays) == CHUNK else None


def _lost_attempts_may_run(login: Login) -> bool:
    """Return whether attempts from before a restore may still need inputs that the database has no rows for."""
    sent = Attempt.objects.filter(login=login, submitted_at__lt=Installation.get().ids_skipped_at, cleaned=False)
    unsettled = sent.filter(state__in=[*LIVE_ATTEMPT, AttemptState.PROBLEM], cleanup_due=False)
    return unsettled.exists() or LostAttempt.objects.filter(login=login, removed=False).exists()


def _remove_copies(ctx: PassContext) -> float | None:
    login = ctx.login
    flagged = StagedCopy.objects.filter(login=login, maybe_unused=True)
    if not (ids := list(flagged.values_list("id", flat=True)[:CHUNK])):
        return None
    copies = StagedCopy.objects.filter(id__in=ids)
    foreign = claims.foreign(login, copies.values_list("root", flat=True).distinct())
    pinned = Exists(Transfer.objects.filter(copy=OuterRef("id")))
    inputs = Input.objects.filter(source_key=OuterRef("file__source_key"), needed=True)
    needed = Exists(inputs.filter(job__workflow__owner=login.user))
    # A newer version of the source has been staged, so no job will ask for this copy again.
    newer = StagedCopy.objects.filter(login=login, file_id__gt=OuterRef("file_id"))
    outdated = Exists(newer.filter(file__source_key=OuterRef("file__source_key")))
    with queue.writing(ctx):
        unused = list(copies.filter(~pinned).filter(~needed | outdated | Q(state=StagedCopy.State.REMOVING)))
        unused_ids = [each.id for each in unused]
        copies.exclude(id__in=unused_ids).update(maybe_unused=False)
        StagedCopy.objects.filter(id__in=unused_ids).update(state=StagedCopy.State.REMOVING)
    if unused:
        ours = [each for each in unused if each.root not in foreign]
        for path, error in cleanup.remove_copies(login, ours).items():
            log.warning("%s was not removed: %s", path, error)
        with queue.writing(ctx):
            StagedCopy.objects.filter(id__in=unused_ids).delete()
            queue.offer_room()
    return 0 if len(ids) == CHUNK else None
