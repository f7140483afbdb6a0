"""The filters of the lists of tasks, streams and process instances."""

from collections.abc import Mapping
from datetime import date, datetime, time, timedelta

import django_filters as filters
from django import forms
from django.contrib.auth import get_user_model
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db.models import Model, QuerySet
from django.utils import timezone

from workflows.pipelines.formats.task_xml import version_key
from workflows.pipelines.models import Instance, Stream, Task
from workflows.pipelines.statuses import OF_STREAMS, Status
from workflows.pipelines.tree import TaskNode
from workflows.web.filters import PERIODS, Filters, Integer, M, Search, as_choices, choice, linked, read_elsewhere

NOT_SUCCESS = "not-SUCCESS"
EXECUTIONS = [("all", "Superseded too"), ("superseded", "Superseded only")]
PATH = RegexValidator(r"\A[0-9]+(?:\.[0-9]+)*\Z", "Give a stream's path, such as 7.0.")


def top_level_tasks() -> QuerySet[Task]:
    return Task.objects.filter(parent=None, workflow__listed=True)


def _owners() -> list[tuple[str, str]]:
    owners = get_user_model().objects.filter(id__in=top_level_tasks().values("workflow__owner_id"))
    return as_choices(owners.order_by("username__natural").values_list("username", flat=True))


class TaskFilter(Filters):
    q = Search("Name or type", "name", "type")
    user = choice("Owner", "Any owner", _owners, "workflow__owner__username")
    hours = choice("Active", "Active at any time", PERIODS, "workflow__summary__updated_at", method="in_period")
    versions = choice("Versions", "Latest versions", [("all", "All versions")], method=read_elsewhere)

    def filter_queryset(self, queryset: QuerySet[Task]) -> QuerySet[Task]:
        if not self.form.cleaned_data.get("versions"):
            rows = top_level_tasks().values_list("version", "id", "workflow__owner_id", "name")
            newest = {(owner, name): id for _, id, owner, name in sorted(rows, key=lambda row: version_key(row[0]))}
            queryset = queryset.filter(id__in=list(newest.values()))
        return super().filter_queryset(queryset)


def _status(statuses: list[str]) -> filters.ChoiceFilter:
    return choice("Status", "Any status", [(NOT_SUCCESS, "Not SUCCESS"), *as_choices(statuses)], method="in_status")


def _number(label: str, field: str, lookup: str) -> Integer:
    widget = forms.NumberInput({"placeholder": label, "aria-label": label, "class": "id"})
    return Integer(label, widget, field_name=field, lookup_expr=lookup)


def _day(label: str) -> filters.DateFilter:
    # The day after the last one would not be a date.
    limits = [MinValueValidator(date(1970, 1, 1)), MaxValueValidator(date(9000, 1, 1))]
    widget = forms.DateInput({"type": "date"})
    return filters.DateFilter(label=label, widget=widget, validators=limits, method="in_days")


class OfOneTask(Filters):
    """The filters that streams and process instances share."""

    # The field that each choice of `dated` stands for.
    DATES: dict[str, str]

    since = _day("from")
    until = _day("to")
    executions = choice("Executions", "Latest only", EXECUTIONS, method=read_elsewhere)
    order = choice("Order", "Newest first", [("oldest", "Oldest first")], method=read_elsewhere)
    within = linked("in stream", method="at_or_below", validators=[PATH])

    def __init__(self, data: Mapping[str, str], rows: QuerySet[Model], task: TaskNode) -> None:
        super().__init__(data, rows)
        self.task = task
        for name in OfOneTask.base_filters:
            # The form shows the shared filters last.
            self.filters[name] = self.filters.pop(name)

    def filter_queryset(self, queryset: QuerySet[M]) -> QuerySet[M]:
        latest = {"": [True], "superseded": [False], "all": [True, False]}[self.form.cleaned_data.get("executions", "")]
        return super().filter_queryset(queryset.filter(latest__in=latest))

    def in_status(self, rows: QuerySet[M], name: str, status: str) -> QuerySet[M]:
        # An index serves a list of statuses better than it would an exclusion.
        others = [each for each in Status.values if each != Status.SUCCESS]
        return rows.filter(status__in=others if status == NOT_SUCCESS else [status])

    def in_days(self, rows: QuerySet[M], name: str, day: date) -> QuerySet[M]:
        """Keep the rows since or until a day in the viewer's zone. The day itself is included."""
        field, start = self.DATES[self.form.cleaned_data.get("dated", "")], datetime.combine(day, time.min)
        lookup, edge = ("gte", start) if name == "since" else ("lt", start + timedelta(days=1))
        return rows.filter(**{f"{field}__{lookup}": timezone.make_aware(edge)})


class StreamFilter(OfOneTask):
    DATES = {"": "created_at", "ended": "ended_at"}

    status = _status(OF_STREAMS)
    from_id = _number("From id", "number", "gte")
    to_id = _number("To id", "number", "lte")
    dated = choice("Date", "Created", [("ended", "Ended")], method=read_elsewhere)

    def __init__(self, data: Mapping[str, str], task: TaskNode) -> None:
        super().__init__(data, Stream.objects.filter(task_id=task.id), task)

    def at_or_below(self, rows: QuerySet[Stream], name: str, path: str) -> QuerySet[Stream]:
        return rows.filter(Stream.at_or_below(path, [self.task.id]))


class InstanceFilter(OfOneTask):
    DATES = {
        "": "stream__created_at",
        **{name: f"job__latest_attempt__{name}_at" for name in ("submitted", "started", "ended")},
    }

    process = choice("Process", "Any process", [], method=read_elsewhere)
    status = _status(Status.values)
    from_id = _number("From id", "stream__number", "gte")
    to_id = _number("To id", "stream__number", "lte")
    dated = choice("Date", "Created", [(name, name.title()) for name in DATES if name], method=read_elsewhere)

    def __init__(self, data: Mapping[str, str], task: TaskNode) -> None:
        known = {each.path: each for each in task.all_processes()}
        self.processes = [known[path]] if (path := data.get("process", "")) in known else list(known.values())
        super().__init__(data, Instance.objects.filter(process_id__in=[each.id for each in self.processes]), task)
        self.filters["process"].extra["choices"] = as_choices(known)

    def at_or_below(self, rows: QuerySet[Instance], name: str, path: str) -> QuerySet[Instance]:
        return rows.filter(Stream.at_or_below(path, {each.task.id for each in self.processes}, "stream__"))
