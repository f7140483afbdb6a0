"""Sets a failing transfer, mover task or spooled file aside for a while, so that the others go on."""

import errno
import logging
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import TypeVar

from django.db import InterfaceError, OperationalError
from django.db.models import Min, Q, QuerySet
from django.utils import timezone

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from sites.errors import SiteFault
from sites.loops import message_log
from sites.loops.leases import LeaseLost, PassContext, until
from sites.models import Login
from transfers import names, queue
from transfers.models import IDLE, MoverTask, Retried, Spooled, Transfer
from transfers.states import Values

log = logging.getLogger(__name__)

State = Transfer.State
T = TypeVar("T")
R = TypeVar("R")

# The longest back-off after trouble with a disk, and after an error in Swif itself.
LONGEST_PAUSE_SECONDS = 30
LONGEST_PAUSE_AFTER_ERROR_SECONDS = 300
SERVER_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE}


def due() -> Q:
    return Q(retry_at=None) | Q(retry_at__lte=timezone.now())


def next_retry(rows: QuerySet[Retried]) -> float | None:
    return until(rows.filter(retry_at__gt=timezone.now()).aggregate(next=Min("retry_at"))["next"])


def pause(row: Retried, longest: float = LONGEST_PAUSE_SECONDS) -> Values:
    """Return the values that set the row aside, for twice as long as last time."""
    seconds = min(2 ** min(row.setbacks + 1, 20), longest)
    return {"setbacks": row.setbacks + 1, "retry_at": timezone.now() + timedelta(seconds=seconds)}


def isolating(
    rows: Sequence[T], step: Callable[[Sequence[T]], R], set_aside: Callable[[T, Exception], None]
) -> list[R]:
    """Run a repeatable step, outside any transaction. After an error, halve the rows to set the failing one aside."""
    try:
        return [step(rows)] if rows else []
    except (SiteFault, LeaseLost, OperationalError, InterfaceError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno in SERVER_ERRNOS:
            raise
        if len(rows) == 1:
            set_aside(rows[0], error)
            return []
    half = len(rows) // 2
    return isolating(rows[:half], step, set_aside) + isolating(rows[half:], step, set_aside)


def report(ctx: PassContext, login: Login | None, subject: str, error: Exception) -> str:
    """Tell the operators of the error, and return the reason for the owner."""
    log.error("%s failed on %s", ctx.lease, subject, exc_info=error)
    cause = f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode().replace("\0", "")[:500]
    text = f"{names.readable(subject)} is set aside after an error in Swif, and will be tried again: {cause}"
    message_log.post(message_log.Level.ERROR, ctx.lease.loop, text, login=login)
    return text


def set_transfers_aside(ctx: PassContext, failed: Transfer | Sequence[Transfer], error: Exception) -> None:
    """Set aside transfers of one attempt. A single one later gets a task to itself, where it can harm no other."""
    transfers = [failed] if isinstance(failed, Transfer) else failed
    first, more = transfers[0], f" (and {len(transfers) - 1} more)" if transfers[1:] else ""
    reason = report(ctx, first.login, f"the {first}{more} of attempt {first.attempt_id}", error)
    values = pause(first, LONGEST_PAUSE_AFTER_ERROR_SECONDS) | {"wait_reason": reason, "alone": not more}
    with queue.writing(ctx, first.login.user_id):
        for ids in chunks(each.id for each in transfers):
            Transfer.objects.filter(id__in=ids, state__in=IDLE).update(**values)


def set_task_aside(ctx: PassContext, task: MoverTask, error: Exception) -> None:
    """Set a mover task aside. It keeps its files, because it may still be running."""
    files = [*task.transfers.filter(state=State.ACTIVE)[:1], *task.spooled.all()[:1]]
    subject = f"the {task.label} task {task}" + "".join(f" with the {each}" for each in files[:1])
    values = pause(task, LONGEST_PAUSE_AFTER_ERROR_SECONDS) | {"note": report(ctx, ctx.login, subject, error)}
    vars(task).update(values)
    with queue.writing(ctx):
        update_rows(MoverTask, {task.id: values})
        explain_spooled(task.spooled.filter(state=Spooled.State.READING), task.note)


def set_spooled_aside(ctx: PassContext, failed: Spooled | Sequence[Spooled], error: Exception) -> None:
    """Set aside spooled files of one login."""
    files = [failed] if isinstance(failed, Spooled) else failed
    first = files[0]
    name = first.file.uri if first.file else first.path or f"of transfer {first.transfer_id}"
    reason = report(ctx, first.login, f"the spooled file {name}", error)
    with queue.writing(ctx, first.login.user_id):
        update_rows(Spooled, {each.id: pause(each, LONGEST_PAUSE_AFTER_ERROR_SECONDS) for each in files})
        explain_spooled(files, reason)


def explain_spooled(files: Iterable[Spooled], reason: str) -> None:
    """Give a wait reason to the transfers that wait for these spooled files of one login."""
    for chunk in chunks(files):
        inputs = Q(state=State.TAPE, file_id__in=[each.file_id for each in chunk if each.file_id])
        outputs = Q(state=State.NO_ROOM, id__in=[each.transfer_id for each in chunk if each.transfer_id])
        waiting = Transfer.objects.filter(login_id=chunk[0].login_id, state__in=[State.TAPE, State.NO_ROOM])
        waiting.filter(inputs | outputs).exclude(wait_reason=reason).update(wait_reason=reason)
