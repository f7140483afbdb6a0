"""The admin site, with Swif's sign-in and permissions."""

from functools import wraps
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

if TYPE_CHECKING:
    from workflows.web.decorators import PageRequest


class AdminSite(admin.AdminSite):
    """Django creates this while the apps load, so modules that need a model are imported on use."""

    site_header = site_title = "Swif administration"
    index_title = "Sites, users and storage"

    def has_permission(self, request: HttpRequest) -> bool:
        from workflows.permissions import Right, may

        return request.user.is_authenticated and may(request.user, Right.CONFIGURE)

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        from django.contrib.auth.decorators import login_required

        from swifsite.middleware.request_limits import check_row_counts, check_search
        from workflows.permissions import Right, require

        guarded = super().admin_view(view, cacheable)

        @wraps(guarded)
        def refusing(request: "PageRequest", *args: object, **kwargs: object) -> HttpResponse:
            # Django would ask someone who is not an admin to sign in again.
            require(request.user, Right.CONFIGURE)
            check_row_counts(request.POST)
            check_search(request.GET)
            try:
                return guarded(request, *args, **kwargs)
            except OverflowError:
                # Groups are Django's own table, whose `__in` passes an id of any size on to SQLite.
                raise BadRequest("a number is too large") from None

        return login_required(refusing)

    def login(self, request: HttpRequest, extra_context: object = None) -> HttpResponse:
        return redirect(reverse("login", query={"next": request.GET.get("next") or reverse("admin:index")}))

    def logout(self, request: HttpRequest, extra_context: object = None) -> Any:
        from swifsite.accounts.views.sign_in import SignOut

        return SignOut.as_view()(request)

    def password_change(self, request: HttpRequest, extra_context: object = None) -> Any:
        return redirect("change-password")
