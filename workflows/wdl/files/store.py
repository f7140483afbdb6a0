"""Manages the user's store, where STORE/calls/WORKFLOW/CALL/ATTEMPT holds a call's outputs until they expire."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from sites.db.bulk import delete_chunk
from sites.db.chunks import CHUNK
from sites.loops.leases import PassContext
from sites.models import slug
from sites.storage.claims import claim, foreign
from workflows.models import Attempt
from workflows.wdl.files import site_files
from workflows.wdl.models import Call, Checksum, Result, Run
from workflows.workdir import cleanup

CHECKSUMS_KEPT = timedelta(days=90)
REMOVALS_PER_PASS = 100


def directory_of(run: Run, attempt: Attempt) -> str:
    return f"{run.store}/calls/{slug(attempt.workflow.name)}/{slug(attempt.job.name)}/{attempt.id}"


def claim_for(run: Run) -> None:
    """Claim the run's store. If another installation owns it and the site has a new store, move the run there."""
    login, in_root = run.login, run.login.expand("/results/{user}")
    if run.store != login.results and foreign(login, {run.store, run.store.removesuffix(in_root)}):
        run.store = login.results
        Run.objects.filter(id=run.id).update(store=run.store)
    claim(login, run.store)


def write(run: Run, texts: Mapping[str, str], directories: Iterable[str] = ()) -> None:
    if (directories := list(directories)) or texts:
        claim_for(run)
        site_files.write(run.login, texts, directories)


def clean(ctx: PassContext) -> float | None:
    login, now = ctx.login, timezone.now()
    more = False
    if (old := Checksum.objects.filter(login=login, made_at__lt=now - CHECKSUMS_KEPT)).exists():
        with ctx.write():
            more = delete_chunk(old)
    if not login.site.results_days:
        return 0 if more else None
    since = now - timedelta(days=login.site.results_days)
    aged = Result.objects.filter(login=login, kept=False, used_at__lt=since)
    if not (ids := list(aged.values_list("id", flat=True)[:CHUNK])):
        return 0 if more else None
    recent = Q(run__finished_at=None) | Q(run__finished_at__gte=since)
    in_use = Exists(Call.objects.filter(recent, result=OuterRef("id")).exclude(state=Call.State.RETIRED))
    with ctx.write():
        aged.filter(in_use, id__in=ids).update(used_at=now)
        expired = list(aged.filter(id__in=ids).defer("outputs")[:REMOVALS_PER_PASS])
        # Without their keys, no call can come to use these results.
        Result.objects.filter(id__in=[each.id for each in expired]).update(key="")
    others = foreign(login, {each.store for each in expired})
    failed = cleanup.remove_below(login, [(each.store, each.directory) for each in expired if each.store not in others])
    with ctx.write():
        Result.objects.filter(id__in=[each.id for each in expired if each.directory in failed]).update(used_at=now)
        Result.objects.filter(id__in=[each.id for each in expired if each.directory not in failed]).delete()
    return 0
