"""The checks on changing or removing a site that has work. The admin and `swifsite configure` both use them."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import Q

from sites.models import REMOVED, Login, Site
from sites.pools.models import Pilot, Pool
from transfers.catalog.models import Location
from transfers.models import MoverTask
from workflows.actions.sites import in_use, logins
from workflows.errors import Invalid
from workflows.models import Attempt, AttemptState, SiteJob
from workflows.models.choices import LIVE_ATTEMPT

# If these changed, Swif would look for its batch jobs in the wrong place.
OF_BATCH_JOBS = {"batch": "batch system", "cluster": "cluster"}
# If these changed, Swif would look for its attempts' directories and files in the wrong place.
OF_FILES = {"host": "host", "port": "port", "moves_by": "mover"}


@contextmanager
def changing(site: Site) -> Iterator[None]:
    """Wrap the saving of a site, its logins and its storage, and roll it all back if it would strand work."""
    with transaction.atomic():
        at_site = Login.objects.filter(site_id=site.id or 0)
        before = dict(at_site.exclude(method=REMOVED).values_list("id", "unix_name"))
        if old := Site.objects.filter(id=site.id).first():
            _check(old, site)
            # SRS tasks have stored the old name.
            if site.name != old.name and old.name not in site.aliases:
                site.aliases = [*site.aliases, old.name]
        yield
        for login in at_site.select_related("site", "user"):
            if before.get(login.id, login.unix_name) != login.unix_name:
                logins.leave_unix_user(login)
    in_use.retry_work(site.logins.values_list("user_id", flat=True), Login.objects.none())


def check_removal(site: Site) -> None:
    for workflow in site.workflows.select_related("owner")[:1]:
        raise Invalid(f"{site} is in use: it is the site of {workflow.owner}'s workflow {workflow}")
    if SiteJob.objects.filter(site=site).exists() or Attempt.objects.filter(login__site=site).exists():
        raise Invalid(f"{site} is in use: there are jobs that name it, or that have run there")


def _check(old: Site, new: Site) -> None:
    if old.name != new.name and Location.objects.filter(site=old.name).exists():
        raise Invalid(f"{old} cannot be renamed: the data catalog has files under that name. Give it an alias instead")
    if old.batch != new.batch and (pool := Pool.objects.filter(Q(site=old) | Q(slurm=old)).first()):
        raise Invalid(f"the batch system of {old} cannot change: the pool {pool} needs it")
    for key, label in (OF_BATCH_JOBS | OF_FILES | {"root": "root"}).items():
        if getattr(old, key) != getattr(new, key) and (work := _work_that_needs(old, key)):
            raise Invalid(f"the {label} of {old} cannot change now: {work}")


def _work_that_needs(site: Site, key: str) -> str:
    if key in OF_BATCH_JOBS:
        using = Login.objects.filter(site=site)
        states = [Q(state=AttemptState.DISPATCHED), Q(may_be_running=True)]
        remedy = "has batch jobs there; hold the site and wait for them, or cancel them"
    else:
        # Blocked logins are left out, since the new value may be their cure.
        using = Login.objects.filter(site=site, blocked_since=None)
        # An attempt keeps the root that it began in.
        states = [Q(state__in=LIVE_ATTEMPT)] if key in OF_FILES else []
        remedy = "has live attempts there; pause it and wait for them, or cancel them"
        if MoverTask.objects.filter(Q(login__in=using) | Q(home__in=using)).exists():
            return "files are still being moved"
    for conditions in states:
        if workflow := in_use.first_workflow(Attempt.objects.filter(conditions, login__in=using)):
            return f"{workflow} {remedy}"
    if states and Pilot.objects.filter(Q(login__in=using) | Q(slurm_login__in=using), followed=True).exists():
        return "a pool still rents nodes; pause it, and wait until they are returned"
    return ""
