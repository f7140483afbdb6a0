"""The pool loop: follow one login's pilots, read its HTCondor queue, and rent and return nodes.

Every decision is committed before it is acted on, and the next pass acts on whatever it finds:

    requested               sbatch may have queued it; Slurm's queue is searched for the pilot's name
    returning               it is to be withdrawn if pending, or else drained, and cancelled if it lingers
    ended, still followed   its directory and its slots are to be removed

A query that fails raises SiteFault, which ends the pass before anything is decided.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from django.utils import timezone

from sites import batch
from sites.db.bulk import update_rows
from sites.errors import SiteFault
from sites.loops import message_log
from sites.loops.leases import SAFETY_NET_SECONDS, PassContext, patience
from sites.models import Loop
from sites.pools import htcondor, nodes, transitions, usage
from sites.pools.htcondor import Queue
from sites.pools.models import Pilot, Pool, Renter
from sites.pools.plan import Plan, Planner

State = Pilot.State

# Every submission wakes the loop, but it asks the batch systems no more often than this.
SHORTEST_GAP_SECONDS = 3.0
# A drained node that has had no job for this long is cancelled.
LINGER = timedelta(minutes=1)
# By then, the schedd has heard of every job that finished before its node went.
STRANDED_AFTER = timedelta(seconds=20)
MISFITS_PER_PASS = 20
MISFITS_KEPT = 5
# Deleting a pool or a class clears a pilot's foreign keys, so the loop stores only the other fields.
FIELDS = [field.name for field in Pilot._meta.fields if not field.is_relation and field.name not in ("id", "shape")]


def run(ctx: PassContext, has_jobs: Callable[[], bool]) -> float | None:
    """Run one pass. `has_jobs` says whether the login may have jobs in HTCondor's queue."""
    login = ctx.login
    pool = Pool.objects.filter(site_id=login.site_id).select_related("site", "slurm").first()
    followed = Pilot.objects.filter(followed=True, login=login).select_related("slurm_login__site", "slurm_login__user")
    if not (pilots := list(followed.order_by("id"))) and not pool:
        return None
    renter = Renter.objects.filter(login=login).first() or Renter()
    renter.login, renter.pool = login, pool
    if not pilots and renter.at_rest and not (has_jobs() or _stands_by(pool, ctx)):
        return None
    sites = [pool.site, pool.slurm] if pool else []
    interval = min([SAFETY_NET_SECONDS, *(site.poll_interval for site in sites if site.poll_interval)])
    gap = min(interval, SHORTEST_GAP_SECONDS if pilots else 1)
    if renter.looked_at and 0 < (left := gap - (timezone.now() - renter.looked_at).total_seconds()) <= gap:
        ctx.in_doubt = True
        return left

    live = [each for each in pilots if each.state != State.ENDED]
    _follow(ctx, renter, live, asks_slurm := nodes.may_poll(live))
    _clean_up(ctx, [each for each in pilots if each.state == State.ENDED])
    live = [each for each in pilots if each.state != State.ENDED]
    queue = htcondor.look(login) if pool or live else Queue()
    plan = _plan(ctx, renter, live, queue)
    _rent(ctx, plan.new, queue.owner)
    if asks_slurm:
        _give_back(ctx, [each for each in live if each.returning])
    nodes.keep([each for each in plan.to_keep if each.is_up], int(2 * interval) + 5)
    _clear_dead_nodes(ctx, live, queue)
    _report_misfits(ctx, renter, plan)

    if not (pilots or plan.new):
        return None if renter.at_rest else interval
    moments = (at for it in [*pilots, *plan.new] for at in (it.requested_at, it.started_at, it.drained_at, it.ended_at))
    return patience(max(filter(None, moments)), gap, interval)


def _stands_by(pool: Pool | None, ctx: PassContext) -> bool:
    return bool(pool and pool.stands_by_for(ctx.login) and pool.classes.filter(least__gt=0).exists())


def _locked(pool: Pool | None) -> Pool | None:
    return Pool.objects.select_for_update().filter(id=pool.id).first() if pool else None


def _store(pilots: Sequence[Pilot]) -> None:
    update_rows(Pilot, {each.id: {name: getattr(each, name) for name in FIELDS} for each in pilots})


def _follow(ctx: PassContext, renter: Renter, pilots: Sequence[Pilot], asks_slurm: bool) -> None:
    asked_at, asked_about = timezone.now(), pilots if asks_slurm else []
    reports = nodes.poll(asked_about)
    ended = [each for each in asked_about if transitions.has_ended(each, reports.get(each.name), asked_at)]
    words, now = nodes.last_words(ended), timezone.now()
    for pilot in pilots:
        if report := reports.get(pilot.name):
            transitions.apply_report(pilot, report, now)
    for pilot in ended:
        transitions.end(pilot, reports.get(pilot.name), words[pilot.name], now)
    with ctx.write():
        renter.pool = _locked(renter.pool)
        if renter.pool:
            usage.record(renter.pool, renter, [each for each in pilots if each.pool_id == renter.pool.id], now)
        renter.looked_at = now
        renter.save()
        _store(pilots)
    _report_failures(ended)


