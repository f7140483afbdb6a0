"""Jobs as CSV, streamed."""

import csv
import io
from array import array
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse

from sites.database import chunks
from sites.models import slug
from workflows.models import Job, Workflow

# A spreadsheet takes text that begins with one of these for a formula. Some take the full-width forms too.
FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def _latest(field: str) -> Callable[[Job], Any]:
    return lambda job: getattr(job.latest_attempt, field, None)


STATES: dict[str, Callable[[Job], Any]] = {
    "id": lambda job: job.id,
    "name": lambda job: job.name,
    "phase": lambda job: job.phase,
    "state": lambda job: job.progress,
    "problem": lambda job: job.problem,
    "outcome": lambda job: job.outcome,
    "site": lambda job: job.site.name,
    "attempts": lambda job: job.attempt_count,
    **{field: _latest(field) for field in ("started_at", "ended_at", "max_rss_bytes")},
}
DETAILS: dict[str, Callable[[Job], Any]] = {
    **{field: _latest(field) for field in ("cpu_secs", "exit_code", "batch_id", "nodes")},
    **{field: _latest(field) for field in ("cause", "details", "telling_line")},
    "tags": lambda job: "; ".join(map(str, job.tags.all())),
    "command": lambda job: next(each.command for each in job.site_jobs.all() if each.site_id == job.site_id),
}


def of_jobs(workflow: Workflow, jobs: QuerySet[Job], *, details: bool) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{slug(workflow.name)}-jobs.csv"'}
    return StreamingHttpResponse(_pieces(jobs, details), content_type="text/csv; charset=utf-8", headers=headers)


def _pieces(jobs: QuerySet[Job], details: bool) -> Iterator[str]:
    columns = STATES | DETAILS if details else STATES
    yield _lines([list(columns)])
    whole = Job.objects.select_related("latest_attempt").prefetch_related("site", *["tags", "site_jobs"] * details)
    for ids in chunks(array("q", jobs.values_list("id", flat=True).iterator(10_000))):
        found = whole.in_bulk(ids)
        yield _lines([[cell(read(found[each])) for read in columns.values()] for each in ids if each in found])


def cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, str) and (value.lstrip().startswith(FORMULA_SIGNS) or value.startswith(("\t", "\r", "\n"))):
        return f"'{value}"
    return value


def _lines(rows: list[list[Any]]) -> str:
    # All text is quoted, so that a program which splits at semicolons starts no new cell inside it.
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()
