"""Base classes for all apps' admin pages, and the read-only pages of holds and leases."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from sites.models import Lease, SiteHold


class ReadOnly(admin.ModelAdmin):
    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: object = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class OwnsRows(admin.ModelAdmin):
    """Deletes the read-only rows that belong to an object along with it. Protected rows still prevent that."""

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        deleted, counts, refused, protected = super().get_deleted_objects(objs, request)
        return deleted, counts, refused & {self.opts.verbose_name}, protected


@admin.register(SiteHold)
class HoldAdmin(ReadOnly):
    list_display = ["site", "reason", "starts_at", "ends_at", "placed_by"]
    list_filter = ["site"]
    ordering = ["-starts_at"]


@admin.register(Lease)
class LeaseAdmin(ReadOnly):
    list_display = ["loop", "scope", "login", "finished_at", "duration", "block_reason", "error"]
    list_filter = ["loop", "login__site"]
    list_select_related = ["login__user", "login__site"]
