"""What the pages of a workflow show of its WDL runs."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from django.db.models import QuerySet
from django.urls import reverse

from workflows.errors import NotFound
from workflows.models import Workflow
from workflows.permissions import Right, may
from workflows.wdl import values
from workflows.wdl.graph import outline
from workflows.wdl.graph.outline import CALL
from workflows.wdl.models import Run
from workflows.wdl.web import drawing, totals
from workflows.web.decorators import Context, PageRequest, is_id
from workflows.web.tags import jobs_url

RUNS_OFFERED = 12
MAX_ROWS = 500
LONGEST_VALUE = 4000


class Shown(NamedTuple):
    name: str
    text: str
    is_cut: bool


def listed(workflow: Workflow) -> QuerySet[Run]:
    """Return the workflow's runs, newest first, without their large fields."""
    return workflow.runs.defer("sources", "outline", "inputs").order_by("-id")


def chosen(request: PageRequest, workflow: Workflow) -> tuple[Run, Context]:
    """Return the run that the query string names, or else the newest, and a context with the runs to choose from."""
    runs, wanted = listed(workflow), request.GET.get("run", "")
    if (run := (runs.filter(id=int(wanted) if is_id(wanted) else 0) if wanted else runs).first()) is None:
        raise NotFound(f"{workflow} has no {'such ' * bool(wanted)}WDL run")
    return run, {"run": run, "runs": sorted({run, *runs[:RUNS_OFFERED]}, key=lambda each: each.id)}


def overview(request: PageRequest, workflow: Workflow) -> Context:
    """Return the context of the chosen run's graph, and of its table of calls."""
    run, context = chosen(request, workflow)
    found, plan = totals.of_run(run), outline.of(run)
    may_see = may(request.user, Right.SEE_DETAILS, workflow)

    def part(node: outline.Node) -> Context:
        total, url = found[node.id], jobs_url(workflow, run=run.id, call=node.id)
        return {
            "node": node,
            "total": total,
            # A section's title is a piece of the source, so it is a detail.
            "title": drawing.title(node) if may_see or node.kind not in (outline.SCATTER, outline.IF) else node.kind,
            "depth": len(drawing.enclosing(node)),
            "url": url,
            "link": reverse("job", args=[total.first_job]) if may_see and total.counts.total() == 1 else url,
        }

    shown, drawn = drawing.flow_of(plan).shown, drawing.draw(plan)
    failed = [each.node for each in found.values() if each.node.kind != CALL and each.counts.progress["problem"]]
    return context | {
        "calls": sum(each.counts.total() for each in found.values() if each.node.kind == CALL),
        "cached": sum(each.cached for each in found.values()),
        "rows": [part(node) for node in shown[:MAX_ROWS]],
        "more_rows": len(shown[MAX_ROWS:]),
        "failed": [part(node) for node in failed[:MAX_ROWS]],
        "drawing": drawn,
        "section_boxes": [(box, part(box.node)) for box in drawn.sections] if drawn else [],
        "call_boxes": [(box, part(box.node)) for box in drawn.calls] if drawn else [],
    }


def inputs_of(run: Run) -> dict[str, values.Value]:
    """Return the run's inputs by their names in an inputs file."""
    # A file that has only tasks is run as a call of the one task, which bears the run's name.
    is_task = outline.of(run).nodes.keys() == {"", run.name}
    return {
        ".".join(filter(None, [run.name, "" if is_task else call, name])): value
        for call, named in run.inputs.items()
        for name, value in named.items()
    }


def shown(named: Mapping[str, values.Value]) -> list[Shown]:
    return [_shown(name, _pieces(values.plain(value))) for name, value in named.items()]


def _pieces(value: object) -> Iterable[str]:
    is_flat = isinstance(value, list) and len(value) <= 20 and all(isinstance(each, int | float) for each in value)
    return json.JSONEncoder(indent=None if is_flat else 2, ensure_ascii=False).iterencode(value)


def _shown(name: str, pieces: Iterable[str]) -> Shown:
    text = ""
    for piece in pieces:
        if len(text := text + piece) > LONGEST_VALUE:
            break
    return Shown(name, text[:LONGEST_VALUE].encode(errors="replace").decode(), len(text) > LONGEST_VALUE)
