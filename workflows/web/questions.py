"""Questions: forms that open in a dialog, and act once they are answered."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import capfirst

from workflows.errors import Invalid
from workflows.web import wording
from workflows.web.decorators import PageRequest
from workflows.web.forms.confirmations import Counted, Counting


def ask(
    request: PageRequest,
    form: forms.BaseForm,
    do: Callable[[dict[str, Any]], str],
    home: str,
    words: dict[str, Any] | Callable[[], dict[str, Any]],
    *,
    then: Callable[[], str] | None = None,
    template: str = "question.html",
) -> HttpResponse:
    """Put a question. Once it is answered, call `do`, show what it says, and go back to where it was asked.

    If `do` refuses, the question comes back with the reason. `then` says where to go instead of back. Words that cost
    much, or that an answer may change, can be a function, which is called only when the question is shown.
    """
    back = way_back(request, home)
    if request.method == "POST" and form.is_valid():
        try:
            messages.success(request, do(form.cleaned_data))
            return redirect(then() if then else back)
        except Invalid as error:
            form.add_error(None, f"{capfirst(wording.for_pages(error))}.")
    context = words() if callable(words) else words
    if isinstance(form, Counting):
        form.carry(context.get("counted", Counted()))
    return render(request, template, {"form": form, "back": back, **context})


def way_back(request: PageRequest, home: str) -> str:
    """The page on which a button was pressed, if htmx has told us."""
    back = urlsplit(request.htmx.current_url or "")._replace(scheme="", netloc="", fragment="").geturl()
    return back if back.startswith("/") and url_has_allowed_host_and_scheme(back, None) else home
