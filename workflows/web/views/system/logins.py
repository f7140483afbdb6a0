"""The health of logins, and adding, changing, testing, connecting and removing one's own."""

from typing import Any

from django.contrib import messages
from django.db.models import Case, When
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.debug import sensitive_post_parameters, sensitive_variables

from sites.models import Login, Site
from sites.shells.ssh.prompts import LONGEST_ANSWER, State
from workflows.actions.sites import connections, globus, logins, storages
from workflows.permissions import Right, may, require
from workflows.web import filters, login_health, tables
from workflows.web.decorators import PageRequest, button, form_page, page, posted
from workflows.web.forms import workflows
from workflows.web.forms.logins import LoginForm
from workflows.web.questions import ask, way_back
from workflows.web.tables.paging import paged
from workflows.web.views import render_system
from workflows.web.views.files.staged import measure

TEMPLATE = "logins/question.html"


@page
def own(request: PageRequest) -> HttpResponse:
    user = request.user
    mine: list[Any] = list(logins.of(user, user))
    login_health.examine(mine)
    for login in mine:
        login.fingerprint = logins.fingerprint(login)
        login.changeable = login.method == Login.Method.SSH and logins.may_change(user, login)
    measure(places := list(storages.of(user, user).filter(user=user)))
    context = {
        "logins": mine,
        "storages": places,
        "globus": globus.status(user),
        "may_manage": may(user, Right.MANAGE_LOGINS, user),
        "has_hosts": Site.objects.exclude(host="").exists(),
    }
    return render_system(request, "logins", context)


@page
def of_everyone(request: PageRequest) -> HttpResponse:
    seen = logins.existing().select_related("user__globus_account")
    if not may(request.user, Right.SEE_LOGINS):
        seen = seen.filter(user_id__in=request.user.account_ids)
    troubled = Case(When(login_health.in_trouble(), then=0), default=1)
    narrowed = filters.LoginFilter(
        request.GET, seen.order_by(troubled, "site__name__natural", "user__username__natural", "name")
    )
    login_health.examine(paged(request, table := tables.LoginTable(narrowed.rows)))
    return render_system(request, "health", {"filters": narrowed, "table": table})


def _find(request: PageRequest, login_id: int) -> Login:
    login = get_object_or_404(logins.existing(), id=login_id)
    require(request.user, Right.MANAGE_LOGINS, login.user)
    return login


def _saved(login: Login, form: LoginForm) -> str:
    if form.cleaned_data["means"] == "generate":
        return f"Saved the login. Add its public key to ~/.ssh/authorized_keys on {login.address}, and test it."
    if form.cleaned_data["means"] == "none":
        return f"Saved the login at {login.site}. Connect it."
    return f"Saved the login at {login.site}."


@sensitive_post_parameters()
@sensitive_variables()
@form_page
def add(request: PageRequest) -> HttpResponse:
    require(user := request.user, Right.MANAGE_LOGINS, user)
    form = LoginForm(posted(request), request.FILES or None)
    form.initial["site"] = request.GET.get("site")

    def do(answer: dict[str, Any]) -> str:
        return _saved(logins.add(user, user, answer["site"], answer["name"], form.changes()), form)

    words = {"question": "Add an ssh login", "answer": "Add the login"}
    return ask(request, form, do, reverse("logins"), words, template=TEMPLATE)


@sensitive_post_parameters()
@sensitive_variables()
@form_page
def change(request: PageRequest, login_id: int) -> HttpResponse:
    login = _find(request, login_id)
    form = LoginForm(posted(request), request.FILES or None, login=login)

    def do(answer: dict[str, Any]) -> str:
        return _saved(logins.modify(request.user, login, form.changes()), form)

    words = {"question": f"The login of {login}", "answer": "Save"}
    return ask(request, form, do, reverse("logins"), words, template=TEMPLATE)


@button
def test(request: PageRequest, login_id: int) -> HttpResponse:
    tested = logins.test(request.user, login := _find(request, login_id))
    if tested.works:
        messages.success(request, f"The login at {login.site} works: {tested.detail}.")
    else:
        messages.error(request, f"The login at {login.site} does not work: {tested.detail.removesuffix('.')}.")
    return redirect("logins")


@sensitive_post_parameters()
@sensitive_variables()
@form_page
def connect(request: PageRequest, login_id: int) -> HttpResponse:
    login = get_object_or_404(logins.existing(), id=login_id)
    require(request.user, Right.CONNECT, login.user)
    connections.require_privacy(request)
    back, step = way_back(request, reverse("logins")), None
    if request.method == "POST":
        step = connections.connect(request.user, login, request.POST.get("step", ""), request.POST.getlist("answer"))
        if step.state == State.CONNECTED:
            outlook = "" if step.kept else " The key was enough, so Swif connects by itself."
            messages.success(request, f"The login at {login.site} is {step.detail}.{outlook}")
            return redirect(back)
    words = {
        "question": f"Connect to {login.site}",
        "explanation": "The site's prompts are shown here, for you to answer.",
        "answer": "Connect" if not step else "Continue" if step.id else "Try again",
    }
    # The template writes the fields itself, so that no answer can be shown again.
    context = {"form": {"visible_fields": step and step.prompts}, "step": step, "back": back, "longest": LONGEST_ANSWER}
    return render(request, "logins/prompts.html", context | words)


@form_page
def disconnect(request: PageRequest, login_id: int) -> HttpResponse:
    login = _find(request, login_id)

    def do(answer: dict[str, Any]) -> str:
        connections.disconnect(request.user, login)
        return f"Disconnected from {login.site}."

    words = {
        "question": f"Disconnect from {login.site}?",
        "explanation": "Jobs that are at the site run on. All other work there waits until you connect again.",
        "answer": "Disconnect",
    }
    return ask(request, workflows.Form(posted(request)), do, reverse("logins"), words)


@form_page
def remove(request: PageRequest, login_id: int) -> HttpResponse:
    login = _find(request, login_id)

    def do(answer: dict[str, Any]) -> str:
        logins.remove(request.user, login)
        return f"Removed the login at {login.site}."

    words = {
        "question": f"Remove the login of {login}?",
        "explanation": "Its key is forgotten, and its logs can no longer be read here. Files at the site stay there.",
        "answer": "Remove the login",
        "danger": True,
    }
    return ask(request, workflows.Form(posted(request)), do, reverse("logins"), words)
