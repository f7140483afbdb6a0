"""The dispatch loop: make attempts' directories, and submit them.

Each step is committed before its side effect, so that a crash anywhere leaves a state that says what to do:

    may_be_running                 its directory may be in the making; nothing was submitted
    may_be_running, submitted_at   it may have been submitted; the polling loop looks for its name
    batch_id                       it was submitted

An attempt for a bundle is not submitted. It is committed as dispatched, and then given a ticket. See loops/bundle/.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial

from django.db.models import QuerySet
from django.utils import timezone

from sites import batch
from sites.containers import pulls
from sites.containers.names import parse
from sites.db.bulk import update_rows
from sites.db.chunks import CHUNK
from sites.db.planner import unindexed
from sites.errors import SiteFault
from sites.limits import holds, submit_limits
from sites.loops.leases import SAFETY_NET_SECONDS, PassContext, soonest, until, wake
from sites.models import Installation, Loop, Storage
from sites.pools.models import Pool
from sites.storage import serials
from sites.storage.claims import claim, unusable
from transfers import queue
from transfers.models import StagedCopy, Transfer
from workflows import plugins
from workflows.bundles import files, following, plan
from workflows.loops import attempts_of, by_batch_system, by_workflow, full_disks, isolating, with_workflows, writing
from workflows.models import Attempt, AttemptState, Problem, Workflow
from workflows.models.choices import IN_BATCH_SYSTEM
from workflows.recovery import adoption
from workflows.recovery.catch_up import catch_up, exclude_unconfirmed
from workflows.scheduling.limits import batch_jobs_allowed
from workflows.scheduling.new_attempts import await_images
from workflows.state import summaries
from workflows.state.states import Change
from workflows.workdir import setup

NOT_SUBMITTED = {
    "may_be_running": False,
    "submitted_at": None,
    "cancel_requested": False,
    "urgent_since": None,
    "bundle_queue": "",
}
# The queue of the attempts for bundles, which no submit limit holds back.
FOR_A_BUNDLE = "a bundle"
# If no reply to a submission is recorded by then, the worker may have died.
EXPECT_REPLY_WITHIN = timedelta(seconds=3)
REPLY_TIME_PER_JOB = timedelta(seconds=0.1)
# How long the polling loop has to find a submission whose reply was lost, before the login is blocked.
LOOKUP_TIME = timedelta(seconds=5)
# A queue that has refused a job is offered only this many at once, since each needs its directory made first.
OFFERED_AFTER_A_REFUSAL = 10
# How often to check on the owner's other logins, while attempts wait for them to catch up after a restore.
LOOK_AT_OTHER_LOGINS_SECONDS = 3.0


def run(ctx: PassContext) -> float | None:
    standing = serials.standing(ctx.login)
    if standing.behind or standing.serial.awaited_since or (standing.doubt and _ready(ctx).exists()):
        catch_up(ctx.login, ctx.write)
        return 0
    try:
        return _dispatch(ctx, standing.installation)
    except serials.Behind:
        return 0


def _dispatch(ctx: PassContext, installation: Installation) -> float | None:
    without_ids = attempts_of(ctx).filter(may_be_running=True, batch_id="").exclude(following.WAITING)
    if unanswered := list(without_ids.defer("command")):
        _release_unsent(ctx)
        wake(Loop.POLLING, ctx.login.id)
    # After a submission timed out, submit nothing more until its outcome is known.
    if lost := next((each for each in unanswered if each.batch_reason and each.submitted_at), None):
        if lost.urgent_since and (age := timezone.now() - lost.urgent_since) < LOOKUP_TIME:
            return max(min(age, LOOKUP_TIME - age).total_seconds(), 0.1)
        raise SiteFault(f"{lost.batch_reason}; looking for {lost.batch_name} before submitting more")
    if hold := holds.in_force().filter(site_id=ctx.login.site_id).first():
        # A hold may be weeks long, and the loop must still be seen to run.
        return min(until(hold.ends_at) or SAFETY_NET_SECONDS, SAFETY_NET_SECONDS)
    most = batch.load_batch_system(ctx.login.site.batch).submitted_together
    limits = list(ctx.login.submit_limits.all())
    if limits and _name_queues(ctx):
        return 0
    closed = [each for each in limits if each.retry_at > timezone.now()]
    next_try = soonest(*(until(each.retry_at) for each in closed), put_off := full_disks.next_try(ctx.login))
    ready = _ready(ctx).exclude(queue__in=[each.queue for each in closed])
    ready, some_wait = exclude_unconfirmed(ctx.login, ready, installation)
    next_try = soonest(next_try, LOOK_AT_OTHER_LOGINS_SECONDS if some_wait else None)
    chosen, is_full = _next_attempts(ctx, most, ready)
    if not chosen:
        if len(closed) < len(limits):
            with ctx.write():
                ctx.login.submit_limits.exclude(id__in=[each.id for each in closed]).delete()
        return next_try
    has_more = is_full or bool(limits) or put_off is not None
    chosen = _cap_limited_queues(chosen, {each.queue for each in limits})
    if _adopt_lost(ctx, chosen):
        return 0
    if len(with_room := isolating(ctx, chosen, partial(full_disks.with_room, ctx))) < len(chosen):
        chosen, has_more = with_room, True
    if not chosen:
        return 0
    if reasons := unusable(ctx.login, (each.storage for each in chosen)):
        _fail_unusable(ctx, [each for each in chosen if each.storage_id in reasons], reasons)
        return 0
    if _send_back_for_images(ctx, chosen):
        return 0
    unlike = {(attempt.workflow_id, attempt.storage_id, attempt.root): attempt for attempt in chosen}.values()
    claim(ctx.login, *(each for attempt in unlike for each in setup.own_directories(attempt, ctx.login)))
    try:
        attempts = isolating(ctx, _claim(ctx, chosen), partial(_prepare, ctx))
    except SiteFault:
        _release_unsent(ctx)
        raise
    bundled = [each for each in attempts if each.bundle_queue]
    alone = [each for each in attempts if not each.bundle_queue]
    files.put_tickets(ctx.login, bundled)
    accepted = len(bundled) + (_submit(ctx, alone) if alone else 0)
    if accepted and Pool.objects.filter(site_id=ctx.login.site_id).exists():
        wake(Loop.POOL, ctx.login.id)
    return 0 if has_more or accepted < len(chosen) else next_try if some_wait else None


def _release_unsent(ctx: PassContext) -> None:
    unsent = attempts_of(ctx).filter(may_be_running=True, submitted_at=None).only("id", "workflow_id")
    for workflow_id, attempts in by_workflow(unsent):
        with writing(ctx, workflow_id) as change:
            change.update_attempts({attempt.id: NOT_SUBMITTED for attempt in attempts})


def _ready(ctx: PassContext) -> QuerySet[Attempt]:
    ready = attempts_of(ctx).filter(unindexed(may_be_running=False), state=AttemptState.READY)
    return ready.exclude(put_off_until__gt=timezone.now())


def _name_queues(ctx: PassContext) -> bool:
    """Store the attempts' queues, so that queries can apply submit limits. Return whether more may be left."""
    rows = _ready(ctx).filter(queue="").only(*Attempt.QUEUE_FIELDS, *plan.FIELDS)
    unnamed, planner = with_workflows(rows[:CHUNK]), plan.Planner(ctx.login.site)
    for workflow_id, group in by_workflow(unnamed):
        with writing(ctx, workflow_id) as change:
            still_here = change.matching(group, login_id=ctx.login.id)
            names = {each.id: FOR_A_BUNDLE if planner.of(each) else each.queue_name() for each in still_here}
            update_rows(Attempt, {id: {"queue": name} for id, name in names.items()})
            change.wake(Loop.ANALYSIS)
            change.free_slots([ctx.login.site_id])
    return len(unnamed) == CHUNK


