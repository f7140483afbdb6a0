"""The admin's pages for storage."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from sites.models import Storage
from swifsite.admin.acting import Removing
from workflows.actions.sites import storages


@admin.register(Storage)
class StorageAdmin(Removing):
    rules = storages
    list_display = ["name", "site", "user", "root", "quota", "jammed"]
    list_filter = ["site"]
    fields = ["site", "user", "name", "root", "quota", "globus_collection", "globus_path"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["site", "user", "name"] if obj else []

    def act(self, request: HttpRequest, obj: Storage, form: forms.ModelForm) -> Storage:
        given = form.cleaned_data
        if obj.id:
            return storages.modify(request.user, obj, given)
        return storages.add(request.user, given["user"], given["site"], given["name"], given)
