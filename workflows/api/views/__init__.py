"""The API's routes: a module for each subject, with its serializers, filters and views. This file has the bases.

The docstring of a view or a serializer is published in the OpenAPI description, so notes for developers are comments.
"""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponseBase
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins, viewsets
from rest_framework.fields import empty
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from sites.db.fields import digest
from sites.users import User
from workflows.actions import lifecycle
from workflows.actions.idempotency import Once
from workflows.api.filters import M, Pages
from workflows.errors import Invalid
from workflows.models import Workflow
from workflows.permissions import Right

T = TypeVar("T")
View = TypeVar("View", bound=Callable[..., object])

MAX_KEY = 200
KEY_HEADER = OpenApiParameter(
    "Idempotency-Key",
    location=OpenApiParameter.HEADER,
    description="Any text of your choosing. For a day, repeating the request with the same key does nothing twice.",
)


class ApiRequest(Request):
    """The type of a request that has passed authentication, so that its user is never anonymous."""

    user: User


def repeatable(summary: str, request: Any, responses: Any = empty, query: Any = None) -> Callable[[View], View]:
    """Describe, as `extend_schema` does, a route that takes an Idempotency-Key. Its view must call `once`."""
    parameters = [query, KEY_HEADER] if query else [KEY_HEADER]
    return extend_schema(summary=summary, request=request, responses=responses, parameters=parameters)


def once(request: ApiRequest, body_digest: str = "") -> Once:
    """Return the request's idempotency guard. Call this before `request.data`, which consumes the body."""
    if len(key := request.headers.get("Idempotency-Key", "")) > MAX_KEY:
        raise Invalid(f"the Idempotency-Key is longer than {MAX_KEY} characters")
    body_digest = body_digest or hashlib.sha256(request.body).hexdigest()
    return Once(request.user.pk or 0, key, digest(request.method, request.get_full_path(), body_digest))


def raw_body(request: ApiRequest) -> bytes:
    return request.stream.read() if request.stream else b""


def carry_out(guard: Once, work: Callable[[], T], *, dry_run: bool = False) -> T:
    """Do work that is one transaction. A dry run does it too, to meet the same refusals, and then rolls back."""
    if not dry_run:
        return guard.do(work)
    with transaction.atomic():
        result = work()
        transaction.set_rollback(True)
    return result


class ById(viewsets.GenericViewSet[M]):
    request: ApiRequest
    paginator: Pages
    lookup_value_regex = "[0-9]{1,18}"

    def dispatch(self, request: HttpRequest, *args: object, **kwargs: object) -> HttpResponseBase:
        """Break the two reference cycles that DRF leaves in a reply, or else thousands of large ones would pile up."""

        def break_cycle(rendered: Any) -> None:
            rendered.renderer_context.pop("response", None)

        response = super().dispatch(request, *args, **kwargs)
        del self.response
        if isinstance(response, Response):
            response.add_post_render_callback(break_cycle)
        return response

    def filter_queryset(self, queryset: QuerySet[M, Any]) -> QuerySet[M, Any]:
        return super().filter_queryset(queryset) if self.action == "list" else queryset


# The base of the routes under workflows/ID/.
class OneWorkflow(ById[Workflow]):
    queryset = Workflow.objects.listed().select_related("owner", "group", "site", "summary")

    def get_object(self, right: Right = Right.SEE_COUNTS) -> Workflow:
        workflow = super().get_object()
        lifecycle.use(self.request.user, workflow, right)
        return workflow


class OfOneAccount(mixins.ListModelMixin, ById[M]):
    """A list of what is the user's own, or with ?user= another account's."""

    def owned_by(self, owner: User, rows: QuerySet[M]) -> QuerySet[M]:
        """Return the rows that belong to the owner, after checking that the user may see them."""
        raise NotImplementedError

    def filter_queryset(self, queryset: QuerySet[M, Any]) -> QuerySet[M, Any]:
        if self.action == "list":
            queryset = self.owned_by(lifecycle.find_account(self.request.user, self.request.GET.get("user")), queryset)
        return super().filter_queryset(queryset)


class OfOneWorkflow(mixins.ListModelMixin, ById[M]):
    """A list that needs ?workflow=, and the right to see that workflow's details."""

    def filter_queryset(self, queryset: QuerySet[M, Any]) -> QuerySet[M, Any]:
        queryset = super().filter_queryset(queryset)
        if self.action == "list":
            workflow = get_object_or_404(Workflow.objects.listed(), id=self.request.query_params["workflow"])
            lifecycle.use(self.request.user, workflow, Right.SEE_DETAILS)
        return queryset
