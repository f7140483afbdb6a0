"""Reserves staged copies for inputs that have room, and finds each input's next step. Callers hold the owner's lock."""

from collections.abc import Collection, Sequence

from django.utils import timezone

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks
from sites.loops.leases import wake
from sites.models import Login, Loop, Storage
from transfers import queue, states
from transfers.models import Spooled, StagedCopy, Transfer, on_tape
from transfers.states import Values

State = Transfer.State


def admit(login: Login, storage: Storage, inputs: Sequence[Transfer]) -> bool:
    """Reserve and pin copies for these inputs, which make up whole attempts.

    Return False if some attempts must wait, because a copy that they need is just being removed.
    """
    copies = _copies(login, storage, {each.file_id for each in inputs})
    leaving = {file_id for file_id, copy in copies.items() if copy.state == StagedCopy.State.REMOVING}
    too_early = {each.attempt_id for each in inputs if each.file_id in leaving}
    inputs = [each for each in inputs if each.attempt_id not in too_early]
    for ids in chunks(copy.id for copy in copies.values()):
        StagedCopy.objects.filter(id__in=ids).update(used_at=timezone.now())
    new = {each.file_id for each in inputs} - copies.keys()
    place = {"login_id": login.id, "storage_id": storage.id, "root": storage.root_of(login)}
    insert_rows(StagedCopy, [place | {"file_id": file_id} for file_id in new])
    copies |= _copies(login, storage, new)
    queue.flag_for_reaping(
        (each.copy_id, login.id) for each in inputs if each.copy_id and each.copy_id != copies[each.file_id].id
    )
    admitted: Values = {"takes_room": True, "state": State.READY, "wait_reason": "", "retry_at": None}
    pins = {each.id: admitted | {"copy_id": copies[each.file_id].id} for each in inputs}
    states.move_each(State.NO_ROOM, pins)
    for ids in chunks(pins):
        if route_ready(login, ids):
            wake(Loop.TRANSFER, login.id)
    return not too_early


def route_ready(login: Login, ids: Collection[int]) -> list[Transfer]:
    """Return the ready inputs that need copying now. Move the others to done, waiting or tape."""
    rows = Transfer.objects.filter(id__in=ids).select_related("copy__file").order_by("id")
    inputs = [each for each in rows if each.state == State.READY]
    active = Transfer.objects.filter(state=State.ACTIVE, login=login)
    being_staged = dict(active.values_list("copy_id", "wait_reason"))
    taped = Spooled.objects.filter(login=login, file_id__in=[each.file_id for each in inputs if on_tape(each.remote)])
    spooled = dict(taped.values_list("file_id", "state"))
    changes: dict[int, Values] = {}
    wanted = {}
    for transfer in inputs:
        copy = transfer.copy
        assert copy is not None
        file = copy.file
        if copy.state == StagedCopy.State.PRESENT:
            changes[transfer.id] = {"state": State.DONE, "checksum": file.checksum, "finished_at": timezone.now()}
        elif copy.id in being_staged:
            changes[transfer.id] = {"state": State.WAITING, "wait_reason": being_staged[copy.id]}
        elif on_tape(file.uri) and spooled.get(file.id) != Spooled.State.PRESENT:
            changes[transfer.id] = {"state": State.TAPE, "wait_reason": ""}
            if file.id not in spooled:
                volume = "" if file.cached else file.volume
                wanted[file.id] = {"login_id": login.id, "file_id": file.id, "size": file.size, "volume": volume}
    states.move_each(State.READY, changes)
    insert_rows(Spooled, list(wanted.values()))
    if wanted:
        wake(Loop.STORAGE)
    return [each for each in inputs if each.id not in changes]


def _copies(login: Login, storage: Storage, file_ids: Collection[int | None]) -> dict[int | None, StagedCopy]:
    copies = StagedCopy.objects.filter(login=login, storage=storage)
    return {copy.file_id: copy for ids in chunks(file_ids) for copy in copies.filter(file_id__in=ids)}
