"""Finds the files in a login's directories that belong to no row. A row is always committed before its file."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from django.db.models import Q, QuerySet

from sites.db.chunks import chunks
from sites.errors import SiteFault
from sites.models import Login, slug
from sites.pools.models import Pilot
from sites.shells import call
from transfers.models import NO_ATTEMPT, MoverTask, Spooled, StagedCopy
from transfers.movers.detached import directory
from workflows import plugins
from workflows.audit.findings import Check, Finding, Kind, ask, present
from workflows.bundles import top_directory
from workflows.bundles.files import directory_of
from workflows.models import Attempt, Bundle, LostAttempt, Stray

PATHS_PER_REPLY = 50_000

# Returns at least those of the given paths that belong to a row.
Owned = Callable[[Sequence[str]], set[str]]


def checks(login: Login) -> Iterator[Check]:
    places: list[tuple[str, str, Owned, str]] = [(login.spool, "[0-9]*", _of_spool, "file on its way to or from tape")]
    for root in dict.fromkeys(storage.root_of(login) for storage in login.storages()):
        places += [
            (f"{root}/jobs/{slug(login.user.username)}", "*/[0-9]*", _of_attempts, "attempt"),
            (f"{root}/input", "[0-9]*", _of_copies, "staged input"),
            (f"{root}/.swif", "task-*", _of_tasks, "mover's task"),
            (f"{root}/.swif/pilots", "pilot-*", _of_pilots, "pilot"),
            (top_directory(root, login.id), "bundle-*", partial(_of_bundles, login), "bundle"),
        ]
    for top, pattern, owned, owner in places:
        for paths in chunks(_entries(login, top, pattern)):
            yield partial(_unowned, login, paths, owned, owner)


def _entries(login: Login, top: str, pattern: str) -> Iterator[str]:
    after = ""
    while True:
        replies = ask(login, [call("entries", top, pattern, after, PATHS_PER_REPLY)])
        for kind, after in replies:
            if kind == "denied":
                raise SiteFault(f"{after} cannot be read")
            yield after
        if len(replies) < PATHS_PER_REPLY:
            return


def _unowned(login: Login, paths: Sequence[str], owned: Owned, owner: str) -> Iterator[Finding]:
    for path in present(login, sorted(set(paths) - owned(paths))):
        yield Finding(Kind.ORPHAN_FILE, f"{path} belongs to no {owner}")


def _numbers(paths: Sequence[str]) -> list[int]:
    names = (posixpath.basename(path).removesuffix(".part") for path in paths)
    return [int(name) for name in names if name.isascii() and name.isdecimal() and len(name) < 19]


def awaiting_their_jobs() -> QuerySet[LostAttempt]:
    """Return the lost attempts that will be adopted without a person's help."""
    return LostAttempt.objects.filter(Q(job_id__isnull=False) | Q(workflow__kind__in=plugins.kinds_that_make_jobs()))


def _of_attempts(paths: Sequence[str]) -> set[str]:
    # In this order, since a directory passes from a lost attempt to an attempt, and from that to a stray.
    lost = set(awaiting_their_jobs().filter(attempt_id__in=_numbers(paths)).values_list("attempt_id", flat=True))
    directories = Attempt.objects.filter(cleaned=False).values_list("directory", flat=True)
    owned = {path for path in paths if lost.intersection(_numbers([path]))}
    owned.update(directories.filter(id__in=_numbers(paths)))
    # After a restore, a directory may be named after another id than its attempt's.
    owned.update(directories.filter(directory__in=rest) if (rest := set(paths) - owned) else ())
    return owned | set(Stray.objects.filter(attempt_id__in=_numbers(paths)).values_list("directory", flat=True))


def _of_copies(paths: Sequence[str]) -> set[str]:
    copies = StagedCopy.objects.filter(file_id__in=_numbers(paths))
    strays = Stray.objects.filter(attempt_id=NO_ATTEMPT, directory__in=paths).values_list("directory", flat=True)
    return {*(path for copy in copies for path in (copy.path, copy.partial)), *strays}


def _of_tasks(paths: Sequence[str]) -> set[str]:
    return set(map(directory, MoverTask.objects.filter(token__in=[path.rpartition("-")[2] for path in paths])))


def _of_pilots(paths: Sequence[str]) -> set[str]:
    pilots = Pilot.objects.filter(name__in=list(map(posixpath.basename, paths)), followed=True)
    return set(pilots.values_list("directory", flat=True))


def _of_bundles(login: Login, paths: Sequence[str]) -> set[str]:
    return set(map(directory_of, Bundle.objects.filter(login=login).exclude(state=Bundle.State.REMOVED)))


def _of_spool(paths: Sequence[str]) -> set[str]:
    # An output lies in a directory of its own.
    spooled = Spooled.objects.filter(id__in=_numbers(paths)).values_list("path", flat=True)
    return {each for path in spooled for each in (path, posixpath.dirname(path))}
