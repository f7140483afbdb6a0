"""Checks delivered files against their transfers, and looks for what broken copies have left beside them."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial

from django.db.models import Exists, F, Max, OuterRef, Q
from django.utils import timezone

from sites.db.chunks import id_chunks
from sites.logins.selection import home_of
from sites.models import Login
from transfers import sources
from transfers.loops.transfer import partial_file
from transfers.models import UNSETTLED, Transfer, on_tape, path_of
from transfers.names import readable
from transfers.sources import Source
from transfers.staging import versions
from workflows.audit.findings import Check, Finding, Kind, present
from workflows.models import Attempt, JobState

State = Transfer.State


def checks(login: Login, since: datetime, checksums: bool) -> Iterator[Check]:
    recent = Q(finished_at__gte=since) | Q(finished_at=None, queued_at__gte=since)
    outputs = Transfer.objects.filter(recent, login=login, direction=Transfer.Direction.OUTPUT)
    for state in (State.DONE, State.FAILED, State.CANCELLED):
        for ids in id_chunks(outputs.filter(state=state)):
            yield partial(_check_partials, login, ids)
            if state == State.DONE:
                yield partial(_check_files, login, ids, checksums)


def _check_partials(login: Login, ids: Sequence[int]) -> Iterator[Finding]:
    parts = {partial_file(row): row for row in Transfer.objects.filter(id__in=ids) if not on_tape(row.remote)}
    for path in present(home_of(login), parts) if parts else ():
        text = f"{readable(path)} is what a broken copy has left of {path_of(parts[path].remote)}"
        yield Finding(Kind.PARTIAL_OUTPUT, text)


def _check_files(login: Login, ids: Sequence[int], checksums: bool) -> Iterator[Finding]:
    """Check the outputs of done jobs' latest attempts. What a rollback has disowned may be removed or replaced."""
    done = Attempt.objects.filter(job__latest_attempt_id=F("id"), job__state=JobState.DONE, job__superseded=False)
    current = Transfer.objects.filter(Exists(done.filter(id=OuterRef("attempt_id"))), id__in=ids)
    delivered = [each for each in current if not _may_have_expired(login, each)]
    found = versions.look(login, {each.exact_remote for each in delivered})
    sums = _checksums(login, found) if checksums else {}
    wrong = {}
    for transfer in delivered:
        file = found[transfer.exact_remote]
        checksum = sums.get(transfer.exact_remote) or file.checksum
        if file.error:
            yield _finding(Kind.LOST_OUTPUT, transfer, "is gone" if file.absent else f"cannot be read: {file.error}")
        elif file.size != transfer.size:
            wrong[transfer] = f"has {file.size} bytes, not {transfer.size}"
        elif checksum.startswith("md5:") and transfer.checksum.startswith("md5:") and checksum != transfer.checksum:
            wrong[transfer] = f"has the checksum {checksum}, not {transfer.checksum}"
    replaced = _replaced(list(wrong))
    yield from (_finding(Kind.PARTIAL_OUTPUT, row, text) for row, text in wrong.items() if row.id not in replaced)


def _finding(kind: Kind, transfer: Transfer, text: str) -> Finding:
    origin = f"delivered by attempt {transfer.attempt_id} at {transfer.finished_at:%Y-%m-%d %H:%M} UTC"
    return Finding(kind, f"{transfer.remote.removeprefix('file:')}, {origin}, {text}")


def _may_have_expired(login: Login, transfer: Transfer) -> bool:
    """Return whether retention may have removed this output of a WDL call from the store."""
    age = timezone.now() - (transfer.finished_at or transfer.queued_at)
    if age < timedelta(days=1) or not (days := (home := home_of(login)).site.results_days):
        return False
    return age > timedelta(days=days) and path_of(transfer.remote).startswith(f"{home.results}/")


def _checksums(login: Login, found: dict[str, Source]) -> dict[str, str]:
    files = {path_of(uri): file.size for uri, file in found.items() if not (on_tape(uri) or file.error)}
    return {f"file:{path}": checksum for path, checksum in sources.checksums(home_of(login), files).items()}


def _replaced(transfers: Sequence[Transfer]) -> set[int]:
    """Return the ids of the transfers whose files another attempt has replaced, or is about to."""
    if not transfers:
        return set()
    same = Transfer.objects.filter(direction=Transfer.Direction.OUTPUT, remote__in=[each.remote for each in transfers])
    coming = set(same.filter(state__in=UNSETTLED).values_list("remote", flat=True))
    done = same.filter(state=State.DONE, finished_at__gte=min(each.queued_at for each in transfers))
    # Of two copies that were under way together, either may have come last.
    done = done.exclude(id__in=[each.id for each in transfers])
    others = dict(done.values_list("remote").annotate(Max("finished_at")))
    last_wrong = {each.remote: each.id for each in sorted(transfers, key=lambda each: each.id)}
    return {
        each.id
        for each in transfers
        if each.remote in coming
        or each.id != last_wrong[each.remote]
        or (each.remote in others and others[each.remote] > each.queued_at)
    }
