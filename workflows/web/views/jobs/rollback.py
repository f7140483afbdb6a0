"""Rolling back: show what it reaches, and then do it."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpResponse

from sites.db.chunks import all_ids
from workflows.errors import Invalid
from workflows.models import Event, Job, Workflow
from workflows.permissions import Right, may, require
from workflows.web import pages
from workflows.web.decorators import PageRequest, form_page, posted
from workflows.web.forms.confirmations import GROWN, Confirmation, Counted, answered, once
from workflows.web.questions import ask
from workflows.web.tags import counted
from workflows.web.views import find_workflow
from workflows.web.views.jobs import job_actions
from workflows.web.views.jobs.lists import ended

Preview = dict[str, Any]

NAMES_SHOWN = 100


@dataclass(frozen=True)
class Chosen:
    """The jobs or streams that are to be rolled back."""

    ids: Sequence[int]
    subject: str
    # It takes `dry_run`, `once`, and any new `arguments`.
    roll_back: Callable[..., Preview]


@form_page
def of_jobs(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.ACT)
    return ask_about_jobs(request, workflow, job_actions.selection(request, workflow), workflow.get_absolute_url())


def ask_about_jobs(request: PageRequest, workflow: Workflow, selected: QuerySet[Job], home: str) -> HttpResponse:
    taken = ended(workflow, selected).order_by("id")
    ids, passed_over = list(all_ids(taken)), 0
    if answer := answered(request):
        moves = Event.objects.filter(job=OuterRef("id"), at__gt=answer["asked_at"]).exclude(new_state="")
        ids = answer["counted"].among(all_ids(taken.filter(~Exists(moves))))
    else:
        passed_over = selected.count() - len(ids)
    subject = Job.objects.get(id=ids[0]).name if len(ids) == 1 else counted(len(ids), "job")
    chosen = Chosen(ids, subject, partial(pages.of(workflow).roll_back, request.user, workflow, ids))
    return ask_with_preview(request, workflow, chosen, home, {"passed_over": passed_over}, "workflow/rollback.html")


def ask_with_preview(
    request: PageRequest, workflow: Workflow, chosen: Chosen, home: str, context: dict[str, Any], template: str
) -> HttpResponse:
    """For an answer, `chosen` has only what the question counted, less what has changed since."""
    if request.POST.get("arguments"):
        require(request.user, Right.CHANGE_WHAT_RUNS, workflow)
    may_change = may(request.user, Right.CHANGE_WHAT_RUNS, workflow)
    form = (pages.of(workflow).rollback_form if may_change else Confirmation)(posted(request))
    # That of the answer, which has the arguments that were typed.
    previews: list[Preview] = []

    def do(answer: dict[str, Any]) -> str:
        receipt, arguments = once(request, answer), {field.name: answer[field.name] for field in form.visible_fields()}
        # The first click has changed what the second would select.
        if (done := receipt.earlier()) is None:
            if not chosen.ids:
                raise Invalid("nothing was done, since what you chose has changed while you were being asked")
            previews.append(chosen.roll_back(dry_run=True, **arguments))
            grown = {
                key for key, now in _reach(previews[0]).items() if _has_grown(answer["counted"].reach.get(key), now)
            }
            if grown == {"caveats"}:
                raise Invalid("nothing was done yet. Read the notes on your arguments below, and confirm again")
            if grown:
                raise Invalid(GROWN + f". If it keeps growing, pause {workflow} first" * (not workflow.suspended))
            done = chosen.roll_back(once=receipt, **arguments)
        superseded = f", and {done['superseded']['count']:,} superseded" * bool(done["superseded"]["count"])
        return f"Rolled back: {counted(done['reset']['count'], 'job')} reset{superseded}."

    def words() -> dict[str, Any]:
        preview = previews[0] if previews else chosen.roll_back(dry_run=True) if chosen.ids else None
        if not preview or not preview["reset"]["count"]:
            return context | {"question": "There is nothing to roll back"}
        said = {"question": f"Roll back {chosen.subject}?", "answer": "Roll back", "danger": True}
        shown = {
            key: some | {"shown": some["shown"][:NAMES_SHOWN], "more": max(some["count"] - NAMES_SHOWN, 0)}
            for key, some in preview.items()
        }
        return context | said | {"preview": shown, "counted": Counted(chosen.ids, _reach(preview))}

    return ask(request, form, do, home, words, template=template)


def _reach(preview: Preview) -> dict[str, Any]:
    """Of each part its count, and a number for each thing that it names."""

    def number(named: Any) -> int:
        # A job's state, which is named with it, may change.
        return zlib.crc32(ascii(named.get("id", named) if isinstance(named, dict) else named).encode())

    return {key: [some["count"], list(map(number, some["shown"]))] for key, some in preview.items()}


def _has_grown(asked: Sequence[Any] | None, now: Sequence[Any]) -> bool:
    """Compare one part of `_reach`. Its names count only if the question had them all."""
    (count_then, named_then), (count, named) = asked or (0, ()), now
    return count > count_then or (len(named_then) == count_then and not set(named) <= set(named_then))
