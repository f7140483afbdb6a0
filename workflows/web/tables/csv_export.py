"""Lists as CSV, streamed."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import partial
from operator import attrgetter, itemgetter
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse

from sites.db.chunks import all_ids, chunks
from sites.models import Site, slug
from workflows import plugins
from workflows.errors import Invalid
from workflows.models import Dependency, Job, Outcome, Progress, SiteJob, Tag, Workflow
from workflows.models.choices import ACTIVE
from workflows.reports.pending_reasons import PendingReasons
from workflows.web import pages
from workflows.web.decorators import PageRequest
from workflows.web.filters import Filters

Columns = Mapping[str, Callable[[Any], Any]]

# A spreadsheet takes text that begins with one of these for a formula. Some take the full-width forms too.
FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def _read(*same: str, **paths: str) -> dict[str, Callable[[Any], Any]]:
    return {name: attrgetter(path) for name, path in ({name: name for name in same} | paths).items()}


def _keys(*same: str, **keys: str) -> dict[str, Callable[[Any], Any]]:
    return {name: itemgetter(key) for name, key in ({name: name for name in same} | keys).items()}


def _latest(*fields: str) -> dict[str, Callable[[Any], Any]]:
    return _keys(**{field: f"latest_attempt__{field}" for field in fields})


def _command(job: Mapping[str, Any]) -> str:
    """That of the site at which it is counted, if it still has one there."""
    return job["commands"].get(job["site"]) or next(iter(job["commands"].values()))


OF_ATTEMPTS = ("started_at", "ended_at", "max_rss_bytes")
DETAILS_OF_ATTEMPTS = ("cpu_secs", "exit_code", "batch_id", "nodes", "cause", "details", "telling_line")
# These are over and done with once the job is pending again.
OUTCOME_OF_ATTEMPTS = ("exit_code", "cause", "details", "telling_line")
WAITING = [Progress.PENDING, *ACTIVE]
STATES = {
    **_keys("id", "name", "phase", state="progress"),
    **_keys("problem", "outcome", "site", attempts="attempt_count"),
    **_latest(*OF_ATTEMPTS),
    **_keys("superseded"),
}
DETAILS: dict[str, Callable[[Any], Any]] = {
    **_latest(*DETAILS_OF_ATTEMPTS),
    "tags": lambda job: "; ".join(job["tags"]),
    "command": _command,
    "sites": lambda job: "; ".join(sorted(job["commands"])),
    **_keys("why"),
}
_PLACE = _read(site="login.site.name", user="login.user.username")
TRANSFERS = {
    **_read("id", "direction", "state", "local", "remote", "size", "carried", "checksum", "error"),
    **_read("queued_at", "finished_at", "attempt_id", job="attempt.job.name", workflow="attempt.workflow.name"),
    **_PLACE,
}
COPIES = {
    **_read(catalog_number="file_id", source="file.uri", size="file.size", storage="storage.name"),
    **_PLACE,
    **_read("state", "pinned", "used_at", "path"),
}
SPOOLED = _read("volume", "state", "size", "wanted_at", position="file.position", source="file.uri") | _PLACE


def checked(narrowed: Filters) -> QuerySet[Any]:
    """A file has no place to say that a filter is invalid."""
    if not narrowed.is_valid():
        raise Invalid("; ".join(f"{name}: {errors[0]}" for name, errors in narrowed.errors.items()))
    return narrowed.rows


def as_shown(request: PageRequest, narrowed: Filters, table: Any) -> QuerySet[Any]:
    return table(checked(narrowed), order_by=request.GET.getlist("sort") or None).data.data


def of_jobs(workflow: Workflow, jobs: QuerySet[Job], *, details: bool) -> StreamingHttpResponse:
    columns, fetch = (STATES | DETAILS, partial(_explained, PendingReasons(workflow))) if details else (STATES, _jobs)
    return of_rows(f"{slug(workflow.name)}-jobs", jobs, columns, fetch)


def _explained(waits: PendingReasons, ids: list[int]) -> dict[int, Any]:
    """With what the page has under Why."""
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


def _reasons(waits: PendingReasons, jobs: Mapping[int, Any]) -> dict[int, str]:
    """Plain jobs that have yet to start are alike in their thousands, so one is read for all that are."""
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


def _jobs(ids: list[int]) -> dict[int, Any]:
    """As plain values: models with their parts would take four times as long."""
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
    name: str, rows: QuerySet[Any], columns: Columns, fetch: Callable[[list[int]], Mapping[int, Any]]
) -> StreamingHttpResponse:
    """`fetch` gives the rows of some ids, with all that the columns read."""

    def records() -> Iterator[Any]:
        for ids in chunks(all_ids(rows)):
            found = fetch(ids)
            yield from (found[each] for each in ids if each in found)

    return of_records(name, records(), columns)


def of_records(name: str, records: Iterable[Any], columns: Columns) -> StreamingHttpResponse:
    def pieces() -> Iterator[str]:
        yield _lines([list(columns)])
        for chunk in chunks(records):
            yield _lines([[cell(read(record)) for read in columns.values()] for record in chunk])

    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return StreamingHttpResponse(pieces(), content_type="text/csv; charset=utf-8", headers=headers)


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
