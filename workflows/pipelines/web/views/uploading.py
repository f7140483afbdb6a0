"""Uploading a task's file. A refused file comes back as text, so that it can be corrected in place."""

import re

from django.contrib import messages
from django.core.files.uploadedfile import UploadedFile
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.text import capfirst

from workflows.errors import Invalid
from workflows.permissions import Right, require
from workflows.pipelines import actions
from workflows.pipelines.formats import task_xml
from workflows.pipelines.web.forms import TaskUpload
from workflows.web.decorators import Context, PageRequest, form_page, posted
from workflows.web.questions import Answer
from workflows.web.views.workflow.submit import excerpt

HEAD_BYTES = 100_000
# Matches the root element, after any byte order mark, declaration, comments and DOCTYPE.
ROOT = re.compile(rb"[\s\x80-\xff]*+(?:<\?.*?\?>\s*|<!--.*?-->\s*|<!DOCTYPE[^>]*>\s*)*+<(?:\w+:)?pipeline\b", re.DOTALL)


@form_page
def upload(request: PageRequest) -> HttpResponse:
    require(request.user, Right.CREATE, request.user)
    form = TaskUpload(posted(request), request.FILES or None, user=request.user)
    if request.method != "POST":
        return _show(request, form, {})
    file = request.FILES.get("file")
    content = file.read(task_xml.MAX_BYTES + 1) if file else request.POST.get("text", "").encode()
    filename, text, error = str(file.name) if file else request.POST.get("filename", ""), "", None
    try:
        if not file:
            # What was typed is in UTF-8 now, whatever it declares.
            content = content and b"\xef\xbb\xbf" + content.replace(b"\r\n", b"\n").removeprefix(b"\xef\xbb\xbf")
        text = task_xml.text_of(content)
        if form.is_valid():
            return _load(request, form.cleaned_data, content, filename)
    except Invalid as refusal:
        error = refusal if file or content else Invalid("choose a file, or paste its text")
    form.data = request.POST.copy()
    form.data.update({"text": text or request.POST.get("text", ""), "filename": filename})
    return _show(request, form, _refusal(error, text) if error else {})


def _load(request: PageRequest, answer: Answer, content: bytes, filename: str) -> HttpResponse:
    owner, site = answer.get("owner") or request.user, answer["site"].name if answer["site"] else ""
    tasks = actions.load(request.user, owner, content, filename, site)
    messages.success(request, f"Loaded {', '.join(map(str, tasks))}.")
    return redirect(tasks[0] if len(tasks) == 1 else "tasks")


def is_task_file(file: UploadedFile) -> bool:
    # Without its zeros, UTF-16 begins as any other text does.
    head = file.read(HEAD_BYTES).replace(b"\0", b"")
    file.seek(0)
    return bool(ROOT.match(head))


def hand_over(request: PageRequest, file: UploadedFile, chosen: Context) -> HttpResponse:
    """Show the form, filled in with a file that was uploaded to Submit. Nothing is loaded yet."""
    content, text = file.read(task_xml.MAX_BYTES + 1), ""
    try:
        text = task_xml.text_of(content)
        found: Context = {"specs": task_xml.read(content)}
    except Invalid as error:
        found = _refusal(error, text)
    form = TaskUpload(user=request.user, initial=chosen | {"text": text, "filename": file.name})
    return _show(request, form, found)


def _refusal(error: Invalid, text: str) -> Context:
    found: Context = {"error": capfirst(str(error))}
    if text and (place := re.search(r"\bline (\d{1,9})\b", str(error))):
        found |= excerpt(text, int(place[1]))
    return found


def _show(request: PageRequest, form: TaskUpload, more: Context) -> HttpResponse:
    if "marked" in more:
        form["text"].field.widget.attrs["data-line"] = more["marked"]
    return render(request, "pipelines/upload.html", {"section": "tasks", "form": form, **more})
