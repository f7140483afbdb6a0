from typing import Any

import django_filters as filters
from django import forms
from django.db.models import QuerySet
from rest_framework.pagination import CursorPagination

from transfers.models import Copy, Transfer
from workflows.actions.lifecycle import find_site
from workflows.actions.selection import has_tag
from workflows.errors import Invalid
from workflows.formats.values import MAX_BIG_INT
from workflows.models import Event, Job, JobState, Progress, Workflow


class Pages(CursorPagination):
    """By key, so that the last page of a million rows costs what the first does."""

    ordering = "id"
    page_size = 100
    page_size_query_param = "page_size"
    max_page_size = 1000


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


class JobFilter(Strict):
    workflow = Integer("workflow_id", required=True, help_text="The workflow's id.")
    name = Exactly()
    phase = Integer()
    state = filters.ChoiceFilter(choices=JobState.choices)
    progress = filters.ChoiceFilter(choices=Progress.choices)
    problem = AnyOf(method="with_problem")
    cause = Exactly(method="with_cause")
    tag = Exactly(method="with_tag", help_text="NAME, or NAME=VALUE.")

    class Meta:
        model = Job
        fields: list[str] = []

    def with_problem(self, jobs: QuerySet[Job], name: str, codes: list[str]) -> QuerySet[Job]:
        return jobs.filter(progress=Progress.PROBLEM, problem__in=codes)

    def with_cause(self, jobs: QuerySet[Job], name: str, cause: str) -> QuerySet[Job]:
        return jobs.filter(progress=Progress.PROBLEM, latest_attempt__cause=cause)

    def with_tag(self, jobs: QuerySet[Job], name: str, tag: str) -> QuerySet[Job]:
        return jobs.filter(has_tag(tag))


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
    state = filters.ChoiceFilter(choices=Copy.State.choices)
    storage = Exactly("storage__name")


class EventFilter(Strict):
    workflow = Integer("workflow_id", required=True, help_text="The workflow's id.")
    job = Integer("job_id")

    class Meta:
        model = Event
        fields: list[str] = []
