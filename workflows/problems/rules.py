"""Decide which rule applies to a problem, and what that rule does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sites import units
from workflows.formats import resources
from workflows.models import Attempt, Problem, Rule
from workflows.models.choices import BOOT_FAIL, NODE_FAIL, PREEMPTED, RESUMABLE, WAIVERS
from workflows.models.rule import RESOURCE_FLAGS

# The first attempt and three retries.
DEFAULT_MAX_ATTEMPTS = 4
# The limit for a rule that is still raising a request towards its ceiling.
MOST_ATTEMPTS = 100
BUILT_IN = Rule(problems=[NODE_FAIL, BOOT_FAIL, PREEMPTED], max_attempts=DEFAULT_MAX_ATTEMPTS)


@dataclass(frozen=True)
class Case:
    attempt: Attempt
    # The resources.FIELDS of the attempt's site job.
    settings: Mapping[str, Any]
    # The problem and exit code of each of the job's attempts since it was last brought back, this one included.
    history: Sequence[tuple[str, int | None]]
    # How often this attempt has had its problem, which is more than once if it was resumed.
    failures: int


@dataclass(frozen=True)
class Decision:
    rule: Rule
    # One of Rule.Then, or "" if the problem is left to a person.
    action: str
    # What a retry changes, or why there is none.
    note: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)


def covers(rule: Rule, problem: str, exit_code: int | None) -> bool:
    wanted = problem in rule.problems if rule.problems else problem not in ("", Problem.USER_CANCEL)
    return wanted and rule.exit_code in (None, exit_code)


def decide(case: Case, rules: Sequence[Rule], log_matches: Callable[[Rule], bool]) -> Decision | None:
    """Return the decision of the first rule that can still act, among the narrowest rules that match."""
    attempt = case.attempt
    covering = [rule for rule in [*rules, BUILT_IN] if covers(rule, attempt.problem, attempt.exit_code)]
    if not (matching := [rule for rule in covering if not rule.log_matches or log_matches(rule)]):
        return None
    narrowest = max(map(_narrowness, matching))
    decisions = [_decision(rule, case) for rule in matching if _narrowness(rule) == narrowest]
    return next((each for each in decisions if each.action), decisions[-1])


def _narrowness(rule: Rule) -> tuple[bool, bool, int]:
    conditions = bool(rule.problems) + (rule.exit_code is not None) + bool(rule.log_matches)
    return rule.workflow_id is not None, rule.site_id is not None, conditions


def retries(rule: Rule) -> bool:
    """Return whether the rule retries. One that blesses or abandons retries first if it has a change or a limit."""
    return rule.then == Rule.Then.RETRY or bool(rule.adjustments or rule.max_attempts)


def _decision(rule: Rule, case: Case) -> Decision:
    if rule.then == Rule.Then.RESUME:
        return _resume(rule, case)
    why = ""
    if retries(rule):
        if (retry := _retry(rule, case)).action or rule.then == Rule.Then.RETRY:
            return retry
        why = retry.note
    attempt = case.attempt
    if rule.then == Rule.Then.BLESS:
        if not attempt.started_at:
            return Decision(rule, "", "cannot bless an attempt that never ran")
        if attempt.has_unusable_results:
            return Decision(rule, "", "cannot bless an attempt whose results cannot be used")
        # A second blessing could only lead to the same problem again.
        if attempt.blessed and (attempt.problem not in WAIVERS or getattr(attempt, WAIVERS[attempt.problem])):
            return Decision(rule, "", "has nothing left to bless")
    return Decision(rule, rule.then, why)


def _resume(rule: Rule, case: Case) -> Decision:
    if case.attempt.problem not in RESUMABLE:
        return Decision(rule, "", "can only resume a problem with files")
    if case.failures >= (limit := rule.max_attempts or DEFAULT_MAX_ATTEMPTS):
        return _limit_reached(rule, limit)
    return Decision(rule, Rule.Then.RESUME)


def _limit_reached(rule: Rule, limit: int) -> Decision:
    return Decision(rule, "", f"has reached its limit of {limit} attempt{'s' if limit > 1 else ''}")


def _retry(rule: Rule, case: Case) -> Decision:
    old = resources.adjustable(case.settings, vars(case.attempt))
    new = resources.adjusted(old, {key: resources.Adjustment(**each) for key, each in rule.adjustments.items()})
    for key in new.keys() & rule.ceilings.keys():
        # A ceiling does not lower the request of a job that already asks for more.
        new[key] = min(new[key], max(rule.ceilings[key], old[key] or 0))
    lacking = resources.LACKS.get(case.attempt.problem, "")
    needed = [lacking] if lacking in rule.adjustments else list(new or rule.adjustments)
    if needed and needed[0] not in new:
        return Decision(rule, "", f"has nothing to multiply, since the job asks for no {resources.NOUNS[needed[0]]}")
    if needed and all((old[key] or 0) >= rule.ceilings.get(key, float("inf")) for key in needed):
        ceilings = " and ".join(units.exact(key, rule.ceilings[key]) for key in needed)
        return Decision(rule, "", f"has reached its ceiling of {ceilings}")
    if needed == [lacking] and new[lacking] == old[lacking]:
        return Decision(rule, "", f"would give it no more {resources.NOUNS[lacking]} than it has run out of")
    climbing = any(key in rule.ceilings and new[key] > (old[key] or 0) for key in needed)
    limit = rule.max_attempts or (MOST_ATTEMPTS if climbing else DEFAULT_MAX_ATTEMPTS)
    if sum(covers(rule, *each) for each in case.history) >= limit:
        return _limit_reached(rule, limit)
    new = {key: value for key, value in new.items() if value != old[key]}
    note = ", ".join(f"-{RESOURCE_FLAGS[key]} {units.exact(key, value)}" for key, value in new.items())
    return Decision(rule, Rule.Then.RETRY, note, resources.storing(case.settings, new) if new else {})
