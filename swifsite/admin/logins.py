"""The admin's pages for logins and storage."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from sites import units
from sites.models import Login, Storage
from swifsite.accounts.models import User
from swifsite.admin.base import RemovableAdmin
from transfers.models import StagedCopy
from workflows.actions.sites import in_use, logins, storages
from workflows.errors import Invalid


@admin.register(Login)
class LoginAdmin(RemovableAdmin):
    """No page here has a field for a private key. A new ssh login gets a new pair, which its user can replace."""

    actions_module = logins
    list_display = ["user", "site", "name", "method", "unix_name", "swif_dir", "expires_at", "blocked_since", "staged"]
    list_filter = ["site", "method"]
    search_fields = ["user__username", "unix_name"]
    facts = ["by_rule", "stored_key", "expires_at", "swif_dir", "log_directory", "polled_at", "blocked_since"]
    facts += ["kept_on", "public_key", "staged"]

    def get_fieldsets(self, request: HttpRequest, obj: Login | None = None) -> Any:
        fieldsets = [(None, {"fields": ["user", "site", "name", "method", "unix_name", "host", "jump_hosts"]})]
        own_means = [("The server's own keys, for its owner", {"fields": ["key_file", "agent"]})]
        state = [("State", {"fields": self.facts})]
        return [*fieldsets, *(own_means if not obj or obj.user.owns_server else []), *(state if obj else [])]

    def get_readonly_fields(self, request: HttpRequest, obj: Login | None = None) -> list[str]:
        # A login's key must not pass to another user, or be offered to another site.
        fixed = ["user", "site", "name", *self.facts] if obj else []
        return fixed if getattr(request.user, "owns_server", False) else [*fixed, "key_file", "agent"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Login]:
        there = ~Q(copies__state=StagedCopy.State.ABSENT)
        totals = {"files": Count("copies", filter=there), "bytes": Sum("copies__file__size", filter=there, default=0)}
        return super().get_queryset(request).annotate(**totals)

    def save_by_action(self, user: User, obj: Login, form: forms.ModelForm) -> Login:
        given = form.cleaned_data
        changes = {key: given[key] for key in form.changed_data if key not in ("user", "site", "name")}
        if not obj.id:
            return logins.add(user, given["user"], given["site"], given["name"], logins.Changes(**changes))
        if changes.keys() & {"key_file", "agent"}:
            changes |= {"key_file": given["key_file"], "agent": given["agent"]}
            changes["generate_key"] = given["method"] == Login.Method.SSH and not (given["key_file"] or given["agent"])
        if changes.get("unix_name") == "" and given["method"] != Login.Method.SERVER:
            raise Invalid("Unix name: is required")
        if changes:
            return logins.modify(user, obj, logins.Changes(**changes))
        in_use.retry_work([obj.user_id], Login.objects.none())
        return obj

    @admin.display(description="staged inputs", ordering="bytes")
    def staged(self, login: Any) -> str:
        if not login.files:
            return "none"
        url = reverse("admin:transfers_stagedcopy_changelist", query={"login__id__exact": login.id})
        files = f"{login.files:,} file{'s' * (login.files != 1)}"
        return format_html('<a href="{}">{} in {}</a>', url, units.rounded(login.bytes), files)

    def stored_key(self, login: Login) -> str:
        return logins.fingerprint(login) or "none"

    @admin.display(description="$SWIF_DIR")
    def swif_dir(self, login: Login) -> str:
        return login.root

    def log_directory(self, login: Login) -> str:
        return login.log_root


@admin.register(Storage)
class StorageAdmin(RemovableAdmin):
    actions_module = storages
    list_display = ["name", "site", "user", "root", "quota", "jammed"]
    list_filter = ["site"]
    fields = ["site", "user", "name", "root", "quota", "globus_collection", "globus_path"]

    def get_readonly_fields(self, request: HttpRequest, obj: Storage | None = None) -> list[str]:
        return ["site", "user", "name"] if obj else []

    def save_by_action(self, user: User, obj: Storage, form: forms.ModelForm) -> Storage:
        given = form.cleaned_data
        if obj.id:
            return storages.modify(user, obj, given)
        return storages.add(user, given["user"], given["site"], given["name"], given)
