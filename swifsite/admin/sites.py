"""The admin's pages for sites, with the site test, and for their pools and pilots."""

from collections.abc import Iterable
from typing import Any, ClassVar

from django import forms
from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html
from django.views.decorators.http import require_http_methods

from sites import selftest
from sites.admin import OwnsRows, ReadOnly
from sites.batch import batch_system_names
from sites.logins import access
from sites.loops.leases import retry_at
from sites.models import DEFAULT, Login, Site
from sites.movers import site_mover_names
from sites.pools.models import NodeClass, Pilot, Pool
from swifsite.accounts.models import User
from swifsite.admin.base import ActionAdmin
from swifsite.admin.fields import SettingFieldsMixin
from swifsite.config.sites import read_rules
from workflows.actions.rules import set_defaults
from workflows.actions.sites import changes, logins, storages
from workflows.errors import Invalid

# The session key for the steps of the last test, by site id.
TESTED = "tested_sites"


class SiteForm(forms.ModelForm):
    batch = forms.ChoiceField(
        label="Batch system", choices=lambda: [("", "Choose one"), *((name, name) for name in batch_system_names())]
    )
    mover = forms.ChoiceField(
        required=False,
        choices=lambda: [("", "The default"), *((name, name) for name in site_mover_names())],
        help_text=Site._meta.get_field("mover").help_text,
    )
    default_rules = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 4, "cols": 100}),
        help_text="One on each line, as the flags of swif2 add-rule.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.id:
            self.initial["default_rules"] = "\n".join(rule.flags for rule in self.instance.rules.all())

    def clean_default_rules(self) -> list[dict[str, Any]]:
        try:
            return read_rules([line for line in self.cleaned_data["default_rules"].splitlines() if line.strip()])
        except Invalid as error:
            raise forms.ValidationError(str(error)) from None


def folded(title: str, *fields: str) -> tuple[str, Any]:
    return title, {"fields": fields, "classes": ["collapse"]}


@admin.register(Site)
class SiteAdmin(ActionAdmin, OwnsRows):
    form = SiteForm
    actions = ["test_sites"]
    list_display = ["name", "batch", "host", "moves_by", "root", "default", "home", "pinned_to"]
    readonly_fields = ["its_logins", "its_storage"]
    fieldsets: ClassVar[Any] = [
        (None, {"fields": ["name", "batch", "default", "home", "env", "setup", "pinned_to"]}),
        ("Directories", {"fields": ["root", "quota", "logs", "scratch", "its_storage"]}),
        ("Logins", {"fields": ["its_logins", "sudo_name", "sudo_min_uid"]}),
        ("Limits", {"fields": ["max_jobs", "max_active", "stage_ahead", "cores"]}),
        folded("Slurm", "cluster", "bundle", "sbatch_flags", "sbatch_required", "sbatch_omitted", "disk_flag"),
        folded("ssh", "host", "port", "jump_hosts", "known_hosts", "host_keys"),
        folded("Moving files", "mover", "globus_collection", "globus_path", "globus_paths"),
        folded("Tape", "jget", "jput", "tape_stubs", "tape_cache", "tape_reads", "spool", "spool_quota"),
        folded("Auger's names", "projects", "tracks", "features"),
        folded("SRS tasks", "aliases", "foreign_options"),
        folded(
            "WDL and containers", "containers", "container_flags", "images", "references", "results", "results_days"
        ),
        folded("Timing", "poll_interval", "submit_timeout"),
        ("Rules", {"fields": ["default_rules"]}),
    ]

    @admin.display(description="mover")
    def moves_by(self, site: Site) -> str:
        return site.moves_by

    @admin.display(description="Logins")
    def its_logins(self, site: Site) -> str:
        return self._links(site, logins.existing())

    @admin.display(description="Storage")
    def its_storage(self, site: Site) -> str:
        return self._links(site, storages.existing())

    def _links(self, site: Site, rows: QuerySet) -> str:
        if site.id is None:
            return "Save the site first."
        pages = f"admin:sites_{rows.model._meta.model_name}"
        return format_html(
            '<a href="{}">{} at this site</a> &nbsp; <a class="addlink" href="{}">Add</a>',
            reverse(f"{pages}_changelist", query={"site__id__exact": site.id}),
            rows.filter(site=site).count(),
            reverse(f"{pages}_add", query={"site": site.id}),
        )

    def save_by_action(self, user: User, obj: Site, form: forms.ModelForm) -> Site:
        access.default_known_hosts(obj)
        with changes.changing(obj):
            obj.save()
            set_defaults(obj, form.cleaned_data["default_rules"])
        return obj

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        # Check first, since Django would list every job of the site.
        for site in objs:
            changes.check_removal(site)
        return super().get_deleted_objects(objs, request)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_http_methods(["GET", "HEAD", "POST"])(self.test_view))
        return [path("<int:site_id>/test/", view, name="sites_site_test"), *super().get_urls()]

    def test_view(self, request: HttpRequest, site_id: int) -> HttpResponse:
        site, tested = get_object_or_404(Site, id=site_id), request.session.get(TESTED, {})
        if request.method == "POST":
            return self.test_sites(request, [site])
        if str(site.id) not in tested:
            return redirect("admin:sites_site_change", site.id)
        results = [
            (each, tested[str(each.id)], _login_for(request, each)) for each in Site.objects.filter(id__in=tested)
        ]
        context = {"title": "Site test", "opts": self.opts, "results": results}
        return render(request, "admin/sites/site/test.html", self.admin_site.each_context(request) | context)

    @admin.action(description="Test the selected sites", permissions=["change"])
    def test_sites(self, request: HttpRequest, chosen: Iterable[Site]) -> HttpResponse:
        tested = {
            str(site.id): list(map(vars, selftest.SiteTest(site, _login_for(request, site)).run())) for site in chosen
        }
        request.session[TESTED] = tested
        return redirect("admin:sites_site_test", min(tested)) if tested else redirect("admin:sites_site_changelist")


def _login_for(request: HttpRequest, site: Site) -> Login | None:
    # Use the admin's or the owner's login, and never another user's key.
    usable = logins.existing().filter(Q(user=request.user.pk) | Q(user__owns_server=True), site=site)
    return min(usable, key=lambda each: (each.user != request.user, each.name != DEFAULT), default=None)


class NodeClassInline(SettingFieldsMixin, admin.StackedInline):
    model = NodeClass
    min_num, extra = 1, 0


@admin.register(Pool)
class PoolAdmin(SettingFieldsMixin, OwnsRows):
    inlines = [NodeClassInline]
    list_display = ["name", "site", "slurm", "paused"]
    list_select_related = ["site", "slurm"]

    def save_related(self, request: HttpRequest, form: forms.ModelForm, formsets: object, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        retry_at(form.instance.site)

    def delete_model(self, request: HttpRequest, obj: Pool) -> None:
        super().delete_model(request, obj)
        retry_at(obj.site)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet[Pool]) -> None:
        for pool in queryset:
            self.delete_model(request, pool)


@admin.register(Pilot)
class PilotAdmin(ReadOnly):
    list_display = ["name", "pool", "login", "batch_id", "state", "host", "requested_at", "returning", "failure"]
    list_filter = ["pool", "state"]
    list_select_related = ["pool", "login__user", "login__site"]

    def has_delete_permission(self, request: HttpRequest, obj: Pilot | None = None) -> bool:
        """Allow deleting a pilot that Swif can no longer reach, since it still counts towards the cap."""
        return admin.ModelAdmin.has_delete_permission(self, request, obj)
