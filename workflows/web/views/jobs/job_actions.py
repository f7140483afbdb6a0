"""Bless, retry, modify, resume, abandon and cancel: say how many jobs that is, and then do it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpResponse

from sites.db.chunks import all_ids
from workflows.actions import jobs
from workflows.actions.edits import Edits, unmodifiable
from workflows.errors import Invalid
from workflows.formats.spec import JobReader
from workflows.models import AttemptState, Event, Job, JobState, Problem, Progress, Workflow
from workflows.models.choices import FINISHED_JOB, STOPPABLE
from workflows.permissions import Right, may, require
from workflows.selection.selector import Selector
from workflows.state import dependencies
from workflows.web import pages
from workflows.web.decorators import PageRequest, form_page, posted
from workflows.web.forms import workflows
from workflows.web.forms.confirmations import GROWN, Confirmation, Counted, answered, once
from workflows.web.questions import ask
from workflows.web.tables.paging import MOST_ROWS
from workflows.web.tags import counted
from workflows.web.views import find_workflow
from workflows.web.views.jobs.lists import narrow

# How far the jobs that would wait for good are followed.
MOST_FOLLOWED = 20_000
NAMES_SHOWN = 5
TOO_LATE = "nothing was done, since the jobs have changed while you were being asked"
SET_IT = "Where a job asks for no memory, time or disk, choose “set to”"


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


@form_page
def act(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    if (action := request.GET.get("action", "")) not in WORDINGS:
        raise Invalid(f"the action must be one of: {', '.join(WORDINGS)}")
    wording, selected = WORDINGS[action], selection(request, workflow)
    applies = Q(state__in=FINISHED_JOB, superseded=False) if action == "rerun" else jobs.APPLIES[action]
    taken = as_when_asked(request, selected.filter(applies))
    form = _form(request, workflow, action, taken)

    def do(answer: dict[str, Any]) -> str:
        asked, receipt = answer["counted"], once(request, answer)
        edits = Edits.read(
            form.given if isinstance(form, workflows.ModifyResources) else {}, JobReader(""), answer.get("site")
        )
        if action == "modify" and not str(edits):
            raise Invalid("say what to change")
        if not asked.ids:
            raise Invalid(TOO_LATE)
        if receipt.earlier() is None and _warnings(action, taken, workflow).keys() - asked.reach.keys():
            raise Invalid(GROWN)
        result = jobs.act(
            request.user,
            workflow,
            "retry" if action == "rerun" else action,
            Selector(ids=asked.ids, among=taken),
            jobs.Options(resurrect=action == "rerun", edits=edits),
            receipt,
        )
        if not result.changed:
            raise Invalid(f"there is nothing to multiply. {SET_IT}" if result.unmultiplied else TOO_LATE)
        waits = workflow.suspended and action in ("retry", "modify", "rerun")
        return outcome(wording, result, asked) + f" Nothing starts until {workflow} is run." * waits

    def words() -> dict[str, Any]:
        return question(action, taken, workflow) | {"passed_over": selected.exclude(applies).count()}

    return ask(request, form, do, workflow.get_absolute_url(), words, template=pages.of(workflow).modify_template)


def outcome(wording: Wording, result: jobs.Result, asked: Counted) -> str:
    said = f"{wording.done} {result.names[0] if result.changed == 1 else counted(result.changed, 'job')}."
    remarks = {
        "The undelivered outputs of {} are discarded.": result.discarded,
        f"There was nothing to multiply for {{}}. {SET_IT}.": result.unmultiplied,
        "It left {} that had changed while you were being asked.": len(asked.ids) - result.changed - result.passed_over,
    }
    return " ".join([said, *_filled_in(remarks)])


def _filled_in(sentences: dict[str, int]) -> list[str]:
    return [text.format(counted(jobs, "job")) for text, jobs in sentences.items() if jobs]


def as_when_asked(request: PageRequest, taken: QuerySet[Job]) -> QuerySet[Job]:
    """For an answer, only the jobs that its question counted, less those that someone has dealt with since."""
    if (answer := answered(request)) is None:
        return taken
    dealt_with = Q(new_state=JobState.PENDING) | Q(old_state=AttemptState.PROBLEM)
    since = Event.objects.filter(dealt_with, job=OuterRef("id"), at__gt=answer["asked_at"])
    # These are few, where those that were counted may be too many for one query.
    newcomers = set(all_ids(taken.order_by())).difference(ids := answer["counted"].ids)
    return taken.filter(~Exists(since), id__lte=max(ids, default=0)).exclude(id__in=sorted(newcomers))


def ticked_ids(request: PageRequest, noun: str) -> list[str]:
    ids = request.GET.getlist(noun)
    if len(ids) > MOST_ROWS or not all(each.isascii() and each.isdecimal() and len(each) <= 18 for each in ids):
        raise Invalid(f"{noun}s are given by their ids, at most {MOST_ROWS} at a time")
    return ids


def _ticked(request: PageRequest, workflow: Workflow) -> list[int]:
    return list(workflow.jobs.filter(id__in=ticked_ids(request, "job")).values_list("id", flat=True))


def selection(request: PageRequest, workflow: Workflow) -> QuerySet[Job]:
    if "matching" in request.GET:
        return narrow(request, workflow).rows
    return workflow.jobs.filter(id__in=_ticked(request, workflow)).order_by("id")


def _form(request: PageRequest, workflow: Workflow, action: str, taken: QuerySet[Job]) -> Confirmation:
    initial = {"more_batch_flags": request.GET.get("more_batch_flags"), **workflows.factors(request.GET)}
    kind = (
        workflows.ModifyAnything if may(request.user, Right.CHANGE_WHAT_RUNS, workflow) else workflows.ModifyResources
    )
    form = (kind if action == "modify" else Confirmation)(posted(request), initial=initial)
    if isinstance(form, workflows.ModifyResources):
        form.start_from(taken)
        form.fixed = unmodifiable(workflow, {*workflows.ModifyAnything.base_fields}, [taken])
    # Dropping such a change in silence would leave someone believing that it was made.
    if any(request.POST.get(name) for name in workflows.ModifyAnything.base_fields.keys() - form.fields.keys()):
        require(request.user, Right.CHANGE_WHAT_RUNS, workflow)
    return form


def question(action: str, taken: QuerySet[Job], workflow: Workflow | None = None) -> dict[str, Any]:
    """Without a workflow, the jobs may be of several."""
    if not (ids := sorted(all_ids(taken.order_by()))):
        return {"question": f"There is nothing to {action}", "explanation": "It applies to none of these jobs now."}
    wording, warnings = WORDINGS[action], _warnings(action, taken, workflow)
    explanations = pages.of(workflow).explanations if workflow else {}
    return {
        "question": f"{wording.verb} {counted(len(ids), 'job')}?",
        "answer": f"{wording.verb} {counted(len(ids), 'job')}",
        "explanation": explanations.get(action, wording.explanation),
        "danger": wording.danger,
        "warnings": _filled_in(warnings),
        "counted": Counted(ids, warnings),
        **names(ids),
    }


def names(job_ids: Sequence[int]) -> dict[str, Any]:
    """What workflow/act.html shows of the jobs."""
    first = Job.objects.filter(id__in=job_ids[:NAMES_SHOWN]).order_by("id").values_list("name", flat=True)
    return {"names": list(first), "more": max(len(job_ids) - NAMES_SHOWN, 0)}


def losses(action: str, taken: QuerySet[Job], workflow: Workflow) -> list[str]:
    """Return the warnings that the action's own question would give for these jobs."""
    return _filled_in(_warnings(action, taken, workflow))


def _warnings(action: str, taken: QuerySet[Job], workflow: Workflow | None) -> dict[str, int]:
    """What would be lost: each sentence that applies, with its number of jobs."""
    warnings = {}
    if action in ("modify", "abandon"):
        warnings["The live attempts of {} are cancelled."] = taken.filter(progress__in=STOPPABLE).count()
    if action == "abandon" and workflow:
        warnings["The undelivered outputs of {} are discarded."] = jobs.with_undelivered_outputs(taken).count()
        waiting, is_all = dependencies.count_stranded(workflow.id, taken, MOST_FOLLOWED)
        warnings[f"That leaves {'' if is_all else 'at least '}{{}} waiting for good."] = waiting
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
        undelivered = taken.filter(problem=Problem.SWIF_OUTPUT_FAIL).count()
        warnings["The outputs of {} could not be delivered, and this only tries that again."] = undelivered
    return {text: jobs for text, jobs in warnings.items() if jobs}
