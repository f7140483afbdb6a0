"""What the lists can be narrowed by. It all lives in the address."""

from datetime import timedelta
from typing import Any
from unicodedata import normalize

import django_filters as filters
from django import forms
from django.db.models import Q, QuerySet
from django.utils import timezone

from sites.models import Login, Loop, Site
from sites.users import User
from workflows.formats.values import MAX_BIG_INT, MAX_NAME, MAX_PATH
from workflows.models import Event, JobCount, Outcome, Workflow
from workflows.models.choices import PROBLEM_CODES
from workflows.permissions import Right, may, theirs
from workflows.selection.criteria import PROGRESS_GROUPS, JobFilterSet

PERIODS = {"1": "Last hour", "24": "Last day", "168": "Last week", "720": "Last 30 days"}


def detailed_workflows(user: User) -> QuerySet[Workflow]:
    """Those whose commands, files and logs the user may see."""
    workflows = Workflow.objects.listed()
    return workflows if may(user, Right.SEE_DETAILS) else workflows.filter(theirs(user))


def containing(text: str, *fields: str) -> Q:
    """Each word, in any of the fields and in any case."""
    return Q(*(_has_word(word, fields) for word in text.replace("*", " ").split()[:10]))


def _has_word(word: str, fields: tuple[str, ...]) -> Q:
    # A name from macOS has its accents as characters of their own.
    spellings = {word, normalize("NFC", word), normalize("NFD", word)}
    return Q(*((f"{field}__icontains", each) for field in fields for each in spellings), _connector=Q.OR)


class Search(filters.CharFilter):
    def __init__(self, label: str, *fields: str) -> None:
        widget = forms.SearchInput({"placeholder": label, "aria-label": label})
        super().__init__(label=label, max_length=MAX_NAME, widget=widget)
        self.searched = fields

    def filter(self, rows: QuerySet[Any], text: str) -> QuerySet[Any]:
        return rows.filter(containing(text or "", *self.searched))


def text(label: str, size: int, *args: Any, **options: Any) -> filters.CharFilter:
    widget = forms.TextInput({"placeholder": label, "aria-label": label, "size": size})
    return filters.CharFilter(*args, label=label, max_length=MAX_PATH, widget=widget, **options)


def choice(label: str, anything: str, choices: Any, *args: Any, **options: Any) -> filters.ChoiceFilter:
    widget = forms.Select({"aria-label": label})
    return filters.ChoiceFilter(*args, label=label, empty_label=anything, choices=choices, widget=widget, **options)


def linked(label: str, *args: Any, **options: Any) -> filters.CharFilter:
    """One that only links set. The page shows it as a chip."""
    return filters.CharFilter(*args, label=label, max_length=MAX_PATH, strip=False, widget=forms.HiddenInput, **options)


def as_they_are(names: Any) -> list[tuple[str, str]]:
    return [(name, name) for name in names]


def site_names() -> list[tuple[str, str]]:
    return as_they_are(Site.objects.order_by("name__natural").values_list("name", flat=True))


class Integer(filters.NumberFilter):
    field_class = forms.IntegerField

    def __init__(self, label: str, widget: forms.Widget, **options: Any) -> None:
        super().__init__(label=label, min_value=-MAX_BIG_INT, max_value=MAX_BIG_INT, widget=widget, **options)


class Filters(filters.FilterSet):
    @property
    def rows(self) -> QuerySet[Any]:
        """None if a filter is invalid. django-filter would drop that filter, and so match more than was meant."""
        return self.qs if self.is_valid() else self.queryset.none()

    @property
    def in_use(self) -> dict[str, str]:
        return {name: self.data[name] for name in self.filters if self.data.get(name)}

    def in_period(self, rows: QuerySet[Any], name: str, hours: str) -> QuerySet[Any]:
        return rows.filter(at__gte=timezone.now() - timedelta(hours=int(hours)))


class WorkflowFilter(Filters):
    q = Search("Name or owner", "name", "owner__username")
    site = choice("Site", "Any site", site_names, "site__name")
    user = linked("owner", "owner__username")


class JobStates(Filters, JobFilterSet):
    """The job filters that anyone may use. `Criteria` says what each means."""

    # Tallies have these too, so the jobs that match need not be counted.
    TALLIED = {"state", "problem", "outcome", "phase", "from_phase", "to_phase", "site", "user"}

    q = Search("Search by name", "name")
    state = choice("State", "Any state", as_they_are(PROGRESS_GROUPS), "progress")
    problem = choice("Problem", "Any problem", as_they_are(PROBLEM_CODES))
    site = choice("Site", "Any site", site_names)
    phase = Integer("Phase", forms.NumberInput({"placeholder": "Phase", "aria-label": "Phase", "class": "short"}))
    from_phase = Integer("from phase", forms.HiddenInput())
    to_phase = Integer("to phase", forms.HiddenInput())
    outcome = filters.ChoiceFilter(label="outcome", choices=Outcome.choices, widget=forms.HiddenInput)
    blocked = filters.ChoiceFilter(
        label="waits for jobs or files", choices=as_they_are(["yes", "no"]), widget=forms.HiddenInput
    )
    name = linked("name")
    kind = linked("named like")
    user = linked("owner")

    def __init__(self, data: Any, jobs: QuerySet[Any], workflow: Workflow | None = None) -> None:
        super().__init__(data, jobs)
        self.workflow_id = workflow.id if workflow else 0

    def tallied(self, job_counts: QuerySet[JobCount]) -> QuerySet[JobCount]:
        """Those that the filters leave, of the filters that apply to them."""
        return JobStates({name: value for name, value in self.in_use.items() if name in self.TALLIED}, job_counts).rows

    @property
    def is_tallied(self) -> bool:
        return self.in_use.keys() <= self.TALLIED


class JobDetails(JobStates):
    """These filters would tell someone what they may not see."""

    tag = text("Tag: name=value", 16, strip=False)
    node = text("Node", 10)
    cause = linked("cause")
    after = linked("waits for")
    before = Integer("antecedents of job", forms.HiddenInput())


class EventFilter(Filters):
    q = Search("Search", "reason", "actor")
    by = choice(
        "By", "By anyone", [("people", "By people"), ("rules", "By rules"), ("loops", "By Swif")], method="made_by"
    )
    subject = choice("Of", "Of anything", [(each, f"Of {each}s") for each in Event.Subject.values])
    to = choice(
        "To",
        "To any state",
        [(each, f"To {each}") for each in ("problem", "pending", "done", "abandoned")],
        "new_state",
    )
    hours = choice("When", "At any time", list(PERIODS.items()), method="in_period")

    def made_by(self, events: QuerySet[Event], name: str, who: str) -> QuerySet[Event]:
        if who == "people":
            return events.exclude(actor__contains=":")
        return events.filter(actor__startswith={"rules": "rule:", "loops": "loop:"}[who])


class MessageFilter(Filters):
    q = Search("Search", "text")
    level = choice("Level", "Any level", [(30, "Warnings and errors"), (40, "Errors")], lookup_expr="gte")
    source = choice("Source", "Any source", as_they_are([*map(str, Loop), "operator", "watchdog"]))
    site = choice("Site", "Any site", site_names, "site__name")
    hours = choice("When", "At any time", list(PERIODS.items()), method="in_period")


class LoginFilter(Filters):
    q = Search("Search by user", "user__username", "unix_name")
    site = choice("Site", "Any site", site_names, "site__name")
    method = choice("Method", "Any method", as_they_are(Login.Method.values))
