from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from sites.batch import batch_system_names
from sites.models import Lease, Login, Site


class ReadOnly(admin.ModelAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Site)
class SiteAdmin(admin.ModelAdmin):
    list_display = ["name", "batch", "root", "default", "pinned_to"]
    fieldsets = [
        (None, {"fields": ["name", "batch", "default", "root", "logs", "scratch", "env", "pinned_to"]}),
        ("Limits", {"fields": ["max_jobs", "cores", "disk_flag"]}),
        ("Auger's names", {"fields": ["projects", "tracks", "features"]}),
        ("Timing", {"fields": ["poll_interval", "submit_timeout"]}),
    ]

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> forms.Field | None:
        if db_field.name == "batch":
            kwargs["widget"] = forms.Select(choices=[(name, name) for name in batch_system_names()])
        return super().formfield_for_dbfield(db_field, request, **kwargs)


@admin.register(Login)
class LoginAdmin(ReadOnly):
    list_display = ["user", "site", "method", "polled_at"]
    list_select_related = ["user", "site"]


@admin.register(Lease)
class LeaseAdmin(ReadOnly):
    list_display = ["loop", "login", "finished_at", "duration", "hold_reason", "error"]
    list_select_related = ["login__user", "login__site"]
