"""Storage in the admin: the inputs that are staged, and their total for each login."""

from typing import Any

from django.contrib import admin
from django.db.models import Count, Q, QuerySet, Sum
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from sites.admin import LoginAdmin, ReadOnly
from sites.models import Login
from transfers.models import Copy

admin.site.unregister(Login)


def _size(amount: int) -> str:
    """In the decimal units of the dashboard and swif2. Django's filesizeformat counts in 1,024s."""
    power = min((len(str(amount)) - 1) // 3, 4)
    return f"{amount / 1000**power:.4g} {['B', 'kB', 'MB', 'GB', 'TB'][power]}"


@admin.register(Login)
class LoginWithStorageAdmin(LoginAdmin):
    list_display = [*LoginAdmin.list_display, "staged"]
    fields = [*LoginAdmin.fields, "staged"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Login]:
        there = ~Q(copies__state=Copy.State.ABSENT)
        totals = {"files": Count("copies", filter=there), "bytes": Sum("copies__file__size", filter=there, default=0)}
        return super().get_queryset(request).annotate(**totals)

    @admin.display(description="staged inputs", ordering="bytes")
    def staged(self, login: Any) -> str:
        if not login.files:
            return "none"
        url = reverse("admin:transfers_copy_changelist", query={"login__id__exact": login.id})
        files = f"{login.files:,} file{'s' * (login.files != 1)}"
        return format_html('<a href="{}">{} in {}</a>', url, _size(login.bytes), files)


@admin.register(Copy)
class CopyAdmin(ReadOnly):
    list_display = ["path", "source", "size", "login", "state"]
    fields = ["path", "source", "size", "login", "state"]
    list_filter = ["login__site", "login"]
    list_select_related = ["file", "login__user", "login__site"]
    search_fields = ["file__uri"]
    show_full_result_count = False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Copy]:
        return super().get_queryset(request).exclude(state=Copy.State.ABSENT)

    def source(self, copy: Copy) -> str:
        return copy.file.uri

    @admin.display(ordering="file__size")
    def size(self, copy: Copy) -> str:
        return _size(copy.file.size)
