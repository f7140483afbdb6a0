"""The pages, a file for each. This one has what they share."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.paginator import EmptyPage
from django.db.models import QuerySet
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import capfirst
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django_tables2 import LazyPaginator, RequestConfig

from sites.db.planner import in_id_order
from workflows.actions import lifecycle
from workflows.errors import Invalid, NotFound
from workflows.formats.values import MAX_BIG_INT
from workflows.models import Workflow
from workflows.permissions import Right, may, require
from workflows.pipelines.models import KIND, Task
from workflows.state import summaries
from workflows.wdl.models import KIND as WDL
from workflows.web import badges, wording
from workflows.web.confirmations import Counted, Counting
from workflows.web.request import PageRequest

View = Callable[..., Any]

ROWS = 50
MOST_ROWS = 500
LAST_PAGE = 10**7
MOST_SEARCHED = 50_000


def _answering(*methods: str) -> Callable[[View], View]:
    def decorate(view: View) -> View:
        @wraps(view)
        def guarded(request: PageRequest, **arguments: Any) -> Any:
            try:
                return view(request, **arguments)
            except Invalid as error:
                return render(
                    request, "refused.html", {"reason": error}, status=404 if isinstance(error, NotFound) else 400
                )

        return never_cache(login_required(require_http_methods(methods)(guarded)))

    return decorate


page = _answering("GET", "HEAD")
form_page = _answering("GET", "HEAD", "POST")
button = _answering("POST")


def find_workflow(request: PageRequest, workflow_id: int, right: Right) -> Workflow:
    workflows = Workflow.objects.listed().select_related("owner", "group", "site", "summary")
    workflow = get_object_or_404(workflows, id=workflow_id)
    require(request.user, right, workflow)
    # A passer-by's look does not bring it back from the archive.
    if may(request.user, Right.ACT, workflow):
        lifecycle.mark_used(workflow)
    return workflow


def task_of(workflow: Workflow) -> Task | None:
    return workflow.tasks.defer("xml").get(parent=None) if workflow.kind == KIND else None


def rights(request: PageRequest, workflow: Workflow) -> dict[str, bool]:
    return {right.name.lower(): may(request.user, right, workflow) for right in Right}


def render_tab(
    request: PageRequest, workflow: Workflow, tab: str, context: dict[str, Any], folder: str = "workflow"
) -> HttpResponse:
    """One of the pages under a workflow's heading."""
    counts = summaries.count(workflow.id)
    frame = {
        "section": "workflows",
        "tab": tab,
        "workflow": workflow,
        "counts": counts,
        "standing": (badges.of_runs if workflow.kind == WDL else badges.of_workflow)(workflow, counts),
        "finish": summaries.estimated_finish(workflow, counts),
        "may": rights(request, workflow),
        "task": task_of(workflow),
        "is_wdl": workflow.kind == WDL,
        "of_run": f"?run={context['run'].id}" if "run" in context and "run" in request.GET else "",
    }
    return render(request, f"{folder}/{tab}.html", frame | context)


def paged(request: PageRequest, table: Any, rows: int = ROWS) -> list[Any]:
    """Sort and page the table as the address says, and return the records that it shows."""
    RequestConfig(request, paginate=False).configure(table)
    return paginated(request, table, rows)


def paginated(request: PageRequest, table: Any, rows: int = ROWS) -> list[Any]:
    """For a table that has its order."""
    table.request = request
    rows = _number(request, table.prefixed_per_page_field, rows, MOST_ROWS)
    number = _number(request, table.prefixed_page_field, 1, LAST_PAGE)
    try:
        # LazyPaginator does not count the rows, of which there may be a million.
        table.paginate(LazyPaginator, rows, number)
    except EmptyPage:
        table.paginate(LazyPaginator, rows, 1)
    return [row.record for row in table.paginated_rows]


def paged_by_key(request: PageRequest, rows: QuerySet[Any], *, rising: bool = False) -> dict[str, Any]:
    """The ids of a page of rows, and where its neighbours begin. The last page costs no more than the first."""
    size = _number(request, "per_page", ROWS, MOST_ROWS)
    after, before = (_number(request, name, 0, MAX_BIG_INT) for name in ("past", "up_to"))
    upwards, edge = rising != bool(before), before or after
    beyond = rows.filter(**{"id__gt" if upwards else "id__lt": edge}) if edge else rows
    found = list(beyond.order_by("id" if upwards else "-id").values_list("id", flat=True)[: size + 1])
    ids, more = found[:size][:: -1 if before else 1], len(found) > size
    return {
        "ids": ids,
        "previous": ids[0] if ids and (more if before else after) else None,
        "next": ids[-1] if ids and (before or more) else None,
    }


def searched_by_key(request: PageRequest, rows: QuerySet[Any], matching: QuerySet[Any]) -> dict[str, Any]:
    """As `paged_by_key`, newest first, for a filter that no index serves. A page searches only so many rows."""
    after, before = (_number(request, name, 0, MAX_BIG_INT) for name in ("past", "up_to"))
    rows, matching = in_id_order(rows), in_id_order(matching)
    if "whole" in request.GET:
        return paged_by_key(request, matching)
    ahead = (
        rows.filter(id__gt=before).order_by("id")
        if before
        else rows.filter(id__lt=after or MAX_BIG_INT).order_by("-id")
    )
    if not (edges := list(ahead.values_list("id", flat=True)[MOST_SEARCHED - 1 : MOST_SEARCHED + 1])[:-1]):
        return paged_by_key(request, matching)
    found = paged_by_key(request, matching.filter(**{"id__lte" if before else "id__gte": edges[0]}))
    onwards, back = ("previous", "next") if before else ("next", "previous")
    found[back] = found[back] or before or after or None
    return found if found[onwards] else found | {onwards: edges[0], "searched": MOST_SEARCHED}


def _number(request: PageRequest, name: str, default: int, most: int) -> int:
    try:
        return min(max(int(request.GET[name]), 1), most)
    except (KeyError, ValueError):
        return default


def ask(
    request: PageRequest,
    form: forms.BaseForm,
    do: Callable[[dict[str, Any]], str],
    home: str,
    words: dict[str, Any] | Callable[[], dict[str, Any]],
    *,
    then: Callable[[], str] | None = None,
    template: str = "question.html",
) -> HttpResponse:
    """Put a question. Once it is answered, call `do`, show what it says, and go back to where it was asked.

    If `do` refuses, the question comes back with the reason. `then` says where to go instead of back. Words that cost
    much, or that an answer may change, can be a function, which is called only when the question is shown.
    """
    back = way_back(request, home)
    if request.method == "POST" and form.is_valid():
        try:
            messages.success(request, do(form.cleaned_data))
            return redirect(then() if then else back)
        except Invalid as error:
            form.add_error(None, f"{capfirst(wording.for_pages(error))}.")
    context = words() if callable(words) else words
    if isinstance(form, Counting):
        form.carry(context.get("counted", Counted()))
    return render(request, template, {"form": form, "back": back, **context})


def way_back(request: PageRequest, home: str) -> str:
    """The page on which a button was pressed, if htmx has told us."""
    back = urlsplit(request.htmx.current_url or "")._replace(scheme="", netloc="", fragment="").geturl()
    return back if back.startswith("/") and url_has_allowed_host_and_scheme(back, None) else home


def posted(request: PageRequest) -> Any:
    return request.POST if request.method == "POST" else None
