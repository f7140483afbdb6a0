"""The image loop: pull the container images that preparing attempts need at their site.

An attempt requests its inputs only afterwards, so that it takes no space under a quota during a pull.
"""

from collections.abc import Sequence

from sites.containers import pulls
from sites.containers.pulls import Standing, State
from sites.db.chunks import chunks, grouped
from sites.errors import SiteFault
from sites.loops.leases import PassContext, patience
from workflows.loops import attempts_of, by_workflow, writing
from workflows.models import Attempt, AttemptState, Problem
from workflows.scheduling.new_attempts import ask_for_inputs

SHORTEST_PAUSE, LONGEST_PAUSE = 0.2, 10.0


def run(ctx: PassContext) -> float | None:
    rows = attempts_of(ctx).filter(state=AttemptState.PREPARING).exclude(awaited_image="")
    rows = rows.only("workflow_id", "awaited_image", "pulling", "batch_name", "created_at").order_by("id")
    waiting = grouped((each.awaited_image, each) for each in rows)
    standings = pulls.fetch(ctx.login, {name: attempts[0].batch_name for name, attempts in waiting.items()})
    pauses = []
    for name, standing in standings.items():
        if standing.lets_jobs_start or standing.state == State.FAILED:
            _record(ctx, waiting[name], standing)
        else:
            _record(ctx, [each for each in waiting[name] if not each.pulling], standing)
            pauses.append(patience(waiting[name][0].created_at, SHORTEST_PAUSE, LONGEST_PAUSE))
    if held := next((each for each in standings.values() if each.state == State.HELD), None):
        ctx.progressed = any(each.lets_jobs_start for each in standings.values())
        raise SiteFault(held.error)
    return min(pauses, default=None)


def _record(ctx: PassContext, attempts: Sequence[Attempt], standing: Standing) -> None:
    for workflow_id, group in by_workflow(attempts):
        for chunk in chunks(each.id for each in group):
            with writing(ctx, workflow_id) as change:
                # The attempts may have been cancelled, or moved to another site.
                rows = change.attempts(chunk, state=AttemptState.PREPARING, login=ctx.login, awaited_image__gt="")
                ids = [row.id for row in rows]
                if standing.state == State.FAILED:
                    change.fail(rows, Problem.SITE_PREP_FAIL, standing.error)
                elif standing.lets_jobs_start:
                    change.update_attempts({id: {"awaited_image": "", "pulling": False} for id in ids})
                    ask_for_inputs(change, ids)
                else:
                    change.update_attempts({id: {"pulling": True} for id in ids})
                    # During a pull the attempts do not count against other workflows' staging ahead.
                    change.free_slots([ctx.login.site_id])
