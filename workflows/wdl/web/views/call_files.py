"""An attempt's script, rc and other files. A call's page only names them, and the browser fetches them here."""

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from workflows.errors import NotFound
from workflows.reports import logs
from workflows.wdl.calls import call_files
from workflows.web.decorators import Context, PageRequest, attachment, page
from workflows.web.views.jobs import logs as log_views


@page
def listing(request: PageRequest, attempt_id: int) -> HttpResponse:
    context: Context = {"attempt": (attempt := log_views.find_attempt(request, attempt_id))}
    try:
        context["sizes"] = call_files.sizes(request.user, attempt)
    except NotFound as error:
        context["error"] = str(error)
    return render(request, "wdl/call_files.html", context)


@page
def show(request: PageRequest, attempt_id: int, name: str) -> HttpResponse:
    context: Context = {"attempt": (attempt := log_views.find_attempt(request, attempt_id)), "name": name}
    try:
        context["log"] = call_files.read(request.user, attempt, name, log_views.TAIL_BYTES)
    except NotFound as error:
        context["error"] = str(error)
    return render(request, "wdl/call_file.html", context)


@page
def download(request: PageRequest, attempt_id: int, name: str) -> HttpResponseBase:
    if name in ("stdout", "stderr"):
        return log_views.download(request, attempt_id=attempt_id, stream=name)
    log = call_files.read(request.user, log_views.find_attempt(request, attempt_id), name, logs.PIECE_BYTES)
    return HttpResponse(log.text, "text/plain; charset=utf-8", headers=attachment(name))
