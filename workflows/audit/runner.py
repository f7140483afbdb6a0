"""The whole audit.

The database is read in snapshots. Its rules hold at every commit, so what is wrong in a snapshot is wrong. A site
cannot be read in that same instant, so what is seen there counts only if it is still so a little later.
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
from workflows.audit.findings import Finding, Kind, Look
from workflows.models import Workflow

SECOND_LOOK_AFTER_SECONDS = 5.0
# Looks whose findings wait to be confirmed, each with up to a chunk of them.
MOST_SUSPECTS = 200


def check_database() -> Iterator[Finding]:
    for ids in id_chunks(Workflow.objects.listed()):
        for workflow_id in ids:
            with snapshot():
                yield from _of_workflow(workflow_id)
    with snapshot():
        yield from counts.check_transfers()


@contextmanager
def snapshot() -> Iterator[None]:
    """Every query sees the database as of one moment. `atomic` would not do: on SQLite it shuts writers out."""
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


def _of_workflow(workflow_id: int) -> Iterator[Finding]:
    # It may have been deleted since it was listed.
    for workflow in Workflow.objects.listed().filter(id=workflow_id).select_related("owner", "summary"):
        for check in (jobs.check, counts.check_workflow, stuck.check, plugins.of(workflow).audit):
            for kind, text in check(workflow):
                yield Finding(kind, f"{workflow.owner}'s workflow {workflow}: {text}")


def logins(site_names: Collection[str] = ()) -> Iterator[Login]:
    """Those that work can be done through, and those that have some left."""
    rows = Login.objects.select_related("site", "user").order_by("site__name", "id")
    for login in rows.filter(site__name__in=site_names) if site_names else rows:
        if (login.method != REMOVED and login.user.is_active) or login.attempts.filter(cleaned=False).exists():
            yield login


def check_login(login: Login, since: datetime, *, checksums: bool = False) -> Iterator[Finding]:
    """Outputs are looked for if they were delivered after `since`."""
    parts = {
        "its loops": stuck.looks(login),
        "its batch jobs": batch.looks_at_queue(login),
        "its attempts' records": batch.looks_at_records(login),
        "its directories": leftovers.looks(login),
        "its outputs": outputs.looks(login, since, checksums),
    }
    require_caught_up, unchecked = cache(partial(_require_caught_up, login)), dict[str, list[str]]()
    for part, looks in parts.items():
        try:
            if part != "its loops" and not login.site.reachable_from_here:
                raise SiteFault(f"only the host {login.site.pinned_to} may reach the site")
            if part != "its loops":
                require_caught_up()
            yield from (Finding(kind, f"{login}: {text}") for kind, text in _confirmed(looks))
        except SiteFault as fault:
            unchecked.setdefault(str(fault), []).append(part)
    for reason, names in unchecked.items():
        yield Finding(Kind.NOT_CHECKED, f"{login}: {', '.join(names)}: {reason}")


def _require_caught_up(login: Login) -> None:
    """What a restored database has yet to learn would all look wrong."""
    at_site = serials.at_site(login, {storage.root_of(login) for storage in login.storages()})
    standing = serials.standing(login)
    if max(at_site, standing.seen) > standing.serial.value:
        raise SiteFault("the database is from a backup, and has yet to catch up; run `swifsite recover`, or start work")


def _confirmed(looks: Iterable[Look]) -> Iterator[Finding]:
    suspects: list[tuple[Look, set[Finding], float]] = []
    for look in looks:
        if found := set(look()):
            suspects.append((look, found, time.monotonic() + SECOND_LOOK_AFTER_SECONDS))
        if len(suspects) == MOST_SUSPECTS:
            yield from _look_again(*suspects.pop(0))
    for suspect in suspects:
        yield from _look_again(*suspect)


def _look_again(look: Look, found: set[Finding], when: float) -> list[Finding]:
    time.sleep(max(when - time.monotonic(), 0))
    return [finding for finding in look() if finding in found]
