"""The dialog for bless, retry, modify, resume, abandon, cancel and rerun, which counts the jobs before it acts."""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet, Sum
from django.http import HttpResponse

from sites.db.chunks import all_ids
from workflows.actions import jobs
from workflows.actions.edits import Edits, unmodifiable
from workflows.errors import Invalid
from workflows.formats.spec import JobReader
from workflows.models import AttemptState, Barrier, Event, Job, JobCount, JobState, Problem, Progress, Workflow
from workflows.models.choices import ACTIVE, FINISHED_JOB, STOPPABLE, UNFINISHED
from workflows.permissions import Right, may, require
from workflows.selection import job_ids
from workflows.selection.job_ids import JobIds
from workflows.selection.selector import Selector
from workflows.state import dependencies, summaries
from workflows.web import pages
from workflows.web.decorators import Context, PageRequest, form_page, is_id, posted
from workflows.web.forms.confirmations import GROWN, Confirmation, Counted, answered, once
from workflows.web.forms.workflows import JOBS_READ, ModifyAnything, ModifyResources, factors
from workflows.web.questions import Answer, Question, ask
from workflows.web.tables.paging import MAX_ROWS
from workflows.web.tags import counted
from workflows.web.views import find_workflow
from workflows.web.views.jobs.lists import job_filters

# The most dependents that are followed to count the jobs that would wait forever.
MAX_FOLLOWED = 20_000
NAMES_SHOWN = 5
TOO_LATE = "nothing was done, since the jobs have changed while you were being asked"
SET_IT = "Where a job asks for no memory, time or disk, choose “set to”"


class Wording(NamedTuple):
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
    # A rerun is a retry of finished jobs.
    "rerun": Wording("Rerun", "Sent back", "It runs again, and so do the readers of what that changes.", True),
}


