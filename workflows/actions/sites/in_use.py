"""What the actions on logins and on storage share."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet

from sites.loops.leases import Key, retry, wake_each
from sites.models import Lease, Login, Loop, Site, Storage
from sites.pools.models import Pilot
from transfers.models import UNSETTLED, MoverTask, Transfer
from workflows.errors import Invalid
from workflows.models import Attempt, AttemptState, JobCount, Workflow
from workflows.models.choices import LIVE_ATTEMPT, UNFINISHED
from workflows.state import wakeups

# What users know a field as, where that is not its name.
LABELS = {"unix_name": "Unix name", "globus_collection": "Globus collection", "globus_path": "Globus path"}


@contextmanager
def refusing(labels: Mapping[str, str] = LABELS) -> Iterator[None]:
    """Turns a model's complaint into one line."""
    try:
        yield
    except ValidationError as error:
        key, messages = next(iter(error.message_dict.items()))
        raise Invalid(f"{labels.get(key, key.replace('_', ' '))}: {messages[0]}") from error


def live_work(place: Login | Storage) -> str:
    """What still needs it, in words that say how to end that. Empty if nothing does."""
    is_login = isinstance(place, Login)
    here = Q(login=place) if is_login else Q(storage=place)
    # Each of these has an index, which their union would not use.
    for conditions, remedy in [
        (Q(state__in=LIVE_ATTEMPT), "has live attempts there; wait for them, or cancel them"),
        (Q(state=AttemptState.PROBLEM, resolution=""), "has problems there; retry or abandon those jobs"),
        (Q(may_be_running=True), "may still have batch jobs there; wait, or retry or abandon them with -force"),
    ]:
        for owner, name in Attempt.objects.filter(here, conditions).values_list(
            "workflow__owner__username", "workflow__name"
        )[:1]:
            return f"{owner}'s workflow {name} {remedy}"
    tasks = MoverTask.objects.filter(here | Q(home=place) if is_login else here)
    if tasks.exists() or Transfer.objects.filter(here, state__in=UNSETTLED).exists():
        return "files are still being moved"
    if is_login and Pilot.objects.filter(here | Q(slurm_login=place), followed=True).exists():
        return "a pool still rents nodes for it; they are returned when idle, or when an admin pauses the pool"
    return ""


def asked_for(workflows: QuerySet[Workflow], site: Site) -> str:
    """The same, for these workflows, which name it: without it, their jobs would quietly go elsewhere."""
    unfinished = JobCount.objects.filter(workflow__in=workflows.filter(deleted=False), progress__in=UNFINISHED)
    for name in unfinished.filter(site=site).values_list("workflow__name", flat=True)[:1]:
        return f"the workflow {name} names it, and has unfinished jobs"
    return ""


def try_again(user_ids: Iterable[int], held: QuerySet[Login]) -> None:
    """Something has changed for these users, and may have cured what their work waits for, or what holds `held`.

    Call it once the change is committed: a pass locks its lease first, and only then a login or a storage.
    """
    user_ids = list(user_ids)
    held_ids = list(held.values_list("id", flat=True))
    troubled = list(Lease.objects.filter(login_id__in=held_ids).exclude(block_reason="").values_list(*Key._fields))
    Lease.objects.filter(login_id__in=held_ids).update(block_reason="", faults=0)
    Login.objects.filter(id__in=held_ids).update(blocked_since=None)
    # Work at their other sites may wait for this one, if their files are here.
    retry(Lease.objects.filter(user_id__in=user_ids, login__isnull=False))
    wake_each([*(Key(*row) for row in troubled), Key(Loop.STORAGE)])
    wakeups.places_changed(user_ids)
