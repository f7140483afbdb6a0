"""The pagination, and the kinds of filter that the API's lists share."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar

import django_filters as filters
from django import forms
from django.db.models import Model, Q, QuerySet
from django.utils.cache import patch_vary_headers
from django.utils.http import parse_header_parameters
from rest_framework.exceptions import NotFound
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer
from rest_framework.views import APIView

from sites.db.chunks import all_ids, among
from sites.db.columns import Columns, as_rows, compact
from sites.db.planner import in_id_order
from workflows.actions.lifecycle import find_site
from workflows.errors import Invalid
from workflows.formats.values import MAX_BIG_INT

M = TypeVar("M", bound=Model)

MAX_IN_COLUMNS = 3000


class Pages(CursorPagination):
    """Pages by id in place of an offset, so that the last page of a million rows costs what the first does."""

    ordering = "id"
    page_size = 100
    page_size_query_param = "page_size"
    max_page_size = 1000
    request: Request

    def paginate_queryset(self, queryset: Any, request: Request, view: APIView | None = None) -> Any:
        return super().paginate_queryset(in_id_order(queryset), request, view)

    def of_parts(self, rows: QuerySet[Any], parts: Iterable[Q], request: Request) -> list[int]:
        """Return the ids of one page of the rows that match any of the parts.

        An index has each part in id order. In a single query, the database would either sort all the matches or scan
        past all the other rows.
        """
        if _accepts_columns(request):
            self.max_page_size = MAX_IN_COLUMNS
        cursor, size = self.decode_cursor(request), self.get_page_size(request) or 0
        backwards, edge = bool(cursor and cursor.reverse), cursor and cursor.position
        beyond = rows.filter(**{"id__lt" if backwards else "id__gt": edge}) if edge else rows
        found: list[int] = []
        for part in parts:
            ids = in_id_order(beyond.filter(part))
            found += all_ids((ids.reverse() if backwards else ids)[: size + 1 + (cursor.offset if cursor else 0)])
        page = self.paginate_queryset(rows.model.objects.filter(among(found)).values("id"), request)
        return [row["id"] for row in page]

    def reply_with(self, page: Columns) -> Response:
        """Return the reply for a page that was read as columns. It has rows, unless the client accepts columns."""
        reply = self.get_paginated_response(compact(page) if _accepts_columns(self.request) else list(as_rows(page)))
        patch_vary_headers(reply, ["Accept"])
        return reply

    def decode_cursor(self, request: Request) -> Cursor | None:
        cursor = super().decode_cursor(request)
        if cursor and type(self).ordering == "id" and not re.fullmatch("[0-9]{1,18}", str(cursor.position or 0)):
            raise NotFound(self.invalid_cursor_message)
        return cursor

    def get_paginated_response(self, data: Any) -> Response:
        last = self.encode_cursor(Cursor(0, True, None)) if self.has_next else None
        links = {"next": self.get_next_link(), "previous": self.get_previous_link(), "last": last}
        return Response(links | {"results": data})

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        described = super().get_paginated_response_schema(schema)
        described["properties"]["last"] = {"type": "string", "nullable": True, "format": "uri"}
        return described


def _accepts_columns(request: Any) -> bool:
    return parse_header_parameters(request.accepted_media_type)[1].get("layout") == "columns"


def whole_page(serializer: Serializer) -> Any:
    """Return all the objects that are being serialized, so that a figure takes one query for them all."""
    return serializer.parent.instance if serializer.parent else [serializer.instance]


Exactly = partial(filters.CharFilter, strip=False)


class Integer(filters.NumberFilter):
    field_class = forms.IntegerField

    def __init__(self, *args: str, **kwargs: object) -> None:
        super().__init__(*args, min_value=-MAX_BIG_INT, max_value=MAX_BIG_INT, **kwargs)


class AnyOf(filters.BaseInFilter, filters.CharFilter):
    pass


class Strict(filters.FilterSet):
    def is_valid(self) -> bool:
        if unknown := self.data.keys() - self.filters.keys() - {"cursor", "page_size", "format"}:
            raise Invalid(f"unknown filter {min(unknown)!r}")
        return super().is_valid()


def left_to_view(rows: QuerySet[M], name: str, value: object) -> QuerySet[M]:
    """Filter nothing. This is the `method` of a parameter that the view applies itself."""
    return rows


class AccountFilter(Strict):
    user = Exactly(method=left_to_view, help_text="Default: yourself.")


class PlaceFilter(AccountFilter):
    site = Exactly(method="at_site")
    name = Exactly()

    def at_site(self, rows: QuerySet[M], name: str, site: str) -> QuerySet[M]:
        return rows.filter(site=find_site(site))
