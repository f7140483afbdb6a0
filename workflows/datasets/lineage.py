"""Records which attempt made a version of a dataset, and from which other versions. relatives.py reads that.

A parent is registered before its child, so there is no cycle. Only `adopt` links a later parent, and it checks first.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from django.utils import timezone

from sites.db.bulk import delete_rows, insert_rows
from sites.db.chunks import chunks
from transfers.catalog.models import Location, Version, path_key
from transfers.catalog.replicas import checksums_differ
from transfers.models import Transfer, path_of
from workflows.models import Attempt, Ingredient, Input, Origin, Product
from workflows.models.product import DELIVERED, NAMED, Basis

# How many links `adopt` follows in search of a cycle.
MOST_FOLLOWED = 20_000


class Sources(NamedTuple):
    """What a plug-in infers that an attempt has read. It can be stored as JSON."""

    # The value for Origin.stream.
    stream: str = ""
    # Each is a version's id, the path that led to it if any, and its Basis.
    versions: Sequence[tuple[int, str, str]] = ()


NO_SOURCES = Sources()


class Registered(NamedTuple):
    """A version at some path."""

    version_id: int
    checksum: str
    # The job whose attempt made the version.
    job_id: int | None


def link(attempt_id: int, versions: Sequence[Version], sources: Sources = NO_SOURCES) -> None:
    """Record that the attempt made these versions. The caller holds the catalog's lock."""
    if not versions:
        return
    ingredients = []
    if (origin := Origin.objects.filter(attempt_id=attempt_id).first()) is None:
        origin = _origin(attempt_id, sources.stream)
        ingredients = [*_declared(origin), *_inferred(sources)]
        insert_rows(Ingredient, [each | {"origin_id": attempt_id} for each in ingredients])
    insert_rows(Product, [{"origin_id": attempt_id, "version_id": version.id} for version in versions])
    if origin.stream:
        for chunk in chunks(versions):
            _drop_outputs(origin, chunk)
    # The awaited inputs may have been registered while the attempt ran.
    adopt(str(each["path"]) for each in ingredients if each["awaited_key"])


def adopt(paths: Iterable[str]) -> None:
    """Link newly registered files to the attempts that read them earlier. The caller holds the catalog's lock."""
    # Only the latest result is cached, since a new link may invalidate the others.
    jobs_above = lru_cache(maxsize=1)(_jobs_above)
    for keys in chunks(set(map(path_key, paths))):
        awaited = set(Ingredient.objects.filter(awaited_key__in=keys).values_list("awaited_key", flat=True))
        facts = ("version_id", "version__product__origin_id", "version__created_at", "version__dataset__data_type")
        rows = Location.objects.filter(path_key__in=awaited).order_by("-id").values_list("path_key", *facts)
        for key, (version_id, maker_id, created_at, data_type) in {key: rest for key, *rest in rows}.items():
            awaiting = Ingredient.objects.filter(awaited_key=key)
            if (makers := jobs_above(maker_id)) is not None:
                readers = awaiting.exclude(origin__job_id__in=makers)
                # A delivered output has a known creation time, so an earlier attempt cannot have read it.
                if data_type == DELIVERED:
                    readers = readers.filter(origin__submitted_at__gte=created_at)
                readers.update(version_id=version_id, basis=Basis.LATER)
            awaiting.update(awaited_key="")


def registered_at(paths: Collection[str], moment: datetime) -> dict[str, list[Registered]]:
    """Return the versions that had been registered at each path by that moment, the latest first."""
    history = defaultdict(list)
    for keys in chunks(map(path_key, paths)):
        locations = Location.objects.filter(path_key__in=keys, created_at__lte=moment).order_by("-id")
        for row in locations.values_list("path", "version_id", "checksum", "version__product__origin__job_id"):
            history[row[0]].append(Registered(*row[1:]))
    return dict(history)


