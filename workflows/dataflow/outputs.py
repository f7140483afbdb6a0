"""Which jobs write a path, and what they have delivered there. Paths are URIs, normalised by `spelled_alike`."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks, grouped
from transfers.models import Transfer, source_key, spelled_alike
from transfers.names import escape, is_text
from workflows.formats.values import Json
from workflows.models import Attempt, Dependency, JobState, Output

# A job's id and a path.
Written = tuple[int, str]


class TransferRow(NamedTuple):
    """One attempt's transfer of one file."""

    job_id: int
    attempt_id: int
    state: str
    size: int
    checksum: str
    finished_at: datetime | None
    id: int
    login_id: int
    refusal: str


def as_stored(uri: str, local: str = "") -> str:
    """Return the URI as its transfer stores it: escaped, if either of its names is not UTF-8."""
    return spelled_alike(uri if is_text(local + uri) else escape(uri))


def declared(outputs: Iterable[Json]) -> set[str]:
    """Return the destinations of a job's outputs that are known before it runs. Each may be a directory."""
    return {
        spelled_alike(each["remote"] + (_last_part(each["local"]) if each["remote"].endswith("/") else ""))
        for each in outputs
        if not each.get("wildcard")
    }


def _last_part(local: str) -> str:
    return posixpath.basename(posixpath.normpath(local))


def directories_above(uri: str) -> Iterator[str]:
    while "/" in (uri := uri.rpartition("/")[0]):
        yield uri


def note(workflow_id: int, written: Collection[Written]) -> list[Written]:
    """Record that these jobs write these paths, and return the pairs that are new."""
    writers = find(workflow_id, {uri for _, uri in written})
    known = {(job_id, uri) for uri, job_ids in writers.items() for job_id in job_ids}
    insert(workflow_id, new := [each for each in dict.fromkeys(written) if each not in known])
    return new


def insert(workflow_id: int, written: Iterable[tuple[int | None, str]]) -> None:
    rows = [
        {"workflow_id": workflow_id, "job_id": job_id, "remote": uri, "source_key": source_key(uri)}
        for job_id, uri in written
    ]
    insert_rows(Output, rows)


def find(workflow_id: int, uris: Collection[str]) -> dict[str, list[int | None]]:
    """Return the writers' ids by path. None marks a directory from which jobs read."""
    found: dict[str, list[int | None]] = defaultdict(list)
    for chunk in chunks(uris):
        rows = Output.objects.filter(workflow_id=workflow_id, source_key__in=set(map(source_key, chunk)))
        wanted = set(chunk)
        for uri, job_id in rows.values_list("remote", "job_id"):
            if uri in wanted:
                found[uri].append(job_id)
    return dict(found)


def writer_ids(workflow_id: int, uris: Collection[str]) -> set[int]:
    return {job_id for job_ids in find(workflow_id, uris).values() for job_id in job_ids if job_id}


def deliveries(workflow_id: int, uris: Collection[str]) -> dict[str, list[TransferRow]]:
    """Return by path the workflow's finished and unfinished transfers to it, the latest last."""
    attempts = Attempt.objects.filter(reaping_since__isnull=False).values_list("id", "job_id")
    jobs = dict(row for ids in chunks(writer_ids(workflow_id, uris)) for row in attempts.filter(job_id__in=ids))
    return {uri: sorted(each, key=_order_of_arrival) for uri, each in by_path(jobs, uris).items()}


def by_path(jobs: Mapping[int, int], uris: Collection[str]) -> dict[str, list[TransferRow]]:
    """Return the attempts' output transfers to these paths. `jobs` maps attempt ids to job ids."""
    return grouped((uri, moved) for uri, moved in transfers(jobs, Transfer.Direction.OUTPUT) if uri in uris)


def _order_of_arrival(moved: TransferRow) -> tuple[float, int]:
    return moved.finished_at.timestamp() if moved.finished_at else float("inf"), moved.attempt_id


def transfers(jobs: Mapping[int, int], direction: Transfer.Direction) -> Iterator[tuple[str, TransferRow]]:
    """Yield the attempts' transfers, each with its path. `jobs` maps attempt ids to job ids."""
    for ids in chunks(jobs):
        rows = Transfer.objects.filter(attempt_id__in=ids, direction=direction)
        for uri, attempt_id, *facts in rows.values_list("remote", *TransferRow._fields[1:]):
            yield spelled_alike(uri), TransferRow(jobs[attempt_id], attempt_id, *facts)


def are_the_same(one: TransferRow, other: TransferRow) -> bool:
    """Return whether the contents are proven equal. A mover may have verified a file without a checksum."""
    return bool(one.checksum) and (one.size, one.checksum) == (other.size, other.checksum)


def done_writers(job_ids: Collection[int]) -> dict[int, dict[int, str]]:
    """Return by job id the names of the done writers that it waits for, keyed by their latest attempts' ids."""
    found: dict[int, dict[int, str]] = defaultdict(dict)
    edges = Dependency.objects.filter(job_id__in=job_ids, barrier__writer__state=JobState.DONE).order_by()
    rows = edges.values_list("job_id", "barrier__writer__latest_attempt_id", "barrier__writer__name")
    for job_id, attempt_id, name in rows:
        found[job_id][attempt_id] = name
    return found