@form_page
def act_on_jobs(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    if (action := request.GET.get("action", "")) not in WORDINGS:
        raise Invalid(f"the action must be one of: {', '.join(WORDINGS)}")
    wording, selected = WORDINGS[action], selection(request, workflow)
    applies = Q(state__in=FINISHED_JOB, superseded=False) if action == "rerun" else jobs.APPLIES[action]
    chosen = as_when_asked(request, selected.filter(applies))
    form = _form(request, workflow, action, chosen)

    def act(answer: Answer) -> str:
        asked, key = answer["counted"], once(request, answer)
        changes = form.given if isinstance(form, ModifyResources) else {}
        edits = Edits.read(changes, JobReader(""), answer.get("site"))
        if action == "modify" and not str(edits):
            raise Invalid("say what to change")
        if not asked.ids:
            raise Invalid(TOO_LATE)
        if key.earlier() is None and _warnings(action, chosen, workflow).keys() - asked.reach.keys():
            raise Invalid(GROWN)
        selector = Selector(ids=asked.ids, among=chosen)
        options = jobs.Options(resurrect=action == "rerun", edits=edits)
        result = jobs.act(request.user, workflow, "retry" if action == "rerun" else action, selector, options, key)
        if not result.changed:
            raise Invalid(f"there is nothing to multiply. {SET_IT}" if result.unmultiplied else TOO_LATE)
        waits = workflow.suspended and action in ("retry", "modify", "rerun")
        return outcome(wording, result, asked) + f" Nothing starts until {workflow} is run." * waits

    def shown() -> Question:
        ids = _ids(request, workflow, action, chosen)
        # On a POST, `chosen` also lacks the jobs that have changed since the first question.
        if request.method == "POST":
            return question(action, chosen, workflow, ids, selected.exclude(applies).count())
        return question(action, chosen, workflow, ids, max(_count(request, workflow, selected) - len(ids), 0))

    return ask(request, form, act, workflow.get_absolute_url(), shown)


def _job_counts(request: PageRequest, workflow: Workflow) -> QuerySet[JobCount] | None:
    """Return the counts of the jobs that are selected, if JobCount has all the fields that select them."""
    if "matching" in request.GET and (filterset := job_filters(request, workflow)).is_in_counts:
        return filterset.filter_counts(workflow.job_counts.all())
    return None


def _count(request: PageRequest, workflow: Workflow, selected: QuerySet[Job]) -> int:
    counts = _job_counts(request, workflow)
    return selected.count() if counts is None else counts.aggregate(jobs=Sum("count", default=0))["jobs"]


def _ids(request: PageRequest, workflow: Workflow, action: str, chosen: QuerySet[Job]) -> JobIds:
    # JobCount cannot tell which jobs these actions apply to, nor which of a first question's jobs have changed.
    if action in ("rerun", "bless") or request.method == "POST" or (counts := _job_counts(request, workflow)) is None:
        return JobIds(sorted(all_ids(chosen.order_by())))
    return job_ids.read(chosen, counts.filter(jobs.APPLIES[action]))


def outcome(wording: Wording, result: jobs.Result, asked: Counted) -> str:
    done = f"{wording.done} {result.names[0] if result.changed == 1 else counted(result.changed, 'job')}."
    remarks = {
        "The undelivered outputs of {} are discarded.": result.discarded,
        f"There was nothing to multiply for {{}}. {SET_IT}.": result.unmultiplied,
        "It left {} that had changed while you were being asked.": len(asked.ids) - result.changed - result.passed_over,
    }
    return " ".join([done, *_filled_in(remarks)])


def _filled_in(sentences: dict[str, int]) -> list[str]:
    return [text.format(counted(jobs, "job")) for text, jobs in sentences.items() if jobs]


def as_when_asked(request: PageRequest, chosen: QuerySet[Job]) -> QuerySet[Job]:
    """On a POST, keep only the jobs that the question counted and that nobody has dealt with since."""
    if (answer := answered(request)) is None:
        return chosen
    dealt_with = Q(new_state=JobState.PENDING) | Q(old_state=AttemptState.PROBLEM)
    since = Event.objects.filter(dealt_with, job=OuterRef("id"), at__gt=answer["asked_at"])
    # The newcomers are few, whereas the counted jobs may be too many for one query.
    newcomers = set(all_ids(chosen.order_by())).difference(ids := answer["counted"].ids)
    return chosen.filter(~Exists(since), id__lte=max(ids, default=0)).exclude(id__in=sorted(newcomers))


def ticked_ids(request: PageRequest, noun: str) -> list[str]:
    ids = request.GET.getlist(noun)
    if len(ids) > MAX_ROWS or not all(map(is_id, ids)):
        raise Invalid(f"{noun}s are given by their ids, at most {MAX_ROWS} at a time")
    return ids


def selection(request: PageRequest, workflow: Workflow) -> QuerySet[Job]:
    """Return the ticked jobs, or all that match the filters."""
    if "matching" in request.GET:
        return job_filters(request, workflow).rows
    return workflow.jobs.filter(id__in=ticked_ids(request, "job")).order_by("id")


def _form(request: PageRequest, workflow: Workflow, action: str, chosen: QuerySet[Job]) -> Confirmation:
    initial = {"more_batch_flags": request.GET.get("more_batch_flags"), **factors(request.GET)}
    kind = ModifyAnything if may(request.user, Right.CHANGE_WHAT_RUNS, workflow) else ModifyResources
    form = (kind if action == "modify" else Confirmation)(posted(request), initial=initial)
    if isinstance(form, ModifyResources):
        # Given several states at once, MySQL would read the index past all the jobs that are done.
        parts = (chosen.filter(progress=each).order_by()[:JOBS_READ] for each in UNFINISHED)
        form.start_from(list(islice(chain.from_iterable(map(all_ids, parts)), JOBS_READ)))
        form.fixed = unmodifiable(workflow, {*ModifyAnything.base_fields}, [chosen])
    # Refuse fields that the viewer may not set. If they were ignored, the change would seem to have been made.
    if any(request.POST.get(name) for name in ModifyAnything.base_fields.keys() - form.fields.keys()):
        require(request.user, Right.CHANGE_WHAT_RUNS, workflow)
    return form


def question(
    action: str,
    chosen: QuerySet[Job],
    workflow: Workflow | None = None,
    ids: JobIds | None = None,
    passed_over: int = 0,
) -> Question:
    """Return the question for an action on `chosen`. Without a workflow, the jobs may belong to several."""
    plugin = pages.of(workflow) if workflow else pages.Pages()
    context: Context = {"passed_over": passed_over}
    if not (ids := JobIds(sorted(all_ids(chosen.order_by()))) if ids is None else ids):
        nothing = Question(f"There is nothing to {action}", "", "It applies to none of these jobs now.")
        return nothing._replace(template=plugin.act_template, context=context)
    wording, warnings = WORDINGS[action], _warnings(action, chosen, workflow)
    button = f"{wording.verb} {counted(len(ids), 'job')}"
    explanation = plugin.explanations.get(action, wording.explanation)
    context |= {"warnings": _filled_in(warnings), **names(ids)}
    reach = Counted(ids.singles, warnings, ranges=ids.ranges)
    return Question(f"{button}?", button, explanation, wording.danger, reach, plugin.act_template, context)


def names(ids: Sequence[int] | JobIds) -> Context:
    """Return the names of the first jobs, and the number of the others, for workflow/act.html."""
    first = Job.objects.filter(id__in=list(islice(ids, NAMES_SHOWN))).order_by("id").values_list("name", flat=True)
    return {"names": list(first), "more": max(len(ids) - NAMES_SHOWN, 0)}


def losses(action: str, chosen: QuerySet[Job], workflow: Workflow) -> list[str]:
    """Return the warnings that the action's own question would give for these jobs."""
    return _filled_in(_warnings(action, chosen, workflow))


def _warnings(action: str, chosen: QuerySet[Job], workflow: Workflow | None) -> dict[str, int]:
    """Return each warning about what would be lost, with the number of jobs that it concerns."""
    if not workflow or action not in ("modify", "abandon", "bless"):
        return {}
    # The counts spare the queries for states and problems that no job has.
    counts, warnings = summaries.count(workflow.id), {}

    def in_states(some: QuerySet[Job], states: Sequence[Progress]) -> int:
        return sum(some.filter(progress=each).count() for each in states if counts.progress[each])

    def with_problems(*codes: Problem) -> int:
        return chosen.filter(problem__in=codes).count() if any(counts.problems[each] for each in codes) else 0

    def may_be_awaited(kind: Barrier.Kind) -> bool:
        barriers = Barrier.objects.filter(kind=kind, met__in=[False, True], workflow=workflow)
        return barriers.exists() and in_states(chosen, [Progress.PENDING]) < counts.progress[Progress.PENDING]

    if action in ("modify", "abandon"):
        warnings["The live attempts of {} are cancelled."] = in_states(chosen, STOPPABLE)
    if action == "abandon":
        undelivered = in_states(jobs.with_undelivered_outputs(chosen), [*ACTIVE, Progress.PROBLEM])
        warnings["The undelivered outputs of {} are discarded."] = undelivered
        if may_be_awaited(Barrier.Kind.JOBS):
            waiting, is_all = dependencies.count_stranded(workflow.id, chosen, MAX_FOLLOWED)
            warnings[f"That leaves {'' if is_all else 'at least '}{{}} waiting for good."] = waiting
    if action in ("abandon", "bless") and may_be_awaited(Barrier.Kind.OUTPUT):
        unmade = chosen if action == "abandon" else chosen.filter(problem=Problem.SWIF_MISSING_OUTPUT)
        readers = workflow.jobs.filter(progress=Progress.PENDING, dependencies__barrier__writer__in=unmade.values("id"))
        missing = readers.exclude(id__in=chosen.values("id")).values("id").distinct().count()
        warnings["A file that is not made will be missed by up to {}."] = missing
    if action == "bless":
        warnings["The missing outputs of {} are waived."] = with_problems(Problem.SWIF_MISSING_OUTPUT)
        unchecked = with_problems(Problem.SWIF_SMALL_OUTPUT, Problem.SWIF_CHECK_FAIL)
        warnings["The checks and least sizes of {} are waived."] = unchecked
        undelivered = with_problems(Problem.SWIF_OUTPUT_FAIL)
        warnings["The outputs of {} could not be delivered, and this only tries that again."] = undelivered
    return {text: jobs for text, jobs in warnings.items() if jobs}
