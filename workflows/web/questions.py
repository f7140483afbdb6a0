"""Questions: forms that open in a dialog, and act once they are answered."""

from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.text import capfirst

from workflows.errors import Invalid
from workflows.web import wording
from workflows.web.decorators import Context, PageRequest
from workflows.web.forms.confirmations import Counted, Counting

# A form's cleaned_data.
Answer = dict[str, Any]


class Question(NamedTuple):
    title: str
    # Without a button, the dialog can only be closed.
    button: str = ""
    explanation: str = ""
    danger: bool = False
    counted: Counted = Counted()
    template: str = "question.html"
    context: Context = {}


def ask(
    request: PageRequest,
    form: forms.BaseForm,
    act: Callable[[Answer], str],
    home: str,
    question: Question | Callable[[], Question],
    then: Callable[[], str] | None = None,
) -> HttpResponse:
    """Show a question. Once it is answered, call `act`, show the message that it returns, and go back.

    If `act` raises Invalid, the question comes back with the reason. `then` gives an address to go to instead of back.
    A question that is costly, or that an answer may change, can be a function, which is called only to show it.
    """
    back = return_url(request, home)
    if request.method == "POST" and form.is_valid():
        try:
            messages.success(request, act(form.cleaned_data))
            return redirect(then() if then else back)
        except Invalid as error:
            form.add_error(None, f"{capfirst(wording.for_pages(error))}.")
    shown = question() if callable(question) else question
    if isinstance(form, Counting):
        form.carry(shown.counted)
    texts = {"question": shown.title, "answer": shown.button, "explanation": shown.explanation, "danger": shown.danger}
    return render(request, shown.template, {"form": form, "back": back, **texts, **shown.context})


def return_url(request: PageRequest, home: str) -> str:
    """Return the address of the page on which the button was pressed, or `home` if htmx has not given it."""
    back = urlsplit(request.htmx.current_url or "")._replace(scheme="", netloc="", fragment="").geturl()
    return back if back.startswith("/") and url_has_allowed_host_and_scheme(back, None) else home
