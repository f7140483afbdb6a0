"""Create, run, configure, share, pause, cancel and delete workflows."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta

from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.core.exceptions import PermissionDenied
from django.db import IntegrityError, transaction
from django.db.models import Q
from django.utils import timezone

from sites.db import sqlite_write_lock
from sites.db.chunks import all_ids, chunks
from sites.logins import sudo
from sites.loops import leases
from sites.models import DEFAULT, Lease, Loop, Site
from sites.users import User
from transfers import queue
from workflows import plugins
from workflows.actions import rules
from workflows.actions.sites import logins, storages
from workflows.errors import NameTaken, NotFound
from workflows.formats import values
from workflows.formats.swif_json import WorkflowSpec
from workflows.models import Job, JobState, Progress, Resolution, Summary, Workflow
from workflows.models.choices import STOPPABLE
from workflows.models.workflow import DEFAULT_MAX_CONCURRENT, MAX_PRIORITY
from workflows.permissions import Right, may, require
from workflows.state import summaries
from workflows.state.states import Change, changing

# Scripts and files name SWIF2's default site. If no site has that name, it stands for our default site.
SWIF2_DEFAULT_SITE = "jlab/enp"


def find_site(name: str) -> Site:
    if site := Site.objects.filter(**({"name": name} if name else {"default": True})).first():
        return site
    if name == SWIF2_DEFAULT_SITE:
        return find_site("")
    known = ", ".join(Site.objects.values_list("name", flat=True)) or "none"
    raise NotFound(f"{f'unknown site {name}' if name else 'no site is the default'}; there are: {known}")


def find_account(user: User, name: str | None) -> User:
    """Return the account of that name, or the user's own if the name is empty."""
    if not name:
        return user
    if (account := get_user_model().objects.filter(username=name).first()) is None:
        raise NotFound(f"unknown user {name}")
    return account


def mark_used(workflow: Workflow) -> None:
    """Record a use, which keeps the workflow out of the archive or brings it back."""
    now = timezone.now()
    if workflow.archived or now - workflow.used_at > timedelta(hours=1):
        with changing(workflow.id, "loop:analysis") as change:
            Workflow.objects.filter(id=workflow.id).update(archived=False, used_at=now)
            if change.workflow.archived:
                change.record("used, so no longer archived")
                change.wake(Loop.ANALYSIS)
        workflow.archived, workflow.used_at = False, now


def use(user: User, workflow: Workflow, right: Right) -> None:
    require(user, right, workflow)
    mark_used(workflow)


def check_name(name: str) -> None:
    with values.prefixed("workflow name"):
        values.name(name)


def require_free_name(owner: User, name: str) -> None:
    if Workflow.objects.listed().filter(owner=owner, name=name).exists():
        raise _name_taken(name)


def create(user: User, owner: User, spec: WorkflowSpec, *, listed: bool = True) -> Workflow:
    require(user, Right.CREATE, owner)
    check_name(spec.name)
    site = find_site(spec.site)
    sudo.apply_rule(user=owner)
    _check_login(owner, site, spec.login)
    _check_storage(owner, site, spec.storage)
    with claiming_name(spec.name):
        workflow = Workflow.objects.create(
            owner=owner,
            name=spec.name,
            site=site,
            listed=listed or None,
            max_concurrent=DEFAULT_MAX_CONCURRENT if spec.max_concurrent is None else spec.max_concurrent,
            max_problems=spec.max_problems,
            job_limit=spec.job_limit,
            phase_limit=spec.phase_limit,
            bundle_secs=spec.bundle_secs,
            login=spec.login,
            storage=spec.storage,
            replace=spec.replace,
        )
        Summary.objects.create(workflow=workflow)
        with changing(workflow.id, user.username) as change:
            change.record("created")
            # The analysis loop looks after the workflow from now on, until it is archived.
            change.wake(Loop.ANALYSIS)
            for fields in spec.rules:
                rules.store(change, fields)
    return workflow


