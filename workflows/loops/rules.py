"""The rules loop: match each new problem against the rules, and do what they say.

It is a login's loop, and no part of analysis, because a rule may need logs from a site that does not answer.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial

from django.db.models import F, Min, Q, QuerySet
from django.utils import timezone

from sites.db.bulk import update_rows
from sites.db.chunks import CHUNK, grouped
from sites.loops.leases import PassContext, until
from workflows import plugins
from workflows.actions import jobs
from workflows.formats import patterns, resources
from workflows.loops import attempts_of, by_workflow, writing
from workflows.models import Attempt, AttemptState, Event, Resolution, Rule, SiteJob
from workflows.models.rule import MAX_STALLS
from workflows.problems import causes, rules
from workflows.problems.rules import Case, Decision
from workflows.reports import notices
from workflows.state.states import Change
from workflows.workdir import records, results

# How much of the end of each log a pattern is tried on.
LOG_BYTES = 10**6
LOGS_PER_PASS = 50
# After this long at matching, a pass ends, and the loop rests so that it takes only this share of a core.
MATCHING_SECONDS, SHARE = 0.5, 0.2
AGAIN = (Rule.Then.RETRY, Rule.Then.RESUME)
PAST_TENSE = {"resume": "resumed", "bless": "blessed", "abandon": "abandoned"}


def run(ctx: PassContext) -> float | None:
    waiting = attempts_of(ctx).filter(rules_due_at__isnull=False)
    due = waiting.filter(rules_due_at__lte=timezone.now()).order_by("rules_due_at", "id")
    for workflow_id, attempts in by_workflow(due.select_related("workflow").defer("command", "stderr_tail")[:CHUNK]):
        with ctx.working_on("workflow", workflow_id):
            _apply_rules(ctx, workflow_id, attempts, waiting)
        if ctx.rest:
            break
    return until(waiting.aggregate(at=Min("rules_due_at"))["at"])


def _apply_rules(ctx: PassContext, workflow_id: int, attempts: Sequence[Attempt], waiting: QuerySet[Attempt]) -> None:
    site_id = ctx.login.site_id
    in_force = list(Rule.objects.filter(Q(workflow_id=workflow_id) | Q(site_id=site_id), stalls__lt=MAX_STALLS))
    texts = _read_results(ctx, attempts)
    matches = dict(_match_logs(ctx, [each for each in attempts if each.id in texts], in_force))
    with writing(ctx, workflow_id) as change:
        # If an attempt's due time has changed since it was read, it was resolved or its rules were changed.
        times = dict(waiting.filter(id__in=list(matches)).values_list("id", "rules_due_at"))
        cases = _cases([each for each in attempts if times.get(each.id) == each.rules_due_at], site_id)
        _apply(change, [(case, _decide(case, in_force, matches[case.attempt.id])) for case in cases], texts)


def _read_results(ctx: PassContext, attempts: Sequence[Attempt]) -> dict[int, str]:
    """Return the plug-in's results by attempt id. Those that do not fit in one reply are left for the next pass."""
    silent = {each.id: "" for each in attempts if not plugins.of(each.workflow).takes_results or each.exit_code is None}
    return silent | results.read(ctx.login, [each for each in attempts if each.id not in silent])


def _decide(case: Case, in_force: Sequence[Rule], matched: set[int]) -> Decision | None:
    return rules.decide(case, in_force, lambda rule: rule.id in matched)


def _match_logs(
    ctx: PassContext, attempts: Sequence[Attempt], in_force: Sequence[Rule]
) -> Iterator[tuple[int, set[int]]]:
    """Yield the ids of the rules whose patterns match each attempt's logs, until the pass runs out of time."""
    patterned = [rule for rule in in_force if rule.log_matches]
    asking = {
        attempt.id: [rule for rule in patterned if rules.covers(rule, attempt.problem, attempt.exit_code)]
        for attempt in attempts
    }
    yield from ((attempt_id, set()) for attempt_id, asked in asking.items() if not asked)
    wanted = [attempt for attempt in attempts if asking[attempt.id]][:LOGS_PER_PASS]
    logs = dict(records.read_log_tails(ctx.login, [each for each in wanted if each.batch_id], LOG_BYTES))
    started = time.thread_time()
    for attempt in wanted:
        tails = logs.get(attempt.id, records.LogTails())
        raw = [attempt.details, tails.stderr, tails.stdout]
        # A pattern may have been copied from a page, or from the log itself.
        texts = [*raw, *(shown for text in raw if (shown := causes.as_shown(text)) != text.removesuffix("\n"))]
        yield attempt.id, {rule.id for rule in filter(partial(_matches, ctx, attempt, texts), asking[attempt.id])}
        if (spent := time.thread_time() - started) > MATCHING_SECONDS:
            ctx.rest = timedelta(seconds=spent / SHARE - spent)
            return