def _report_failures(pilots: Sequence[Pilot]) -> None:
    for pilot in (each for each in pilots if each.failure):
        text = f"a pilot of the class {pilot.class_name} failed: {pilot.failure}"
        message_log.post(message_log.Level.WARNING, Loop.POOL, text, login=pilot.login)


def _clean_up(ctx: PassContext, ended: Sequence[Pilot]) -> None:
    if gone := nodes.clean_up(ended):
        with ctx.write():
            cleared = Pilot.objects.filter(name__in=gone)
            # These pilots never reached Slurm, so there is nothing to keep of them.
            cleared.filter(batch_id="", failure="").delete()
            cleared.update(followed=False)


def _plan(ctx: PassContext, renter: Renter, pilots: Sequence[Pilot], queue: Queue) -> Plan:
    now = timezone.now()
    for pilot in pilots:
        if pilot.is_up:
            transitions.apply_queue(pilot, queue, now)
    running = [size for sizes in queue.running.values() for size in sizes]
    renter.running_jobs, renter.running_cores = len(running), sum(size.cores for size in running)
    renter.waiting_jobs = queue.waiting.total()
    renter.waiting_cores = sum(need.size.cores * jobs for need, jobs in queue.waiting.items())
    with ctx.write():
        renter.pool = _locked(renter.pool)
        if renter.pool:
            plan = Planner(renter.pool, renter, pilots, queue, now).make()
        else:
            plan, renter.claims, renter.reason = Plan(), {}, ""
            for pilot in pilots:
                pilot.give_back("its pool was removed")
        renter.save()
        _store(pilots)
        for pilot in plan.new:
            pilot.save()
    return plan


def _rent(ctx: PassContext, pilots: Sequence[Pilot], owner: str) -> None:
    if not pilots:
        return
    try:
        nodes.prepare(pilots, owner, htcondor.fetch_token(ctx.login, max(each.wall_secs for each in pilots)))
    except SiteFault as fault:
        answers: dict[str, batch.Answer] = {each.name: batch.Deferred(str(fault)) for each in pilots}
    else:
        # The time-out for a lost reply starts now. A worker that has lost its lease meanwhile submits nothing.
        with ctx.write():
            now = timezone.now()
            for pilot in pilots:
                pilot.requested_at = now
            _store(pilots)
        answers = nodes.submit(pilots)
    with ctx.write():
        for pilot in pilots:
            transitions.apply_answer(pilot, answers[pilot.name], timezone.now())
        _store(pilots)
    _report_failures(pilots)
    for answer in answers.values():
        if isinstance(answer, batch.Deferred) and answer.reason and not answer.queue_only:
            raise SiteFault(answer.reason)


def _give_back(ctx: PassContext, pilots: Sequence[Pilot]) -> None:
    now = timezone.now()
    nodes.withdraw([each for each in pilots if each.state == State.PENDING])
    nodes.cancel([each for each in pilots if _lingers(each, now)])
    if drained := nodes.drain([each for each in pilots if each.is_up and not each.drained_at]):
        with ctx.write():
            for pilot in drained:
                pilot.drained_at = now
            _store(drained)


def _lingers(pilot: Pilot, now: datetime) -> bool:
    return bool(pilot.drained_at and now - max(pilot.drained_at, pilot.needed_at) > LINGER)


def _clear_dead_nodes(ctx: PassContext, live: Sequence[Pilot], queue: Queue) -> None:
    alive = {each.name for each in live}
    htcondor.clear_slots(ctx.login, queue.workers.keys() - alive)
    if elsewhere := queue.running.keys() - alive:
        dead = Pilot.objects.filter(name__in=elsewhere, ended_at__lt=timezone.now() - STRANDED_AFTER)
        for name in dead.values_list("name", flat=True):
            htcondor.evict(ctx.login, name)


def _report_misfits(ctx: PassContext, renter: Renter, plan: Plan) -> None:
    misfits = list(plan.misfits.items())[:MISFITS_PER_PASS]
    if held := [(jobs, reason) for need, (jobs, reason) in misfits if htcondor.hold(ctx.login, need, reason)]:
        news = [{"at": timezone.now().timestamp(), "jobs": jobs, "reason": reason} for jobs, reason in held]
        with ctx.write():
            Renter.objects.filter(login=ctx.login).update(misfits=[*news, *renter.misfits][:MISFITS_KEPT])
