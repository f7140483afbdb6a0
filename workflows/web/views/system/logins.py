"""A user's own logins and storage, and the health of everyone's logins."""

from django.contrib import messages
from django.db.models import Case, When
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from sites.models import Login, Site, Storage
from sites.shells.ssh.prompts import LONGEST_ANSWER, State
from workflows.actions.sites import connections, globus, logins, storages
from workflows.permissions import Right, may, require
from workflows.web import filters, login_health, tables
from workflows.web.decorators import PageRequest, button, form_page, page, posted, secret_form_page
from workflows.web.forms import Form
from workflows.web.forms.logins import LoginForm, NewStorage, StorageSettings
from workflows.web.questions import Answer, Question, ask, return_url
from workflows.web.tables.paging import paged
from workflows.web.views import render_system
from workflows.web.views.files.staged import measure

TEMPLATE = "logins/question.html"


@page
def own(request: PageRequest) -> HttpResponse:
    user = request.user
    mine = list(logins.of(user, user))
    login_health.examine(mine)
    for login in mine:
        changeable = login.method == Login.Method.SSH and logins.may_change(user, login)
        vars(login).update(fingerprint=logins.fingerprint(login), changeable=changeable)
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
    troubled = Case(When(login_health.needs_attention(), then=0), default=1)
    ordered = seen.order_by(troubled, "site__name__natural", "user__username__natural", "name")
    filterset = filters.LoginFilter(request.GET, ordered)
    login_health.examine(paged(request, table := tables.LoginTable(filterset.rows)))
    return render_system(request, "health", {"filters": filterset, "table": table})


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


@secret_form_page
def add(request: PageRequest) -> HttpResponse:
    require(user := request.user, Right.MANAGE_LOGINS, user)
    form = LoginForm(posted(request), request.FILES or None)
    form.initial["site"] = request.GET.get("site")

    def act(answer: Answer) -> str:
        return _saved(logins.add(user, user, answer["site"], answer["name"], form.changes()), form)

    question = Question("Add an ssh login", "Add the login", template=TEMPLATE)
    return ask(request, form, act, reverse("logins"), question)


@secret_form_page
def change(request: PageRequest, login_id: int) -> HttpResponse:
    login = _find(request, login_id)
    form = LoginForm(posted(request), request.FILES or None, login=login)

    def act(answer: Answer) -> str:
        return _saved(logins.modify(request.user, login, form.changes()), form)

    question = Question(f"The login of {login}", "Save", template=TEMPLATE)
    return ask(request, form, act, reverse("logins"), question)


@button
def test(request: PageRequest, login_id: int) -> HttpResponse:
    tested = logins.test(request.user, login := _find(request, login_id))
    if tested.works:
        messages.success(request, f"The login at {login.site} works: {tested.detail}.")
    else:
        messages.error(request, f"The login at {login.site} does not work: {tested.detail.removesuffix('.')}.")
    return redirect("logins")


@secret_form_page
def connect(request: PageRequest, login_id: int) -> HttpResponse:
    login = get_object_or_404(logins.existing(), id=login_id)
    require(request.user, Right.CONNECT, login.user)
    connections.require_privacy(request)
    back, step = return_url(request, reverse("logins")), None
    if request.method == "POST":
        step = connections.connect(request.user, login, request.POST.get("step", ""), request.POST.getlist("answer"))
        if step.state == State.CONNECTED:
            note = "" if step.kept else " The key was enough, so Swif connects by itself."
            messages.success(request, f"The login at {login.site} is {step.detail}.{note}")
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

    def act(answer: Answer) -> str:
        connections.disconnect(request.user, login)
        return f"Disconnected from {login.site}."

    explanation = "Jobs that are at the site run on. All other work there waits until you connect again."
    question = Question(f"Disconnect from {login.site}?", "Disconnect", explanation)
    return ask(request, Form(posted(request)), act, reverse("logins"), question)


@form_page
def remove(request: PageRequest, login_id: int) -> HttpResponse:
    login = _find(request, login_id)

    def act(answer: Answer) -> str:
        logins.remove(request.user, login)
        return f"Removed the login at {login.site}."

    explanation = "Its key is forgotten, and its logs can no longer be read here. Files at the site stay there."
    question = Question(f"Remove the login of {login}?", "Remove the login", explanation, danger=True)
    return ask(request, Form(posted(request)), act, reverse("logins"), question)


def _find_storage(request: PageRequest, storage_id: int) -> Storage:
    storage = get_object_or_404(storages.existing(), id=storage_id, user__isnull=False)
    require(request.user, Right.MANAGE_LOGINS, storage.user)
    return storage


@form_page
def add_storage(request: PageRequest) -> HttpResponse:
    require(user := request.user, Right.MANAGE_LOGINS, user)

    def act(answer: Answer) -> str:
        return f"Added {storages.add(user, user, answer['site'], answer['name'], answer)}."

    question = Question("Add storage of your own", "Add the storage")
    return ask(request, NewStorage(posted(request)), act, reverse("logins"), question)


@form_page
def change_storage(request: PageRequest, storage_id: int) -> HttpResponse:
    storage = _find_storage(request, storage_id)

    def act(answer: Answer) -> str:
        return f"Saved {storages.modify(request.user, storage, answer)}."

    explanation = "Files that are staged, and attempts that have a directory, stay where they are."
    question = Question(f"The storage {storage}", "Save", explanation)
    return ask(request, StorageSettings(posted(request), initial=vars(storage)), act, reverse("logins"), question)


@form_page
def remove_storage(request: PageRequest, storage_id: int) -> HttpResponse:
    storage = _find_storage(request, storage_id)

    def act(answer: Answer) -> str:
        storages.remove(request.user, storage)
        return f"Removed {storage}."

    question = Question(f"Remove {storage}?", "Remove the storage", "Its directory stays at the site.", danger=True)
    return ask(request, Form(posted(request)), act, reverse("logins"), question)
