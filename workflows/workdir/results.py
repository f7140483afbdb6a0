"""Reads and stores `.swif/results`, which an attempt writes for its workflow's plug-in."""

import zlib
from collections.abc import Collection, Mapping, Sequence

from sites.db.bulk import delete_rows
from sites.models import Login
from sites.shells import call
from workflows.errors import Invalid
from workflows.models import Attempt, Problem, Results
from workflows.models.choices import RESULTS_REFUSED
from workflows.workdir import ask

MAX_BYTES = 32 * 10**6
# The compressed results must fit in one statement on a MariaDB with default settings.
MAX_STORED_BYTES = 7 * 10**6


def read(login: Login, attempts: Sequence[Attempt]) -> dict[int, str]:
    """Read as many attempts' results as fit in one reply. One extra byte lets `pack` see that a file is too long."""
    calls = [call("results", attempt.id, attempt.directory, MAX_BYTES + 1) for attempt in attempts]
    return {int(attempt_id): text for attempt_id, text in ask(login.shell(), calls)}


def pack(text: str) -> bytes:
    if not (content := text.encode()):
        return b""
    if len(content) > MAX_BYTES or len(packed := zlib.compress(content, 1)) > MAX_STORED_BYTES:
        raise Invalid(f"they are too large; the limit is {MAX_BYTES // 10**6} MB, and less if they pack badly")
    return packed


def refusal(error: Invalid) -> tuple[str, str]:
    return Problem.SWIF_OUTPUT_FAIL.value, f"{RESULTS_REFUSED}: {error}"


def keep(packed: Mapping[int, bytes]) -> None:
    """Store the results until they are in the ledger. Empty results only delete what was stored before."""
    if packed:
        delete_rows(Results.objects.filter(attempt_id__in=list(packed)))
    for attempt_id, content in packed.items():
        if content:
            Results.objects.create(attempt_id=attempt_id, packed=content)


def kept(attempt_ids: Collection[int]) -> list[int]:
    return sorted(Results.objects.filter(attempt_id__in=attempt_ids).values_list("attempt_id", flat=True))


def take(attempt_id: int) -> str:
    return zlib.decompress(Results.objects.get(attempt_id=attempt_id).packed).decode()


def forget(attempt_ids: Collection[int]) -> None:
    delete_rows(Results.objects.filter(attempt_id__in=attempt_ids))
