"""A workflow's counts by phase, by site and by tag."""

import math
from dataclasses import dataclass
from typing import Any

from django.db.models import Count, Min, Q, QuerySet

from sites.db.chunks import chunks
from sites.db.text import Natural, natural_key
from sites.models import Site
from workflows.models import Outcome, Progress, Tag, Workflow
from workflows.models.job import TAG_PREFIX
from workflows.state import summaries
from workflows.state.summaries import Counts

MAX_TAG_NAMES = 30
# Above this many jobs, a report that must read them all is made only on request.
MANY_JOBS = 20_000
VALUES_SORTED = 10_000
# So few values have many jobs each, and those are counted faster without grouping.
FEW_VALUES = 10


@dataclass(frozen=True)
class Part:
    label: str
    # The job list's filters that select this part.
    filters: dict[str, object]
    counts: Counts


def by_phase(workflow: Workflow, most: int) -> list[Part]:
    """Return a part for each phase. If there are more than `most`, neighbouring phases are merged."""
    found = summaries.count_by("phase", workflow.job_counts.all())
    parts = []
    for phases in chunks(sorted(found), math.ceil(len(found) / most) or 1):
        first, last, counts = phases[0], phases[-1], sum((found[phase] for phase in phases), Counts())
        if first == last:
            parts.append(Part(f"phase {first}", {"phase": first}, counts))
        else:
            parts.append(Part(f"phases {first} to {last}", {"from_phase": first, "to_phase": last}, counts))
    return parts


def by_site(workflow: Workflow) -> list[Part]:
    found = summaries.count_by("site_id", workflow.job_counts.all())
    sites = Site.objects.filter(id__in=found).order_by("name__natural")
    return [Part(site.name, {"site": site.name}, found[site.id]) for site in sites]


def tag_names(workflow: Workflow) -> dict[str, int]:
    """Return the tag names with their numbers of values. Few values make the best table, but one makes the worst."""
    tags = Tag.objects.filter(workflow_id=workflow.id)
    names = tags.values_list("name").annotate(values=Count("value", distinct=True)).alias(key=Natural(Min("name")))
    return dict(sorted(names.order_by("values", "key")[:MAX_TAG_NAMES], key=lambda row: row[1] == 1))


def first_tag_names(workflow: Workflow) -> list[str]:
    """Return the first tag names in order, at the cost of one index lookup each."""
    return _first_values(Tag.objects.filter(workflow_id=workflow.id), "name", MAX_TAG_NAMES)


def _first_values(tags: QuerySet[Tag], field: str, most: int) -> list[str]:
    values = tags.order_by(field).values_list(field, flat=True)
    found = list(values[:1])
    while 0 < len(found) < most and (later := list(values.filter(**{f"{field}__gt": found[-1]})[:1])):
        found += later
    return found


def by_tag(workflow: Workflow, name: str, most: int) -> list[Part]:
    """Return parts for the `most` values that have the most problems, and then the most jobs."""
    tags = Tag.objects.filter(workflow_id=workflow.id, name=name).order_by()
    jobs = {state: Count("job_id", distinct=True, filter=Q(job__progress=state)) for state in Progress.values}
    skipped = Count("job_id", distinct=True, filter=Q(job__outcome=Outcome.SKIPPED))
    counted: Any = tags.values("value").annotate(jobs=Count("id"), skipped=skipped, **jobs)
    rows = counted.alias(key=Natural(Min("value"))).order_by("-problem", "-jobs", "key")[:most]
    return [
        Part(
            row["value"],
            {"tag": f"{name}={row['value']}"},
            Counts({state: row[state] for state in jobs}, skipped=row["skipped"]),
        )
        for row in rows
    ]


def tag_totals(workflow: Workflow, name: str, most: int) -> list[tuple[str, str, int]]:
    """Return the first values in order, each with its filter and its number of jobs. This reads only the index."""
    tags = Tag.objects.filter(workflow_id=workflow.id, name=name)
    if len(values := _first_values(tags, "prefix", FEW_VALUES + 1)) <= FEW_VALUES:
        first = sorted(values, key=natural_key)[:most]
        jobs = {value: tags.filter(prefix=value).count() for value in first}
    else:
        # With all of the index's first columns, MySQL jumps from each value to the next.
        columns = ("workflow_id", "name", "prefix")
        rows = tags.values_list(*columns).distinct().order_by(*columns)[:VALUES_SORTED]
        first = sorted((value for *_, value in rows), key=natural_key)[:most]
        jobs = dict(tags.filter(prefix__in=first).values_list("prefix").annotate(jobs=Count("*")).order_by("prefix"))
    # Values that are too long for the index are told apart only when every job is read.
    return [(value, f"{name}={value}" if len(value) < TAG_PREFIX else name, jobs.get(value, 0)) for value in first]
