from collections.abc import Iterable
from copy import copy
from typing import Any, ClassVar

from django import forms
from django.contrib import admin
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.views.decorators.http import require_POST

from sites import access, expiry, keys, sudo, trial
from sites.batch import batch_system_names
from sites.leases import retry_at
from sites.models import DEFAULT, Hold, Lease, Login, Site, Storage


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
        deleted, counts, refused, protected = super().get_deleted_objects(objs, request)
        return deleted, counts, refused & {self.opts.verbose_name}, protected


def folded(title: str, *fields: str) -> tuple[str, Any]:
    return title, {"fields": fields, "classes": ["collapse"]}


@admin.register(Site)
class SiteAdmin(OwnsRows):
    actions = ["test_sites"]
    list_display = ["name", "batch", "host", "moves_by", "root", "default", "home", "pinned_to"]
    readonly_fields = ["its_logins", "its_storage"]
    fieldsets: ClassVar[Any] = [
        (None, {"fields": ["name", "batch", "default", "home", "env", "setup", "pinned_to"]}),
        ("Directories", {"fields": ["root", "quota", "logs", "scratch", "its_storage"]}),
        ("Logins", {"fields": ["its_logins", "sudo_name", "sudo_min_uid"]}),
        ("Limits", {"fields": ["max_jobs", "max_active", "stage_ahead", "cores"]}),
        folded("Slurm", "cluster", "sbatch_flags", "sbatch_required", "sbatch_omitted", "disk_flag"),
        folded("ssh", "host", "port", "jump_hosts", "known_hosts", "host_keys"),
        folded("Moving files", "mover", "globus_collection", "globus_path", "globus_paths"),
        folded("Tape", "jget", "jput", "tape_stubs", "tape_cache", "tape_reads", "spool", "spool_quota"),
        folded("Auger's names", "projects", "tracks", "features"),
        folded("SRS tasks", "aliases", "foreign_options"),
        folded(
            "WDL and containers", "containers", "container_flags", "images", "references", "results", "results_days"
        ),
        folded("Timing", "poll_interval", "submit_timeout"),
    ]

    @admin.display(description="mover")
    def moves_by(self, site: Site) -> str:
        return site.moves_by

    @admin.display(description="Logins")
    def its_logins(self, site: Site) -> str:
        return self._links(site, Login)

    @admin.display(description="Storage")
    def its_storage(self, site: Site) -> str:
        return self._links(site, Storage)

    def _links(self, site: Site, model: type[Login] | type[Storage]) -> str:
        if site.id is None:
            return "Save the site first."
        pages = f"admin:sites_{model._meta.model_name}"
        return format_html(
            '<a href="{}">{} at this site</a> &nbsp; <a class="addlink" href="{}">Add</a>',
            reverse(f"{pages}_changelist", query={"site__id__exact": site.id}),
            model.objects.filter(site=site).count(),
            reverse(f"{pages}_add", query={"site": site.id}),
        )

    def save_model(self, request: HttpRequest, obj: Site, form: forms.ModelForm, change: bool) -> None:
        access.default_known_hosts(obj)
        super().save_model(request, obj, form, change)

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
            # Never with the key of some user who happens to have a login there.
            logins = site.logins.filter(Q(user=request.user.pk) | Q(user__owns_server=True))
            login = min(logins, key=lambda it: (it.user != request.user, it.name != DEFAULT), default=None)
            results.append((site, list(trial.Trial(site, login).run())))
        context = {"title": "Site test", "opts": self.opts, "results": results}
        return render(request, "admin/sites/site/test.html", self.admin_site.each_context(request) | context)


class StorageForm(forms.ModelForm):
    def clean(self) -> None:
        super().clean()
        names = {field: self.cleaned_data.get(field) for field in ("site", "user", "name")}
        # Django leaves out the unique index, since that has a field which the form has not.
        if self.instance.id is None and Storage.objects.filter(**names).exists():
            self.add_error("name", "There is storage of this name already.")


@admin.register(Storage)
class StorageAdmin(admin.ModelAdmin):
    form = StorageForm
    list_display = ["name", "site", "user", "root", "quota", "jammed"]
    list_filter = ["site"]
    list_select_related = ["user", "site"]
    fields = ["site", "user", "name", "root", "quota", "globus_collection", "globus_path"]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["site", "user", "name"] if obj else []

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not _mirrors_site(obj) and super().has_change_permission(request, obj)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return not _mirrors_site(obj) and super().has_delete_permission(request, obj)

    def save_model(self, request: HttpRequest, obj: Storage, form: forms.ModelForm, change: bool) -> None:
        super().save_model(request, obj, form, change)
        retry_at(obj.site)


def _mirrors_site(storage: Storage | None) -> bool:
    """That one is changed on its site's page."""
    return storage is not None and storage.user_id is None and storage.name == DEFAULT


class LoginForm(forms.ModelForm):
    def clean(self) -> None:
        super().clean()
        if not self.errors:
            proposed = copy(self.instance)
            for field, value in self.cleaned_data.items():
                setattr(proposed, field, value)
            try:
                access.check(proposed)
            except forms.ValidationError as error:
                for field, messages in error.message_dict.items():
                    self.add_error(field if field in self.fields else None, messages[0])


@admin.register(Login)
class LoginAdmin(OwnsRows):
    """Users give their logins keys themselves. No page here has a field for one."""

    form = LoginForm
    list_display = ["user", "site", "name", "method", "unix_name", "swif_dir", "expires_at", "held_since"]
    list_filter = ["site", "method"]
    list_select_related = ["user", "site"]
    search_fields = ["user__username", "unix_name"]
    facts = ["by_rule", "stored_key", "expires_at", "swif_dir", "log_directory", "polled_at", "held_since", "kept_on"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        fieldsets = [(None, {"fields": ["user", "site", "name", "method", "unix_name", "host", "jump_hosts"]})]
        own_means = [("The server's own keys, for its owner", {"fields": ["key_file", "agent"]})]
        state = [("State", {"fields": self.facts})]
        return [*fieldsets, *(own_means if not obj or obj.user.owns_server else []), *(state if obj else [])]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        # A login's key must not pass to another user, or be offered to another site.
        fixed = ["user", "site", "name", *self.facts] if obj else []
        return fixed if getattr(request.user, "owns_server", False) else [*fixed, "key_file", "agent"]

    def save_model(self, request: HttpRequest, obj: Login, form: forms.ModelForm, change: bool) -> None:
        obj.by_rule &= not form.has_changed()
        obj.expires_at = expiry.of_login(obj)
        super().save_model(request, obj, form, change)
        sudo.apply_rule(site=obj.site)
        retry_at(obj.site)

    def stored_key(self, login: Login) -> str:
        return keys.fingerprint(login.public_key) if login.public_key else "none"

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
    list_display = ["loop", "scope", "login", "finished_at", "duration", "hold_reason", "error"]
    list_filter = ["loop", "login__site"]
    list_select_related = ["login__user", "login__site"]
