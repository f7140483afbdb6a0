"""A run's final outputs, and their files for a browser to save."""

from dataclasses import replace

from django.core.paginator import Paginator
from django.http import HttpResponse, StreamingHttpResponse

from sites.errors import SiteFault
from sites.models import slug
from workflows.errors import Invalid, NotFound
from workflows.permissions import Right
from workflows.wdl import actions
from workflows.wdl.client_files import downloads
from workflows.wdl.client_files.downloads import Outputs
from workflows.wdl.files import layout
from workflows.wdl.values import FILE
from workflows.wdl.web import runs
from workflows.wdl.web.views import attachment, find_run, json_file, render_run
from workflows.web.decorators import PageRequest, page

FILES_ON_A_PAGE = 100


@page
def show(request: PageRequest, workflow_id: int) -> HttpResponse:
    context = find_run(request, workflow_id)
    try:
        named = actions.final_values(context["run"])
    except Invalid as reason:
        return render_run(request, "outputs", context | {"reason": reason})
    files = Paginator(layout.places(named), FILES_ON_A_PAGE).get_page(request.GET.get("page"))
    return render_run(request, "outputs", context | {"values": runs.shown(named), "files": files})


@page
def as_json(request: PageRequest, workflow_id: int) -> HttpResponse:
    return json_file(layout.INDEX, actions.present_values(find_run(request, workflow_id)["run"]))


@page
def download(request: PageRequest, workflow_id: int) -> StreamingHttpResponse:
    """All of them, or the File or Directory at `path`."""
    run = find_run(request, workflow_id, Right.DOWNLOAD)["run"]
    try:
        outputs, path = Outputs(request.user, [run]), request.GET.get("path")
        # One that is fetched alone needs no directory around it.
        alone = [replace(each, local=each.name) for each in outputs.places if each.path == path][:1]
        if path is not None and not alone:
            raise NotFound(f"that is not among the outputs of {run}")
        listing = outputs.listing(alone or outputs.places)
    except SiteFault as fault:
        raise Invalid(f"{run.login.site} does not answer: {fault}") from None
    for trouble in listing.troubles:
        raise NotFound(f"an output cannot be read: {trouble}")
    if alone and alone[0].kind == FILE:
        # With the length, a download that a site's fault cuts short shows as failed.
        headers = attachment(alone[0].local) | {"Content-Length": str(listing.entries[0].size or 0)}
        return StreamingHttpResponse(outputs.stream(listing.entries[:1]), "application/octet-stream", headers=headers)
    name = alone[0].local if alone else f"{slug(run.workflow.name)}-outputs"
    pieces = downloads.zipped(outputs, listing.entries, with_index=not alone)
    return StreamingHttpResponse(pieces, "application/zip", headers=attachment(f"{name}.zip"))
