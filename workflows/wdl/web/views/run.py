"""A run's timeline, inputs and source."""

from django.http import HttpResponse

from workflows.errors import NotFound
from workflows.formats.values import MAX_NAME, line
from workflows.reports.breakdowns import MANY_JOBS
from workflows.wdl.web import runs, timeline
from workflows.wdl.web.views import find_run, json_file, render_run
from workflows.web.decorators import PageRequest, page
from workflows.web.tables.paging import paged_by_key


@page
def show_timeline(request: PageRequest, workflow_id: int) -> HttpResponse:
    run = (context := find_run(request, workflow_id))["run"]
    attempts = timeline.attempts_of(run)
    if call := line(request.GET.get("call", ""), MAX_NAME):
        attempts = attempts.filter(job__call__node=call)
    context |= paged_by_key(request, attempts, rising=True)
    shown = timeline.attempts_of(run).filter(id__in=context["ids"]).prefetch_related("job").order_by("id")
    context |= {
        "call": call,
        "calls": timeline.of_calls(run),
        "attempts": timeline.of_attempts(list(shown)),
        "live": run.workflow.summary.jobs <= MANY_JOBS,
    }
    return render_run(request, "timeline", context)


@page
def inputs(request: PageRequest, workflow_id: int) -> HttpResponse:
    context = find_run(request, workflow_id)
    return render_run(request, "inputs", context | {"values": runs.shown(runs.inputs_of(context["run"]))})


@page
def inputs_as_json(request: PageRequest, workflow_id: int) -> HttpResponse:
    return json_file("inputs.json", runs.inputs_of(find_run(request, workflow_id)["run"]))


@page
def source(request: PageRequest, workflow_id: int) -> HttpResponse:
    context = find_run(request, workflow_id)
    main, files = (context["run"].sources[key] for key in ("main", "files"))
    if (name := request.GET.get("file", main)) not in files:
        raise NotFound("the run has no such file")
    marked = request.GET.get("line", "")
    context |= {
        "names": sorted(files, key=lambda each: (each != main, each)),
        "name": name,
        "text": files[name].removeprefix("\ufeff").replace("\r\n", "\n"),
        "marked": int(marked) if marked.isascii() and marked.isdecimal() and len(marked) < 10 else None,
    }
    return render_run(request, "source", context)
