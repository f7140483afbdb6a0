"""The admin's pages for pools and pilots."""

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from sites.admin import OwnsRows, ReadOnly
from sites.loops.leases import retry_at
from sites.pools.models import NodeClass, Pilot, Pool
from swifsite.admin.fields import SettingFieldsMixin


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