def _check_login(owner: User, site: Site, name: str) -> None:
    """Refuse a name that no login of the owner's has. It may be meant for any site that the jobs go to."""
    owned = logins.existing().filter(user=owner)
    if name not in ("", DEFAULT) and not owned.filter(name=name).exists():
        known = ", ".join(owned.filter(site=site).order_by("name").values_list("name", flat=True)[:20]) or "none"
        raise NotFound(f"{owner} has no login named {name}; at {site} there are: {known}")


def _check_storage(owner: User, site: Site, name: str) -> None:
    """Refuse an unknown name, but only if the site has named storage: old scripts name storage that SWIF2 had."""
    usable = storages.existing().filter(Q(user=None) | Q(user=owner))
    if name and not usable.filter(name=name).exists():
        known = sorted(set(usable.filter(site=site).values_list("name", flat=True)))
        if known != [DEFAULT]:
            raise NotFound(f"unknown storage {name}; at {site} there are: {', '.join(known[:20])}")


@contextmanager
def claiming_name(name: str) -> Iterator[None]:
    try:
        with transaction.atomic():
            yield
    except IntegrityError:
        raise _name_taken(name) from None


def _name_taken(name: str) -> NameTaken:
    return NameTaken(f"a workflow named {name} already exists")


def run(user: User, workflow: Workflow, limits: Mapping[str, int | None] | None = None) -> None:
    """Start the workflow, or change the limits of one that runs. Limits that are not given stay as they are."""
    require(user, Right.ACT, workflow)
    with changing(workflow.id, user.username) as change:
        if (new := _new_limits(user, change, limits or {})) or change.workflow.suspended:
            _update(change, _describe("run", new), suspended=False, **new)
        plugins.of(change.workflow).run_requested(change)
        _look_for_work(change)
    _retry_set_aside(workflow)


def _retry_set_aside(workflow: Workflow) -> None:
    owned = Lease.objects.filter(user_id=workflow.owner_id, set_aside__isnull=False)
    rows = owned.values_list("id", "loop", "scope")
    if ids := [id for id, loop, scope in rows if loop != Loop.ANALYSIS or scope == workflow.id]:
        leases.retry(Lease.objects.filter(id__in=ids))


def set_limits(user: User, workflow: Workflow, limits: Mapping[str, int | None]) -> None:
    """Change the limits as `run` does, but leave a suspended workflow suspended."""
    require(user, Right.ACT, workflow)
    with changing(workflow.id, user.username) as change:
        if new := _new_limits(user, change, limits):
            _update(change, _describe("set", new), **new)
            _look_for_work(change)


def highest_priority(user: User, workflow: Workflow) -> int:
    """Return the highest priority that the user may set. Only operators may put a workflow ahead of others."""
    return MAX_PRIORITY if may(user, Right.OPERATE) else max(workflow.priority, 0)


def _new_limits(user: User, change: Change, limits: Mapping[str, int | None]) -> dict[str, int | None]:
    if (limits.get("priority") or 0) > (highest := highest_priority(user, change.workflow)):
        raise PermissionDenied(f"only an operator may raise the priority above {highest}")
    new = {key: value for key, value in limits.items() if getattr(change.workflow, key) != value}
    # In bundles, a script that names its files after SLURM_JOB_ID would overwrite other jobs'.
    if new.get("replace") or new.get("bundle_secs"):
        require(user, Right.CHANGE_WHAT_RUNS, change.workflow)
    if "bundle_secs" in new:
        change.wake_for_owner(Loop.BUNDLE)
    return new


def _describe(verb: str, limits: Mapping[str, int | None]) -> str:
    return " ".join([verb, *(f"{key}={'none' if value is None else value}" for key, value in limits.items())])


def _look_for_work(change: Change) -> None:
    change.needs_analysis = True
    change.wake_for_owner(Loop.DISPATCH, Loop.CONDITION)


