"""Checks whether a version's other locations hold the same file as its master location."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from transfers.catalog.locations import NOT_A_FILE
from transfers.catalog.models import Location, ScanStatus

FACTS = ("id", "version_id", "master", "site", "path", "scan_status", "scan_note", "scanned_at", "size", "checksum")

Row = Mapping[str, Any]


def compare(version_ids: Iterable[int]) -> None:
    """Update scan statuses after locations change. Hold the lock, and call this before the index is refreshed."""
    for ids in chunks(set(version_ids)):
        update_rows(Location, corrections(list(Location.objects.filter(version_id__in=ids).values(*FACTS))))


def corrections(locations: list[Row]) -> dict[int, Row]:
    """Return the changes by location id. The rows have the FACTS, and are all the locations of some versions."""
    masters = {each["version_id"]: each for each in locations if each["master"]}
    return {each["id"]: change for each in locations if (change := _correction(each, masters[each["version_id"]]))}


def _correction(location: Row, master: Row) -> Row:
    status = location["scan_status"]
    if status != ScanStatus.MISSING and (note := _difference(location, master)):
        # Only scanned_at can tell later whether anyone has seen the file.
        scanned_at = None if status == ScanStatus.UNSCANNED else location["scanned_at"]
        return {"scan_status": ScanStatus.MISMATCH.value, "scan_note": note, "scanned_at": scanned_at}
    if status != ScanStatus.MISMATCH:
        return {}
    if location["scanned_at"]:
        return {"scan_status": ScanStatus.OK.value, "scan_note": ""}
    note = "" if location["path"].startswith("/") else NOT_A_FILE
    return {"scan_status": ScanStatus.UNSCANNED.value, "scan_note": note}


def _difference(location: Row, master: Row) -> str:
    if None not in (location["size"], master["size"]) and location["size"] != master["size"]:
        return f"Its size is {location['size']} bytes, and that of the master at {master['site']} is {master['size']}"
    if checksums_differ(location["checksum"], master["checksum"]):
        return f"Its checksum is not that of the master at {master['site']}, {master['checksum']}"
    return ""


def checksums_differ(first: str, second: str) -> bool:
    (algorithm, digits), (other_algorithm, other_digits) = _parts(first), _parts(second)
    return bool(first and second) and algorithm == other_algorithm and digits != other_digits


def _parts(checksum: str) -> tuple[str, str]:
    algorithm, _, digits = checksum.strip().lower().rpartition(":")
    # Written as a number, a checksum loses its leading zeros.
    return algorithm or ("md5" if re.fullmatch("[0-9a-f]{32}", digits) else ""), digits.lstrip("0")
