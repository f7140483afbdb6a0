"""Adds versions' locations, and queues them for the crawler. Hold the catalog's lock, and refresh the index after."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from django.db.models import Max, QuerySet
from django.utils import timezone

from sites.db.bulk import delete_rows, insert_rows
from sites.db.chunks import chunks
from sites.loops.leases import wake
from sites.models import REMOVED, Login, Loop
from transfers.catalog.errors import Taken
from transfers.catalog.models import Dataset, Location, Scan, ScanStatus, Version, path_key

NOT_A_FILE = "The crawler does not follow URLs"


@dataclass(frozen=True)
class Place:
    site: str
    path: str
    size: int | None = None
    checksum: str = ""
    event_count: int | None = None
    run_min: int | None = None
    run_max: int | None = None
    # Swif has just put the file there and verified it, so the crawler need not look.
    verified: bool = False


def add(owner_id: int, places: Sequence[tuple[Version, Place]], *, master: bool) -> None:
    """Add locations. A place belongs to one dataset, and its file belongs to the version that was added last."""
    for chunk in chunks(places):
        _vacate(chunk)
        last_there = {(place.site, place.path): version.id for version, place in chunk}
        same = {"owner_id": owner_id, "master": master, "created_at": timezone.now()}
        rows = [
            _row(place, current=last_there[place.site, place.path] == version.id) | same | {"version_id": version.id}
            for version, place in chunk
        ]
        last_id = Location.objects.aggregate(last=Max("id"))["last"] or 0
        insert_rows(Location, rows)
        added = Location.objects.filter(id__gt=last_id).values_list("id", "current", "scan_status", "scan_note")
        _queue({id: owner_id for id, *state in added if state == [True, ScanStatus.UNSCANNED, ""]})


def rescan(locations: QuerySet[Location]) -> int:
    """Queue locations for the crawler, and return how many. What is known of them stays until it has looked."""
    rows = locations.values_list("id", "owner_id", "path", "current")
    owners = {id: owner_id for id, owner_id, path, current in rows if current and path.startswith("/")}
    # Replacing the row discards whatever a running pass finds out for the old one.
    for ids in chunks(owners):
        delete_rows(Scan.objects.filter(location_id__in=ids))
    _queue(owners)
    return len(owners)


def _vacate(places: Sequence[tuple[Version, Place]]) -> None:
    there = Location.objects.filter(path_key__in={path_key(place.path) for _, place in places}, current=True)
    old = {(site, path): ids for site, path, *ids in there.values_list("site", "path", "id", "version__dataset_id")}
    holders = {key: dataset_id for key, (_, dataset_id) in old.items()}
    for version, place in places:
        if (holder := holders.setdefault((place.site, place.path), version.dataset_id)) != version.dataset_id:
            raise Taken(f"{place.path} at {place.site} is already registered as {Dataset.objects.get(id=holder)}")
    if replaced := [old[key][0] for key in old.keys() & {(place.site, place.path) for _, place in places}]:
        Location.objects.filter(id__in=replaced).update(current=None)
        delete_rows(Scan.objects.filter(location_id__in=replaced))


def _row(place: Place, *, current: bool) -> dict[str, object]:
    return {
        **{name: value for name, value in vars(place).items() if name != "verified"},
        "path_key": path_key(place.path),
        "current": current or None,
        "scan_status": str(ScanStatus.OK if place.verified else ScanStatus.UNSCANNED),
        "scan_note": "" if place.path.startswith("/") else NOT_A_FILE,
        "scanned_at": timezone.now() if place.verified else None,
    }


def _queue(owners: Mapping[int, int]) -> None:
    insert_rows(Scan, [{"location_id": id, "owner_id": owner_id} for id, owner_id in owners.items()])
    logins = Login.objects.filter(user_id__in=set(owners.values())).exclude(method=REMOVED)
    users = dict(logins.values_list("id", "user_id"))
    for login_id in users:
        wake(Loop.CRAWLER, login_id)
    unreached = [id for id, owner_id in owners.items() if owner_id not in users.values()]
    Location.objects.filter(id__in=unreached).update(scan_note="Its owner has no login")
