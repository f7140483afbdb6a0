"""A page of filtered jobs, at a cost that stays low in a workflow of a million.

If few jobs match, their ids are found once, and all other queries use those. If many match, JobCount counts them and an
index sorts them. Any other count or order covers only some jobs, until the viewer asks for the whole.
"""

from collections.abc import Sequence
from typing import Any

from django.db.models import F, Q, QuerySet, Sum

from sites.db.chunks import all_ids
from sites.db.planner import in_id_order
from workflows.actions.jobs import APPLIES
from workflows.models import Attempt, Job, JobCount, Progress
from workflows.reports.breakdowns import MANY_JOBS
from workflows.web.filters import JobStates
from workflows.web.tables import JobTable

FEW = 2000
MAX_SORTED = 10_000
# The columns that an index sorts within a workflow, with its fields. The index on states lacks the problem.
INDEXED = {"id": ["id"], "name": ["sort_name", "id"], "phase": ["phase", "id"], "state": ["progress", "id"]}
OF_ATTEMPTS = {"attempts", "started", "wall", "memory", "node"}


class JobList:
    def __init__(self, filterset: JobStates, job_counts: QuerySet[JobCount], *, whole: bool) -> None:
        self.filterset = filterset
        self.rows: QuerySet[Job] = filterset.rows
        self.job_counts = filterset.filter_counts(job_counts)
        self.everything = job_counts.aggregate(jobs=Sum("count", default=0))["jobs"]
        self.whole = whole or self.everything <= MANY_JOBS
        # Unless `counted` is true, more than `total` jobs match.
        self.total, self.counted = self.job_counts.aggregate(jobs=Sum("count", default=0))["jobs"], True
        # How many jobs are sorted, or 0 if all are.
        self.sorted = 0
        if self.total and (self.total <= FEW or not filterset.is_in_counts):
            found = all_ids(self.rows.order_by()[: FEW + 1])
            if len(found) <= FEW:
                self.rows, self.total = Job.objects.filter(id__in=list(found)).order_by("id"), len(found)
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

    def fill(self, table: JobTable, sort: Sequence[str]) -> None:
        """Sort the table, which was made from `rows`, and give it records that are cheap to page."""
        table.order_by = sort
        if self.many and not self.whole:
            ordered = self._in_order(table.data.data, str(table.order_by[0]) if table.order_by else "id")
        else:
            ordered = table.data.data
        table.data.data = Records(ordered, self.sorted or (self.total if self.counted else 0))

    def _in_order(self, ordered: QuerySet[Job], sort: str) -> QuerySet[Job]:
        column, sign = sort.lstrip("-"), "-" * sort.startswith("-")
        workflow_ids = list(self.job_counts.values_list("workflow_id", flat=True).distinct())
        attempts: QuerySet[Attempt] = Attempt.objects.filter(workflow_id__in=workflow_ids)
        if column in OF_ATTEMPTS and not attempts.exists():
            column = "id"
        if column == "site" and self.job_counts.values("site_id").distinct().count() == 1:
            column = "id"
        # For these filters, an index alone tells which jobs match.
        in_index = self.filterset.in_use.keys() <= {"state", "phase", "from_phase", "to_phase"}
        # The index on progress has one state's jobs in order already.
        one_state = self.filterset.in_use.keys() == {"state"} and self.filterset.in_use["state"] in Progress.values
        if column == "id" and in_index and not one_state and self.total * 3 < self.everything:
            # The `+ 0` makes the database sort the jobs that match, and not walk past all the others.
            return self.rows.order_by((F("id") + 0).desc() if sign else (F("id") + 0).asc())
        if column == "id" and len(workflow_ids) > 1 and not self.filterset.in_use:
            return _walked(Job.objects.order_by(f"{sign}id"), workflow_ids)
        if column != "id" and self.counted and self.total <= MAX_SORTED:
            return Job.objects.filter(id__in=list(all_ids(self.rows.order_by()))).order_by(*ordered.query.order_by)
        if column == "id" or (column in INDEXED and len(workflow_ids) == 1):
            if column == "state" and self.filterset.in_use.get("state") == "problem":
                return ordered
            # A few jobs of one state are sorted faster than they are found in the column's index.
            hinted = column == "id" or (self.counted and self.total * 10 <= self.everything)
            jobs = in_id_order(self.rows) if hinted else self.rows
            return jobs.order_by(*(sign + field for field in INDEXED[column]))
        if len(workflow_ids) > 1 and self.total * 3 >= self.everything:
            attempts = _walked(Attempt.objects.all(), workflow_ids)
        latest = in_id_order(attempts).reverse().values_list("job_id", flat=True)[:MAX_SORTED]
        ids = all_ids(self.rows.filter(id__in=list(latest)).order_by()) or all_ids(self.rows.order_by()[:FEW])
        self.sorted = len(ids)
        return Job.objects.filter(id__in=list(ids)).order_by(*ordered.query.order_by)


def _walked(rows: QuerySet[Any], workflow_ids: list[int]) -> QuerySet[Any]:
    """Filter most of a table. The `+ 0` makes the database read it in order, and not sort each workflow's rows."""
    return rows.alias(of=F("workflow_id") + 0).filter(of__in=workflow_ids)


class Records:
    """The jobs as a paginator slices them. Skipped rows are read from an index alone, and from the nearer end."""

    def __init__(self, ordered: QuerySet[Job], total: int) -> None:
        self.ordered, self.total = ordered, total

    def __getitem__(self, part: slice) -> list[Job]:
        ids = self.ordered.values_list("id", flat=True)
        if FEW < self.total < 2 * part.start:
            page = list(ids.reverse()[max(self.total - part.stop, 0) : max(self.total - part.start, 0)])[::-1]
        else:
            page = list(ids[part])
        # With a join, the database would read the related rows for every job that it skips or sorts.
        jobs = Job.objects.defer("outputs").prefetch_related("workflow", "site", "latest_attempt").in_bulk(page)
        return [jobs[each] for each in page if each in jobs]
