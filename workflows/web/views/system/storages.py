"""Adding, changing and removing one's own storage."""

from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.urls import reverse

from sites.models import Storage
from workflows.actions.sites import storages
from workflows.permissions import Right, require
from workflows.web.decorators import PageRequest, form_page, posted
from workflows.web.forms.logins import NewStorage, StorageSettings
from workflows.web.forms.workflows import Form
from workflows.web.questions import ask


def _find(request: PageRequest, storage_id: int) -> Storage:
    storage = get_object_or_404(storages.existing(), id=storage_id, user__isnull=False)
    require(request.user, Right.MANAGE_LOGINS, storage.user)
    return storage


@form_page
def add(request: PageRequest) -> HttpResponse:
    require(user := request.user, Right.MANAGE_LOGINS, user)

    def do(answer: dict[str, Any]) -> str:
        return f"Added {storages.add(user, user, answer['site'], answer['name'], answer)}."

    words = {"question": "Add storage of your own", "answer": "Add the storage"}
    return ask(request, NewStorage(posted(request)), do, reverse("logins"), words)


@form_page
def change(request: PageRequest, storage_id: int) -> HttpResponse:
    storage = _find(request, storage_id)

    def do(answer: dict[str, Any]) -> str:
        return f"Saved {storages.modify(request.user, storage, answer)}."

    explanation = "Files that are staged, and attempts that have a directory, stay where they are."
    words = {"question": f"The storage {storage}", "explanation": explanation, "answer": "Save"}
    return ask(request, StorageSettings(posted(request), initial=vars(storage)), do, reverse("logins"), words)


@form_page
def remove(request: PageRequest, storage_id: int) -> HttpResponse:
    storage = _find(request, storage_id)

    def do(answer: dict[str, Any]) -> str:
        storages.remove(request.user, storage)
        return f"Removed {storage}."

    words = {
        "question": f"Remove {storage}?",
        "explanation": "Its directory stays at the site.",
        "answer": "Remove the storage",
        "danger": True,
    }
    return ask(request, Form(posted(request)), do, reverse("logins"), words)
