"""Reads the attempt's files that JAWS users expect. They lie with its logs at the site, and outlive its directory."""

from collections.abc import Iterator
from contextlib import contextmanager

from sites.errors import SiteFault
from sites.users import User
from workflows.errors import NotFound
from workflows.models import Attempt
from workflows.permissions import Right, require
from workflows.reports.logs import Log
from workflows.wdl.files import site_files
from workflows.workdir import records

NAMES = (
    *("script", "dockerScript", "stdout", "stderr", "rc"),
    *("script.submit", "stdout.submit", "stderr.submit", "submitFile", "execution.log"),
)


def path_of(attempt: Attempt, name: str) -> str:
    return attempt.log_path(name) if name in ("stdout", "stderr") else f"{attempt.paperwork}/{name}"


def sizes(user: User, attempt: Attempt) -> dict[str, int]:
    with _at_site(user, attempt):
        found = site_files.on_disk(attempt.login, [("look", path_of(attempt, name)) for name in NAMES])
    return {name: look["size"] for name in NAMES if "size" in (look := found["look", path_of(attempt, name)])}


def read(user: User, attempt: Attempt, name: str, limit: int, offset: int | None = None) -> Log:
    """Read from `offset` on, or else the last `limit` bytes."""
    with _at_site(user, attempt):
        found = records.read_file(attempt.login, path_of(attempt, name), offset, limit) if name in NAMES else None
    if found is None:
        raise NotFound(f"the attempt has no {name}")
    size, start, content = found
    return Log(path_of(attempt, name), size, start, start + len(content), content.decode(errors="replace"))


@contextmanager
def _at_site(user: User, attempt: Attempt) -> Iterator[None]:
    require(user, Right.SEE_DETAILS, attempt.workflow)
    if not attempt.paperwork:
        raise NotFound("the attempt has not been submitted, so it has no files")
    if not (site := attempt.login.site).reachable_from_here:
        raise NotFound(f"its files are at {site}, which only {site.pinned_to} may reach")
    try:
        yield
    except SiteFault as fault:
        raise NotFound(f"{site} does not answer: {fault}") from None
