from collections.abc import Iterable, Mapping
from typing import Any

import django_filters as filters
from django import forms
from django.db.models import Q, QuerySet
from rest_framework.pagination import CursorPagination
from rest_framework.request import Request

from sites.db.planner import in_id_order
from transfers.models import StagedCopy, Transfer
from workflows.actions.lifecycle import find_site
from workflows.errors import Invalid
from workflows.formats.values import MAX_BIG_INT
from workflows.models import Event, Job, JobState, Progress, Workflow
from workflows.selection.criteria import JobFilterSet, state_by_progress


class Pages(CursorPagination):
    """By key, so that the last page of a million rows costs what the first does."""

    ordering = "id"
    page_size = 100
    page_size_query_param = "page_size"
    max_page_size = 1000

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> Any:
        return super().paginate_queryset(in_id_order(queryset), request, view)

    def of_parts(self, rows: QuerySet[Any], parts: Iterable[Q], request: Request) -> list[int]:
        """The ids of a page of those rows that are in any of the parts, each of which an index has in order.

        Asked for all at once, the database would either sort them all, or walk past all the others.
        """
        cursor, size = self.decode_cursor(request), self.get_page_size(request) or 0
        backwards, edge = bool(cursor and cursor.reverse), cursor and cursor.position
        beyond = rows.filter(**{"id__lt" if backwards else "id__gt": edge}) if edge else rows
        found: list[int] = []
        for part in parts:
            ids = in_id_order(beyond.filter(part)).values_list("id", flat=True)
            found += (ids.reverse() if backwards else ids)[: size + 1 + (cursor.offset if cursor else 0)]
        page: Any = self.paginate_queryset(rows.model.objects.filter(id__in=found).values("id"), request)
        return [row["id"] for row in page]


class Exactly(filters.CharFilter):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, strip=False, **kwargs)


class Integer(filters.NumberFilter):
    field_class = forms.IntegerField

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, min_value=-MAX_BIG_INT, max_value=MAX_BIG_INT, **kwargs)


class AnyOf(filters.BaseInFilter, filters.CharFilter):
    pass


class Strict(filters.FilterSet):
    def is_valid(self) -> bool:
        if unknown := self.data.keys() - self.filters.keys() - {"cursor", "page_size", "format"}:
            raise Invalid(f"unknown filter {min(unknown)!r}")
        return super().is_valid()


class WorkflowFilter(Strict):
    name = Exactly()
    user = Exactly("owner__username", help_text="Default: yourself.")
    archived = filters.BooleanFilter()
    suspended = filters.BooleanFilter()

    class Meta:
        model = Workflow
        fields: list[str] = []


class JobFilter(Strict, JobFilterSet):
    workflow = Integer("workflow_id", required=True, help_text="The workflow's id.")
    name = Exactly()
    phase = Integer()
    state = filters.ChoiceFilter(choices=JobState.choices, method="in_state")
    progress = filters.ChoiceFilter(choices=Progress.choices)
    problem = AnyOf()
    cause = Exactly()
    tag = Exactly(help_text="NAME, or NAME=VALUE.")

    class Meta:
        model = Job
        fields: list[str] = []

    def filter_queryset(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        self.workflow_id = self.form.cleaned_data["workflow"]
        return super().filter_queryset(jobs)

    def in_state(self, jobs: QuerySet[Job], name: str, state: str) -> QuerySet[Job]:
        """The view pages by `parts`."""
        return jobs

    @staticmethod
    def parts(query: Mapping[str, Any]) -> list[Q]:
        """A state is looked for by its progress, which has the index, unless another filter gives that."""
        if not (state := query.get("state")):
            return [Q()]
        if any(query.get(name) for name in ("progress", "problem", "cause")):
            return [Q(state=state)]
        return state_by_progress(state)


class AccountFilter(Strict):
    user = Exactly(method="as_it_is", help_text="Default: yourself.")

    def as_it_is(self, rows: QuerySet[Any], name: str, value: str) -> QuerySet[Any]:
        """The view has found the account, and checked the right to it."""
        return rows


class PlaceFilter(AccountFilter):
    site = Exactly(method="at_site")
    name = Exactly()

    def at_site(self, rows: QuerySet[Any], name: str, site: str) -> QuerySet[Any]:
        return rows.filter(site=find_site(site))


class FileFilter(AccountFilter):
    site = Exactly(method="at_site")

    def at_site(self, rows: QuerySet[Any], name: str, site: str) -> QuerySet[Any]:
        return rows.filter(login_id__in=list(find_site(site).logins.values_list("id", flat=True)))


class AnyChoice(filters.BaseInFilter, filters.ChoiceFilter):
    pass


class TransferFilter(FileFilter):
    state = AnyChoice(choices=Transfer.State.choices)
    direction = filters.ChoiceFilter(choices=Transfer.Direction.choices)


class StagedFileFilter(FileFilter):
    state = filters.ChoiceFilter(choices=StagedCopy.State.choices)
    storage = Exactly("storage__name")


class EventFilter(Strict):
    workflow = Integer("workflow_id", required=True, help_text="The workflow's id.")
    job = Integer(method="of_job")

    class Meta:
        model = Event
        fields: list[str] = []

    def of_job(self, events: QuerySet[Event], name: str, job_id: int) -> QuerySet[Event]:
        """By way of their ids, or else SQLite may read all the workflow's."""
        return events.filter(id__in=Event.objects.filter(job_id=job_id).values("id"))
