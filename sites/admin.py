from collections.abc import Iterable
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import URLPattern, path
from django.views.decorators.http import require_POST

from sites import checks
from sites.batch import batch_system_names
from sites.models import Hold, Lease, Login, Site


class ReadOnly(admin.ModelAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class OwnsRows(admin.ModelAdmin):
    """Its read-only rows go with it, though they cannot be deleted alone. What is in use still protects it."""

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, _, protected = super().get_deleted_objects(objs, request)
        return deleted, counts, set(), protected


@admin.register(Site)
class SiteAdmin(OwnsRows):
    actions = ["test_sites"]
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

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_POST(self.test_view))
        return [path("<int:site_id>/test/", view, name="sites_site_test"), *super().get_urls()]

    def test_view(self, request: HttpRequest, site_id: int) -> HttpResponse:
        return self.test_sites(request, [get_object_or_404(Site, id=site_id)])

    @admin.action(description="Test the selected sites", permissions=["change"])
    def test_sites(self, request: HttpRequest, sites: Iterable[Site]) -> HttpResponse:
        results = []
        for site in sites:
            login = site.logins.filter(user=request.user.pk).first() or site.logins.order_by("id").first()
            results.append((site, list(checks.Trial(site, login).run())))
        context = {"title": "Site test", "opts": self.opts, "results": results}
        return render(request, "admin/sites/site/test.html", self.admin_site.each_context(request) | context)


@admin.register(Login)
class LoginAdmin(ReadOnly):
    list_display = ["user", "site", "method", "swif_dir", "polled_at", "held_since"]
    list_filter = ["site"]
    list_select_related = ["user", "site"]
    fields = ["user", "site", "method", "swif_dir", "log_directory", "polled_at", "held_since"]

    @admin.display(description="$SWIF_DIR")
    def swif_dir(self, login: Login) -> str:
        return login.root

    def log_directory(self, login: Login) -> str:
        return login.log_root


@admin.register(Hold)
class HoldAdmin(ReadOnly):
    list_display = ["site", "reason", "starts_at", "ends_at", "placed_by"]
    list_filter = ["site"]
    ordering = ["-starts_at"]


@admin.register(Lease)
class LeaseAdmin(ReadOnly):
    list_display = ["loop", "login", "finished_at", "duration", "hold_reason", "error"]
    list_filter = ["loop", "login__site"]
    list_select_related = ["login__user", "login__site"]
