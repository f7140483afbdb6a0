"""Streams lists as CSV files."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from django.db.models import Model, QuerySet
from django.http import StreamingHttpResponse

from sites.db.chunks import all_ids, chunks
from sites.models import Site, slug
from workflows import plugins
from workflows.errors import Invalid
from workflows.models import Dependency, Job, Outcome, Progress, SiteJob, Tag, Workflow
from workflows.models.choices import ACTIVE
from workflows.reports.pending_reasons import PendingReasons
from workflows.web import pages
from workflows.web.decorators import PageRequest, attachment
from workflows.web.filters import Filters
from workflows.web.tables import Table

# For each column's name, a function that reads its value from a record.
Columns = dict[str, Callable[[Any], object]]
# A row of `values()`.
Row = dict[str, Any]

# A spreadsheet reads text that begins with one of these as a formula. Some read the full-width forms too.
FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def attributes(*same: str, **paths: str) -> Columns:
    """Return columns that read the attribute of the same name, or the one at the given path."""
    return {name: attrgetter(path) for name, path in ({name: name for name in same} | paths).items()}


def _keys(*same: str, **keys: str) -> Columns:
    return {name: itemgetter(key) for name, key in ({name: name for name in same} | keys).items()}


def _latest(*fields: str) -> Columns:
    return _keys(**{field: f"latest_attempt__{field}" for field in fields})


def _command(job: Row) -> str:
    """Return the command for the site at which the job is counted, or else for its first site."""
    return job["commands"].get(job["site"]) or next(iter(job["commands"].values()))


OF_ATTEMPTS = ("started_at", "ended_at", "max_rss_bytes")
DETAILS_OF_ATTEMPTS = ("cpu_secs", "exit_code", "batch_id", "nodes", "cause", "details", "telling_line")
# These are left empty once the job is pending again.
OUTCOME_OF_ATTEMPTS = ("exit_code", "cause", "details", "telling_line")
WAITING = [Progress.PENDING, *ACTIVE]
STATES = {
    **_keys("id", "name", "phase", state="progress"),
    **_keys("problem", "outcome", "site", attempts="attempt_count"),
    **_latest(*OF_ATTEMPTS),
    **_keys("superseded"),
}
DETAILS: Columns = {
    **_latest(*DETAILS_OF_ATTEMPTS),
    "tags": lambda job: "; ".join(job["tags"]),
    "command": _command,
    "sites": lambda job: "; ".join(sorted(job["commands"])),
    **_keys("why"),
}
_PLACE = attributes(site="login.site.name", user="login.user.username")
TRANSFERS = {
    **attributes("id", "direction", "state", "local", "remote", "size", "carried", "checksum", "error"),
    **attributes("queued_at", "finished_at", "attempt_id", job="attempt.job.name", workflow="attempt.workflow.name"),
    **_PLACE,
}
COPIES = {
    **attributes(catalog_number="file_id", source="file.uri", size="file.size", storage="storage.name"),
    **_PLACE,
    **attributes("state", "pinned", "used_at", "path"),
}
SPOOLED = attributes("volume", "state", "size", "wanted_at", position="file.position", source="file.uri") | _PLACE


def checked(filterset: Filters) -> QuerySet[Any]:
    """Return the filtered rows. Raise Invalid for a bad filter, since a file has no place to show the error."""
    if not filterset.is_valid():
        raise Invalid("; ".join(f"{name}: {errors[0]}" for name, errors in filterset.errors.items()))
    return filterset.rows


def as_shown(request: PageRequest, filterset: Filters, table: type[Table]) -> QuerySet[Any]:
    """Return the filtered rows in the order in which the page shows them."""
    return table(checked(filterset), order_by=request.GET.getlist("sort") or None).data.data


def of_jobs(workflow: Workflow, jobs: QuerySet[Job], *, details: bool) -> StreamingHttpResponse:
    columns, fetch = (STATES | DETAILS, partial(_explained, PendingReasons(workflow))) if details else (STATES, _jobs)
    return of_rows(f"{slug(workflow.name)}-jobs", jobs, columns, fetch)


def _explained(waits: PendingReasons, ids: list[int]) -> dict[int, Row]:
    """Return `_jobs`, each with the text of the page's Why column."""
    jobs = _jobs(ids)
    cached = [Job(id=id, outcome=job["outcome"]) for id, job in jobs.items() if job["outcome"] == Outcome.CACHED]
    reasons = _reasons(waits, {id: job for id, job in jobs.items() if job["progress"] in WAITING})
    reasons |= pages.of(waits.workflow).job_notes(cached)
    for id, job in jobs.items():
        if job["progress"] == Progress.PENDING:
            job |= {f"latest_attempt__{field}": None for field in OUTCOME_OF_ATTEMPTS}
        error = job["latest_attempt__telling_line"] or job["latest_attempt__details"]
        job["why"] = error if job["problem"] else reasons.get(id, "")
    return jobs


