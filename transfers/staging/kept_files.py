"""Removes the files that were moved aside to make way for outputs."""

from collections.abc import Mapping
from enum import StrEnum

from sites.models import Login
from sites.shells import call, library


class Fate(StrEnum):
    REMOVED = "removed"
    # Someone has removed the file, or moved it back.
    GONE = "gone"
    # The file has changed since it was moved aside, so it is left.
    CHANGED = "changed"
    FAILED = "failed"


def remove(home: Login, files: Mapping[int, tuple[str, str]]) -> dict[int, tuple[Fate, str]]:
    """Remove the files, each given by its path and stamp. Return each one's fate, and its error if that failed."""
    calls = [call("remove_kept", id, *file) for id, file in files.items()]
    replies = home.shell().ask(library("transfers.staging", "kept_files.sh"), calls)
    return {int(id): (Fate(fate), error) for id, fate, error in replies}
