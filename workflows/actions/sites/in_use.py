"""What the actions on sites, logins and storage share: finding work that still needs one, and unblocking work."""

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

# The labels that users see for fields, where those differ from the fields' names.
LABELS = {"unix_name": "Unix name", "globus_collection": "Globus collection", "globus_path": "Globus path"}


@contextmanager
def as_invalid(labels: Mapping[str, str] = LABELS) -> Iterator[None]:
    """Turn a model's ValidationError into Invalid, with a message of one line."""
    try:
        yield
    except ValidationError as error:
        key, messages = next(iter(error.message_dict.items()))
        raise Invalid(f"{labels.get(key, key.replace('_', ' '))}: {messages[0]}") from error


def live_work(place: Login | Storage) -> str:
    """Describe the work that still needs the login or storage, and how to end it. Return "" if there is none."""
    is_login = isinstance(place, Login)
    here = Q(login=place) if is_login else Q(storage=place)
    # Each condition has an index, which a single query for all three would not use.
    for conditions, remedy in [
        (Q(state__in=LIVE_ATTEMPT), "has live attempts there; wait for them, or cancel them"),
        (Q(state=AttemptState.PROBLEM, resolution=""), "has problems there; retry or abandon those jobs"),
        (Q(may_be_running=True), "may still have batch jobs there; wait, or retry or abandon them with -force"),
    ]:
        if workflow := first_workflow(Attempt.objects.filter(here, conditions)):
            return f"{workflow} {remedy}"
    tasks = MoverTask.objects.filter(here | Q(home=place) if is_login else here)
    if tasks.exists() or Transfer.objects.filter(here, state__in=UNSETTLED).exists():
        return "files are still being moved"
    if is_login and Pilot.objects.filter(here | Q(slurm_login=place), followed=True).exists():
        return "a pool still rents nodes for it; they are returned when idle, or when an admin pauses the pool"
    return ""


def first_workflow(attempts: QuerySet[Attempt]) -> str:
    rows = attempts.values_list("workflow__owner__username", "workflow__name")[:1]
    return "".join(f"{owner}'s workflow {name}" for owner, name in rows)


def asked_for(workflows: QuerySet[Workflow], site: Site) -> str:
    """Describe a workflow that names a login or storage, and whose unfinished jobs would silently go elsewhere."""
    unfinished = JobCount.objects.filter(workflow__in=workflows.filter(deleted=False), progress__in=UNFINISHED)
    for name in unfinished.filter(site=site).values_list("workflow__name", flat=True)[:1]:
        return f"the workflow {name} names it, and has unfinished jobs"
    return ""


def retry_work(user_ids: Iterable[int], blocked: QuerySet[Login]) -> None:
    """Retry these users' waiting work and unblock the `blocked` logins, since a change may have cured them.

    Call this after the change has committed: a pass locks its lease first, and only then a login or a storage.
    """
    user_ids = list(user_ids)
    blocked_ids = list(blocked.values_list("id", flat=True))
    troubled = list(Lease.objects.filter(login_id__in=blocked_ids).exclude(block_reason="").values_list(*Key._fields))
    Lease.objects.filter(login_id__in=blocked_ids).update(block_reason="", faults=0)
    Login.objects.filter(id__in=blocked_ids).update(blocked_since=None)
    # Work at the users' other sites may be waiting too, if its files are at this one.
    retry(Lease.objects.filter(user_id__in=user_ids, login__isnull=False))
    wake_each([*(Key(*row) for row in troubled), Key(Loop.STORAGE)])
    wakeups.places_changed(user_ids)
