"""The checksums of calls' inputs. Each version of a file is read once, and a large one by a detached task."""

import base64
from collections.abc import Mapping
from typing import Any

from django.utils import timezone

from sites.claims import claim
from sites.database import chunks, digest, insert_rows
from sites.errors import SiteFault
from sites.leases import Turn
from sites.models import Login
from sites.shells import PRELUDE, call
from transfers.movers import detached
from workflows.wdl import files
from workflows.wdl.models import Checksum
from workflows.wdl.values import TAPE

# One pass reads this much itself.
BYTES_PER_PASS = 200 * 10**6
SMALL_BYTES = 20 * 10**6
FILES_PER_TASK = 200


def of(turn: Turn, looks: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """By path, for those that are known by now. The sum is empty for a file that cannot be read."""
    login = turn.login
    sums = {path: "" for path, look in looks.items() if "stamp" not in look}
    # What is on tape never changes.
    sums |= {path: look["stamp"] for path, look in looks.items() if path.startswith(TAPE) and "stamp" in look}
    paths = {digest(login.id, path, look["stamp"]): path for path, look in looks.items() if path not in sums}
    for keys in chunks(paths):
        sums |= {paths[key]: sha for key, sha in Checksum.objects.filter(key__in=keys).values_list("key", "sha256")}
    small, large, room = {}, {}, BYTES_PER_PASS
    for key, path in ((key, path) for key, path in paths.items() if path not in sums):
        if (size := looks[path]["size"]) <= min(SMALL_BYTES, room):
            small[key], room = path, room - size
        else:
            large[key] = path
    replies = files.ask(login, [call("checksums", *chunk) for chunk in chunks(small.values(), files.PATHS_PER_CALL)])
    listed = b"".join(base64.b64decode(text) for kind, text, *_ in replies if kind == "sums").decode()
    read, after = {line[66:]: line[:64] for line in listed.split("\0")[:-1]}, files.looks(replies)
    new = {key: read.get(path, "") if after.get(path) == looks[path] else "" for key, path in small.items()}
    _store(turn, new)
    if large:
        _start(login, [call("checksum", key, path, looks[path]["stamp"]) for key, path in large.items()])
    return sums | {small[key]: sha for key, sha in new.items()}


def follow(turn: Turn) -> bool:
    """Returns whether the login's task is still at work. Once it is not, what it found is known."""
    (_, _, running), *found = _ask(turn.login, call("follow", _directory(turn.login), 0.2))
    if running == "yes":
        return True
    _store(turn, {key: sha for _, key, sha, _ in found})
    _ask(turn.login, call("forget", _directory(turn.login)))
    return False


def _start(login: Login, calls: list[str]) -> None:
    """Unless there is a task already."""
    claim(login, login.root)
    directory, script = _directory(login), "\n".join([PRELUDE, files.FUNCTIONS, *calls[:FILES_PER_TASK]])
    for (error,) in _ask(login, f"{call('test', '-e', f'{directory}/results')} || {call('start', directory, script)}"):
        raise SiteFault(f"the inputs' checksums cannot be computed: {error}")


def _store(turn: Turn, sums: Mapping[str, str]) -> None:
    if sums:
        common = {"login_id": turn.login.id, "made_at": timezone.now()}
        with turn.write():
            insert_rows(Checksum, [{"key": key, "sha256": sha, **common} for key, sha in sums.items()])


def _directory(login: Login) -> str:
    return f"{login.root}/.swif/checksums-{login.id}"


def _ask(login: Login, line: str) -> list[list[str]]:
    return login.shell().ask(detached.functions(), [line])
