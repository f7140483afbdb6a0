"""The list of transfers, the plot of their rate, and the button that resumes the failed ones."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, timedelta
from functools import partial
from typing import Any

from django.db.models import Q, QuerySet, Sum, prefetch_related_objects
from django.db.models.functions import TruncMinute
from django.http import HttpResponse, HttpResponseBase, JsonResponse
from django.urls import reverse
from django.utils import timezone

from sites.db.chunks import chunks
from sites.loops.leases import blocked_logins
from sites.models import Loop
from sites.users import User
from transfers.models import REFUSED, UNSETTLED, Transfer
from workflows.actions import jobs
from workflows.errors import Invalid
from workflows.models import Attempt, Job, Workflow
from workflows.models.choices import RESUMABLE
from workflows.permissions import Right, may, require
from workflows.selection.selector import Selector
from workflows.web import badges, plots
from workflows.web.decorators import Context, PageRequest, form_page, page, posted
from workflows.web.filters.files import DONE_WITHIN, TransferFilter
from workflows.web.forms.confirmations import Confirmation, once
from workflows.web.questions import Answer, ask
from workflows.web.tables import csv_export
from workflows.web.tables.files import TransferTable
from workflows.web.tables.paging import paged
from workflows.web.views.files import AMOUNT, render_files, task_table
from workflows.web.views.jobs import job_actions

State = Transfer.State

RATE_MINUTES = 10
PLOT_MINUTES = 60


@page
def listing(request: PageRequest) -> HttpResponse:
    filterset = TransferFilter(request.GET, request.user)
    shown = paged(request, table := TransferTable(filterset.rows))
    _add_attempts(shown)
    for transfer in shown:
        transfer.when = transfer.finished_at or transfer.queued_at
        transfer.known_size = transfer.size if transfer.size or transfer.state == State.DONE else None
        transfer.resumable = transfer.state in REFUSED and _may_resume(request.user, transfer.attempt)
    lately = Q(carried=True, finished_at__gte=timezone.now() - timedelta(minutes=RATE_MINUTES))
    done = filterset.done(DONE_WITHIN["done"]).aggregate(**AMOUNT, lately=Sum("size", filter=lately, default=0))
    context = {
        "table": table,
        "total": filterset.rows.aggregate(**AMOUNT),
        "tiles": _tiles(filterset, done),
        "tasks": task_table(request, Q(id__in=filterset.not_done([State.ACTIVE]).values("task_id"))),
        "rate": done["lately"] / (60 * RATE_MINUTES),
        "rate_minutes": RATE_MINUTES,
        "may_resume": may(request.user, Right.ACT, request.user) and _resumable(filterset).exists(),
    }
    return render_files(request, "transfers", filterset, context)


def _add_attempts(transfers: Sequence[Transfer]) -> None:
    attempts = Attempt.objects.select_related("job", "workflow").defer("command", "stderr_tail", "job__outputs")
    found = attempts.in_bulk({each.attempt_id for each in transfers})
    prefetch_related_objects(transfers, "login__site", "login__user")
    blocked = blocked_logins(Q(loop=Loop.TRANSFER))
    for transfer in transfers:
        vars(transfer).update(attempt=found.get(transfer.attempt_id), blocked=transfer.login_id in blocked)


def _may_resume(user: User, attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.job.problem in RESUMABLE and may(user, Right.ACT, attempt.workflow)


def _tiles(filterset: TransferFilter, done: dict[str, int]) -> list[Context]:
    tiles: dict[str, dict[str, int]] = {state: {"files": 0, "bytes": 0} for state in [*UNSETTLED, State.FAILED]}
    by_state: Any = filterset.not_done().values("state").annotate(**AMOUNT)
    for row in by_state:
        for key in AMOUNT:
            tiles[State.FAILED if row["state"] in REFUSED else row["state"]][key] += row[key]
    words = badges.TRANSFER_WORDS | {State.DONE: "done in an hour"}
    return [
        {"state": str(state), "label": words[State(state)], **amount}
        for state, amount in (tiles | {State.DONE: done}).items()
        if amount["files"] or state != State.CONTESTED
    ]


@page
def as_csv(request: PageRequest) -> HttpResponseBase:
    filterset = TransferFilter(request.GET, request.user)
    ordered = csv_export.as_shown(request, filterset, TransferTable)

    def fetch(ids: list[int]) -> dict[int, Transfer]:
        found = Transfer.objects.in_bulk(ids)
        _add_attempts(list(found.values()))
        return {key: transfer for key, transfer in found.items() if vars(transfer)["attempt"]}

    return csv_export.of_rows("transfers", ordered, csv_export.TRANSFERS, fetch)


@page
def rate(request: PageRequest) -> JsonResponse:
    """Return the plot of the bytes that arrived in each minute."""
    carried = TransferFilter(request.GET, request.user).done(timedelta(minutes=PLOT_MINUTES)).filter(carried=True)
    rows = carried.values_list("direction", TruncMinute("finished_at", tzinfo=UTC)).annotate(Sum("size"))
    figure = plots.transfer_rate({(direction, minute): size for direction, minute, size in rows}, PLOT_MINUTES)
    return plots.as_json({"rate": figure})


def _resumable(filterset: TransferFilter) -> QuerySet[Job]:
    """Return the jobs of the failed transfers that the page lists."""
    if filterset.given.get("state", "failed") != "failed":
        return Job.objects.none()
    attempts = Attempt.objects.filter(id__in=filterset.not_done(REFUSED).values("attempt_id"))
    return Job.objects.filter(jobs.APPLIES["resume"], id__in=attempts.values("job_id"))


@form_page
def resume(request: PageRequest) -> HttpResponse:
    # Whoever may see a workflow's files may act on its jobs, unless their tier is viewer.
    require(request.user, Right.ACT, request.user)
    resumable = job_actions.as_when_asked(request, _resumable(TransferFilter(request.GET, request.user)))

    def act(answer: Answer) -> str:
        asked, total, by_workflow = answer["counted"], jobs.Result(), defaultdict(list)
        for ids in chunks(asked.ids):
            for job_id, workflow_id in Job.objects.filter(id__in=ids).values_list("id", "workflow_id"):
                by_workflow[workflow_id].append(job_id)
        for workflow in Workflow.objects.listed().filter(id__in=list(by_workflow)):
            selector = Selector(ids=by_workflow[workflow.id], among=resumable)
            result = jobs.act(request.user, workflow, "resume", selector, once=once(request, answer, workflow.id))
            total.count(result.changed, result.changed, result.names)
        if not total.changed:
            raise Invalid(job_actions.TOO_LATE)
        return job_actions.outcome(job_actions.WORDINGS["resume"], total, asked)

    question = partial(job_actions.question, "resume", resumable)
    return ask(request, Confirmation(posted(request)), act, reverse("transfers"), question)
