"""Transfers, staged copies and quotas, of all workflows."""

from collections.abc import Iterator
from typing import TypeVar

from django.db.models import Exists, F, Model, OuterRef, QuerySet, Sum

from sites.db.chunks import id_chunks
from sites.models import Storage
from transfers.models import StagedCopy, Transfer
from workflows.audit.findings import Finding, Kind
from workflows.models import Attempt, Input
from workflows.models.choices import LIVE_ATTEMPT

State, Direction = Transfer.State, Transfer.Direction

M = TypeVar("M", bound=Model)


def check() -> Iterator[Finding]:
    if not (Transfer.objects.exists() or StagedCopy.objects.exists()):
        return
    attempt = Attempt.objects.filter(id=OuterRef("attempt_id"))
    counted = Transfer.objects.filter(takes_room=True)
    inputs = counted.filter(~Exists(attempt.filter(state__in=LIVE_ATTEMPT)), direction=Direction.INPUT)
    outputs = counted.filter(~Exists(attempt.filter(cleaned=False)), direction=Direction.OUTPUT)
    staging = Exists(Transfer.objects.filter(state=State.ACTIVE, copy=OuterRef("copy")))
    for kind, transfers, text in [
        (Kind.WRONG_COUNT, inputs, "counts against the quota, though the attempt has ended"),
        (Kind.WRONG_COUNT, outputs, "counts against the quota, though the attempt's directory is gone"),
        (Kind.STUCK, Transfer.objects.filter(state=State.ACTIVE, task=None), "is being moved by no task"),
        (Kind.STUCK, Transfer.objects.filter(~staging, state=State.WAITING), "waits for a copy that nobody is staging"),
    ]:
        yield from (Finding(kind, f"the {each} of attempt {each.attempt_id} {text}") for each in _each(transfers))
    linked = Exists(Transfer.objects.filter(copy=OuterRef("id")))
    needed = Exists(Input.objects.filter(source_key=OuterRef("file__source_key"), needed=True))
    for copy in _each(StagedCopy.objects.filter(~linked, ~needed, maybe_unused=False)):
        yield Finding(Kind.ORPHAN_FILE, f"{copy.login}: no job needs {copy.path}, and it is not going to be removed")
    yield from _of_quotas()


def _of_quotas() -> Iterator[Finding]:
    """Outputs may take a storage over its quota. Inputs do only if the quota is lowered."""
    storages = Storage.objects.exclude(quota=None).annotate(staged=Sum("copies__file__size"))
    for each in storages.filter(staged__gt=F("quota")):
        yield Finding(Kind.OVER_QUOTA, f"storage {each} has {each.staged} bytes of inputs, and a quota of {each.quota}")


def _each(rows: QuerySet[M]) -> Iterator[M]:
    for ids in id_chunks(rows):
        yield from rows.filter(id__in=ids)
