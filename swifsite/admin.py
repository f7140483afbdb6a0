"""The admin's pages for pools, webhooks and notices, and what sites' pages need from the packages above theirs."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib import admin
from django.db import models
from django.http import HttpRequest
from django_q import admin as queue_admin

from sites.admin import OwnsRows, ReadOnly, SiteAdmin, StorageAdmin
from sites.forms import JSONField
from sites.leases import retry_at
from sites.models import Site, Storage
from sites.pools.models import NodeClass, Pilot, Pool
from swifsite.client import units
from swifsite.config.sites import read_rules
from swifsite.config.tables import read_time
from workflows.actions.rules import set_defaults
from workflows.errors import Invalid
from workflows.formats.amounts import exact
from workflows.models import Notice, Occasion, Webhook

# Their pages would let someone delete a queued pass, or schedule any Python function.
admin.site.unregister([queue_admin.Schedule, queue_admin.Success, queue_admin.Failure, queue_admin.OrmQ])


class SizeField(forms.IntegerField):
    """Bytes, or a size such as 10TB."""

    widget = forms.TextInput

    def prepare_value(self, value: Any) -> Any:
        return exact("_bytes", value) if isinstance(value, int) else value

    def to_python(self, value: Any) -> int | None:
        try:
            return units.size(value) if value and value.strip() else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


SIZES: Any = {models.BigIntegerField: {"form_class": SizeField, "widget": forms.TextInput({"placeholder": "10TB"})}}


class TimeField(forms.Field):
    """A time such as 4h."""

    def prepare_value(self, value: Any) -> Any:
        return exact("_secs", value.total_seconds()) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> timedelta | None:
        try:
            return read_time(value) if value and value.strip() else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


AMOUNTS: Any = {
    models.BigIntegerField: {"form_class": SizeField, "widget": forms.TextInput({"placeholder": "250GB"})},
    models.DurationField: {"form_class": TimeField, "widget": forms.TextInput({"placeholder": "4h"})},
    models.JSONField: {"form_class": JSONField, "widget": forms.TextInput({"class": "vTextField"})},
}


class SiteForm(forms.ModelForm):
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


admin.site.unregister([Site, Storage])
admin.site.register(Storage, StorageAdmin, formfield_overrides=SIZES)


@admin.register(Site)
class SiteWithRulesAdmin(SiteAdmin):
    form = SiteForm
    formfield_overrides = SIZES | {models.JSONField: {"form_class": JSONField}}
    fieldsets = [*SiteAdmin.fieldsets, ("Rules", {"fields": ["default_rules"]})]

    def save_model(self, request: HttpRequest, obj: Site, form: forms.ModelForm, change: bool) -> None:
        super().save_model(request, obj, form, change)
        set_defaults(obj, form.cleaned_data["default_rules"])


class NodeClassInline(admin.StackedInline):
    model = NodeClass
    formfield_overrides = AMOUNTS
    min_num, extra = 1, 0


@admin.register(Pool)
class PoolAdmin(OwnsRows):
    formfield_overrides = AMOUNTS
    inlines = [NodeClassInline]
    list_display = ["name", "site", "slurm", "paused"]
    list_select_related = ["site", "slurm"]

    def save_related(self, request: HttpRequest, form: forms.ModelForm, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        retry_at(form.instance.site)


@admin.register(Pilot)
class PilotAdmin(ReadOnly):
    list_display = ["name", "pool", "login", "batch_id", "state", "host", "requested_at", "returning", "failure"]
    list_filter = ["pool", "state"]
    list_select_related = ["pool", "login__user", "login__site"]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        """For one that Swif can no longer reach, and that keeps its place under the cap."""
        return admin.ModelAdmin.has_delete_permission(self, request, obj)


class WebhookForm(forms.ModelForm):
    occasions = forms.MultipleChoiceField(
        choices=[(each.value, f"{each.value}: {each.label}") for each in Occasion],
        initial=Occasion.values,
        widget=forms.CheckboxSelectMultiple,
    )
    secret = forms.CharField(
        required=False,
        max_length=200,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="If set, each request is signed with it. It is never shown: leave this empty to keep it.",
    )
    remove_secret = forms.BooleanField(required=False)

    def clean(self) -> None:
        super().clean()
        if not self.cleaned_data.get("secret") and not self.cleaned_data["remove_secret"]:
            self.cleaned_data["secret"] = self.instance.secret


@admin.register(Webhook)
class WebhookAdmin(OwnsRows):
    form = WebhookForm
    list_display = ["name", "url", "occasions"]


@admin.register(Notice)
class NoticeAdmin(ReadOnly):
    list_display = ["created_at", "subject", "email", "webhook", "sent_at", "tries", "error"]
    list_select_related = ["webhook"]