def share(user: User, workflow: Workflow, group_name: str | None) -> None:
    """Share the workflow with the named group, or with none."""
    require(user, Right.SHARE, workflow)
    group = Group.objects.filter(name=group_name).first() if group_name else None
    if group_name and not group:
        known = ", ".join(Group.objects.order_by("name").values_list("name", flat=True)[:20]) or "none"
        raise NotFound(f"unknown group {group_name}; there are: {known}")
    with changing(workflow.id, user.username) as change:
        if change.workflow.group != group:
            _update(change, f"shared with {group}" if group else "no longer shared", group_id=group and group.id)


def pause(
    user: User,
    workflow: Workflow,
    *,
    cancel_attempts: bool = False,
    dry_run: bool = False,
    only: Collection[int] | None = None,
) -> int:
    """Start nothing more, and return the number of attempts cancelled.

    With `cancel_attempts`, the live jobs go back to pending: all of them, or those in `only`.
    """

    def back_to_pending(change: Change, ids: list[int]) -> None:
        change.end_attempts(ids, Resolution.PAUSED)
        change.move_jobs(change.jobs(ids), JobState.PENDING, "the workflow was paused")

    if dry_run:
        return _count_stoppable(user, workflow) * cancel_attempts
    _suspend(user, workflow, "paused")
    return _stop_jobs(user, workflow, back_to_pending, only) if cancel_attempts else 0


def cancel(user: User, workflow: Workflow, *, dry_run: bool = False, only: Collection[int] | None = None) -> int:
    """Pause, and fail the live attempts (or those of the jobs in `only`) as USER_CANCEL. Return how many."""
    if dry_run:
        return _count_stoppable(user, workflow)
    _suspend(user, workflow, "cancelled")
    return _stop_jobs(user, workflow, Change.cancel_attempts, only)


def delete(user: User, workflow: Workflow) -> None:
    """Free the name at once. The analysis loop abandons the jobs, waits for their clean-up, and removes the rows."""
    require(user, Right.DELETE, workflow)
    cancel(user, workflow)
    discard(workflow.id, user.username)
    _retry_set_aside(workflow)


def discard(workflow_id: int, actor: str) -> None:
    with changing(workflow_id, actor) as change:
        _update(change, "deleted", listed=None, deleted=True, suspended=True)
        change.wake(Loop.ANALYSIS)


def _count_stoppable(user: User, workflow: Workflow) -> int:
    require(user, Right.ACT, workflow)
    return summaries.count(workflow.id).stoppable


def _suspend(user: User, workflow: Workflow, reason: str) -> None:
    require(user, Right.ACT, workflow)
    with changing(workflow.id, user.username) as change:
        _update(change, reason, suspended=True)
        # Other workflows may now use the slots and the disk space of its unsubmitted attempts.
        preparing = change.workflow.job_counts.filter(progress=Progress.PREPARING)
        change.free_slots(preparing.values_list("site_id", flat=True))
        queue.offer_room()


def _update(change: Change, reason: str, **fields: object) -> None:
    Workflow.objects.filter(id=change.workflow.id).update(**fields)
    vars(change.workflow).update(fields)
    change.record(reason)


def stoppable_ids(workflow: Workflow) -> Sequence[int]:
    # The ids are unordered: to order them, the database might scan all the jobs that are not live.
    return all_ids(Job.objects.filter(workflow=workflow, progress__in=STOPPABLE))


def _stop_jobs(
    user: User, workflow: Workflow, stop: Callable[[Change, list[int]], object], only: Collection[int] | None
) -> int:
    stopped = 0
    for chunk in chunks(stoppable_ids(workflow) if only is None else only):
        with changing(workflow.id, user.username) as change:
            ids = [job.id for job in change.jobs(chunk, progress__in=STOPPABLE)]
            stop(change, ids)
            stopped += len(ids)
            sqlite_write_lock.give_way_after()
    return stopped
