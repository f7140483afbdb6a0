"""A page of filtered jobs, at a cost that stays low in a workflow of millions.

If few jobs match, their ids are found once, and all other queries use those. If many match, JobCount counts them and an
index sorts them. Any other count or order covers only some jobs, until the viewer asks for the whole.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from django.db.models import F, Q, QuerySet, Sum
from django_tables2.rows import BoundRows

from sites.db.chunks import all_ids, among
from sites.db.planner import in_id_order, through_index
from sites.db.text import natural_key
from workflows.actions.jobs import APPLIES
from workflows.models import Attempt, Job, JobCount, Progress
from workflows.reports.breakdowns import MANY_JOBS
from workflows.web.decorators import PageRequest
from workflows.web.filters import JobStates
from workflows.web.tables import JobTable
from workflows.web.tables.job_order import Matches
from workflows.web.tables.paging import Key, SortedList, Span, page_of

FEW = 2000
MAX_SORTED = 10_000
# The columns that an index sorts within a workflow, with the field and its type. The index on states lacks the problem.
INDEXED: dict[str, tuple[str, type[int | str]]] = {
    "id": ("id", int),
    "name": ("sort_name", str),
    "phase": ("phase", int),
    "state": ("progress", str),
}
NODES = "latest_attempt__nodes"
OF_ATTEMPTS = {"attempts", "started", "wall", "memory", "node"}


class JobList:
    def __init__(self, filterset: JobStates, job_counts: QuerySet[JobCount], *, whole: bool) -> None:
        self.filterset = filterset
        self.rows: QuerySet[Job] = filterset.rows
        self.all_counts, self.job_counts = job_counts, filterset.filter_counts(job_counts)
        self.everything = job_counts.aggregate(jobs=Sum("count", default=0))["jobs"]
        self.whole = whole or self.everything <= MANY_JOBS
        # Unless `counted` is true, more than `total` jobs match.
        self.total, self.counted = self.job_counts.aggregate(jobs=Sum("count", default=0))["jobs"], True
        # How many jobs are sorted, or 0 if all are.
        self.sorted = 0
        if self.total and (self.total <= FEW or not filterset.is_in_counts):
            found = all_ids(self.rows.order_by()[: FEW + 1])
            if len(found) <= FEW:
                self.rows, self.total = Job.objects.filter(id__in=set(found)).order_by("id"), len(found)
            else:
                self.total, self.counted = (self.rows.count(), True) if self.whole else (FEW, False)
        if not self.total:
            self.rows = Job.objects.none()
        self.many = not self.counted or (self.total > FEW and self.everything > MANY_JOBS)

    def has(self, condition: Q) -> bool:
        """Return whether any job matches. If there are many, JobCount is asked, so it must have the fields."""
        return (self.job_counts if self.many else self.rows).filter(condition).exists()

    def actions(self) -> list[str]:
        """Return the actions that apply to any of the jobs. Each action's question gives the exact number."""
        by_counts = APPLIES | {"bless": APPLIES["retry"]}
        return [action for action, applies in (by_counts if self.many else APPLIES).items() if self.has(applies)]

    def fill(self, request: PageRequest, table: JobTable) -> list[Job]:
        """Sort and page the table, which was made from `rows`, and return the jobs that it shows."""
        table.order_by, table.request = request.GET.getlist("sort"), request
        ordered = table.data.data
        if self.many:
            rows = self._in_order(ordered, str(table.order_by[0]) if table.order_by else "id")
        else:
            rows = _by_number(ordered, self.total)
        table.page = page_of(request, rows)
        ids = [key.id for key in table.page.keys]
        # With a join, the database would read the related rows for every job that it skips or sorts.
        jobs = Job.objects.defer("outputs").prefetch_related("workflow", "site", "latest_attempt").in_bulk(ids)
        shown = [jobs[each] for each in ids if each in jobs]
        table.page.object_list = BoundRows(shown, table)
        return shown

    def _in_order(self, ordered: QuerySet[Job], sort: str) -> SortedList:
        column = sort.lstrip("-")
        workflow_ids = list(self.job_counts.values_list("workflow_id", flat=True).distinct())
        attempts: QuerySet[Attempt] = Attempt.objects.filter(workflow_id__in=workflow_ids)
        if column in OF_ATTEMPTS and not attempts.exists():
            column = "id"
        if column == "site" and self.job_counts.values("site_id").distinct().count() == 1:
            column = "id"
        if column != "id" and self.counted and self.total <= MAX_SORTED:
            return _of_ids(_sorted_ids(_with_ids(all_ids(self.rows.order_by())), ordered))
        in_one_index = len(workflow_ids) == 1 or (column != "name" and self.filterset.is_in_counts)
        is_exact = column != "state" or not self.whole
        if column == "id" or (column in INDEXED and is_exact and in_one_index):
            return self._by_key(column, descending=sort.startswith("-"))
        if self.whole:
            return _by_number(ordered, self.total)
        if len(workflow_ids) > 1 and self.total * 3 >= self.everything:
            attempts = _walked(Attempt.objects.all(), workflow_ids)
        latest = all_ids(in_id_order(attempts).reverse()[:MAX_SORTED], "job_id")
        jobs = through_index(self.rows.filter(among(latest)), None)
        ids = _sorted_ids(jobs, ordered) or _sorted_ids(_with_ids(all_ids(self.rows.order_by()[:FEW])), ordered)
        self.sorted = len(ids)
        return _of_ids(ids)

    def _by_key(self, column: str, *, descending: bool) -> SortedList:
        field, key_type = INDEXED[column]
        if column == "state" and self.filterset.in_use.get("state") == Progress.PROBLEM:
            field = "problem"
        matches = Matches(self.rows, self.all_counts, self.job_counts if self.filterset.is_in_counts else None)

        def read(span: Span) -> list[Key]:
            return matches.read(field, replace(span, backwards=span.backwards != descending))

        return SortedList(read, self.total if self.counted else 0, key_type)


def _with_ids(ids: Sequence[int]) -> QuerySet[Job]:
    return Job.objects.filter(among(ids))


def _sorted_ids(jobs: QuerySet[Job], ordered: QuerySet[Job]) -> Sequence[int]:
    """Return the ids of some thousands of jobs, in the order that `ordered` has."""
    order = ordered.query.order_by
    if str(order[0]).lstrip("-") != f"{NODES}__natural" or len(order) > 2:
        return all_ids(jobs.order_by(*order))
    # The database would work out the key of each job, where these few nodes need one each.
    key, found = cache(natural_key), jobs.order_by().values_list(NODES, "id")
    rows = ((nodes is not None, key(nodes or ""), id) for nodes, id in found)
    return [id for *_, id in sorted(rows, reverse=str(order[0]).startswith("-"))]


def _of_ids(ids: Sequence[int]) -> SortedList:
    def read(span: Span) -> list[Key]:
        return [Key(id, id) for id in ids[:: -1 if span.backwards else 1][span.skip : span.skip + span.size]]

    return SortedList(read, len(ids), None)


def _by_number(ordered: QuerySet[Job], total: int) -> SortedList:
    """Page a list that is sorted anew for each page, so that a key would save nothing."""
    return SortedList(lambda span: [Key(id, id) for id in span.of(ordered.values_list("id", flat=True))], total, None)


def _walked(rows: QuerySet[Any], workflow_ids: list[int]) -> QuerySet[Any]:
    """Filter most of a table. The `+ 0` makes the database read it in order, and not sort each workflow's rows."""
    return rows.alias(of=F("workflow_id") + 0).filter(of__in=workflow_ids)
