"""The WDL loop, which takes each of a login's runs one step further.

It is separate from analysis because it waits for the evaluator and for the user's files.
"""

import logging
from datetime import timedelta

from django.db import Error as DatabaseError
from django.db.models import F, Min, Q, QuerySet
from django.utils import timezone

from sites.db import sqlite_write_lock
from sites.errors import SiteFault
from sites.loops.leases import LeaseLost, PassContext, soonest, until
from workflows.errors import NotFound
from workflows.loops import writing
from workflows.wdl.cache import call_cache, checksums
from workflows.wdl.expansion import Expansion
from workflows.wdl.files import final_outputs, store
from workflows.wdl.graph.scopes import State
from workflows.wdl.models import Call, Run, Scope

log = logging.getLogger(__name__)

RUNS_PER_PASS = 10
RETRY_AFTER = timedelta(seconds=10)
HASHING_SECONDS = 0.5
# The analysis loop ends this pause early when it has finished the rollback.
ROLLBACK_PAUSE = timedelta(seconds=1)


def run(ctx: PassContext) -> float | None:
    due = Run.objects.filter(login=ctx.login, due=True, workflow__listed=True)
    ready = due.filter(Q(retry_at=None) | Q(retry_at__lte=timezone.now())).order_by(F("retry_at").asc(nulls_first=True))
    for run_id in list(ready.values_list("id", flat=True)[:RUNS_PER_PASS]):
        _work_on(ctx, run_id)
    waiting = due.aggregate(first=Min("retry_at"))["first"]
    return soonest(0 if ready.exists() else until(waiting), store.clean(ctx))


def _work_on(ctx: PassContext, run_id: int) -> None:
    runs = Run.objects.select_related("workflow", "site").slim()
    if (run := runs.filter(id=run_id).first()) is None:
        return
    run.login, fault, pause = ctx.login, "", timedelta()
    try:
        pause = _steps(ctx, run)
    except (LeaseLost, DatabaseError):
        raise
    except NotFound:
        return
    # One run's trouble, such as a site that is down, must not hold up the user's others.
    except SiteFault as error:
        fault, pause = str(error), RETRY_AFTER
    except Exception as error:
        log.exception("%s failed on run %s", ctx.lease, run.id)
        fault, pause = f"{type(error).__name__}: {error}", RETRY_AFTER
    with writing(ctx, run.workflow_id) as change:
        if fault and fault != run.fault:
            change.record(f"{run} cannot go on for now: {fault}")
        row = Run.objects.filter(id=run.id)
        due = outstanding(row, suspended=change.workflow.suspended) or row.exclude(delivery_error="").exists()
        # A rollback that came meanwhile has left work to do at once.
        pause = pause if not pause or row.filter(revision=run.revision).exists() else timedelta()
        # Ordering by retry_at also makes the runs take turns.
        row.update(fault=fault, due=due, retry_at=change.now + pause if due else None)


def _steps(ctx: PassContext, run: Run) -> timedelta:
    if run.undos.exists():
        return ROLLBACK_PAUSE
    if run.ended_at and not run.finished_at:
        return final_outputs.step(ctx, run)
    if worked := run.calls.filter(state=State.ENDED).exists():
        _commit(ctx, run, call_cache.Entries(run))
    if not run.halted and _can_expand([run.id]):
        (expansion := Expansion(run)).resume()
        expansion.expand()
        if not run.workflow.suspended:
            call_cache.mark_misses(ctx, run, expansion.files, expansion.evaluated)
        expansion.mark_ahead(ctx)
        _commit(ctx, run, expansion)
        worked = True
    if run.workflow.suspended:
        return timedelta()
    hashing = run.calls.filter(state=State.HASHING)
    if hashing.exists() and not checksums.follow(ctx):
        with writing(ctx, run.workflow_id):
            hashing.update(state=State.LOOKING)
    if run.calls.filter(state=State.LOOKING).exists():
        _commit(ctx, run, call_cache.Lookup(ctx, run))
        worked = True
    return timedelta(seconds=0 if worked else HASHING_SECONDS)


def _commit(ctx: PassContext, run: Run, step: Expansion | call_cache.Lookup | call_cache.Entries) -> None:
    with writing(ctx, run.workflow_id) as change:
        if not change.workflow.deleted and Run.objects.filter(id=run.id, revision=run.revision).exists():
            step.commit(change)
            sqlite_write_lock.give_way_after()


def _can_expand(run_ids: list[int]) -> bool:
    recorded = Call.objects.filter(run_id__in=run_ids, state=State.RECORDED)
    return recorded.exists() or Scope.objects.filter(run_id__in=run_ids, due=True).exists()


def outstanding(runs: QuerySet[Run], *, suspended: bool) -> bool:
    halted = dict(runs.values_list("id", "halted"))
    states = [State.ENDED, *([] if suspended else [State.LOOKING, State.HASHING])]
    calls = Call.objects.filter(run_id__in=list(halted), state__in=states)
    errors = runs.filter(ended_at__isnull=False, finished_at=None).values_list("delivery_error", flat=True)
    going = [id for id in halted if not halted[id]]
    return calls.exists() or _can_expand(going) or not all(map(final_outputs.needs_person, errors))
