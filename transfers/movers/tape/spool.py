"""Where files lie in the spool, the directory at home through which they pass on their way to and from tape."""

import posixpath
from collections.abc import Iterable, Sequence

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from sites.logins.selection import home_of, tape_login_of
from sites.models import Login, Site
from sites.shells import call
from sites.storage.claims import claim
from transfers.models import TAPE_WRITE, MoverTask, Spooled, Transfer, on_tape, path_of
from transfers.movers import Move


def claim_directory(login: Login) -> str:
    home = tape_login_of(login) or home_of(login)
    claim(home, home.spool)
    return home.spool


def why_too_large(transfer: Transfer, size: int, home: Site | None) -> str:
    if on_tape(transfer.remote) and home and home.spool_quota and size > home.spool_quota:
        return f"{transfer.remote}: its {size} bytes exceed the tape spool's quota of {home.spool_quota} bytes"
    return ""


def assign_paths(outputs: Iterable[Transfer], spool: str) -> None:
    """Give each output that goes to tape a directory of its own, since jput names a stub after the file."""
    if names := {each.id: posixpath.basename(each.remote) for each in outputs if on_tape(each.remote)}:
        new = Spooled.objects.filter(transfer_id__in=list(names), path="").values_list("id", "transfer_id")
        update_rows(Spooled, {id: {"path": f"{spool}/{id}/{names[transfer_id or 0]}"} for id, transfer_id in new})


def input_paths(login_id: int, inputs: Iterable[Transfer]) -> dict[int | None, str]:
    """Return where the inputs that come from tape lie, by catalog number."""
    spooled = Spooled.objects.filter(login_id=login_id).values_list("file_id", "path")
    file_ids = [each.file_id for each in inputs if on_tape(each.remote)]
    return dict(row for ids in chunks(file_ids) for row in spooled.filter(file_id__in=ids))


def moves_of(task: MoverTask) -> list[Move]:
    """Return a tape task's unfinished moves. A write has its transfer's id, and a read its spooled file's."""
    if task.kind == TAPE_WRITE:
        outputs = Transfer.objects.filter(task=task, state=Transfer.State.ACTIVE).select_related("spooled")
        return [
            Move(t.id, t.spooled.path, path_of(t.exact_remote), "", t.size, "", t.checksum, t.cancel_requested)
            for t in outputs.order_by("id")
        ]
    reading = Spooled.objects.filter(task=task, state=Spooled.State.READING).order_by("file__data_key", "id")
    rows = reading.values_list("id", "file__uri", "path", "size", "file__checksum")
    return [Move(id, path_of(uri), path, f"{path}.part", size, "", checksum) for id, uri, path, size, checksum in rows]


def remove(home: Login, files: Sequence[Spooled]) -> None:
    paths = [each.path if each.file_id else posixpath.dirname(each.path) for each in files if each.path]
    home.shell().ask("", [call("rm", "-rf", "--one-file-system", "--", *chunk) for chunk in chunks(paths, 100)])
