"""Removing attempts' directories and staged inputs. Nothing outside a root is touched, and no link followed."""

import posixpath
from collections.abc import Sequence

from sites.models import Login
from sites.shells import call, last_line
from transfers.models import NO_ATTEMPT, StagedCopy
from workflows.models import Attempt, Stray
from workflows.workdir import ask, news_directory


def remove_directories(login: Login, attempts: Sequence[Attempt], first: Sequence[str] = ()) -> dict[int, str]:
    """Returns, by attempt, why a directory is still there. `first` are calls to make before, in the same round trip."""
    if not (made := {attempt.directory: attempt for attempt in attempts if attempt.directory}):
        return {}
    calls = list(first)
    for attempt in made.values():
        # After a restore, it may be named after another id than the attempt's.
        marker = f"{news_directory(attempt.root, attempt.login_id)}/{posixpath.basename(attempt.directory)}"
        calls += [_doom(attempt.root, path) for path in (attempt.directory, f"{marker}.start", f"{marker}.end")]
    job_directories = {posixpath.dirname(directory) for directory in made}
    user_directories = {posixpath.dirname(directory) for directory in job_directories}
    failures = ask(login.shell(), [*calls, "remove", call("remove_if_empty", *job_directories, *user_directories)])
    return {made[path].id: last_line(error) for path, error in failures if path in made}


def remove_copies(login: Login, copies: Sequence[StagedCopy]) -> dict[str, str]:
    """Returns, by path, why a copy is still there."""
    calls = [_doom(copy.root, path) for copy in copies for path in (copy.path, copy.partial)]
    failures = ask(login.shell(), [*calls, "remove"])
    return {path: last_line(error) for path, error in failures}


def remove_strays(login: Login, strays: Sequence[Stray]) -> dict[str, str]:
    """For those whose attempts are gone, or that have none. Returns, by path, why one is still there."""
    jobs = {posixpath.dirname(each.directory) for each in strays if each.attempt_id != NO_ATTEMPT}
    tidying = [call("remove_if_empty", *jobs, *map(posixpath.dirname, jobs))] if jobs else []
    calls = [*(_doom(each.root, each.directory) for each in strays), "remove", *tidying] if strays else []
    return {path: last_line(error) for path, error in ask(login.shell(), calls)}


def remove_below(login: Login, directories: Sequence[tuple[str, str]]) -> set[str]:
    """Each is a root, and a directory below it. Returns those that are still there."""
    if not directories:
        return set()
    parents = {posixpath.dirname(path) for _, path in directories}
    calls = [*(_doom(*each) for each in directories), "remove", call("remove_if_empty", *parents)]
    return {path for path, _ in ask(login.shell(), calls)}


def _doom(root: str, path: str) -> str:
    return call("doom", root, posixpath.relpath(path, root))