def _cap_limited_queues(attempts: Sequence[Attempt], limited: Collection[str]) -> list[Attempt]:
    counts: Counter[str] = Counter()
    kept = []
    for attempt in attempts:
        counts[attempt.queue] += 1
        if attempt.queue not in limited or counts[attempt.queue] <= OFFERED_AFTER_A_REFUSAL:
            kept.append(attempt)
    return kept


def _next_attempts(ctx: PassContext, most: int, ready: QuerySet[Attempt]) -> tuple[list[Attempt], bool]:
    """Return up to `most` attempts, each with its `bundle_queue` set, and whether that limit was reached."""
    site, allowed = ctx.login.site, batch_jobs_allowed(ctx.login)
    workflow_ids = set(ready.values_list("workflow_id", flat=True).distinct())
    workflows = list(Workflow.objects.filter(id__in=workflow_ids, suspended=False))
    counts = summaries.count_all(workflow.id for workflow in workflows)
    ranked: list[tuple[float, int]] = []
    for workflow in workflows:
        submitted = counts[workflow.id].total(IN_BATCH_SYSTEM)
        # Attempts that were resumed, or started under a higher limit, can outnumber the limit.
        wanted = min(most, workflow.max_concurrent - submitted, most if plan.length_of(workflow, site) else allowed)
        ids = ready.filter(workflow=workflow).order_by("id").values_list("id", flat=True)[: max(int(wanted), 0)]
        # Each slot goes to the workflow with the fewest for its weight, so that a large one starves no small one.
        ranked += [(number / workflow.weight, attempt_id) for number, attempt_id in enumerate(ids, submitted + 1)]
    first = [attempt_id for _, attempt_id in sorted(ranked)[:most]]
    attempts = {each.id: each for each in with_workflows(Attempt.objects.select_related("job").filter(id__in=first))}
    storages = Storage.objects.in_bulk({each.storage_id for each in attempts.values()})
    planner, cut_short, chosen = plan.Planner(site), plan.cut_short(attempts.values()), []
    for attempt in map(attempts.__getitem__, first):
        attempt.storage = storages[attempt.storage_id]
        own = None if attempt.job_id in cut_short else planner.of(attempt)
        attempt.bundle_queue = own.queue if own else ""
        if own or (allowed := allowed - 1) >= 0:
            chosen.append(attempt)
    return chosen, len(first) == most


