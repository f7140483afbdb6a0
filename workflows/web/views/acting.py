"""Bless, retry, modify, resume, abandon and cancel: say how many jobs that is, and then do it."""

import secrets
from dataclasses import dataclass
from typing import Any

from django.db.models import Exists, Max, OuterRef, Q, QuerySet
from django.http import HttpResponse
from django.utils import timezone

from sites.database import digest
from workflows.actions import jobs
from workflows.actions.edits import Edits, unmodifiable
from workflows.actions.selection import Selector
from workflows.errors import Invalid
from workflows.formats.spec import JobReader
from workflows.models import AttemptState, Barrier, Event, Job, JobState, Problem, Progress, Workflow
from workflows.models.choices import FINISHED_JOB, STOPPABLE
from workflows.permissions import Right, may, require
from workflows.pipelines.models import KIND
from workflows.receipts import Once
from workflows.web import forms
from workflows.web.tags import counted
from workflows.web.views import MOST_ROWS, ask, find_workflow, form_page, posted
from workflows.web.views.jobs import narrow

NAMES_SHOWN = 5
TOO_LATE = "nothing was done, since the jobs have changed while you were being asked"


@dataclass(frozen=True)
class Wording:
    verb: str
    done: str
    explanation: str
    danger: bool = False


WORDINGS = {
    "bless": Wording("Bless", "Blessed", "Outputs are delivered as if the run had succeeded, and what waits goes on."),
    "retry": Wording("Retry", "Retried", "A new attempt starts from the beginning, with the same settings."),
    "resume": Wording("Resume", "Resumed", "The files are moved again. What has already run does not run again."),
    "modify": Wording("Modify", "Modified", "A new attempt has the new settings. What you leave empty stays as it is."),
    "abandon": Wording(
        "Abandon", "Abandoned", "No more attempts are made. Later phases go on, but dependents stay waiting.", True
    ),
    "cancel": Wording("Cancel", "Cancelled", "The attempt is stopped, and gets the problem USER_CANCEL.", True),
    # A retry of jobs that are finished.
    "rerun": Wording("Rerun", "Sent back", "It runs again, and so do the readers of what that changes.", True),
}
UNDOES = "What ran or was skipped because of a failure is rolled back."
EXPLANATIONS_IN_PIPELINES = {
    "abandon": "No more attempts are made. What needs its success is skipped, and error handlers run.",
    **{action: f"{WORDINGS[action].explanation} {UNDOES}" for action in ("bless", "retry", "resume", "modify")},
}


