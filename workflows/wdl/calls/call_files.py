"""The files that JAWS users look for. They lie with the attempt's logs, at its site, and outlive its directory."""

from sites.errors import SiteFault
from sites.users import User
from workflows.errors import NotFound
from workflows.models import Attempt
from workflows.permissions import Right, require
from workflows.reports.logs import Log
from workflows.wdl.files import site_files
from workflows.workdir import records

NAMES = (
    "script",
    "dockerScript",
    "stdout",
    "stderr",
    "rc",
    "script.submit",
    "stdout.submit",
    "stderr.submit",
    "submitFile",
    "execution.log",
)


def path_of(attempt: Attempt, name: str) -> str:
    return attempt.log_path(name) if name in ("stdout", "stderr") else f"{attempt.paperwork}/{name}"


def sizes(user: User, attempt: Attempt) -> dict[str, int]:
    """Of those that are there, by name."""
    _check(user, attempt)
    try:
        found = site_files.on_disk(attempt.login, [("look", path_of(attempt, name)) for name in NAMES])
    except SiteFault as fault:
        raise NotFound(f"{attempt.login.site} does not answer: {fault}") from None
    return {name: look["size"] for name in NAMES if "size" in (look := found["look", path_of(attempt, name)])}


def read(user: User, attempt: Attempt, name: str, limit: int, offset: int | None = None) -> Log:
    """At most `limit` bytes: those from `offset` on, or else the last."""
    _check(user, attempt)
    try:
        found = records.read_file(attempt.login, path_of(attempt, name), offset, limit) if name in NAMES else None
    except SiteFault as fault:
        raise NotFound(f"{attempt.login.site} does not answer: {fault}") from None
    if found is None:
        raise NotFound(f"the attempt has no {name}")
    size, start, content = found
    return Log(path_of(attempt, name), size, start, start + len(content), content.decode(errors="replace"))


def _check(user: User, attempt: Attempt) -> None:
    require(user, Right.SEE_DETAILS, attempt.workflow)
    if not attempt.paperwork:
        raise NotFound("the attempt has not been submitted, so it has no files")
    if not (site := attempt.login.site).reachable_from_here:
        raise NotFound(f"its files are at {site}, which only {site.pinned_to} may reach")
