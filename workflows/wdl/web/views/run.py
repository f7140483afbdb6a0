"""The tabs that a run adds to its workflow's: Timeline, Inputs, Outputs and Source."""

import json
from collections.abc import Mapping
from dataclasses import replace

from django.core.paginator import Paginator
from django.http import HttpResponse, StreamingHttpResponse

from sites.errors import SiteFault
from sites.models import slug
from workflows.errors import Invalid, NotFound
from workflows.formats.values import MAX_NAME, line
from workflows.permissions import Right
from workflows.reports.breakdowns import MANY_JOBS
from workflows.wdl import actions, values
from workflows.wdl.client_files import downloads
from workflows.wdl.client_files.downloads import Outputs
from workflows.wdl.files import layout
from workflows.wdl.models import Run
from workflows.wdl.values import FILE
from workflows.wdl.web import runs, timeline
from workflows.web.decorators import Context, PageRequest, attachment, page
from workflows.web.tables.paging import paged_by_key
from workflows.web.views import find_workflow, render_tab

FILES_ON_A_PAGE = 100


@page
def show_timeline(request: PageRequest, workflow_id: int) -> HttpResponse:
    run, context = _find(request, workflow_id)
    attempts = timeline.attempts_of(run)
    if call := line(request.GET.get("call", ""), MAX_NAME):
        attempts = attempts.filter(job__call__node=call)
    found = paged_by_key(request, attempts, rising=True)
    shown = timeline.attempts_of(run).filter(id__in=found["ids"]).prefetch_related("job").order_by("id")
    context |= {
        "call": call,
        "calls": timeline.of_calls(run),
        "attempts": timeline.of_attempts(list(shown)),
        "live": run.workflow.summary.jobs <= MANY_JOBS,
    }
    return _render(request, run, "timeline", {**context, **found})


@page
def inputs(request: PageRequest, workflow_id: int) -> HttpResponse:
    run, context = _find(request, workflow_id)
    return _render(request, run, "inputs", context | {"values": runs.shown(runs.inputs_of(run))})


@page
def inputs_as_json(request: PageRequest, workflow_id: int) -> HttpResponse:
    return _json_file("inputs.json", runs.inputs_of(_find(request, workflow_id)[0]))


@page
def source(request: PageRequest, workflow_id: int) -> HttpResponse:
    run, context = _find(request, workflow_id)
    main, files = (run.sources[key] for key in ("main", "files"))
    if (name := request.GET.get("file", main)) not in files:
        raise NotFound("the run has no such file")
    marked = request.GET.get("line", "")
    context |= {
        "names": sorted(files, key=lambda each: (each != main, each)),
        "name": name,
        "text": files[name].removeprefix("\ufeff").replace("\r\n", "\n"),
        "marked": int(marked) if marked.isascii() and marked.isdecimal() and len(marked) < 10 else None,
    }
    return _render(request, run, "source", context)


@page
def outputs(request: PageRequest, workflow_id: int) -> HttpResponse:
    run, context = _find(request, workflow_id)
    try:
        named = actions.final_values(run)
    except Invalid as reason:
        return _render(request, run, "outputs", context | {"reason": reason})
    files = Paginator(layout.places(named), FILES_ON_A_PAGE).get_page(request.GET.get("page"))
    return _render(request, run, "outputs", context | {"values": runs.shown(named), "files": files})


@page
def outputs_as_json(request: PageRequest, workflow_id: int) -> HttpResponse:
    return _json_file(layout.INDEX, actions.present_values(_find(request, workflow_id)[0]))


@page
def download_outputs(request: PageRequest, workflow_id: int) -> StreamingHttpResponse:
    """Send all final outputs as a zip file, or only the File or Directory at `path`."""
    run = _find(request, workflow_id, Right.DOWNLOAD)[0]
    try:
        files, path = Outputs(request.user, [run]), request.GET.get("path")
        # An output that is fetched alone needs no directory around it.
        alone = [replace(each, local=each.name) for each in files.places if each.path == path][:1]
        if path is not None and not alone:
            raise NotFound(f"that is not among the outputs of {run}")
        listing = files.listing(alone or files.places)
    except SiteFault as fault:
        raise Invalid(f"{run.login.site} does not answer: {fault}") from None
    for trouble in listing.troubles:
        raise NotFound(f"an output cannot be read: {trouble}")
    if alone and alone[0].kind == FILE:
        # With the length, a download that a site's fault cuts short shows as failed.
        headers = attachment(alone[0].local) | {"Content-Length": str(listing.entries[0].size or 0)}
        return StreamingHttpResponse(files.stream(listing.entries[:1]), "application/octet-stream", headers=headers)
    name = alone[0].local if alone else f"{slug(run.workflow.name)}-outputs"
    pieces = downloads.zipped(files, listing.entries, with_index=not alone)
    return StreamingHttpResponse(pieces, "application/zip", headers=attachment(f"{name}.zip"))


def _find(request: PageRequest, workflow_id: int, right: Right = Right.SEE_DETAILS) -> tuple[Run, Context]:
    return runs.chosen(request, find_workflow(request, workflow_id, right))


def _render(request: PageRequest, run: Run, tab: str, context: Context) -> HttpResponse:
    return render_tab(request, run.workflow, tab, context, f"wdl/{tab}.html")


def _json_file(name: str, named: Mapping[str, values.Value]) -> HttpResponse:
    text = json.dumps({key: values.plain(value) for key, value in named.items()}, indent=2)
    return HttpResponse(f"{text}\n", "application/json", headers=attachment(name))
