"""The tabs that a WDL run adds to its workflow's, and submitting one. This file has what they share."""

import json
from collections.abc import Mapping
from typing import Any

from django.http import HttpResponse
from django.utils.http import content_disposition_header

from workflows.permissions import Right
from workflows.wdl import values
from workflows.wdl.web import runs
from workflows.web.decorators import PageRequest
from workflows.web.views import find_workflow, render_tab


def find_run(request: PageRequest, workflow_id: int, right: Right = Right.SEE_DETAILS) -> dict[str, Any]:
    return runs.chosen(request, find_workflow(request, workflow_id, right))


def render_run(request: PageRequest, tab: str, context: dict[str, Any]) -> HttpResponse:
    return render_tab(request, context["run"].workflow, tab, context, f"wdl/{tab}.html")


def attachment(name: str) -> dict[str, str]:
    printable = "".join(each if each.isprintable() else "_" for each in name)
    return {"Content-Disposition": content_disposition_header(True, printable) or ""}


def json_file(name: str, named: Mapping[str, values.Value]) -> HttpResponse:
    text = json.dumps({key: values.plain(value) for key, value in named.items()}, indent=2)
    return HttpResponse(f"{text}\n", "application/json", headers=attachment(name))
