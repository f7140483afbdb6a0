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
from workflows.dataflow import outputs
from workflows.formats.patterns import kind_of, names_of_kind
from workflows.formats.values import MAX_BIG_INT, MAX_NAME, MAX_PATH
from workflows.models import Barrier, Dependency, Event, Job, JobCount, Outcome, Progress, Workflow
from workflows.models.choices import ACTIVE, PROBLEM_CODES, UNFINISHED
from workflows.permissions import Right, may, theirs
from workflows.reports import problems
from workflows.reports.tag_search import RARE, has_tag
from workflows.state import dependencies

STATES: dict[str, list[Progress]] = {
    **{state.value: [state] for state in Progress},
    "active": ACTIVE,
    "unfinished": UNFINISHED,
}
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


class JobStates(Filters):
    """What anyone may ask of jobs."""

    # Tallies have these too, so the jobs that match need not be counted.
    TALLIED = {"state", "problem", "outcome", "phase", "from_phase", "to_phase", "site", "user"}

    q = Search("Search by name", "name")
    state = choice("State", "Any state", as_they_are(STATES), method="in_state")
    problem = choice("Problem", "Any problem", as_they_are(PROBLEM_CODES), method="with_problem")
    site = choice("Site", "Any site", site_names, method="at_site")
    phase = Integer("Phase", forms.NumberInput({"placeholder": "Phase", "aria-label": "Phase", "class": "short"}))
    from_phase = Integer("from phase", forms.HiddenInput(), field_name="phase", lookup_expr="gte")
    to_phase = Integer("to phase", forms.HiddenInput(), field_name="phase", lookup_expr="lte")
    outcome = filters.ChoiceFilter(
        label="outcome", choices=Outcome.choices, widget=forms.HiddenInput, method="ended_as"
    )
    blocked = filters.ChoiceFilter(
        label="waits for jobs or files",
        choices=as_they_are(["yes", "no"]),
        widget=forms.HiddenInput,
        method="is_blocked",
    )
    name = linked("name")
    kind = linked("named like", method="of_kind")
    user = linked("owner", "workflow__owner__username")

    def __init__(self, data: Any, jobs: QuerySet[Any], workflow: Any = None) -> None:
        super().__init__(data, jobs)
        self.workflow = workflow

    def in_state(self, rows: QuerySet[Any], name: str, state: str) -> QuerySet[Any]:
        return rows.filter(progress__in=STATES[state])

    def with_problem(self, rows: QuerySet[Any], name: str, code: str) -> QuerySet[Any]:
        return rows.filter(progress=Progress.PROBLEM, problem=code)

    def ended_as(self, rows: QuerySet[Any], name: str, outcome: str) -> QuerySet[Any]:
        return rows.filter(progress=Progress.DONE, outcome=outcome)

    def at_site(self, rows: QuerySet[Any], name: str, site: str) -> QuerySet[Any]:
        return rows.filter(site_id__in=list(Site.objects.filter(name=site).values_list("id", flat=True)))

    def is_blocked(self, jobs: QuerySet[Job], name: str, answer: str) -> QuerySet[Job]:
        return jobs.filter(unmet__gt=0) if answer == "yes" else jobs.filter(unmet=0)

    def of_kind(self, jobs: QuerySet[Job], name: str, kind: str) -> QuerySet[Job]:
        # What follows the first letters is a digit, a * or nothing, so the index has them all before a colon.
        start = kind_of(kind).partition("*")[0]
        alike = Q(name__gte=start, name__lt=f"{start}:")
        # If those are many, the first page comes sooner by walking the jobs in order.
        if self.workflow and not self.workflow.jobs.filter(alike).values("id")[RARE : RARE + 1]:
            jobs = jobs.filter(alike)
        return jobs.filter(name__regex=names_of_kind(kind))

    def tallied(self, job_counts: QuerySet[JobCount]) -> QuerySet[JobCount]:
        """Those that the filters leave, of the filters that apply to them."""
        return JobStates({name: value for name, value in self.in_use.items() if name in self.TALLIED}, job_counts).rows

    @property
    def is_tallied(self) -> bool:
        return self.in_use.keys() <= self.TALLIED


class JobDetails(JobStates):
    """These filters would tell someone what they may not see."""

    tag = text("Tag: name=value", 16, method="with_tag", strip=False)
    node = text("Node", 10, method="on_node")
    cause = linked("cause", method="with_cause")
    after = linked("waits for", method="waiting_for")
    before = Integer("antecedents of job", forms.HiddenInput(), method="waited_for_by")

    def with_tag(self, jobs: QuerySet[Job], name: str, tag: str) -> QuerySet[Job]:
        return jobs.filter(has_tag(self.workflow.id, tag))

    def on_node(self, jobs: QuerySet[Job], name: str, node: str) -> QuerySet[Job]:
        return jobs.filter(latest_attempt__nodes=node) if self.workflow.summary.attempts else jobs.none()

    def with_cause(self, jobs: QuerySet[Job], name: str, cause: str) -> QuerySet[Job]:
        return jobs.filter(problems.has_cause(self.workflow.id, cause))

    def waiting_for(self, jobs: QuerySet[Job], name: str, subject: str) -> QuerySet[Job]:
        """`subject` is a name of jobs, or the URI of a file."""
        keys = [Barrier.key_of(kind, subject) for kind in dependencies.Kind]
        writers = outputs.find(self.workflow.id, [subject]).get(subject, [])
        barriers = [
            self.workflow.barriers.filter(key__in=keys),
            Barrier.objects.filter(writer_id__in=[each for each in writers if each], subject=subject),
            Barrier.objects.filter(writer__in=self.workflow.jobs.filter(name=subject)),
        ]
        barrier_ids = [id for each in barriers for id in each.values_list("id", flat=True)]
        return jobs.filter(id__in=Dependency.objects.filter(barrier_id__in=barrier_ids).values("job_id"))

    def waited_for_by(self, jobs: QuerySet[Job], name: str, job_id: int) -> QuerySet[Job]:
        edges = Dependency.objects.filter(job_id=job_id)
        names = edges.filter(barrier__kind=dependencies.Kind.JOBS).values("barrier__subject")
        writers = list(edges.exclude(barrier__writer=None).values_list("barrier__writer_id", flat=True))
        return jobs.filter(Q(name__in=names) | Q(id__in=writers))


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
    source = choice("Source", "Any source", as_they_are([*Loop.values, "operator", "watchdog"]))
    site = choice("Site", "Any site", site_names, "site__name")
    hours = choice("When", "At any time", list(PERIODS.items()), method="in_period")


class LoginFilter(Filters):
    q = Search("Search by user", "user__username", "unix_name")
    site = choice("Site", "Any site", site_names, "site__name")
    method = choice("Method", "Any method", as_they_are(Login.Method.values))
