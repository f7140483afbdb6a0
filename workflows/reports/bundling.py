"""What users are told about bundles: why an attempt waits for one, and when they would help."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from sites import units
from sites.batch import load_batch_system
from sites.db.chunks import grouped
from sites.db.planner import in_id_order
from sites.models import Login
from workflows.bundles import plan
from workflows.models import Attempt, AttemptState, Bundle, Workflow

# Bundles are suggested if at least this many of the latest attempts were done alone, most of them within this time.
LEAST_ATTEMPTS, SHORT_SECONDS = 5, 120
LATEST_ATTEMPTS, ATTEMPTS_READ = 2000, 50
USUAL_LENGTH, LONGEST_SUGGESTED = 1800, 4 * 3600
FIELDS = [*plan.FIELDS, "login_id", "bundle_queue", "started_at", "ended_at"]
SHARED_ID = "The jobs of a bundle share one SLURM_JOB_ID, so a script that needs its own must use SWIF_JOB_ATTEMPT_ID."


def why_waiting(bundles: Sequence[Bundle], why_no_more: str) -> str:
    """Describe the wait of an attempt whose queue has these bundles. `why_no_more` is a limit on submitting others."""
    by_state, said = grouped((each.state, each) for each in bundles), []
    if running := len(by_state[Bundle.State.RUNNING]):
        said.append(f"{running} running")
    if queued := by_state[Bundle.State.QUEUED]:
        reason = next((each.batch_reason for each in queued if each.batch_reason), "")
        said.append(f"{len(queued)} pending in the batch system" + (f" ({reason})" if reason else ""))
    if deferred := by_state[Bundle.State.DEFERRED]:
        why_no_more = why_no_more or f"no more can be submitted for now: {deferred[-1].batch_reason}"
    return "; ".join(filter(None, ["waiting for a bundle" + (f": {', '.join(said)}" if said else ""), why_no_more]))


@dataclass(frozen=True)
class Suggestion:
    # Why bundles would help, and what to change first, if anything.
    advice: str
    # The value for -bundle, or "" if the jobs must change first.
    length: str


def suggest(workflow: Workflow) -> Suggestion | None:
    """Suggest bundles if the workflow's latest attempts were short, and had batch jobs of their own."""
    rows = in_id_order(workflow.attempts.all()).reverse().values_list("id", "state", "direct")[:LATEST_ATTEMPTS]
    ids = [id for id, state, direct in rows if state == AttemptState.DONE and not direct][:ATTEMPTS_READ]
    done = list(Attempt.objects.filter(id__in=ids).only(*FIELDS).order_by("-id"))
    alone = [each for each in done if not each.bundle_queue]
    if len(alone) < max(LEAST_ATTEMPTS, len(done) / 2):
        return None
    sites = {each.id: each.site for each in Login.objects.filter(user_id=workflow.owner_id).select_related("site")}
    slurm = {id for id in {each.login_id for each in alone} if load_batch_system(sites[id].batch).takes_bundles}
    walls = [each.wall_time.total_seconds() for each in alone if each.login_id in slurm and each.wall_time is not None]
    if len(walls) < LEAST_ATTEMPTS or statistics.median(walls) >= SHORT_SECONDS:
        return None
    latest = next(each for each in alone if each.login_id in slurm)
    site = sites[latest.login_id]
    if not plan.fits(latest, site, math.inf):
        return None
    limit, length = plan.time_limit(latest, site) or 0, plan.length_of(workflow, site)
    if length > limit:
        return None
    typical = units.exact("_secs", max(math.ceil(statistics.median(walls)), 1))
    advice = f"Most of these jobs take at most {typical}, and each waits for a Slurm job of its own."
    if 2 * limit > LONGEST_SUGGESTED:
        return Suggestion(f"{advice} With a lower time limit, they could run in bundles, which is much faster.", "")
    wanted = units.exact("_secs", USUAL_LENGTH * max(math.ceil(2 * limit / USUAL_LENGTH), 1))
    if length:
        return Suggestion(f"{advice} A bundle must be longer than their time limit.", wanted)
    return Suggestion(f"{advice} In bundles they would run much faster. {SHARED_ID}", wanted)
