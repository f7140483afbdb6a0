"""Computes the checksums of calls' inputs. Each version of a file is read once, a large one by a detached process."""

import base64
from collections.abc import Mapping

from django.utils import timezone

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.loops.leases import PassContext
from sites.models import Login
from sites.shells import call
from sites.storage.claims import claim
from transfers.movers import detached
from workflows.wdl.files import site_files
from workflows.wdl.models import Checksum
from workflows.wdl.values import TAPE, JsonDict

# One pass reads this much itself.
BYTES_PER_PASS = 200 * 10**6
SMALL_BYTES = 20 * 10**6
FILES_PER_TASK = 200


def of(ctx: PassContext, looks: Mapping[str, JsonDict]) -> dict[str, str]:
    """Return the checksums that are known by now, by path. The checksum is empty for a file that cannot be read."""
    login = ctx.login
    sums = {path: "" for path, look in looks.items() if "stamp" not in look}
    # What is on tape never changes.
    sums |= {path: look["stamp"] for path, look in looks.items() if path.startswith(TAPE) and "stamp" in look}
    paths = {digest(login.id, path, look["stamp"]): path for path, look in looks.items() if path not in sums}
    for keys in chunks(paths):
        sums |= {paths[key]: sha for key, sha in Checksum.objects.filter(key__in=keys).values_list("key", "sha256")}
    unread = {key: path for key, path in paths.items() if path not in sums}
    read = of_small(login, {path: looks[path] for path in unread.values()}, SMALL_BYTES)
    _store(ctx, {key: read[path] for key, path in unread.items() if path in read})
    if large := {key: path for key, path in unread.items() if path not in read}:
        _start(login, [call("checksum", key, path, looks[path]["stamp"]) for key, path in large.items()])
    return sums | read


def of_small(login: Login, looks: Mapping[str, JsonDict], most_bytes: int) -> dict[str, str]:
    """Read as many small files as one pass may. The checksum is empty for a file that has changed meanwhile."""
    small, budget = [], BYTES_PER_PASS
    for path, look in looks.items():
        if look["size"] <= min(most_bytes, budget):
            small.append(path)
            budget -= look["size"]
    replies = site_files.ask(login, [call("checksums", *chunk) for chunk in chunks(small, site_files.PATHS_PER_CALL)])
    listed = b"".join(base64.b64decode(text) for kind, text, *_ in replies if kind == "sums").decode()
    read, after = {line[66:]: line[:64] for line in listed.split("\0")[:-1]}, site_files.looks(replies)
    return {path: read.get(path, "") if after.get(path) == looks[path] else "" for path in small}


def follow(ctx: PassContext) -> bool:
    """Return whether the login's detached process still runs. Once it has ended, store its checksums."""
    running, found = _script(ctx.login).follow(0.2)
    if running:
        return True
    _store(ctx, {key: sha for _, key, sha, _ in found})
    _script(ctx.login).forget()
    return False


def _start(login: Login, calls: list[str]) -> None:
    """Start a detached process, unless the login has one."""
    claim(login, login.root)
    _script(login).start([site_files.FUNCTIONS, *calls[:FILES_PER_TASK]])


def _store(ctx: PassContext, sums: Mapping[str, str]) -> None:
    if sums:
        common = {"login_id": ctx.login.id, "made_at": timezone.now()}
        with ctx.write():
            insert_rows(Checksum, [{"key": key, "sha256": sha, **common} for key, sha in sums.items()])


def _script(login: Login) -> detached.Script:
    directory = f"{login.root}/.swif/checksums-{login.id}"
    return detached.Script(login, directory, "the inputs' checksums cannot be computed")