@form_page
def act(request: Any, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    if (action := request.GET.get("action", "")) not in WORDINGS:
        raise Invalid(f"the action must be one of: {', '.join(WORDINGS)}")
    wording, selected = WORDINGS[action], selection(request, workflow)
    applies = Q(state__in=FINISHED_JOB, superseded=False) if action == "rerun" else jobs.APPLIES[action]
    taken = selected.filter(applies)
    form = _form(request, workflow, action, taken)

    def do(answer: dict[str, Any]) -> str:
        asked_about = as_when_asked(request, action, taken, answer)
        edits = Edits.read(form.given, JobReader(""), answer.get("site"))
        if action == "modify" and not str(edits):
            raise Invalid("say what to change")
        result = jobs.act(
            request.user,
            workflow,
            "retry" if action == "rerun" else action,
            Selector(all=True, among=asked_about, ids=_ticked(request, workflow)),
            jobs.Options(resurrect=action == "rerun", edits=edits),
            Once(request.user.id, answer["key"], digest(request.get_full_path())),
        )
        if not result.changed:
            raise Invalid(TOO_LATE)
        which = result.names[0] if result.changed == 1 else counted(result.changed, "job")
        lost = f" The undelivered outputs of {counted(result.discarded, 'job')} are discarded." * bool(result.discarded)
        return f"{wording.done} {which}.{lost}"

    words = question(action, selected, taken, workflow)
    return ask(request, form, do, workflow.get_absolute_url(), words, template="workflow/act.html")


def as_when_asked(request: Any, action: str, taken: QuerySet[Job], answer: dict[str, Any]) -> QuerySet[Job]:
    """Less those that the question was not about: added since, dealt with by someone else, or newly failed."""
    dealt_with = Q(new_state=JobState.PENDING) | Q(old_state=AttemptState.PROBLEM)
    since = Event.objects.filter(dealt_with, job=OuterRef("id"), at__gt=answer["asked_at"])
    taken = taken.filter(~Exists(since), id__lte=answer["last_job"])
    of_problems = request.GET.get("state") == "problem" or request.GET.get("problem") or request.GET.get("cause")
    if of_problems or action in ("bless", "retry", "resume"):
        return taken.filter(latest_attempt__failed_at__lte=answer["asked_at"])
    return taken


def ticked_ids(request: Any, noun: str) -> list[str]:
    ids = request.GET.getlist(noun)
    if len(ids) > MOST_ROWS or not all(each.isascii() and each.isdecimal() and len(each) <= 18 for each in ids):
        raise Invalid(f"{noun}s are given by their ids, at most {MOST_ROWS} at a time")
    return ids


def _ticked(request: Any, workflow: Workflow) -> list[int]:
    return list(workflow.jobs.filter(id__in=ticked_ids(request, "job")).values_list("id", flat=True))


def selection(request: Any, workflow: Workflow) -> QuerySet[Job]:
    if "matching" in request.GET:
        return narrow(request, workflow).rows
    return workflow.jobs.filter(id__in=_ticked(request, workflow)).order_by("id")


def this_moment() -> dict[str, Any]:
    """What a Confirmation starts with."""
    return {
        "asked_at": timezone.now().isoformat(),
        "last_job": Job.objects.aggregate(last=Max("id"))["last"] or 0,
        "key": secrets.token_hex(16),
    }


def _form(request: Any, workflow: Workflow, action: str, taken: QuerySet[Job]) -> forms.Confirmation:
    initial: dict[str, Any] = {
        **this_moment(),
        "more_batch_flags": request.GET.get("more_batch_flags"),
        **forms.factors(request.GET),
    }
    kind = forms.ModifyAnything if may(request.user, Right.CHANGE_WHAT_RUNS, workflow) else forms.ModifyResources
    form = (kind if action == "modify" else forms.Confirmation)(posted(request), initial=initial)
    if isinstance(form, forms.ModifyResources):
        form.start_from(taken)
        form.fixed = unmodifiable(workflow, {*forms.ModifyAnything.base_fields}, [taken])
    # Dropping such a change in silence would leave someone believing that it was made.
    if any(request.POST.get(name) for name in forms.ModifyAnything.base_fields.keys() - form.fields.keys()):
        require(request.user, Right.CHANGE_WHAT_RUNS, workflow)
    return form


def question(
    action: str, selected: QuerySet[Job], taken: QuerySet[Job], workflow: Workflow | None = None
) -> dict[str, Any]:
    """Without a workflow, the jobs may be of several."""
    if not (count := taken.count()):
        return {"question": f"There is nothing to {action}", "explanation": "It applies to none of these jobs now."}
    wording, warnings = WORDINGS[action], {}
    explanations = EXPLANATIONS_IN_PIPELINES if workflow and workflow.kind == KIND else {}
    if action in ("modify", "abandon"):
        warnings["The live attempts of {} are cancelled."] = taken.filter(progress__in=STOPPABLE).count()
    if action == "abandon" and workflow:
        warnings["The undelivered outputs of {} are discarded."] = jobs.with_undelivered_outputs(taken).count()
        names = Barrier.objects.filter(kind=Barrier.Kind.JOBS, workflow=workflow, subject__in=taken.values("name"))
        waiting = workflow.jobs.filter(progress=Progress.PENDING, dependencies__barrier__in=names)
        warnings["That leaves {} waiting for good."] = waiting.exclude(id__in=taken.values("id")).distinct().count()
    if action in ("abandon", "bless") and workflow:
        unmade = taken if action == "abandon" else taken.filter(problem=Problem.SWIF_MISSING_OUTPUT)
        readers = workflow.jobs.filter(progress=Progress.PENDING, dependencies__barrier__writer__in=unmade.values("id"))
        warnings["A file that is not made will be missed by up to {}."] = (
            readers.exclude(id__in=taken.values("id")).distinct().count()
        )
    if action == "bless":
        warnings["The missing outputs of {} are waived."] = taken.filter(problem=Problem.SWIF_MISSING_OUTPUT).count()
        unchecked = taken.filter(problem__in=[Problem.SWIF_SMALL_OUTPUT, Problem.SWIF_CHECK_FAIL])
        warnings["The checks and least sizes of {} are waived."] = unchecked.count()
    return {
        "question": f"{wording.verb} {counted(count, 'job')}?",
        "answer": f"{wording.verb} {counted(count, 'job')}",
        "explanation": explanations.get(action, wording.explanation),
        "danger": wording.danger,
        "kind": workflow and workflow.kind,
        "names": list(taken.values_list("name", flat=True)[:NAMES_SHOWN]),
        "more": max(count - NAMES_SHOWN, 0),
        "passed_over": selected.count() - count,
        "warnings": [text.format(counted(jobs, "job")) for text, jobs in warnings.items() if jobs],
    }
