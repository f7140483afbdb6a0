"""The filters of the lists. Their values are in the query string, so a filtered list can be linked to."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeVar
from unicodedata import normalize

import django_filters as filters
from django import forms
from django.db.models import Model, Q, QuerySet
from django.utils import timezone

from sites.models import Login, Loop, Site
from sites.users import User
from workflows.formats.values import MAX_BIG_INT, MAX_NAME, MAX_PATH
from workflows.models import Event, JobCount, Outcome, Workflow
from workflows.models.choices import PROBLEM_CODES
from workflows.permissions import Right, may, theirs
from workflows.selection.criteria import PROGRESS_GROUPS, JobFilterSet

M = TypeVar("M", bound=Model)
PERIODS = [("1", "Last hour"), ("24", "Last day"), ("168", "Last week"), ("720", "Last 30 days")]


def detailed_workflows(user: User) -> QuerySet[Workflow]:
    """Return the workflows whose commands, files and logs the user may see."""
    workflows = Workflow.objects.listed()
    return workflows if may(user, Right.SEE_DETAILS) else workflows.filter(theirs(user))


def _has_word(word: str, fields: tuple[str, ...]) -> Q:
    # A name from macOS has its accents as separate characters.
    spellings = {word, normalize("NFC", word), normalize("NFD", word)}
    return Q(*((f"{field}__icontains", each) for field in fields for each in spellings), _connector=Q.OR)


class Search(filters.CharFilter):
    def __init__(self, label: str, *fields: str) -> None:
        widget = forms.SearchInput({"placeholder": label, "aria-label": label})
        super().__init__(label=label, max_length=MAX_NAME, widget=widget)
        self.searched = fields

    def filter(self, rows: QuerySet[M], text: str) -> QuerySet[M]:
        """Keep the rows that have each word in any of the fields, in any case."""
        return rows.filter(*(_has_word(word, self.searched) for word in (text or "").replace("*", " ").split()[:10]))


def text(label: str, size: int, *args: str, **options: object) -> filters.CharFilter:
    widget = forms.TextInput({"placeholder": label, "aria-label": label, "size": size})
    return filters.CharFilter(*args, label=label, max_length=MAX_PATH, widget=widget, **options)


def choice(label: str, anything: str, choices: object, *args: str, **options: object) -> filters.ChoiceFilter:
    widget = forms.Select({"aria-label": label})
    return filters.ChoiceFilter(*args, label=label, empty_label=anything, choices=choices, widget=widget, **options)


def linked(label: str, *args: str, **options: object) -> filters.CharFilter:
    """Return a filter that only links set. The page shows it as a chip."""
    return filters.CharFilter(*args, label=label, max_length=MAX_PATH, strip=False, widget=forms.HiddenInput, **options)


def as_choices(names: Iterable[str]) -> list[tuple[str, str]]:
    return [(name, name) for name in names]


def site_names() -> list[tuple[str, str]]:
    return as_choices(Site.objects.order_by("name__natural").values_list("name", flat=True))


class Integer(filters.NumberFilter):
    field_class = forms.IntegerField

    def __init__(self, label: str, widget: forms.Widget, **options: object) -> None:
        super().__init__(label=label, min_value=-MAX_BIG_INT, max_value=MAX_BIG_INT, widget=widget, **options)


class Filters(filters.FilterSet):
    @property
    def rows(self) -> QuerySet[Any]:
        """Return no rows if a filter is invalid. django-filter would drop it, and so match more than was meant."""
        return self.qs if self.is_valid() else self.queryset.none()

    @property
    def in_use(self) -> dict[str, str]:
        return {name: self.data[name] for name in self.filters if self.data.get(name)}

    def in_period(self, rows: QuerySet[M], field: str, hours: str) -> QuerySet[M]:
        return rows.filter(**{f"{field}__gte": timezone.now() - timedelta(hours=int(hours))})


def read_elsewhere(rows: QuerySet[M], name: str, value: object) -> QuerySet[M]:
    """Filter nothing. This is the `method` of a filter that is applied together with others, or by the view."""
    return rows


class WorkflowFilter(Filters):
    q = Search("Name or owner", "name", "owner__username")
    site = choice("Site", "Any site", site_names, "site__name")
    user = linked("owner", "owner__username")


class JobStates(Filters, JobFilterSet):
    """The job filters that anyone may use. `Criteria` says what each means."""

    # JobCount has these fields too, so the jobs that match them need not be counted one by one.
    IN_COUNTS = {"state", "problem", "outcome", "phase", "from_phase", "to_phase", "site", "user"}

    q = Search("Search by name", "name")
    state = choice("State", "Any state", as_choices(PROGRESS_GROUPS), "progress")
    problem = choice("Problem", "Any problem", as_choices(PROBLEM_CODES))
    site = choice("Site", "Any site", site_names)
    phase = Integer("Phase", forms.NumberInput({"placeholder": "Phase", "aria-label": "Phase", "class": "short"}))
    from_phase = Integer("from phase", forms.HiddenInput())
    to_phase = Integer("to phase", forms.HiddenInput())
    outcome = filters.ChoiceFilter(label="outcome", choices=Outcome.choices, widget=forms.HiddenInput)
    blocked = filters.ChoiceFilter(
        label="waits for jobs or files", choices=as_choices(["yes", "no"]), widget=forms.HiddenInput
    )
    name = linked("name")
    kind = linked("named like")
    user = linked("owner")

    def __init__(self, data: Mapping[str, object], jobs: QuerySet[Model], workflow: Workflow | None = None) -> None:
        super().__init__(data, jobs)
        self.workflow_id = workflow.id if workflow else 0

    def filter_counts(self, job_counts: QuerySet[JobCount]) -> QuerySet[JobCount]:
        """Return the job counts that match those of the filters that apply to counts."""
        data = {name: value for name, value in self.in_use.items() if name in self.IN_COUNTS}
        return JobStates(data, job_counts).rows

    @property
    def is_in_counts(self) -> bool:
        return self.in_use.keys() <= self.IN_COUNTS


class JobDetails(JobStates):
    """Adds the filters that reveal details, for viewers who may see them."""

    tag = text("Tag: name=value", 16, strip=False)
    node = text("Node", 10)
    cause = linked("cause")
    after = linked("waits for")
    before = Integer("antecedents of job", forms.HiddenInput())


class EventFilter(Filters):
    ACTORS = [("people", "By people"), ("rules", "By rules"), ("loops", "By Swif")]
    NEW_STATES = ["problem", "pending", "done", "abandoned"]

    q = Search("Search", "reason", "actor")
    by = choice("By", "By anyone", ACTORS, method="made_by")
    subject = choice("Of", "Of anything", [(each, f"Of {each}s") for each in Event.Subject.values])
    to = choice("To", "To any state", [(each, f"To {each}") for each in NEW_STATES], "new_state")
    hours = choice("When", "At any time", PERIODS, "at", method="in_period")

    def made_by(self, events: QuerySet[Event], name: str, who: str) -> QuerySet[Event]:
        if who == "people":
            return events.exclude(actor__contains=":")
        return events.filter(actor__startswith={"rules": "rule:", "loops": "loop:"}[who])


class MessageFilter(Filters):
    q = Search("Search", "text")
    level = choice("Level", "Any level", [(30, "Warnings and errors"), (40, "Errors")], lookup_expr="gte")
    source = choice("Source", "Any source", as_choices([*map(str, Loop), "operator", "watchdog"]))
    site = choice("Site", "Any site", site_names, "site__name")
    hours = choice("When", "At any time", PERIODS, "at", method="in_period")


class LoginFilter(Filters):
    q = Search("Search by user", "user__username", "unix_name")
    site = choice("Site", "Any site", site_names, "site__name")
    method = choice("Method", "Any method", as_choices(Login.Method.values))