def _reasons(waits: PendingReasons, jobs: Mapping[int, Row]) -> dict[int, str]:
    """Return why each job waits. Thousands of unstarted plain jobs wait alike, so one of each sort is read."""
    barriers, alike = defaultdict(list), defaultdict(list)
    for job_id, barrier_id in Dependency.objects.filter(job_id__in=list(jobs)).values_list("job_id", "barrier_id"):
        barriers[job_id].append(barrier_id)
    for id, job in jobs.items():
        needs = (job["phase"], job["data_key"] and 1, *job["commands"], *barriers[id])
        alike[id if job["attempt_count"] or plugins.of(waits.workflow).makes_jobs else needs].append(id)
    others = {ids[0]: ids for ids in alike.values()}
    read = Job.objects.filter(id__in=list(others)).defer("outputs")
    found = waits.of_jobs(list(read.prefetch_related("latest_attempt", "dependencies__barrier", "site_jobs__site")))
    return {id: reason for job, reason in found for id in others[job.id]}


def _jobs(ids: list[int]) -> dict[int, Row]:
    """Return the jobs by id as dicts. Model instances with their relations would take four times as long."""
    sites = dict(Site.objects.values_list("id", "name"))
    own = ("id", "name", "phase", "progress", "problem", "outcome", "site", "attempt_count", "superseded", "data_key")
    latest = (f"latest_attempt__{field}" for field in OF_ATTEMPTS + DETAILS_OF_ATTEMPTS)
    rows: Any = Job.objects.filter(id__in=ids).values(*own, *latest)
    jobs = {row["id"]: row | {"site": sites[row["site"]], "tags": [], "commands": {}} for row in rows}
    for job_id, name, value in Tag.objects.filter(job_id__in=list(jobs)).values_list("job_id", "name", "value"):
        jobs[job_id]["tags"].append(f"{name}={value}")
    site_jobs = SiteJob.objects.filter(job_id__in=list(jobs)).order_by("id")
    for job_id, site_id, command in site_jobs.values_list("job_id", "site_id", "command"):
        jobs[job_id]["commands"][sites[site_id]] = command
    return jobs


def of_rows(
    name: str, rows: QuerySet[Model], columns: Columns, fetch: Callable[[list[int]], Mapping[int, object]]
) -> StreamingHttpResponse:
    """Stream the rows in chunks. `fetch` returns the records of some ids, with all that the columns read."""

    def records() -> Iterator[object]:
        for ids in chunks(all_ids(rows)):
            found = fetch(ids)
            yield from (found[each] for each in ids if each in found)

    return of_records(name, records(), columns)


def of_records(name: str, records: Iterable[object], columns: Columns) -> StreamingHttpResponse:
    def pieces() -> Iterator[str]:
        yield _lines([list(columns)])
        for chunk in chunks(records):
            yield _lines([[cell(read(record)) for read in columns.values()] for record in chunk])

    return StreamingHttpResponse(pieces(), content_type="text/csv; charset=utf-8", headers=attachment(f"{name}.csv"))


def cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    if isinstance(value, str) and (value.lstrip().startswith(FORMULA_SIGNS) or value.startswith(("\t", "\r", "\n"))):
        return f"'{value}"
    return value


def _lines(rows: Iterable[Iterable[object]]) -> str:
    # All text is quoted, so that a program which splits at semicolons starts no new cell inside it.
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()
