"""The Submit page: uploading a workflow file, previewing it, and creating the workflow."""

from pathlib import PurePath

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.text import capfirst

from sites.logins.selection import places
from sites.models import Site
from workflows.actions import imports, lifecycle
from workflows.errors import Invalid, NotFound
from workflows.formats.values import MAX_NAME
from workflows.models import Workflow
from workflows.permissions import Right, require
from workflows.reports import graph
from workflows.web import pages
from workflows.web.decorators import Context, PageRequest, button, form_page, posted
from workflows.web.forms.workflows import Publish, Upload
from workflows.web.plots import drawing
from workflows.web.tags import counted, lines

JOBS_SHOWN = 10
DRAFTS_KEPT = 20
LINES_AROUND = 3
LONGEST_LINE = 400


@form_page
def upload(request: PageRequest) -> HttpResponse:
    require(request.user, Right.CREATE, request.user)
    form = Upload(posted(request), request.FILES or None, user=request.user)
    if form.is_valid():
        file, directory, site = (form.cleaned_data[name] for name in ("file", "directory", "site"))
        owner, name = form.cleaned_data.get("owner") or request.user, PurePath(file.name).stem[:MAX_NAME]
        for plugin in pages.of_all_kinds():
            if response := plugin.take_upload(request, file, {"site": site, "directory": directory, "owner": owner}):
                return response
        try:
            steps = imports.draft_file(request.user, owner, file.file, directory, name, site.name if site else "")
            draft = imports.finish(steps)
        except Invalid as error:
            form.add_error("file", f"{file.name}: {error}")
            if "absolute path" in str(error) and not directory:
                form.add_error("directory", "Say here where the file's relative paths start.")
        else:
            # Only these drafts are complete. Another unlisted workflow may be an import that is still being written.
            request.session["drafts"] = [draft.id, *request.session.get("drafts", [])][:DRAFTS_KEPT]
            return redirect("draft", draft.id)
    context: Context = {"section": "submit", "form": form}
    for plugin in pages.of_all_kinds():
        context |= plugin.upload_context(request)
    return render(request, "submit/upload.html", context)


@form_page
def preview(request: PageRequest, workflow_id: int) -> HttpResponse:
    draft = _find_draft(request, workflow_id)
    if draft.listed:
        return redirect(draft)
    form = Publish(posted(request), initial={"name": draft.name})
    if form.is_valid():
        try:
            imports.publish(request.user, draft, name := form.cleaned_data["name"])
        except Invalid as error:
            form.add_error("name", f"{capfirst(str(error))}.")
        else:
            if form.cleaned_data["run"]:
                lifecycle.run(request.user, draft)
            messages.success(request, f"Created {name}, with {counted(draft.summary.jobs, 'job')}.")
            return redirect(draft)
    sites = Site.objects.filter(id__in=draft.job_counts.values("site_id"))
    context = {
        "section": "submit",
        "form": form,
        "draft": draft,
        "taken": Workflow.objects.listed().filter(owner=draft.owner, name=draft.name).exists(),
        "sites": sites,
        "without_login": sites.exclude(id__in=list(places(draft.owner_id))),
        "phases": draft.job_counts.values("phase").distinct().count(),
        "drawing": drawing.draw(graph.fitting(draft)[1]) if draft.summary.jobs else None,
        "jobs": draft.jobs.order_by("id").prefetch_related("site_jobs", "inputs")[:JOBS_SHOWN],
    }
    return render(request, "submit/preview.html", context)


@button
def discard(request: PageRequest, workflow_id: int) -> HttpResponse:
    if not (draft := _find_draft(request, workflow_id)).listed:
        lifecycle.discard(draft.id, request.user.username)
    return redirect("submit")


def _find_draft(request: PageRequest, workflow_id: int) -> Workflow:
    drafts = Workflow.objects.filter(id__in=request.session.get("drafts", []), deleted=False)
    if (draft := drafts.select_related("owner", "summary").filter(id=workflow_id).first()) is None:
        raise NotFound("there is no such upload. One that is not created within an hour is discarded")
    require(request.user, Right.CHANGE_WHAT_RUNS, draft)
    return draft


def excerpt(text: str, line: int) -> Context:
    """Return the context with which parts/listing.html shows the lines around an error in an upload."""
    first = max(line - LINES_AROUND, 1)
    around = [each[:LONGEST_LINE] for each in lines(text)[first - 1 : line + LINES_AROUND]]
    return {"excerpt": "\n".join(around), "first": first, "marked": line}
