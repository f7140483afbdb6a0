"""Linking a user's Globus account. Globus either sends the browser back here, or shows a code to paste."""

from django.conf import settings
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.text import capfirst
from django.views.decorators.debug import sensitive_variables
from django.views.decorators.http import require_GET

from workflows.actions.sites import globus
from workflows.errors import Invalid
from workflows.permissions import Right, require
from workflows.web.decorators import PageRequest, button, form_page, page, posted, secret_form_page
from workflows.web.forms import Form
from workflows.web.forms.logins import GlobusCode
from workflows.web.questions import Answer, Question, ask

# The session's key for the address at which the user signs in, while a code is awaited.
ADDRESS = "globus_address"


@button
def link(request: PageRequest) -> HttpResponse:
    if globus.status(request.user).uses_redirect:
        server = settings.SWIF_PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")
        return redirect(globus.begin(request.user, server + reverse("globus-callback")))
    request.session[ADDRESS] = globus.begin(request.user)
    return redirect("globus-code")


def _linked(link: globus.Link) -> str:
    return f"Linked the Globus account {link.identity}."


@secret_form_page
def paste_code(request: PageRequest) -> HttpResponse:
    require(request.user, Right.LINK_GLOBUS, request.user)
    if ADDRESS not in request.session:
        return redirect("logins")

    def act(answer: Answer) -> str:
        linked = globus.finish(request.user, answer["code"])
        del request.session[ADDRESS]
        return _linked(linked)

    home, context = reverse("logins"), {"address": request.session[ADDRESS]}
    question = Question("Link your Globus account", "Link", template="logins/globus_code.html", context=context)
    return ask(request, GlobusCode(posted(request)), act, home, question, then=lambda: home)


@sensitive_variables()
@page
@require_GET
def callback(request: PageRequest) -> HttpResponse:
    require(request.user, Right.LINK_GLOBUS, request.user)
    code, state = (request.GET.get(name) for name in ("code", "state"))
    try:
        # Any page can send a browser here, so only the state shows that the user asked for this.
        if not (code and state):
            raise Invalid("Globus did not grant access, so nothing has changed")
        messages.success(request, _linked(globus.finish(request.user, code, state)))
    except Invalid as error:
        messages.error(request, f"{capfirst(str(error))}.")
    return redirect("logins")


@form_page
def unlink(request: PageRequest) -> HttpResponse:
    require(request.user, Right.LINK_GLOBUS, request.user)

    def act(answer: Answer) -> str:
        globus.unlink(request.user)
        return "Unlinked your Globus account."

    explanation = "Its tokens are revoked. Your files that go by Globus wait until you link an account again."
    question = Question("Unlink your Globus account?", "Unlink", explanation, danger=True)
    return ask(request, Form(posted(request)), act, reverse("logins"), question)
