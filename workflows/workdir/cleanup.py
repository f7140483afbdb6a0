"""Removes attempts' directories and staged inputs. Nothing outside a root is touched, and no link is followed."""

import posixpath
from collections.abc import Collection, Iterable, Sequence

from sites.db.chunks import grouped
from sites.models import Login
from sites.shells import call, last_line
from transfers.models import NO_ATTEMPT, StagedCopy
from workflows.models import Attempt, Stray
from workflows.workdir import ask, marker_directory


def remove_directories(login: Login, attempts: Sequence[Attempt], first: Sequence[str] = ()) -> dict[int, str]:
    """Return the errors by attempt id. The calls in `first` are made beforehand, in the same round trip."""
    made = {attempt.directory: attempt for attempt in attempts if attempt.directory}
    paths = []
    for attempt in made.values():
        # After a restore, the markers may be named after another id than the attempt's.
        marker = f"{marker_directory(attempt.root, attempt.login_id)}/{posixpath.basename(attempt.directory)}"
        paths += [(attempt.root, path) for path in (attempt.directory, f"{marker}.start", f"{marker}.end")]
    errors = _remove(login, paths, _two_levels_above(made), first)
    return {made[path].id: error for path, error in errors.items() if path in made}


def remove_copies(login: Login, copies: Sequence[StagedCopy]) -> dict[str, str]:
    return _remove(login, [(copy.root, path) for copy in copies for path in (copy.path, copy.partial)])


def remove_strays(login: Login, strays: Sequence[Stray]) -> dict[str, str]:
    parents = _two_levels_above(each.directory for each in strays if each.attempt_id != NO_ATTEMPT)
    return _remove(login, [(each.root, each.directory) for each in strays], parents)


def remove_below(login: Login, directories: Sequence[tuple[str, str]]) -> set[str]:
    """Remove directories, each given with its root first, and return those that are still there."""
    return set(_remove(login, directories, {posixpath.dirname(path) for _, path in directories}))


def _two_levels_above(directories: Iterable[str]) -> list[str]:
    jobs = set(map(posixpath.dirname, directories))
    return [*jobs, *set(map(posixpath.dirname, jobs))]


def _remove(
    login: Login, paths: Sequence[tuple[str, str]], if_empty: Collection[str] = (), first: Sequence[str] = ()
) -> dict[str, str]:
    """Remove paths, each given with its root first, and then `if_empty`. Return the errors by path."""
    if not paths:
        return {}
    names = grouped(((root, parent), name) for root, path in paths for parent, _, name in [path.rpartition("/")])
    calls = [*first, *(call("mark_for_removal", *place, *own) for place, own in names.items()), "remove"]
    calls += [call("remove_if_empty", *if_empty)] if if_empty else []
    return {path: last_line(error) for path, error in ask(login.shell(), calls)}
