"""Removing the files that were moved aside to make way for outputs."""

from collections.abc import Mapping
from enum import StrEnum

from sites.models import Login
from sites.shells import call, library


class Fate(StrEnum):
    REMOVED = "removed"
    # Someone has removed it, or taken it back.
    GONE = "gone"
    # It is no longer the file that was moved there, and so is left.
    CHANGED = "changed"
    FAILED = "failed"


def remove(home: Login, files: Mapping[int, tuple[str, str]]) -> dict[int, tuple[Fate, str]]:
    """Each is given with its path and its stamp. Returns what became of each, with the error if it failed."""
    calls = [call("remove_kept", id, *file) for id, file in files.items()]
    replies = home.shell().ask(library("transfers.staging", "kept_files.sh"), calls)
    return {int(id): (Fate(fate), error) for id, fate, error in replies}
