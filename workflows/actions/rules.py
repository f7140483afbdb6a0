"""Add, list and remove the rules by which problems are resolved."""

from collections.abc import Mapping, Sequence

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from sites.db.chunks import id_chunks
from sites.models import Loop, Site
from sites.users import User
from workflows.errors import Invalid, NotFound
from workflows.formats.rules import MAX_RULES
from workflows.models import Attempt, Job, Problem, Progress, Rule, Workflow
from workflows.permissions import Right, require
from workflows.problems.rules import BUILT_IN
from workflows.state.states import Change, changing


def in_force(user: User, workflow: Workflow) -> list[Rule]:
    """Return the workflow's own rules, its site's, and the built-in one."""
    require(user, Right.SEE_DETAILS, workflow)
    return [*workflow.rules.all(), *workflow.site.rules.all(), BUILT_IN]


def add(user: User, workflow: Workflow, fields: Mapping[str, object]) -> Rule:
    """Add a rule, unless the workflow already has it. The rule also applies to the existing problems."""
    require(user, Right.ACT, workflow)
    with changing(workflow.id, user.username) as change:
        rule = store(change, fields)
    reconsider_problems(user, workflow)
    return rule


def covered(workflow: Workflow, rule: Rule) -> QuerySet[Job]:
    """Return the jobs whose problems have the rule's codes and exit code, as `rules.covers` would find them."""
    jobs = Job.objects.filter(workflow=workflow, progress=Progress.PROBLEM)
    jobs = jobs.filter(problem__in=rule.problems) if rule.problems else jobs.exclude(problem=Problem.USER_CANCEL)
    return jobs if rule.exit_code is None else jobs.filter(latest_attempt__exit_code=rule.exit_code)


def store(change: Change, fields: Mapping[str, object]) -> Rule:
    rule = Rule(workflow=change.workflow, **fields)
    existing = list(change.workflow.rules.all())
    if same := next((each for each in existing if each.flags == rule.flags and not each.switched_off), None):
        return same
    if len(existing) >= MAX_RULES:
        raise Invalid(f"a workflow can have at most {MAX_RULES} rules")
    rule.save()
    change.record(f"added {rule} ({rule.flags})")
    return rule


def remove(user: User, workflow: Workflow, rule_id: int) -> None:
    require(user, Right.ACT, workflow)
    with changing(workflow.id, user.username) as change:
        if (rule := workflow.rules.filter(id=rule_id).first()) is None:
            at = Site.objects.filter(rules=rule_id).first()
            whose = f"; that is a default of the site {at}, and a rule of your own goes before it" if at else ""
            raise NotFound(f"workflow {workflow} has no rule {rule_id}{whose}")
        change.record(f"removed {rule} ({rule.flags})")
        rule.delete()
    reconsider_problems(user, workflow)


def reconsider_problems(user: User, workflow: Workflow) -> None:
    """Have the rules loop look at the workflow's problems afresh."""
    for chunk in id_chunks(Job.objects.filter(workflow=workflow, progress=Progress.PROBLEM)):
        with changing(workflow.id, user.username) as change:
            jobs = Job.objects.filter(id__in=chunk, progress=Progress.PROBLEM)
            ids = [id for id in jobs.values_list("latest_attempt_id", flat=True) if id]
            Attempt.objects.filter(id__in=ids).update(rules_due_at=timezone.now())
            change.wake_for_owner(Loop.RULES)


def set_defaults(site: Site, defaults: Sequence[Mapping[str, object]]) -> None:
    """Replace the site's default rules, for future problems. If they are unchanged, they keep their ids."""
    wanted = [Rule(site=site, **fields) for fields in defaults]
    with transaction.atomic():
        if [rule.flags for rule in site.rules.all()] != [rule.flags for rule in wanted]:
            site.rules.all().delete()
            Rule.objects.bulk_create(wanted)