def _origin(attempt_id: int, stream: str) -> Origin:
    attempt = Attempt.objects.select_related("job", "workflow", "login__site").get(id=attempt_id)
    return Origin.objects.create(
        attempt_id=attempt.id,
        attempt_number=attempt.number,
        execution=attempt.execution,
        job_id=attempt.job_id,
        job_name=attempt.job.name,
        workflow_id=attempt.workflow_id,
        workflow_name=attempt.workflow.name,
        owner_id=attempt.workflow.owner_id,
        site=attempt.login.site.name,
        stream=stream,
        submitted_at=attempt.submitted_at or timezone.now(),
    )


def _declared(origin: Origin) -> list[dict[str, object]]:
    uris = Input.objects.filter(job_id=origin.job_id).values_list("remote", flat=True)
    if not (checksums := dict.fromkeys(map(path_of, uris), "")):
        return []
    staged = Transfer.objects.filter(attempt_id=origin.attempt_id, direction=Transfer.Direction.INPUT)
    read = {path_of(uri): checksum for uri, checksum in staged.values_list("remote", "checksum")}
    checksums = {path: read.get(path, "") for path in checksums}
    history, rows = registered_at(checksums, origin.submitted_at), []
    for path, checksum in checksums.items():
        others = [each for each in history.get(path, ()) if each.job_id != origin.job_id]
        # The file may have been replaced between its staging and the submission.
        alike = [each for each in others if not checksums_differ(each.checksum, checksum)]
        rows.append(_row(next((each.version_id for each in alike or others), None), path, Basis.INPUT, checksum))
    return rows


def _inferred(sources: Sources) -> list[dict[str, object]]:
    """Return the rows for the sources that still exist. They were found without a lock, so some may be gone."""
    wanted = (version_id for version_id, _, _ in sources.versions)
    left = {id for ids in chunks(wanted) for id in Version.objects.filter(id__in=ids).values_list("id", flat=True)}
    return [_row(version_id, path, basis) for version_id, path, basis in sources.versions if version_id in left]


def _row(version_id: int | None, path: str, basis: str, checksum: str = "") -> dict[str, object]:
    awaited_key = "" if version_id else path_key(path)
    return {
        "version_id": version_id,
        "path": path,
        "basis": str(basis),
        "checksum": checksum,
        "awaited_key": awaited_key,
    }


def _drop_outputs(origin: Origin, versions: Sequence[Version]) -> None:
    """Delete inferred inputs that these new versions show to be the stream's outputs, which it did not read."""
    ids = [version.id for version in versions]
    keys = list(Location.objects.filter(version_id__in=ids).values_list("path_key", flat=True))
    there = set(Location.objects.filter(path_key__in=keys).values_list("version_id", flat=True)) - set(ids)
    own = Version.objects.filter(dataset_id__in={version.dataset_id for version in versions})
    named = Ingredient.objects.filter(basis__in=NAMED)
    wrong: list[int] = []
    for earlier in chunks(there.union(own.values_list("id", flat=True)) - set(ids)):
        wrong += named.filter(origin=origin, version_id__in=earlier).values_list("id", flat=True)
    # The stream's earlier processes mistook what another stream had left at these paths for an input.
    same = {"origin__workflow_id": origin.workflow_id, "origin__stream": origin.stream}
    for earlier in chunks(there):
        left = list(Product.objects.filter(version_id__in=earlier).exclude(**same).values_list("version_id", flat=True))
        wrong += named.filter(version_id__in=left, **same).values_list("id", flat=True)
    for chunk in chunks(wrong):
        delete_rows(Ingredient.objects.filter(id__in=chunk))


def _jobs_above(attempt_id: int | None) -> set[int] | None:
    """Return the attempt's job and the jobs of all its ancestors, or None if there are too many to follow."""
    jobs, rows_left = set(), MOST_FOLLOWED
    seen = frontier = {attempt_id} if attempt_id else set()
    while frontier:
        makers = set()
        for ids in chunks(frontier):
            origins = Origin.objects.filter(attempt_id__in=ids)
            rows = list(origins.values_list("job_id", "ingredients__version__product__origin_id")[:rows_left])
            if not (rows_left := rows_left - len(rows)):
                return None
            jobs |= {job_id for job_id, _ in rows}
            makers |= {maker_id for _, maker_id in rows if maker_id}
        seen, frontier = seen | makers, makers - seen
    return jobs
