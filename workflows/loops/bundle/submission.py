"""Submits the bundles that queues lack, and records the answers."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import timedelta

from django.db.models import Min
from django.utils import timezone

from sites import batch
from sites.batch.slurm.replies import TOO_LONG
from sites.db.bulk import update_rows
from sites.db.chunks import CHUNK, grouped
from sites.db.planner import in_id_order
from sites.errors import SiteFault
from sites.limits import holds
from sites.loops.leases import LONGEST_BLOCK_SECONDS, PassContext, wake
from sites.models import Login, Loop, slug
from workflows.bundles import files, plan, states, supply
from workflows.bundles.states import S
from workflows.loops.bundle.waiting import Waiting, Withdrawal
from workflows.models import Attempt, Bundle
from workflows.scheduling.limits import batch_jobs_allowed

PACE_OVER = timedelta(seconds=3)


def submit_lacking(
    ctx: PassContext,
    bundles: list[Bundle],
    queues: Mapping[str, Sequence[Waiting]],
    examples: Mapping[str, tuple[plan.Plan, Attempt]],
) -> dict[int, Withdrawal]:
    """Submit the bundles that the queues lack, and add them to `bundles`. Return the attempts that were refused."""
    login, by_queue = ctx.login, grouped((each.queue, each) for each in bundles)
    # With few places, each queue gets one before any gets a second.
    ranked = [
        (rank, waiting[0].id, queue) for queue, waiting in queues.items() for rank in _lacking(waiting, by_queue[queue])
    ]
    if not ranked or holds.in_force().filter(site_id=login.site_id).exists():
        return {}
    system, plans = login.batch_system(), _shortened(login, {queue: examples[queue][0] for *_, queue in ranked})
    if unfit := [queue for queue, own in plans.items() if own is None]:
        reason = "Slurm allows no bundle that is long enough for it, so it is submitted alone"
        return {each.id: Withdrawal(reason, counts=plan.ALONE_AFTER) for queue in unfit for each in queues[queue]}
    examples = {queue: (own, examples[queue][1]) for queue, own in plans.items() if own}
    if not (chosen := sorted(ranked)[: int(min(system.submitted_together, batch_jobs_allowed(login)))]):
        return {}
    with ctx.write():
        new = [_new_bundle(*examples[queue]) for *_, queue in chosen]
        wake(Loop.POLLING, login.id)
    bundles += new
    try:
        errors = files.write_bundles(login, {each: plan.script(examples[each.queue][0], each) for each in new})
    except SiteFault:
        with ctx.write():
            states.move(new, S.ENDED)
        raise
    answers: dict[str, batch.Answer] = {name: batch.Deferred(error) for name, error in errors.items()}
    answers |= system.submit([plan.request(*examples[each.queue], each) for each in new if each.name not in errors])
    with ctx.write():
        refused = _record(new, answers, by_queue)
    return {each.id: Withdrawal(reason, is_refusal=True) for queue, reason in refused.items() for each in queues[queue]}


def _lacking(waiting: Sequence[Waiting], bundles: Sequence[Bundle]) -> range:
    """Return a number for each bundle that the queue lacks, counting on from those that it has."""
    now, counts = timezone.now(), grouped((each.state, each) for each in bundles)
    queued, running = len(counts[S.QUEUED]), len(counts[S.RUNNING])
    # A bundle that has ended frees a place under a submit limit.
    is_deferred = any(each.retry_at and each.retry_at > now for each in counts[S.DEFERRED])
    if is_deferred and not any(each.batch_id for each in counts[S.ENDED]):
        return range(0)
    # After a submission timed out, submit nothing more until its outcome is known.
    if any(not each.batch_id for each in counts[S.QUEUED]):
        return range(0)
    waits = [(now - each.submitted_at).total_seconds() for each in waiting]
    if (more := supply.more_bundles(waits, queued, running)) and running:
        more = supply.more_bundles(waits, queued, running, _started_per_second(waiting[0]))
    return range(queued + running, queued + running + more)


def _started_per_second(oldest: Waiting) -> float:
    """Estimate the queue's pace from the attempts just before the oldest that waits, since they start in order."""
    before = in_id_order(Attempt.objects.filter(workflow_id=oldest.workflow_id, id__lt=oldest.id)).reverse()
    rows = before.values_list("bundle_queue", "started_at", "may_be_running")[:CHUNK]
    since = timezone.now() - PACE_OVER
    # One that is under way with no start on record has only just been taken.
    recent = [queue for queue, started_at, is_live in rows if (started_at > since if started_at else is_live)]
    return recent.count(oldest.bundle_queue) / PACE_OVER.total_seconds()


def _shortened(login: Login, plans: Mapping[str, plan.Plan]) -> dict[str, plan.Plan | None]:
    rows = Bundle.objects.filter(login=login, queue__in=list(plans), too_long=True)
    too_long = dict(rows.values_list("queue").annotate(Min("time_secs")))
    return {queue: plan.shortened(own, too_long.get(queue)) for queue, own in plans.items()}


def _new_bundle(own: plan.Plan, attempt: Attempt) -> Bundle:
    return Bundle.objects.create(
        login_id=attempt.login_id,
        workflow_id=attempt.workflow_id,
        queue=attempt.bundle_queue,
        partition=attempt.partition,
        root=attempt.root,
        time_secs=own.length if own.time_secs else None,
        name=f"{slug(attempt.workflow.name)}.bundle-{secrets.token_hex(8)}",
    )


def _record(
    new: Sequence[Bundle], answers: Mapping[str, batch.Answer], earlier: Mapping[str, Sequence[Bundle]]
) -> dict[str, str]:
    """Record the answers. Return by queue why the batch system will never take its bundles."""
    now, facts, refused = timezone.now(), dict[int, dict[str, object]](), {}
    for queue, group in grouped((each.queue, each) for each in new).items():
        deferred = [each for each in earlier[queue] if each.state == S.DEFERRED]
        deferrals = max((each.deferrals for each in deferred), default=0) + 1
        has_others = any(each.state in (S.QUEUED, S.RUNNING) for each in earlier[queue])
        states.move(deferred, S.ENDED)
        for bundle in group:
            match answer := answers[bundle.name]:
                case batch.Accepted(batch_id):
                    facts[bundle.id], has_others = {"batch_id": batch_id}, True
                case batch.Unknown(reason):
                    facts[bundle.id] = {"batch_reason": reason, "urgent_since": now}
                case batch.Refused(reason) if bundle.time_secs and TOO_LONG.search(reason):
                    states.move([bundle], S.ENDED, too_long=True)
                case batch.Refused(reason) if not has_others:
                    refused[queue] = reason
                    states.move([bundle], S.ENDED)
                case _ if answer.reason:
                    retry_at = now + timedelta(seconds=min(2 ** min(deferrals, 10), LONGEST_BLOCK_SECONDS))
                    states.move(
                        [bundle], S.DEFERRED, batch_reason=answer.reason, deferrals=deferrals, retry_at=retry_at
                    )
                case _:
                    states.move([bundle], S.ENDED)
    update_rows(Bundle, facts)
    return refused