def _still_wanted(change: Change, attempts: Sequence[Attempt]) -> list[Attempt]:
    return [] if change.workflow.suspended else change.matching(attempts, state=AttemptState.READY)


def _adopt_lost(ctx: PassContext, attempts: Sequence[Attempt]) -> bool:
    """Adopt the attempts that these jobs had after a restored backup. Return whether there were any."""
    workflow_ids, found = adoption.with_lost_attempts(attempts), False
    for workflow_id, group in by_workflow(each for each in attempts if each.workflow_id in workflow_ids):
        with writing(ctx, workflow_id) as change:
            found |= adoption.adopt_ready(change, group)
    return found


def _fail_unusable(ctx: PassContext, attempts: Sequence[Attempt], reasons: dict[int, str]) -> None:
    for workflow_id, group in by_workflow(attempts):
        with writing(ctx, workflow_id) as change:
            wanted = _still_wanted(change, group)
            change.fail_each({each.id: (Problem.SITE_PREP_FAIL.value, reasons[each.storage_id]) for each in wanted})


def _send_back_for_images(ctx: PassContext, attempts: Sequence[Attempt]) -> bool:
    """Send back the attempts whose images are gone, as after a purge. Return whether there were any."""
    absent = pulls.absent(ctx.login, {each.job.image for each in attempts} - {""})
    for workflow_id, group in by_workflow(each for each in attempts if each.job.image in absent):
        with writing(ctx, workflow_id) as change:
            await_images(change, _still_wanted(change, group))
    return bool(absent)


def _claim(ctx: PassContext, attempts: Sequence[Attempt]) -> list[Attempt]:
    claimed = []
    for workflow_id, group in by_workflow(attempts):
        with writing(ctx, workflow_id) as change:
            facts: dict[int, dict[str, object]] = {}
            for attempt in _still_wanted(change, group):
                paths = {} if attempt.directory else setup.paths(attempt, ctx.login)
                vars(attempt).update(paths, queue=FOR_A_BUNDLE if attempt.bundle_queue else attempt.queue_name())
                if attempt.bundle_queue:
                    paths |= setup.separate_logs(attempt)
                queues = {"queue": attempt.queue, "bundle_queue": attempt.bundle_queue}
                facts[attempt.id] = {**paths, **queues, "may_be_running": True, "batch_reason": ""}
                claimed.append(attempt)
            change.update_attempts(facts)
    return claimed


def _prepare(ctx: PassContext, attempts: Sequence[Attempt]) -> list[Attempt]:
    """Make the directories, and commit the intent to submit those attempts that are still wanted."""
    links: dict[int, dict[str, StagedCopy]] = defaultdict(dict)
    inputs = Transfer.objects.filter(attempt_id__in=[each.id for each in attempts], direction=Transfer.Direction.INPUT)
    # This database has staged nothing for an attempt from a ledger.
    never_staged = set()
    for transfer in inputs.select_related("copy"):
        if transfer.copy and transfer.state != Transfer.State.CANCELLED:
            links[transfer.attempt_id][transfer.local] = transfer.copy
        else:
            never_staged.add(transfer.attempt_id)
    launches: dict[int, plugins.Launch] = {}
    for _, group in by_workflow(attempts):
        launches |= plugins.of(group[0].workflow).prepare_launches(group)
    digests = pulls.digests(ctx.login, {each.job.image for each in attempts} - {""})
    postponed = {id for id, launch in launches.items() if launch.postponed}
    prepared = setup.prepare(ctx.login, [each for each in attempts if each.id not in postponed], links, launches)
    to_submit = []
    allowance = EXPECT_REPLY_WITHIN + REPLY_TIME_PER_JOB * (len(attempts) - 1)
    for workflow_id, group in by_workflow(attempts):
        with writing(ctx, workflow_id) as change:
            wanted = {each.id: each for each in _still_wanted(change, group) if each.id not in prepared.no_room}
            failed = {id: (Problem.SITE_PREP_FAIL.value, prepared.errors[id]) for id in wanted if id in prepared.errors}
            lacking = never_staged | {id for id in wanted if not prepared.lost.isdisjoint(links[id].values())}
            unstaged = [id for id in wanted if id not in failed and id in lacking]
            going = wanted.keys() - failed.keys() - set(unstaged) - postponed
            intent = {"submitted_at": change.now, "urgent_since": change.now + allowance}
            facts = {each.id: intent | _image_fields(ctx, each, digests) for each in group if each.id in going}
            bundled = [each.id for each in group if each.id in going and each.bundle_queue]
            facts |= {id: facts[id] | {"urgent_since": None, "batch_state": batch.PENDING} for id in bundled}
            change.update_attempts({each.id: facts.get(each.id, NOT_SUBMITTED) for each in group})
            if bundled:
                change.move_attempts(change.attempts(bundled), AttemptState.DISPATCHED, "to wait for a bundle")
                change.wake(Loop.BUNDLE, ctx.login.id)
            change.fail_each(failed)
            full_disks.put_off(change, ctx.login, group, prepared.no_room)
            if unstaged:
                change.move_attempts(change.attempts(unstaged), AttemptState.PREPARING, "a staged input was lost")
                queue.mark_lost(change.workflow.owner_id, prepared.lost)
                queue.restage(change.workflow.owner_id, unstaged)
            to_submit += [attempt for attempt in group if attempt.id in going]
    return to_submit


