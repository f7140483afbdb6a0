"""Finds the folders, groups, datasets and versions that paths name, and creates folders and groups."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import PurePosixPath

from django.db.models import QuerySet

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks
from transfers.catalog.errors import Absent, Refused, Taken
from transfers.catalog.models import MAX_CONTAINER_PATH, Container, Dataset, Version

FOLDER, GROUP = Container.Kind.FOLDER, Container.Kind.GROUP
VERSION_SUFFIX = re.compile(r";v=([0-9]{1,9})\Z")


def container(path: str) -> Container:
    found = Container(path="/") if path == "/" else Container.objects.filter(path=path).first()
    if found is None:
        raise Absent(f"there is no folder or group {path}")
    return found


def children(parent: Container) -> QuerySet[Container]:
    return Container.objects.filter(parent_id=parent.id).order_by("name")


def versions(labels: Collection[str]) -> dict[str, Version]:
    """Find versions by label, which is PATH;v=NUMBER or just a path for the latest. Missing ones are left out."""
    paths = {label: VERSION_SUFFIX.sub("", label) for label in labels}
    known = datasets(set(paths.values()))
    wanted = {}
    for label, path in paths.items():
        if dataset := known.get(path):
            suffix = VERSION_SUFFIX.search(label)
            wanted[label] = (dataset.id, int(suffix[1]) if suffix else dataset.version_number)
    found: dict[tuple[int, int], Version] = {}
    for pairs in chunks(wanted.values()):
        rows = Version.objects.filter(dataset_id__in={id for id, _ in pairs}, number__in={n for _, n in pairs})
        found |= {(version.dataset_id, version.number): version for version in rows}
    labelled = {label: found[key] for label, key in wanted.items() if key in found}
    for label, version in labelled.items():
        version.dataset = known[paths[label]]
    return labelled


def version(label: str) -> Version:
    if (found := versions([label]).get(label)) is None:
        raise Absent(f"there is no dataset {label}")
    return found


def entry(label: str) -> Container | Version:
    try:
        return versions([label]).get(label) or container(label)
    except Absent:
        raise Absent(f"there is nothing at {label}") from None


def datasets(paths: Collection[str]) -> dict[str, Dataset]:
    found = {}
    for chunk in chunks(sorted(paths), 100):
        places = {each.id: each for each in containers({posixpath.dirname(path) for path in chunk}).values()}
        names = set(map(posixpath.basename, chunk))
        for dataset in Dataset.objects.filter(container_id__in=places, name__in=names):
            dataset.container = places[dataset.container_id]
            if dataset.path in chunk:
                found[dataset.path] = dataset
    return found


def containers(paths: Iterable[str]) -> dict[str, Container]:
    return {each.path: each for chunk in chunks(paths) for each in Container.objects.filter(path__in=chunk)}


def make(owner_id: int, kinds: Mapping[str, str]) -> dict[str, Container]:
    """Return the containers at these paths, creating them and their parents if need be. Hold the catalog's lock.

    An empty kind accepts an existing folder or group, and otherwise creates a folder.
    """
    found = containers(kinds)
    above = {str(parent) for path in kinds.keys() - found.keys() for parent in PurePosixPath(path).parents[:-1]}
    found |= containers(above)
    missing = (kinds.keys() | above) - found.keys()
    if clash := min(datasets(missing), default=None):
        raise Taken(f"{clash} is a dataset")
    for depth in sorted({path.count("/") for path in missing}):
        paths = sorted(path for path in missing if path.count("/") == depth)
        insert_rows(Container, [_row(owner_id, path, kinds.get(path) or FOLDER, found) for path in paths])
        found |= containers(paths)
    for path, kind in kinds.items():
        if kind and found[path].kind != kind:
            raise Taken(f"{path} is a {found[path].kind}, not a {kind}")
    return found


def _row(owner_id: int, path: str, kind: str, found: Mapping[str, Container]) -> dict[str, object]:
    if len(path) > MAX_CONTAINER_PATH:
        raise Refused(f"the path of a {kind} can have at most {MAX_CONTAINER_PATH} characters")
    parent = found.get(posixpath.dirname(path))
    if parent and parent.kind == GROUP:
        raise Refused(f"{parent} is a group, which holds only datasets")
    return {
        "kind": str(kind),
        "parent_id": parent.id if parent else None,
        "name": posixpath.basename(path),
        "path": path,
        "depth": path.count("/"),
        "owner_id": owner_id,
    }
