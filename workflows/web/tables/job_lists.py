"""A page of the jobs that a filter leaves, at a cost that does not grow with a workflow of a million.

If few jobs match, they are found once, and all else is asked of those. If many do, the tallies count them, and an
index gives their order. What neither can do is done for some only, until the viewer asks for the whole.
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

FEW = 2000
MOST_SORTED = 10_000
# The columns that an index has within a workflow, and how. Within a state it does not have the problem.
INDEXED = {"id": ["id"], "name": ["sort_name", "id"], "phase": ["phase", "id"], "state": ["progress", "id"]}
OF_ATTEMPTS = {"attempts", "started", "wall", "memory", "node"}


class JobList:
    def __init__(self, narrowed: JobStates, job_counts: QuerySet[JobCount], *, whole: bool) -> None:
        self.narrowed = narrowed
        self.rows: QuerySet[Job] = narrowed.rows
        self.job_counts = narrowed.tallied(job_counts)
        self.everything = job_counts.aggregate(jobs=Sum("count", default=0))["jobs"]
        self.whole = whole or self.everything <= MANY_JOBS
        # If it is not `counted`, more than `total` match.
        self.total, self.counted = self.job_counts.aggregate(jobs=Sum("count", default=0))["jobs"], True
        # How many are sorted, if that is not all of them.
        self.sorted = 0
        if self.total and (self.total <= FEW or not narrowed.is_tallied):
            found = all_ids(self.rows.order_by()[: FEW + 1])
            if len(found) <= FEW:
                self.rows, self.total = Job.objects.filter(id__in=list(found)).order_by("id"), len(found)
            else:
                self.total, self.counted = (self.rows.count(), True) if self.whole else (FEW, False)
        if not self.total:
            self.rows = Job.objects.none()
        self.many = not self.counted or (self.total > FEW and self.everything > MANY_JOBS)

    def has(self, condition: Q) -> bool:
        """Of many, this is what the tallies allow, so `condition` must be one that they can tell."""
        return (self.job_counts if self.many else self.rows).filter(condition).exists()

    def actions(self) -> list[str]:
        """Those that apply to any. The question that each puts has the exact number."""
        tallied = APPLIES | {"bless": APPLIES["retry"]}
        return [action for action, applies in (tallied if self.many else APPLIES).items() if self.has(applies)]

    def fill(self, table: Any, sort: Sequence[str]) -> None:
        """Give the table, which has been made from `rows`, its order and its records."""
        table.order_by = sort
        if self.many and not self.whole:
            ordered = self._in_order(table.data.data, str(table.order_by[0]) if table.order_by else "id")
        else:
            ordered = table.data.data
        table.data.data = Records(ordered, self.sorted or (self.total if self.counted else 0))

    def _in_order(self, ordered: QuerySet[Job], sort: str) -> QuerySet[Job]:
        column, sign = sort.lstrip("-"), "-" * sort.startswith("-")
        workflow_ids = list(self.job_counts.values_list("workflow_id", flat=True).distinct())
        attempts = Attempt.objects.filter(workflow_id__in=workflow_ids)
        if column in OF_ATTEMPTS and not attempts.exists():
            column = "id"
        if column == "site" and self.job_counts.values("site_id").distinct().count() == 1:
            column = "id"
        # For these, an index alone tells which jobs match.
        in_index = self.narrowed.in_use.keys() <= {"state", "phase", "from_phase", "to_phase"}
        # That on progress has one state's jobs in order already.
        one_state = self.narrowed.in_use.keys() == {"state"} and self.narrowed.in_use["state"] in Progress.values
        if column == "id" and in_index and not one_state and self.total * 3 < self.everything:
            # As a sum, so that the database sorts the jobs that match, and does not walk past all the others.
            return self.rows.order_by((F("id") + 0).desc() if sign else (F("id") + 0).asc())
        if column == "id" and len(workflow_ids) > 1 and not self.narrowed.in_use:
            return _walked(Job.objects.order_by(f"{sign}id"), workflow_ids)
        if column != "id" and self.counted and self.total <= MOST_SORTED:
            return Job.objects.filter(id__in=list(all_ids(self.rows.order_by()))).order_by(*ordered.query.order_by)
        if column == "id" or (column in INDEXED and len(workflow_ids) == 1):
            if column == "state" and self.narrowed.in_use.get("state") == "problem":
                return ordered
            # Few jobs of one state are sooner sorted than found among the others in the column's index.
            hinted = column == "id" or (self.counted and self.total * 10 <= self.everything)
            return (in_id_order(self.rows) if hinted else self.rows).order_by(
                *(sign + field for field in INDEXED[column])
            )
        if len(workflow_ids) > 1 and self.total * 3 >= self.everything:
            attempts = _walked(Attempt.objects.all(), workflow_ids)
        latest = in_id_order(attempts).reverse().values_list("job_id", flat=True)[:MOST_SORTED]
        ids = all_ids(self.rows.filter(id__in=list(latest)).order_by()) or all_ids(self.rows.order_by()[:FEW])
        self.sorted = len(ids)
        return Job.objects.filter(id__in=list(ids)).order_by(*ordered.query.order_by)


def _walked(rows: QuerySet[Any], workflow_ids: list[int]) -> QuerySet[Any]:
    """For most of a table. As a sum, so that the database reads it in order, and does not sort each workflow's rows."""
    return rows.alias(of=F("workflow_id") + 0).filter(of__in=workflow_ids)


class Records:
    """What a paginator slices. The rows that it skips are read from an index alone, and from the nearer end."""

    def __init__(self, ordered: QuerySet[Job], total: int) -> None:
        self.ordered, self.total = ordered, total

    def __getitem__(self, part: slice) -> list[Job]:
        ids = self.ordered.values_list("id", flat=True)
        if FEW < self.total < 2 * part.start:
            page = list(ids.reverse()[max(self.total - part.stop, 0) : max(self.total - part.start, 0)])[::-1]
        else:
            page = list(ids[part])
        # Not joined: the database would read those parts for every row that it skips or sorts.
        jobs = Job.objects.defer("outputs").prefetch_related("workflow", "site", "latest_attempt").in_bulk(page)
        return [jobs[each] for each in page if each in jobs]
