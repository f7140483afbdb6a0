"""Changes what has been registered. Call each function in a transaction."""

from collections.abc import Collection, Mapping, Sequence

from django.db.models import QuerySet
from django.utils import timezone

from sites.db.bulk import delete_rows, update_rows
from sites.db.chunks import chunks
from transfers.catalog import index, locations, metadata, replicas, tree
from transfers.catalog.errors import Absent, Refused, Taken
from transfers.catalog.locations import Place
from transfers.catalog.metadata import Metadata
from transfers.catalog.models import Container, Dataset, Location, Scan, ScanStatus, Version
from transfers.catalog.registration import Check

# A rescan holds the catalog's lock, so it is bounded.
MOST_RESCANNED = 100_000


def add_locations(owner_id: int, places: Sequence[tuple[str, Place]], check: Check) -> None:
    index.lock()
    for chunk in chunks(places):
        versions = _versions({label for label, _ in chunk}, check)
        known = Location.objects.filter(version__in=versions.values()).values_list("version_id", "site", "path")
        paths = {(version_id, site): path for version_id, site, path in known}
        new = []
        for label, place in chunk:
            if (key := (versions[label].id, place.site)) not in paths:
                paths[key] = place.path
                new.append((versions[label], place))
            elif paths[key] != place.path:
                raise Taken(f"{versions[label]} already has a location at {place.site}: {paths[key]}")
        locations.add(owner_id, new, master=False)
        replicas.compare(version.id for version, _ in new)


def add_metadata(changes: Sequence[tuple[str, Metadata]], check: Check) -> None:
    index.lock()
    for chunk in chunks(changes):
        containers = tree.containers({label for label, _ in chunk})
        for container in containers.values():
            check(container.owner_id, container.path)
        versions = _versions({label for label, _ in chunk} - containers.keys(), check)
        for label, items in chunk:
            entry = containers.get(label) or versions[label]
            entry.metadata = metadata.merged(entry.metadata, items)
        update_rows(Container, {each.id: {"metadata": each.metadata} for each in containers.values()})
        update_rows(Version, {each.id: {"metadata": each.metadata} for each in versions.values()})
        index.refresh([each.dataset_id for each in versions.values()], attributes=True)


def edit_location(label: str, site: str, facts: Mapping[str, object], check: Check) -> None:
    index.lock()
    location = _location(version := _versions([label], check)[label], site)
    if facts.get("master"):
        version.locations.update(master=False)
    elif "master" in facts and location.master:
        raise Refused("a version needs a master location; make another one the master")
    if "scan_status" in facts:
        # A user who sets the status has looked at the file, so no scan is needed.
        facts = {**facts, "scan_note": "", "scanned_at": timezone.now()}
        delete_rows(Scan.objects.filter(location=location))
    Location.objects.filter(id=location.id).update(**facts)
    replicas.compare([version.id])
    index.refresh([version.dataset_id])


def remove_location(label: str, site: str, check: Check) -> None:
    index.lock()
    location = _location(version := _versions([label], check)[label], site)
    if not (others := list(version.locations.exclude(id=location.id))):
        raise Refused(f"that is the only location of {version}; remove the version instead")
    location.delete()
    unusable = (ScanStatus.MISSING, ScanStatus.MISMATCH)
    master = min(others, key=lambda other: (not other.master, other.scan_status in unusable, other.id))
    Location.objects.filter(id=master.id).update(master=True)
    replicas.compare([version.id])
    index.refresh([version.dataset_id])


def remove_dataset(label: str, check: Check) -> None:
    """Remove a whole dataset, or the one version that the label names. No file is touched."""
    index.lock()
    version = _versions([label], check)[label]
    if tree.VERSION_SUFFIX.search(label) and version.dataset.versions.exclude(id=version.id).exists():
        version.delete()
        index.refresh([version.dataset_id], attributes=True)
    else:
        version.dataset.delete()


def remove_container(path: str, check: Check) -> None:
    index.lock()
    if path == "/":
        raise Refused("/ cannot be removed")
    check((container := tree.container(path)).owner_id, path)
    if container.children.exists() or container.datasets.exists():
        raise Refused(f"{path} is not empty")
    container.delete()


def rescan(datasets: QuerySet[Dataset]) -> int:
    if len(ids := list(datasets.values_list("id", flat=True)[: MOST_RESCANNED + 1])) > MOST_RESCANNED:
        raise Refused(f"a rescan can take at most {MOST_RESCANNED} datasets; ask for a folder at a time")
    index.lock()
    return sum(locations.rescan(Location.objects.filter(version__dataset_id__in=chunk)) for chunk in chunks(ids))


def supersede(version_ids: Collection[int]) -> None:
    index.lock()
    for ids in chunks(version_ids):
        versions = Version.objects.filter(id__in=ids)
        versions.update(superseded=True)
        dataset_ids = list(versions.values_list("dataset_id", flat=True))
        Dataset.objects.filter(id__in=dataset_ids, latest_id__in=ids).update(superseded=True)


def _versions(labels: Collection[str], check: Check) -> dict[str, Version]:
    found = tree.versions(labels)
    for label in labels:
        if label not in found:
            raise Absent(f"there is no dataset {label}")
        check(found[label].dataset.owner_id, found[label].dataset.path)
    return found


def _location(version: Version, site: str) -> Location:
    if (location := version.locations.filter(site=site).first()) is None:
        raise Absent(f"{version} has no location at {site}")
    return location