def _matches(ctx: PassContext, attempt: Attempt, texts: Sequence[str], rule: Rule) -> bool:
    if rule.switched_off:
        return False
    try:
        return any(patterns.matches(patterns.compile_pattern(rule.log_matches), text) for text in texts)
    except TimeoutError:
        rule.stalls += 1
    with writing(ctx, attempt.workflow_id) as change:
        Rule.objects.filter(id=rule.id).update(stalls=F("stalls") + 1)
        outcome = "the rule is switched off" if rule.switched_off else "that counts as no match"
        change.record(f"the pattern of {rule} took too long; {outcome}", attempt.job_id, attempt.id)
    return False


def _cases(attempts: Sequence[Attempt], site_id: int) -> list[Case]:
    job_ids = [attempt.job_id for attempt in attempts]
    site_jobs = SiteJob.objects.filter(job_id__in=job_ids).values("id", "job_id", "site_id", *resources.FIELDS)
    # This site's settings sort last, and so are the ones kept.
    settings = {row["job_id"]: row for row in sorted(site_jobs, key=lambda row: row["site_id"] == site_id)}
    earlier = Attempt.objects.filter(job_id__in=job_ids).values_list("job_id", "execution", "problem", "exit_code")
    history = grouped(((job_id, execution), (problem, exit_code)) for job_id, execution, problem, exit_code in earlier)
    events = Event.objects.filter(job_id__in=job_ids, new_state=AttemptState.PROBLEM)
    failures = Counter((id, reason.partition(":")[0]) for id, reason in events.values_list("attempt_id", "reason"))
    return [
        Case(each, settings[each.job_id], history[each.job_id, each.execution], failures[each.id, each.problem])
        for each in attempts
    ]


def _apply(change: Change, decisions: Sequence[tuple[Case, Decision | None]], texts: Mapping[int, str]) -> None:
    unmatched = {case.attempt.id: case.attempt for case, decision in decisions if not (decision and decision.action)}
    if retried := set(plugins.of(change.workflow).handle_failures(change, list(unmatched.values()), texts)):
        jobs.send_back(change, [unmatched[id].job_id for id in retried], Resolution.RETRIED, "retried automatically")
        decisions = [(case, decision) for case, decision in decisions if case.attempt.id not in retried]
    facts: dict[int, dict[str, object]] = {}
    left: dict[str, None] = {}
    acts = defaultdict(list)
    for case, decision in decisions:
        attempt = case.attempt
        if decision is None or not decision.action:
            note = f"{decision.rule} {decision.note}" if decision else ""
            facts[attempt.id] = {"rules_due_at": None, "rule_note": note}
            left[attempt.cause] = None
            if decision and note != attempt.rule_note:
                change.actor = _actor(decision.rule)
                change.record(f"left to a person: {note}", attempt.job_id, attempt.id)
            continue
        backoff = timedelta(seconds=decision.rule.backoff_secs if decision.action in AGAIN else 0)
        if (due_at := (attempt.failed_at or change.now) + backoff) > change.now:
            facts[attempt.id] = {"rules_due_at": due_at, "rule_note": f"{decision.rule} tries again after a back-off"}
        else:
            acts[_actor(decision.rule), decision.action, _reason(decision)].append((case, decision))
    change.update_attempts(facts)
    for (actor, action, reason), taken in acts.items():
        change.actor = actor
        _act(change, action, reason, taken)
    notices.of_causes(change.workflow, list(left))


def _actor(rule: Rule) -> str:
    return f"rule:{rule.id or 'built-in'}"


def _reason(decision: Decision) -> str:
    rule = decision.rule
    if decision.action == Rule.Then.RETRY:
        return f"retried{decision.note and f' with {decision.note}'} by {rule} ({rule.flags})"
    return f"{PAST_TENSE[decision.action]} by {rule} ({rule.flags}){decision.note and f', which {decision.note}'}"


def _act(change: Change, action: str, reason: str, taken: Sequence[tuple[Case, Decision]]) -> None:
    job_ids = [case.attempt.job_id for case, _ in taken]
    if action == Rule.Then.RETRY:
        update_rows(SiteJob, {case.settings["id"]: decision.settings for case, decision in taken})
        jobs.send_back(change, job_ids, Resolution.MODIFIED if taken[0][1].settings else Resolution.RETRIED, reason)
    elif action == Rule.Then.RESUME:
        jobs.resume(change, job_ids, reason)
    elif action == Rule.Then.BLESS:
        jobs.bless(change, job_ids, reason)
    else:
        jobs.abandon(change, job_ids, reason)
