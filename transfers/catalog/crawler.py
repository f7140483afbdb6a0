"""The crawler loop, which looks at each location's file as its owner, and fills in the size and checksum."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import partial

from django.db.models import Min, QuerySet
from django.utils import timezone

from sites.db.bulk import delete_rows, update_rows
from sites.db.chunks import CHUNK
from sites.logins.selection import home_login, places
from sites.loops.leases import PassContext, patience, soonest, until, wake
from sites.models import REMOVED, Login, Loop, Site
from sites.shells import call, library
from sites.storage.claims import claim
from transfers import backoff
from transfers.catalog import index, replicas
from transfers.catalog.models import Location, Scan, ScanStatus
from transfers.movers import detached, tape
from transfers.sources import Source, on_disk, stalls

FUNCTIONS = "\n".join([library("transfers.sources", "sources.sh"), library("transfers.catalog", "crawler.sh")])
FILES_PER_PASS = 200
# A pass reads files up to this size itself, for about this long. The others are left to a detached process.
SMALL_FILE = 16 * 10**6
READING_SECONDS = 5
# A missing file is looked for again after this long, then four times as long each time, for about two months.
FIRST_RETRY = timedelta(seconds=15)
MOST_TRIES = 10
# How often to see whether the owner has been given a login that reaches the file.
UNREACHABLE_RETRY = timedelta(minutes=10)

Columns = dict[str, object]


def run(ctx: PassContext) -> float | None:
    login = ctx.login
    scans = Scan.objects.filter(owner_id=login.user_id)
    if login.method == REMOVED or not scans.exists():
        return None
    unrouted, own = scans.filter(login=None, summing=False), scans.filter(login=login, summing=False)
    _release_stranded(ctx, scans)
    set_aside, summing = partial(_set_aside, ctx), scans.filter(login=login, summing=True)
    backoff.isolating(_due(unrouted, CHUNK), partial(_route, ctx), set_aside)
    backoff.isolating(_due(own, FILES_PER_PASS), partial(_look, ctx), set_aside)
    following = backoff.isolating(_due(summing, FILES_PER_PASS), partial(_follow_checksums, ctx, summing), set_aside)
    return soonest(*following, *(until(each.aggregate(next=Min("due_at"))["next"]) for each in (unrouted, own)))


def _set_aside(ctx: PassContext, scan: Scan, error: Exception) -> None:
    """Postpone a scan that raised an error. This avoids `_record`, which may be what failed."""
    note = backoff.report(ctx, ctx.login, f"the scan of {scan.location.path}", error)
    with ctx.write():
        index.lock()
        update_rows(Location, {scan.location_id: {"scan_note": note}})
        update_rows(Scan, {scan.id: _postponed(scan)})


def _postponed(scan: Scan) -> Columns:
    """Postpone a scan that learned nothing about its file. That never counts as the last try."""
    pause = min(FIRST_RETRY * 4**scan.tries, UNREACHABLE_RETRY)
    return {"tries": min(scan.tries + 1, 3), "due_at": timezone.now() + pause, "summing": False}


def _release_stranded(ctx: PassContext, scans: QuerySet[Scan]) -> None:
    """Free the scans whose login is gone, so that they get another."""
    removed = list(Login.objects.filter(user_id=ctx.login.user_id, method=REMOVED))
    for stranded in (scans.filter(login__in=removed), scans.filter(login=None, summing=True)):
        _record(ctx, {}, {scan: {"login_id": None, "summing": False} for scan in stranded[:CHUNK]})


def _due(scans: QuerySet[Scan], most: int) -> list[Scan]:
    return list(scans.filter(due_at__lte=timezone.now()).order_by("due_at").prefetch_related("location")[:most])


def _on_tape(path: str) -> bool:
    return path.startswith(f"{tape.TOP}/")


def _route(ctx: PassContext, scans: Sequence[Scan]) -> None:
    keys = {scan: (scan.location.site, _on_tape(scan.location.path)) for scan in scans}
    routes = {key: _login_for(ctx.login.user_id, *key) for key in set(keys.values())}
    facts: dict[Scan, Columns] = {}
    changes: dict[Scan, Columns | None] = {}
    for scan, key in keys.items():
        if isinstance(route := routes[key], Login):
            changes[scan] = {"login_id": route.id}
        else:
            facts[scan], changes[scan] = {"scan_note": route}, {"due_at": timezone.now() + UNREACHABLE_RETRY}
    _record(ctx, facts, changes)
    for login in {route for route in routes.values() if isinstance(route, Login)}:
        wake(Loop.CRAWLER, login.id)


def _login_for(owner_id: int, site_name: str, on_tape: bool) -> Login | str:
    """Return the login that sees such a file, or why there is none."""
    home = Site.find_home()
    if on_tape and not (home and (home.jget or home.jput)):
        return "There is no tape library"
    if (site := home if on_tape else Site.by_any_name().get(site_name, home)) is None:
        return f"No site is called {site_name}, and there is no home site"
    if place := places(owner_id).get(site.id):
        return place.login
    return (not (on_tape or site.is_remote) and home_login(owner_id, site)) or f"Its owner has no login at {site}"


def _look(ctx: PassContext, scans: Sequence[Scan]) -> None:
    paths = {scan.location.path for scan in scans}
    found = on_disk(ctx.login, {path for path in paths if not _on_tape(path)})
    found |= tape.stubs(ctx.login, {path for path in paths if _on_tape(path)})
    sources = {scan: found[scan.location.path] for scan in scans}
    unread = [scan for scan, source in sources.items() if not source.error and not _on_tape(scan.location.path)]
    calls = [call("hurried", scan.id, scan.location.path) for scan in unread if sources[scan].size <= SMALL_FILE]
    sums = _sums(ctx.login.shell().ask(f"PATIENCE={READING_SECONDS}\n{FUNCTIONS}", calls)) if calls else {}
    facts = {scan: _seen(source, scan.location) | (sums.get(scan.id) or {}) for scan, source in sources.items()}
    changes = {scan: _retry(scan) if source.error else None for scan, source in sources.items()}
    changes |= {scan: {"summing": True, "due_at": timezone.now()} for scan in unread if not sums.get(scan.id)}
    for scan in (each for each in scans if sources[each].frozen):
        facts[scan], changes[scan] = {"scan_note": stalls.reason(sources[scan].frozen)}, _postponed(scan)
    _record(ctx, facts, changes)
    ctx.progressed = True


def _seen(source: Source, location: Location) -> Columns:
    status = ScanStatus.MISSING if source.error else ScanStatus.OK
    facts = {"scan_status": str(status), "scan_note": source.error, "scanned_at": timezone.now()}
    # A missing file keeps its last known size and checksum.
    if source.error:
        return facts
    # A large file keeps its old checksum until it has been read, or it would seem to match its master.
    awaited = not _on_tape(location.path) and source.size == location.size
    return facts | {"size": source.size, "checksum": source.checksum or (location.checksum if awaited else "")}


def _retry(scan: Scan) -> Columns | None:
    if scan.tries >= MOST_TRIES:
        return None
    due_at = timezone.now() + FIRST_RETRY * 4**scan.tries
    return {"tries": scan.tries + 1, "due_at": due_at, "summing": False, "login_id": None}


def _follow_checksums(ctx: PassContext, summing: QuerySet[Scan], scans: Sequence[Scan]) -> float:
    """Follow the login's one detached process. Only its directory records it, so a lost one is just started again."""
    login = ctx.login
    script = detached.Script(login, f"{login.root}/.swif/crawler-{login.id}", "checksums cannot be taken")
    claim(login, login.root)
    running, replies = script.follow(0.2)
    sums = _sums(replies)
    done = {scan: sums[scan.id] for scan in summing.filter(id__in=list(sums)).prefetch_related("location")}
    left = [scan for scan in scans if scan not in done]
    # This comes before the results are recorded, so a pass that dies in between only reads the files again.
    if left and not running:
        script.restart([FUNCTIONS, *(call("checksum", scan.id, scan.location.path) for scan in left)])
    elif not running:
        script.forget()

    def record(some: Sequence[Scan]) -> None:
        facts = {scan: done[scan] or {"scan_note": "It changed or could not be read to its end"} for scan in some}
        _record(ctx, facts, {scan: None if done[scan] else _retry(scan) for scan in some})

    backoff.isolating(list(done), record, partial(_set_aside, ctx))
    return patience(left[0].due_at, 0.2, 20) if left else 0


def _sums(replies: Sequence[Sequence[str]]) -> dict[int, Columns]:
    """Return the checksum and size for each scan's id. Both are absent if the file could not be read."""
    return {int(id): {"checksum": f"md5:{md5}", "size": int(size)} if md5 else {} for _, id, md5, size, _ in replies}


def _record(ctx: PassContext, facts: Mapping[Scan, Columns], changes: Mapping[Scan, Columns | None]) -> None:
    """Store what the scans found. A scan whose change is None is finished, and is deleted."""
    if not changes:
        return
    with ctx.write():
        index.lock()
        # Meanwhile a location may have been removed, replaced or sent for a new scan.
        still = Scan.objects.filter(id__in=[scan.id for scan in changes])
        datasets = dict(still.values_list("id", "location__version__dataset_id"))
        update_rows(Location, {scan.location_id: found for scan, found in facts.items() if scan.id in datasets})
        update_rows(Scan, {scan.id: change for scan, change in changes.items() if change})
        delete_rows(Scan.objects.filter(id__in=[scan.id for scan, change in changes.items() if change is None]))
        replicas.compare(scan.location.version_id for scan in facts if scan.id in datasets)
        index.refresh(datasets[scan.id] for scan in facts if scan.id in datasets)
