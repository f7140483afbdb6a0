"""The Rules tab: listing, adding and removing a workflow's rules."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from workflows.actions import rules
from workflows.errors import Invalid, NotFound
from workflows.formats.rules import read as read_rule
from workflows.models import Rule
from workflows.permissions import Right
from workflows.problems import rules as deciding
from workflows.web.decorators import Context, PageRequest, button, form_page, page, posted
from workflows.web.forms.confirmations import Counted
from workflows.web.forms.workflows import NewRule, factors
from workflows.web.questions import Answer, Question, ask
from workflows.web.tags import counted
from workflows.web.views import find_workflow, render_tab
from workflows.web.views.jobs import job_actions

# Removing a rule does not undo these actions.
FINAL = {Rule.Then.ABANDON: "abandons", Rule.Then.BLESS: "blesses"}


@page
def listing(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_DETAILS)
    subscriptions = workflow.subscriptions.order_by("email", "id")
    context: Context = {"rules": rules.in_force(request.user, workflow), "subscriptions": subscriptions}
    return render_tab(request, workflow, "rules", context)


@form_page
def add(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    initial = {
        "problems": request.GET.getlist("problems"),
        **{key: request.GET.get(key) for key in ("exit_code", "log_matches")},
        **factors(request.GET),
    }
    form = NewRule(posted(request), initial=initial)

    def act(answer: Answer) -> str:
        fields = read_rule({key: value for key, value in form.given.items() if key != "counted"})
        agreed = answer["counted"].reach.get(then := answer["then"], 0)
        if then in FINAL and rules.covered(workflow, Rule(**fields)).count() > agreed:
            raise Invalid("the rule is not added yet, since it takes more jobs than you were shown. Read what it does")
        known = set(workflow.rules.values_list("id", flat=True))
        if (rule := rules.add(request.user, workflow, fields)).id in known:
            return f"Nothing was added, since {rule} is the same."
        return f"Added {rule}."

    def question() -> Question:
        # The form sends its fields as they change, for a new count.
        rule = NewRule(request.POST or request.GET).draft()
        jobs = (covered := rules.covered(workflow, rule)).count()
        losses = job_actions.losses(rule.then, covered, workflow) if rule.then in FINAL else []
        explanation = "It resolves such problems without asking, those that there are now too."
        question = Question("Add a rule", "Add the rule", explanation, counted=Counted(reach={rule.then: jobs}))
        context = {"effect": " ".join([_effect(rule, jobs), *losses]), "is_final": rule.then in FINAL}
        return question._replace(template="workflow/add_rule.html", context=context)

    return ask(request, form, act, reverse("rules", args=[workflow.id]), question)


def _effect(rule: Rule, jobs: int) -> str:
    # With a pattern the count is an upper bound, since logs are read only at the site.
    now = f"It takes {'up to ' * bool(rule.log_matches)}{counted(jobs, 'job')} with such a problem now."
    now = now if jobs else "No job has such a problem now."
    if rule.then not in FINAL:
        return now
    when = "after its last retry" if deciding.retries(rule) else "at its first failure"
    return f"It {FINAL[Rule.Then(rule.then)]} a job {when}. {now}"


@button
def remove(request: PageRequest, workflow_id: int, rule_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    try:
        rules.remove(request.user, workflow, rule_id)
        messages.success(request, f"Removed rule {rule_id}.")
    except NotFound:
        messages.info(request, f"{workflow} no longer has rule {rule_id}.")
    return redirect("rules", workflow_id)
