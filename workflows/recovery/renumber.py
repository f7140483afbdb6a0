"""Keeps ids that were given out before the counters were advanced from colliding with files at a site.

Such files are a lost database's after a restore, and another installation's after a take-over.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime

from django.db.models import Exists, F, OuterRef, Q

from sites.db.bulk import delete_rows
from sites.db.chunks import chunks, id_chunks
from sites.models import Installation, Login, Loop
from sites.shells import call
from transfers import queue
from transfers.models import IDLE, CatalogFile, StagedCopy, Transfer
from workflows.models import Attempt, Event, Job
from workflows.recovery.detection import SOURCE
from workflows.state.states import Change, changing
from workflows.workdir import ask

# Opens a transaction in which the caller still has the right to write.
Write = Callable[[], AbstractContextManager[None]]


@contextmanager
def writing(write: Write, workflow_id: int) -> Iterator[Change]:
    with write(), changing(workflow_id, SOURCE) as change:
        yield change


def attempts(login: Login, since: datetime, write: Write) -> None:
    """Give new ids to the attempts that were created since then, and have nothing at a site yet."""
    made = {"created_at__gte": since, "created_at__lt": Installation.get().ids_skipped_at}
    unplaced = Attempt.objects.filter(login=login, directory="", cleanup_due=False, cleaned=False, **made)
    for workflow_id in set(unplaced.values_list("workflow_id", flat=True).distinct()):
        for ids in id_chunks(unplaced.filter(workflow_id=workflow_id)):
            with writing(write, workflow_id) as change:
                queue.lock(login.user_id)
                for attempt in unplaced.filter(id__in=ids, job__latest_attempt_id=F("id")):
                    give_id(attempt, None)
                change.wake(Loop.DISPATCH, login.id)


def give_id(attempt: Attempt, new: int | None) -> None:
    """Give the `new` id, or the next free one, to a job's latest attempt, which must have no directory.

    The workflow and its owner's transfers must be locked.
    """
    old = attempt.id
    delete_rows(Attempt.objects.filter(id=old))
    attempt.pk = new
    attempt.save(force_insert=True)
    Job.objects.filter(id=attempt.job_id).update(latest_attempt_id=attempt.id)
    Event.objects.filter(job_id=attempt.job_id, attempt_id=old).update(attempt_id=attempt.id)
    Transfer.objects.filter(attempt_id=old).update(attempt_id=attempt.id)


def inputs(login: Login, root: str, write: Write) -> list[str]:
    """Keep anything from being staged over the copies that the database does not know, and return their paths."""
    [names] = ask(login.shell(), [call("news", f"{root}/input")])
    numbers = {name: int(found[1]) for name in names if (found := re.fullmatch(r"([0-9]{1,18})(\.part)?", name))}
    under_way = Exists(Transfer.objects.filter(copy=OuterRef("id"), state=Transfer.State.ACTIVE))
    staged, unknown = StagedCopy.objects.filter(~Q(state=StagedCopy.State.ABSENT) | under_way, root=root), set()
    for ids in chunks(set(numbers.values())):
        with write():
            queue.lock(login.user_id)
            taken = set(ids) - set(staged.filter(file_id__in=ids).values_list("file_id", flat=True))
            CatalogFile.objects.filter(id__in=taken, owner_id=login.user_id).update(identity=None)
            copies = StagedCopy.objects.filter(root=root, file_id__in=taken, login__user_id=login.user_id)
            transfers = Transfer.objects.filter(login__user_id=login.user_id, file_id__in=taken)
            idle = list(transfers.filter(state__in=IDLE, cancel_requested=False))
            queue.flag_spooled(idle)
            copy_ids = list(copies.values_list("id", flat=True))
            Transfer.objects.filter(copy_id__in=copy_ids).update(copy=None, takes_room=False)
            copies.delete()
            queue.restage(login.user_id, {each.attempt_id for each in idle})
        unknown |= taken
    return [f"{root}/input/{name}" for name, number in numbers.items() if number in unknown]
