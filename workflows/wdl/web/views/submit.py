"""Uploading a WDL file and adding its run. Refused inputs come back, so that they can be corrected in place."""

import json
import re
import secrets
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from sites.db.fields import digest
from sites.errors import SiteFault
from workflows.actions import lifecycle
from workflows.actions.idempotency import Once
from workflows.errors import Invalid
from workflows.formats.spec import OF_ONE_SITE
from workflows.formats.values import MAX_NAME
from workflows.permissions import Right, require
from workflows.wdl import actions, limits
from workflows.wdl.web import sources
from workflows.wdl.web.forms import NewRun, WdlUpload
from workflows.web.decorators import Context, PageRequest, button, form_page, posted
from workflows.web.views.workflow.submit import excerpt

# This is less than the evaluator accepts, because the inputs come back in a form, where they take more room.
INPUTS_BYTES = limits.INPUTS_BYTES // 10


@form_page
def upload(request: PageRequest) -> HttpResponse:
    require(request.user, Right.CREATE, request.user)
    if (form := WdlUpload(posted(request), request.FILES or None, user=request.user)).is_valid():
        return hand_over(request, form.cleaned_data)
    return render(request, "wdl/upload.html", {"section": "submit", "wdl_form": form})


def hand_over(request: PageRequest, given: Mapping[str, Any]) -> HttpResponse:
    """Show the second step's form, filled in from the uploaded files. Nothing is added yet."""
    texts: Mapping[str, str] = {}
    try:
        found, file = sources.read(given["wdl"], given.get("imports", [])), given.get("inputs")
        texts = found.files
        warnings = actions.validate(found)
        text = sources.text_of(file.name, file, INPUTS_BYTES) if file else json.dumps(actions.template(found), indent=2)
    except Invalid as error:
        form = WdlUpload(user=request.user, initial={"owner": given.get("owner")})
        context = {"section": "submit", "wdl_form": form, **_refusal(error, texts)}
        return render(request, "wdl/upload.html", context)
    initial = {
        "sources": vars(found),
        "key": secrets.token_hex(16),
        "inputs": text,
        "inputs_name": file.name if file else "",
        "name": PurePath(found.main).stem[:MAX_NAME],
        **{name: given.get(name) for name in ("site", "directory", "owner")},
    }
    more: Context = {"warnings": warnings, "is_template": not file}
    if file:
        try:
            actions.validate(found, actions.Inputs(text, file.name))
        except Invalid as error:
            more |= _refusal(error, {**texts, file.name: text})
    return _show(request, NewRun(user=request.user, initial=initial), found, more)


@button
def add(request: PageRequest) -> HttpResponse:
    require(request.user, Right.CREATE, request.user)
    if not (form := NewRun(request.POST, user=request.user)).is_valid():
        return _show(request, form, form.cleaned_data.get("sources"), {})
    given = form.cleaned_data
    bases = [given["directory"]] if given["directory"] else []
    inputs = actions.Inputs(given["inputs"].replace("\r\n", "\n"), given["inputs_name"] or "inputs", bases)
    site, settings = given["site"].name if given["site"] else "", {key: given[key] for key in OF_ONE_SITE if given[key]}
    # A second click adds nothing, but going back and changing something does.
    once = Once(request.user.id, digest(*(request.POST.get(name) for name in form.fields)))
    options = {key: given[key] for key in ("cache", "on_host", "outdir", "owner") if key in given}
    try:
        run = actions.add(
            request.user, given["name"], given["sources"], inputs, site, settings=settings, once=once, **options
        )
    except (Invalid, SiteFault) as error:
        if "absolute path" in str(error) and not bases:
            form.add_error("directory", "Say here where the relative paths start.")
        texts = {**given["sources"].files, inputs.name: inputs.text}
        return _show(request, form, given["sources"], _refusal(error, texts))
    if given["run"]:
        lifecycle.run(request.user, run.workflow)
    messages.success(request, f"Added {run} to {run.workflow}.")
    return redirect(run.workflow)


def _refusal(error: Exception, texts: Mapping[str, str]) -> Context:
    place = re.match(r"(.+?):(\d{1,9})\b", str(error))
    return {"error": str(error)} | (excerpt(texts[place[1]], int(place[2])) if place and place[1] in texts else {})


def _show(request: PageRequest, form: NewRun, found: actions.Sources | None, more: Context) -> HttpResponse:
    return render(request, "wdl/add.html", {"section": "submit", "form": form, "sources": found, **more})
