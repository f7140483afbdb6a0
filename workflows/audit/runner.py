"""Runs the whole audit, without mistaking work in progress for a fault.

The database is read in snapshots. Its invariants hold at every commit, so a fault in a snapshot is real. A site cannot
be read in that same instant, so a finding there counts only if a second check confirms it.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import cache, partial

from django.db import connection

from sites.db.chunks import id_chunks
from sites.errors import SiteFault
from sites.models import REMOVED, Login
from sites.storage import serials
from workflows import plugins
from workflows.audit import batch, counts, jobs, leftovers, outputs, stuck
from workflows.audit.findings import Check, Finding, Kind
from workflows.models import Workflow

SECOND_LOOK_AFTER_SECONDS = 5.0
# The most checks whose findings await confirmation. Each has up to a chunk of findings.
MAX_SUSPECTS = 200


def check_database() -> Iterator[Finding]:
    for ids in id_chunks(Workflow.objects.listed()):
        for workflow_id in ids:
            with snapshot():
                yield from _check_workflow(workflow_id)
    with snapshot():
        yield from counts.check_transfers()


@contextmanager
def snapshot() -> Iterator[None]:
    """Make every query see the database as of one moment. `atomic` would not do: on SQLite it shuts writers out."""
    if connection.in_atomic_block:
        yield
        return
    with connection.cursor() as cursor:
        if connection.vendor == "mysql":
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        cursor.execute("BEGIN")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def _check_workflow(workflow_id: int) -> Iterator[Finding]:
    # The workflow may have been deleted since it was listed.
    for workflow in Workflow.objects.listed().filter(id=workflow_id).select_related("owner", "summary"):
        for check in (jobs.check, counts.check_workflow, stuck.check, plugins.of(workflow).audit):
            for kind, text in check(workflow):
                yield Finding(kind, f"{workflow.owner}'s workflow {workflow}: {text}")


def logins(site_names: Collection[str] = ()) -> Iterator[Login]:
    """Yield the logins that can be used, and those that still have attempts to clean up."""
    rows = Login.objects.select_related("site", "user").order_by("site__name", "id")
    for login in rows.filter(site__name__in=site_names) if site_names else rows:
        if (login.method != REMOVED and login.user.is_active) or login.attempts.filter(cleaned=False).exists():
            yield login


def check_login(login: Login, since: datetime, *, checksums: bool = False) -> Iterator[Finding]:
    """Check the login's site. Only the outputs that were delivered after `since` are looked for."""
    parts: dict[str, Iterable[Check]] = {
        "its loops": stuck.checks(login),
        "its batch jobs": [partial(batch.check_queue, login)],
        "its attempts' records": batch.record_checks(login),
        "its directories": leftovers.checks(login),
        "its outputs": outputs.checks(login, since, checksums),
    }
    require_caught_up, unchecked = cache(partial(_require_caught_up, login)), dict[str, list[str]]()
    for part, checks in parts.items():
        try:
            if part != "its loops" and not login.site.reachable_from_here:
                raise SiteFault(f"only the host {login.site.pinned_to} may reach the site")
            if part != "its loops":
                require_caught_up()
            yield from (Finding(kind, f"{login}: {text}") for kind, text in _confirmed(checks))
        except SiteFault as fault:
            unchecked.setdefault(str(fault), []).append(part)
    for reason, names in unchecked.items():
        yield Finding(Kind.NOT_CHECKED, f"{login}: {', '.join(names)}: {reason}")


def _require_caught_up(login: Login) -> None:
    """Refuse a restored database that has yet to catch up, since all that it lacks would look wrong."""
    at_site = serials.at_site(login, {storage.root_of(login) for storage in login.storages()})
    standing = serials.standing(login)
    if max(at_site, standing.seen) > standing.serial.value:
        raise SiteFault("the database is from a backup, and has yet to catch up; run `swifsite recover`, or start work")


def _confirmed(checks: Iterable[Check]) -> Iterator[Finding]:
    suspects: list[tuple[Check, set[Finding], float]] = []
    for check in checks:
        if found := set(check()):
            suspects.append((check, found, time.monotonic() + SECOND_LOOK_AFTER_SECONDS))
        if len(suspects) == MAX_SUSPECTS:
            yield from _recheck(*suspects.pop(0))
    for suspect in suspects:
        yield from _recheck(*suspect)


def _recheck(check: Check, found: set[Finding], when: float) -> list[Finding]:
    time.sleep(max(when - time.monotonic(), 0))
    return [finding for finding in check() if finding in found]
