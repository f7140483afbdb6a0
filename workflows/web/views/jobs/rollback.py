"""The dialog for a rollback, which previews what the rollback reaches."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpResponse

from sites.db.chunks import all_ids
from workflows.errors import Invalid
from workflows.models import Event, Job, Workflow
from workflows.permissions import Right, may, require
from workflows.web import pages
from workflows.web.decorators import Context, PageRequest, form_page, posted
from workflows.web.forms.confirmations import GROWN, Confirmation, Counted, answered, once
from workflows.web.questions import Answer, Question, ask
from workflows.web.tags import counted
from workflows.web.views import find_workflow
from workflows.web.views.jobs import job_actions

Preview = dict[str, Any]
Reach = tuple[int, Sequence[int]]

NAMES_SHOWN = 100


class Chosen(NamedTuple):
    """The jobs or streams that are to be rolled back."""

    ids: Sequence[int]
    subject: str
    # Takes `dry_run`, `once`, and any new `arguments`.
    roll_back: Callable[..., Preview]


@form_page
def of_jobs(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    return ask_about_jobs(request, workflow, job_actions.selection(request, workflow), workflow.get_absolute_url())


def ask_about_jobs(request: PageRequest, workflow: Workflow, selected: QuerySet[Job], home: str) -> HttpResponse:
    jobs = selected.filter(progress__in=pages.of(workflow).rollback_states, superseded=False).order_by("id")
    ids, passed_over = list(all_ids(jobs)), 0
    if answer := answered(request):
        moves = Event.objects.filter(job=OuterRef("id"), at__gt=answer["asked_at"]).exclude(new_state="")
        ids = sorted(set(answer["counted"].ids).intersection(all_ids(jobs.filter(~Exists(moves)))))
    else:
        passed_over = selected.count() - len(ids)
    subject = Job.objects.get(id=ids[0]).name if len(ids) == 1 else counted(len(ids), "job")
    chosen = Chosen(ids, subject, partial(pages.of(workflow).roll_back, request.user, workflow, ids))
    return ask_with_preview(request, workflow, chosen, home, {"passed_over": passed_over}, "workflow/rollback.html")


def ask_with_preview(
    request: PageRequest, workflow: Workflow, chosen: Chosen, home: str, context: Context, template: str
) -> HttpResponse:
    """Ask about `chosen`, which on a POST has only what the question counted and has not changed since."""
    if request.POST.get("arguments"):
        require(request.user, Right.CHANGE_WHAT_RUNS, workflow)
    may_change = may(request.user, Right.CHANGE_WHAT_RUNS, workflow)
    form = (pages.of(workflow).rollback_form if may_change else Confirmation)(posted(request))
    # A refused answer leaves its preview here, since that one was made with the arguments that were typed.
    previews: list[Preview] = []

    def act(answer: Answer) -> str:
        key, arguments = once(request, answer), {field.name: answer[field.name] for field in form.visible_fields()}
        # The first click has changed what the second would select.
        if (done := key.earlier()) is None:
            if not chosen.ids:
                raise Invalid("nothing was done, since what you chose has changed while you were being asked")
            previews.append(chosen.roll_back(dry_run=True, **arguments))
            asked = answer["counted"].reach
            grown = {part for part, now in _reach(previews[0]).items() if _has_grown(asked.get(part), now)}
            if grown == {"caveats"}:
                raise Invalid("nothing was done yet. Read the notes on your arguments below, and confirm again")
            if grown:
                raise Invalid(GROWN + f". If it keeps growing, pause {workflow} first" * (not workflow.suspended))
            done = chosen.roll_back(once=key, **arguments)
        superseded = f", and {done['superseded']['count']:,} superseded" * bool(done["superseded"]["count"])
        return f"Rolled back: {counted(done['reset']['count'], 'job')} reset{superseded}."

    def question() -> Question:
        preview = previews[0] if previews else chosen.roll_back(dry_run=True) if chosen.ids else None
        if not preview or not preview["reset"]["count"]:
            return Question("There is nothing to roll back", template=template, context=context)
        shown = {
            part: some | {"shown": some["shown"][:NAMES_SHOWN], "more": max(some["count"] - NAMES_SHOWN, 0)}
            for part, some in preview.items()
        }
        title, reach = f"Roll back {chosen.subject}?", Counted(chosen.ids, _reach(preview))
        return Question(title, "Roll back", "", True, reach, template, context | {"preview": shown})

    return ask(request, form, act, home, question)


def _reach(preview: Preview) -> dict[str, Reach]:
    """Return, for each part of a preview, its count and a checksum of each thing that it names."""

    def number(named: object) -> int:
        # A job is known by its id alone, because its state may change.
        return zlib.crc32(ascii(named.get("id", named) if isinstance(named, dict) else named).encode())

    return {key: (some["count"], list(map(number, some["shown"]))) for key, some in preview.items()}


def _has_grown(asked: Reach | None, now: Reach) -> bool:
    """Compare one part of `_reach` with the question's. The names count only if the question had them all."""
    (count_then, named_then), (count, named) = asked or (0, ()), now
    return count > count_then or (len(named_then) == count_then and not set(named) <= set(named_then))
