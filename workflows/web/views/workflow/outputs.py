"""The tabs about a workflow's outputs: the files that were moved aside for them, and the jobs that are out of date."""

from django.db.models import Max
from django.http import HttpResponse
from django.urls import reverse

from sites.errors import SiteFault
from workflows.actions import kept_files
from workflows.dataflow import stale
from workflows.errors import Invalid
from workflows.models import Attempt
from workflows.permissions import Right
from workflows.reports import storage
from workflows.web.decorators import PageRequest, form_page, page, posted
from workflows.web.forms.confirmations import Counted, Counting
from workflows.web.questions import Answer, Question, ask
from workflows.web.tables.paging import paged_by_key
from workflows.web.tags import counted, size
from workflows.web.views import find_workflow, render_tab
from workflows.web.views.jobs import job_actions

# A refresh adds up the sizes of all kept files, so a longer list is not refreshed.
MAX_REFRESHED = 2000
STALE_SHOWN = 200


@page
def kept(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_DETAILS)
    files = storage.kept_files(workflow)
    if request.htmx and files.values("id")[MAX_REFRESHED : MAX_REFRESHED + 1]:
        return render_tab(request, workflow, "kept", {})
    pages = paged_by_key(request, files)
    shown = list(files.filter(id__in=pages["ids"]).order_by("-id"))
    attempts = Attempt.objects.select_related("job").only("number", "job__name")
    by_id = attempts.in_bulk([file.attempt_id for file in shown])
    for file in shown:
        vars(file).update(attempt=by_id.get(file.attempt_id))
    return render_tab(request, workflow, "kept", {"files": shown, "pages": pages, **storage.totals(files)})


@form_page
def free_kept(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.FREE)
    last = storage.kept_files(workflow).aggregate(last=Max("id"))["last"] or 0
    found = kept_files.free(request.user, workflow, up_to=last, dry_run=True)

    def act(answer: Answer) -> str:
        try:
            freed = kept_files.free(request.user, workflow, up_to=answer["counted"].reach.get("up_to", 0))
        except SiteFault as fault:
            raise Invalid(f"the files cannot be reached: {fault}") from None
        sentences = [f"Removed {counted(freed.files, 'kept file')}, of {size(freed.bytes)}."]
        sentences += [f"Left {counted(freed.left, 'file')}, such as {freed.reasons[0]}."] if freed.left else []
        return " ".join(sentences + ["The time was up, so do this again for the rest."] * bool(freed.after))

    title, label = f"Remove {counted(found.files, 'kept file')}?", f"Remove {counted(found.files, 'file')}"
    explanation = f"This frees {size(found.bytes)}, and cannot be undone. The outputs stay."
    question = Question(title, label, explanation, danger=True, counted=Counted(reach={"up_to": last}))
    return ask(request, Counting(posted(request)), act, reverse("kept", args=[workflow.id]), question)


@page
def out_of_date(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_DETAILS)
    # A refresh updates only the heading, and must not look at the files every two seconds.
    if request.htmx:
        return render_tab(request, workflow, "stale", {})
    after = int(next(iter(job_actions.ticked_ids(request, "after")), 0))
    try:
        found = stale.scan(workflow, after, STALE_SHOWN)
    except (SiteFault, Invalid) as fault:
        return render_tab(request, workflow, "stale", {"fault": str(fault)})
    if found.jobs[STALE_SHOWN:]:
        found.jobs, found.after = found.jobs[:STALE_SHOWN], found.jobs[STALE_SHOWN - 1].id
    return render_tab(request, workflow, "stale", {"found": found, "is_whole": not after and found.after is None})
