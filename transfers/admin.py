"""Read-only admin pages for staged copies, spooled files, mover tasks and Globus accounts."""

from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from sites import units
from sites.admin import ReadOnly
from transfers.models import GlobusAccount, MoverTask, Spooled, StagedCopy


@admin.register(StagedCopy)
class StagedCopyAdmin(ReadOnly):
    list_display = ["path", "source", "size", "login", "storage", "state", "used_at"]
    fields = ["path", "source", "size", "login", "storage", "state", "used_at"]
    list_filter = ["login__site", "login"]
    list_select_related = ["file", "login__user", "login__site", "storage__site"]
    search_fields = ["file__uri"]
    show_full_result_count = False

    def get_queryset(self, request: HttpRequest) -> QuerySet[StagedCopy]:
        return super().get_queryset(request).exclude(state=StagedCopy.State.ABSENT)

    def source(self, copy: StagedCopy) -> str:
        return copy.file.uri

    @admin.display(ordering="file__size")
    def size(self, copy: StagedCopy) -> str:
        return units.rounded(copy.file.size)


@admin.register(Spooled)
class SpooledAdmin(ReadOnly):
    list_display = ["__str__", "amount", "volume", "login", "state", "tries", "wanted_at"]
    fields = ["path", "file", "amount", "volume", "login", "state", "tries", "wanted_at"]
    list_filter = ["state", "login__site"]
    list_select_related = ["login__user", "login__site"]
    search_fields = ["volume", "file__uri"]

    @admin.display(description="size", ordering="size")
    def amount(self, spooled: Spooled) -> str:
        return units.rounded(spooled.size)


@admin.register(MoverTask)
class MoverTaskAdmin(ReadOnly):
    list_display = ["kind", "login", "inbound", "started_at", "moved", "external_id", "note"]
    fields = ["kind", "login", "home", "storage", "inbound", "started_at", "moved", "external_id", "note"]
    list_filter = ["kind", "login__site"]
    list_select_related = ["login__user", "login__site"]

    @admin.display(ordering="bytes_moved")
    def moved(self, task: MoverTask) -> str:
        return units.rounded(task.bytes_moved)


@admin.register(GlobusAccount)
class GlobusAccountAdmin(ReadOnly):
    list_display = ["user", "identity", "linked_at", "trouble"]
    fields = ["user", "identity", "linked_at", "scopes", "demand", "trouble"]
    list_select_related = ["user"]
