"""Reads from Globus what has happened to a task's files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import unquote

import globus_sdk

from transfers.movers.globus import sessions

# The most events that Globus returns for one request.
EVENTS = 1000
CREDENTIAL_CODES = {"AUTH", "AUTHENTICATION_FAILED", "CREDS_EXPIRED", "EXPIRED_CREDENTIALS", "NO_CREDS"}
NETWORK_CODES = {"CONNECT_FAILED", "CONNECTION_RESET", "ENDPOINT_TOO_BUSY", "GC_NOT_CONNECTED", "GC_PAUSED", "TIMEOUT"}
# These errors are no fault of the file that happened to be on its way.
COLLECTION_CODES = CREDENTIAL_CODES | NETWORK_CODES
LASTING_CODES = {"AMBIGUOUS_PATH", "FILE_NOT_FOUND", "IS_A_DIRECTORY", "NOT_A_DIRECTORY", "PERMISSION_DENIED"}


@dataclass(frozen=True)
class ErrorEvent:
    code: str
    # The paths that the error blames, as Globus names them.
    paths: frozenset[str] = frozenset()
    demand: sessions.Demand | None = None

    def __str__(self) -> str:
        return self.code.lower().replace("_", " ")[:100]

    @property
    def lasting(self) -> bool:
        return self.code in LASTING_CODES


def error_events(client: globus_sdk.TransferClient, task_id: str) -> list[ErrorEvent]:
    """Return the task's latest errors, the newest first."""
    found = []
    for event in client.task_event_list(task_id, limit=EVENTS, query_params={"filter": "is_error:1"}):
        details = event.get("details") or ""
        demand = sessions.in_text(details)
        blameless = demand or event["code"] in COLLECTION_CODES or "LOGIN_DENIED" in details
        paths = [] if blameless else [each for path in _paths_in(details) for each in _spellings(path)]
        found.append(ErrorEvent(event["code"], frozenset(paths), demand))
    return found


def transferred(client: globus_sdk.TransferClient, task_id: str) -> dict[str, str]:
    """Return the destinations that an ended task has written and verified, each with its "md5:..." if known."""
    return {
        path: f"md5:{row['checksum'].lower()}" if _has_md5(row) else ""
        for row in client.paginated.task_successful_transfers(task_id).items()
        for path in _spellings(row["destination_path"])
    }


def skipped(client: globus_sdk.TransferClient, task_id: str) -> dict[str, ErrorEvent]:
    """Return the destinations whose sources an ended task could not read."""
    return {
        path: ErrorEvent(row["error_code"])
        for row in client.paginated.task_skipped_errors(task_id).items()
        for path in _spellings(row["destination_path"])
    }


def _has_md5(row: Mapping[str, str | None]) -> bool:
    return bool(row.get("checksum")) and str(row.get("checksum_algorithm")).upper() == "MD5"


def _spellings(path: str) -> set[str]:
    """Return the path as given and decoded, since some of Globus's replies percent-encode it."""
    return {path.rstrip("/"), unquote(path).rstrip("/")}


def _paths_in(details: str) -> list[str]:
    """Find the paths in an event's details, which are either JSON or lines such as `File: /a/b`."""
    try:
        return [text for text in _texts(json.loads(details)) if text.startswith("/")]
    except ValueError:
        return re.findall(r"(?<!\S)/[^\r\n]*", details)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
