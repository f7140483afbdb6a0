"""The files that were moved aside to make way for a workflow's outputs."""

from typing import Any

from django.db.models import Max
from django.http import HttpResponse
from django.urls import reverse

from sites.errors import SiteFault
from workflows.actions import kept_files
from workflows.errors import Invalid
from workflows.models import Attempt
from workflows.permissions import Right
from workflows.reports import storage
from workflows.web.decorators import PageRequest, form_page, page, posted
from workflows.web.forms.confirmations import Counted, Counting
from workflows.web.questions import ask
from workflows.web.tables.paging import paged_by_key
from workflows.web.tags import counted, size
from workflows.web.views import find_workflow, render_tab

# Each refresh adds up all of them.
MOST_REFRESHED = 2000


@page
def listing(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_DETAILS)
    files = storage.kept_files(workflow)
    if request.htmx and files.values("id")[MOST_REFRESHED : MOST_REFRESHED + 1]:
        return render_tab(request, workflow, "kept", {})
    pages = paged_by_key(request, files)
    shown = list(files.filter(id__in=pages["ids"]).order_by("-id"))
    attempts = Attempt.objects.select_related("job").only("number", "job__name")
    movers = attempts.in_bulk([file.attempt_id for file in shown])
    for file in shown:
        vars(file).update(attempt=movers.get(file.attempt_id))
    return render_tab(request, workflow, "kept", {"files": shown, "pages": pages, **storage.totals(files)})


@form_page
def free(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.FREE)
    last = storage.kept_files(workflow).aggregate(last=Max("id"))["last"] or 0
    found = kept_files.free(request.user, workflow, up_to=last, dry_run=True)

    def do(answer: dict[str, Any]) -> str:
        try:
            freed = kept_files.free(request.user, workflow, up_to=answer["counted"].reach.get("up_to", 0))
        except SiteFault as fault:
            raise Invalid(f"the files cannot be reached: {fault}") from None
        said = [f"Removed {counted(freed.files, 'kept file')}, of {size(freed.bytes)}."]
        said += [f"Left {counted(freed.left, 'file')}, such as {freed.reasons[0]}."] if freed.left else []
        return " ".join(said + ["The time was up, so do this again for the rest."] * bool(freed.after))

    words = {
        "question": f"Remove {counted(found.files, 'kept file')}?",
        "explanation": f"This frees {size(found.bytes)}, and cannot be undone. The outputs stay.",
        "answer": f"Remove {counted(found.files, 'file')}",
        "danger": True,
        "counted": Counted(reach={"up_to": last}),
    }
    return ask(request, Counting(posted(request)), do, reverse("kept", args=[workflow.id]), words)