def _image_fields(ctx: PassContext, attempt: Attempt, digests: dict[str, str]) -> dict[str, object]:
    if (image := attempt.job.image) and ctx.login.site.has_containers:
        return {"ran_in": parse(image).uri or image, "image_digest": digests.get(image, "")}
    return {"ran_in": Attempt.HOST, "image_digest": ""} if image or attempt.paperwork else {}


def _submit(ctx: PassContext, attempts: Sequence[Attempt]) -> int:
    """Submit the attempts, record the answers, and return how many were accepted."""
    answers: dict[str, batch.Answer] = {}
    for system, group in by_batch_system(ctx.login, attempts):
        # After an error each is submitted alone. If that makes a second batch job, the wrapper lets only one run.
        answers |= dict(isolating(ctx, group, partial(_submit_group, system)))
    attempts = [attempt for attempt in attempts if attempt.batch_name in answers]
    for workflow_id, group in by_workflow(attempts):
        with writing(ctx, workflow_id) as change:
            # The polling loop may have found some of the batch jobs first.
            _record(change, {each.id: answers[each.batch_name] for each in change.matching(group, batch_id="")})
    accepted = [each.queue for each in attempts if isinstance(answers[each.batch_name], batch.Accepted)]
    ctx.progressed = bool(accepted)
    deferred = [(each, reply) for each in attempts if isinstance(reply := answers[each.batch_name], batch.Deferred)]
    refused = {attempt.queue: answer.reason for attempt, answer in deferred if answer.queue_only}
    if refused or ctx.login.submit_limits.exists():
        with ctx.write():
            submit_limits.note_answers(ctx.login, accepted, refused)
    if reason := next((answer.reason for _, answer in deferred if answer.reason and not answer.queue_only), ""):
        raise SiteFault(reason)
    return len(accepted)


def _submit_group(system: batch.BatchSystem, attempts: Sequence[Attempt]) -> list[tuple[str, batch.Answer]]:
    return list(system.submit([setup.batch_request(attempt) for attempt in attempts]).items())


def _record(change: Change, answers: dict[int, batch.Answer]) -> None:
    facts: dict[int, Mapping[str, object]] = {}
    refusals = {}
    attempts = change.attempts(answers)
    for attempt in attempts:
        match answers[attempt.id]:
            case batch.Accepted(batch_id):
                facts[attempt.id] = {
                    "batch_id": batch_id,
                    "batch_state": batch.PENDING,
                    "may_be_running": True,
                    "submitted_at": change.now,
                    "cancel_requested": attempt.state != AttemptState.READY,
                    "urgent_since": change.now if attempt.cancel_requested else None,
                }
                change.wake(Loop.POLLING, attempt.login_id)
            case batch.Unknown(reason):
                facts[attempt.id] = {"batch_reason": reason, "urgent_since": change.now}
                change.record(f"no clear reply to its submission: {reason}", attempt.job_id, attempt.id)
                change.wake(Loop.POLLING, attempt.login_id)
            case batch.Refused(reason):
                facts[attempt.id] = NOT_SUBMITTED
                refusals[attempt.id] = (Problem.SITE_LAUNCH_FAIL.value, reason)
            case batch.Deferred():
                facts[attempt.id] = NOT_SUBMITTED
    change.update_attempts(facts)
    accepted = [each for each in attempts if isinstance(answers[each.id], batch.Accepted)]
    change.move_attempts([each for each in accepted if each.state == AttemptState.READY], AttemptState.DISPATCHED)
    change.fail_each(refusals, state=AttemptState.READY)
