"""Decides which files an output may replace outright, and records the others, which its mover moves aside."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace

from django.db.models import QuerySet

from sites import units
from sites.db.chunks import CHUNK, chunks
from sites.db.fields import digest
from transfers import names
from transfers.models import Transfer, path_of, spelled_alike
from transfers.movers import ANY_FILE, Displaced
from transfers.queue import Wanted
from workflows.models import Attempt, KeptFile
from workflows.state.states import Change


def with_replaceable(change: Change, attempts: Sequence[Attempt], files: Sequence[Wanted]) -> list[Wanted]:
    """Mark what each file may replace. Call this before the attempts' earlier transfers are forgotten."""
    if change.workflow.replace:
        return [replace(file, replaceable=ANY_FILE) for file in files]
    jobs = {each.id: each.job_id for each in attempts if each.number > 1 or each.reopened}
    if not (delivered := _last_delivered(set(jobs.values()))):
        return list(files)
    return [
        replace(file, replaceable=own)
        if not file.replaceable and (own := delivered.get((jobs.get(file.attempt_id), spelled_alike(file.remote))))
        else file
        for file in files
    ]


def _last_delivered(job_ids: set[int]) -> dict[tuple[int | None, str], str]:
    """Return the size and checksum by job id and path. A failed transfer passes on what it could have replaced."""
    jobs = dict(Attempt.objects.filter(job_id__in=job_ids).values_list("id", "job_id"))
    found: dict[tuple[int | None, str], str] = {}
    for ids in chunks(sorted(jobs)):
        rows = Transfer.objects.filter(attempt_id__in=ids, direction=Transfer.Direction.OUTPUT).order_by("attempt_id")
        fields = ("attempt_id", "remote", "escaped", "state", "size", "checksum", "carried", "replaceable")
        for attempt_id, remote, escaped, state, size, checksum, carried, replaceable in rows.values_list(*fields):
            key = jobs[attempt_id], spelled_alike(names.unescape(remote) if escaped else remote)
            if state == Transfer.State.DONE:
                # A file that already had the same content was not carried, and stays someone else's.
                found[key] = own if checksum and ((own := f"{size} {checksum}") == replaceable or carried) else ""
            elif replaceable not in ("", ANY_FILE):
                found[key] = replaceable
    return found


def record_kept_files(files: Mapping[Transfer, Sequence[Displaced]], login_id: int, **kwargs: object) -> None:
    """Store the files that a mover has moved aside. A mover task may report the same file twice."""
    attempts = Attempt.objects.filter(id__in={each.attempt_id for each in files})
    workflows, rows = dict(attempts.values_list("id", "workflow_id")), {}
    for transfer in (each for each in files if each.attempt_id in workflows):
        parent, name = posixpath.split(original := path_of(transfer.remote))
        for file in files[transfer]:
            path = posixpath.join(parent, file.place, name)
            key = digest(transfer.attempt_id, path, file.stamp)
            rows[key] = KeptFile(
                workflow_id=workflows[transfer.attempt_id],
                attempt_id=transfer.attempt_id,
                login_id=login_id,
                key=key,
                original=original,
                path=path,
                escaped=transfer.escaped,
                size=file.size,
                stamp=file.stamp,
            )
    KeptFile.objects.bulk_create(rows.values(), batch_size=100, ignore_conflicts=True)


def not_in_history(workflow_id: int) -> QuerySet[KeptFile]:
    return KeptFile.objects.filter(workflow_id=workflow_id, in_history=False)


def add_to_history(change: Change) -> bool:
    """Record a chunk of kept files in their jobs' histories. Return whether more may be left."""
    files = list(not_in_history(change.workflow.id).order_by("id")[:CHUNK])
    jobs = dict(Attempt.objects.filter(id__in={each.attempt_id for each in files}).values_list("id", "job_id"))
    for file in (each for each in files if each.attempt_id in jobs):
        reason = f"its output replaces {file.original}; that file ({units.rounded(file.size)}) is kept as {file.path}"
        change.record(reason, jobs[file.attempt_id], file.attempt_id)
    KeptFile.objects.filter(id__in=[each.id for each in files]).update(in_history=True)
    return len(files) == CHUNK
