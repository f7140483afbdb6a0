"""The attempts that the polling loop follows, and the storing of its verdicts on them."""

from collections.abc import Mapping, Sequence

from django.db.models import QuerySet

from sites import batch
from sites.limits import submit_limits
from sites.loops.leases import PassContext
from workflows.loops import attempts_of
from workflows.models import Attempt, AttemptState
from workflows.state.states import Change
from workflows.workdir import records, verdicts
from workflows.workdir.verdicts import Verdict

UNDECIDED = [AttemptState.READY, AttemptState.DISPATCHED]


def submitted_of(ctx: PassContext) -> QuerySet[Attempt]:
    return attempts_of(ctx).filter(may_be_running=True, submitted_at__isnull=False)


def roots_of(ctx: PassContext) -> list[str]:
    return list(submitted_of(ctx).values_list("root", flat=True).distinct())


def explain(ctx: PassContext, attempts: Sequence[Attempt], judged: Mapping[int, Verdict]) -> None:
    """Refine the verdicts on the attempts that ended badly, from their logs."""
    failed = [_with_id(each, judged[each.id]) for each in attempts if judged[each.id].needs_log_tails]
    for attempt_id, words in records.read_log_tails(ctx.login, failed):
        with ctx.working_on("attempt", attempt_id):
            verdicts.explain(judged[attempt_id], words)


def _with_id(attempt: Attempt, verdict: Verdict) -> Attempt:
    """Return enough of the attempt to find its logs, which may be named after a batch id that was just learned."""
    batch_id = verdict.facts.get("batch_id", attempt.batch_id)
    paths = {key: getattr(attempt, key) for key in ("directory", "stdout_path", "stderr_path")}
    return Attempt(id=attempt.id, batch_id=batch_id, **paths)


def apply_verdicts(change: Change, judged: Mapping[int, Verdict]) -> None:
    facts = {attempt_id: verdict.facts for attempt_id, verdict in judged.items() if verdict.facts}
    identified = [attempt_id for attempt_id, row in facts.items() if row.get("batch_id")]
    found_again = change.attempts(identified, state=AttemptState.READY)
    # These were urgent only until their batch jobs were found.
    for attempt in change.attempts(identified, batch_id="", cancel_requested=False):
        facts[attempt.id].setdefault("urgent_since", None)
    change.update_attempts(facts)
    change.move_attempts(found_again, AttemptState.DISPATCHED, "found in the batch system")
    for reason in {verdict.again_because for verdict in judged.values()} - {""}:
        again = [attempt_id for attempt_id, verdict in judged.items() if verdict.again_because == reason]
        change.move_attempts(change.attempts(again, state=AttemptState.DISPATCHED), AttemptState.READY, reason)
    completed = [attempt_id for attempt_id, verdict in judged.items() if verdict.state == batch.COMPLETED]
    change.move_attempts(change.attempts(completed, state=AttemptState.DISPATCHED), AttemptState.REAPING)
    problems = {attempt_id: problem for attempt_id, verdict in judged.items() if (problem := verdict.problem())}
    change.fail_each(problems, state__in=UNDECIDED)


def note_ends(ctx: PassContext, attempts: Sequence[Attempt], judged: Mapping[int, Verdict]) -> None:
    ended = {id for id, verdict in judged.items() if verdict.facts.get("may_be_running") is False}
    submit_limits.note_ends(ctx.login, {each.queue for each in attempts if each.id in ended})
