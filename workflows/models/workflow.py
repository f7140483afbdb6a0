"""A workflow, and the rows that hold its totals and its outstanding work."""

from datetime import datetime, timedelta

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from sites.db.fields import Flag
from sites.db.prepared import PreparedModel, PreparedQuerySet
from sites.models import Site
from workflows.models.choices import Outcome, Progress

DEFAULT_MAX_CONCURRENT = 500
MAX_PRIORITY = 5
# The pace is averaged over about this many of the latest jobs.
PACE_JOBS = 2000


def weight_of(priority: int) -> float:
    """Return a workflow's share where workflows compete. Each step of priority doubles it."""
    return 2.0**priority


class WorkflowQuerySet(PreparedQuerySet["Workflow"]):
    def listed(self) -> "WorkflowQuerySet":
        return self.filter(listed=True)

    def running(self) -> "WorkflowQuerySet":
        return self.filter(listed=True, archived=False, suspended=False)


class Workflow(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="workflows")
    name = models.CharField(max_length=255)
    # Empty for a plain workflow, and otherwise the name of the plug-in that makes its jobs.
    kind = models.CharField(max_length=20, blank=True)
    # The group's members can see the jobs and act on them.
    group = models.ForeignKey("auth.Group", null=True, on_delete=models.SET_NULL, related_name="workflows")
    site = models.ForeignKey(Site, on_delete=models.PROTECT, related_name="workflows")
    # The names of the login and the storage to use at each site. Empty for the defaults.
    login = models.CharField(max_length=255, blank=True)
    storage = models.CharField(max_length=255, blank=True)
    # NULL during an import and after deletion. The workflow is then hidden, and its name is free.
    listed = Flag(null=True, default=True)
    deleted = Flag(default=False, db_index=True)
    suspended = models.BooleanField(default=True)
    archived = Flag(default=False)

    max_concurrent = models.PositiveIntegerField(default=DEFAULT_MAX_CONCURRENT)
    max_problems = models.PositiveIntegerField(null=True)
    job_limit = models.PositiveIntegerField(null=True)
    phase_limit = models.IntegerField(null=True)
    priority = models.SmallIntegerField(default=0)
    # How long its bundles last. With 0 it has none, and with NULL each site's setting holds.
    bundle_secs = models.PositiveIntegerField(null=True)
    # Outputs overwrite whatever is at their paths.
    replace = models.BooleanField(default=False)

    created_at = models.DateTimeField(default=timezone.now)
    used_at = models.DateTimeField(default=timezone.now)

    objects = WorkflowQuerySet.as_manager()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["owner", "name", "listed"], name="one_workflow_per_name")]
        indexes = [models.Index(fields=["listed", "archived", "used_at"])]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("workflow", args=[self.id])

    @property
    def weight(self) -> float:
        return weight_of(self.priority)


class Summary(PreparedModel):
    """A workflow's running totals, and the row that every change to it locks first.

    The Workflow row cannot be that lock: on MySQL each insert that refers to it takes a shared lock on it.
    """

    workflow = models.OneToOneField(Workflow, primary_key=True, on_delete=models.CASCADE, related_name="summary")
    jobs = models.BigIntegerField(default=0)
    attempts = models.BigIntegerField(default=0)
    input_bytes = models.BigIntegerField(default=0)
    output_bytes = models.BigIntegerField(default=0)
    tape_bytes = models.BigIntegerField(default=0)
    updated_at = models.DateTimeField(default=timezone.now)
    # Some jobs could start, or wait for a slot, a login or an earlier attempt.
    needs_analysis = Flag(default=False, db_index=True)
    # The workflow has changed since the notify loop last saw it at rest.
    unannounced = Flag(default=False, db_index=True)
    # The ids of the sites at which some of its jobs may run, beside those at which they are counted.
    other_sites = models.JSONField(default=list)
    # How many jobs have started ahead of the oldest that could, because their data was cheaper.
    overtaken = models.IntegerField(default=0)
    # See `search_from` in scheduling/start_order.py.
    bookmarks = models.JSONField(default=dict)
    # The jobs with higher ids are from version 0.1.0, and have yet to be linked by their files.
    unlinked_after = models.BigIntegerField(null=True)

    # The recent pace: this many jobs were done in this many busy seconds, up to this time.
    pace_jobs = models.FloatField(default=0)
    pace_secs = models.FloatField(default=0)
    paced_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"summary of workflow {self.workflow_id}"

    def keep_pace(self, jobs: int, submitted_at: datetime, now: datetime) -> None:
        """Add done jobs to the pace. The time before the first of them was submitted counts as idle."""
        busy = max(now - max(submitted_at, self.paced_at or submitted_at), timedelta())
        kept = min(PACE_JOBS / (self.pace_jobs + jobs), 1)
        self.pace_jobs = (self.pace_jobs + jobs) * kept
        self.pace_secs = (self.pace_secs + busy.total_seconds()) * kept
        self.paced_at = now


class JobCount(PreparedModel):
    """How many of a workflow's jobs have the same phase, site, progress, problem and outcome. No row holds 0."""

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="job_counts", db_index=False)
    progress = models.CharField(max_length=10, choices=Progress)
    phase = models.IntegerField()
    problem = models.CharField(max_length=40, blank=True)
    outcome = models.CharField(max_length=10, choices=Outcome, blank=True)
    site = models.ForeignKey(Site, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False)
    count = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["workflow", "progress", "phase", "problem", "site", "outcome"], name="one_tally_per_key"
            )
        ]
        indexes = [models.Index(fields=["site", "progress"], name="tally_site")]

    def __str__(self) -> str:
        return f"{self.count} {self.problem or self.progress} in phase {self.phase}"


class Rollback(PreparedModel):
    """One chunk of a rollback that has yet to be carried out."""

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="rollbacks")
    # Pairs of a job's id and the execution that is to end.
    jobs = models.JSONField()
    actor = models.CharField(max_length=160)

    def __str__(self) -> str:
        return f"rollback of {len(self.jobs)} jobs"


class Review(PreparedModel):
    """Inputs whose files were just delivered, so that their jobs may have read an older version."""

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="reviews")
    # Input ids.
    inputs = models.JSONField()
    # The files were not declared as outputs, so their readers may not be linked to the writers yet.
    unlinked = models.BooleanField()

    def __str__(self) -> str:
        return f"review of {len(self.inputs)} inputs"


class Demand(PreparedModel):
    """A workflow's request for slots under a site's max_active, or under a login's stage_ahead.

    The workflow is not analysed again until the sharing or staging loop offers it some. Older demands have lower ids.
    """

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="demands", db_index=False)
    owner_id = models.BigIntegerField()
    site_id = models.BigIntegerField()
    # 0 for the site's own limit.
    login_id = models.BigIntegerField()
    wanted = models.IntegerField()
    offered = models.IntegerField(default=0)
    offered_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workflow", "site_id", "login_id"], name="one_demand_per_limit")]
        indexes = [
            models.Index(fields=["site_id", "login_id", "offered"], name="demand_limit"),
            models.Index(fields=["owner_id", "site_id", "login_id"], name="demand_owner"),
        ]

    def __str__(self) -> str:
        return f"demand of workflow {self.workflow_id} for {self.wanted} places"


class SiteShare(models.Model):
    """The row to lock before counting a site's slots. On MySQL each insert that refers to the Site row locks that."""

    site_id = models.BigIntegerField(primary_key=True)
    # Users with equal claims take turns, in the order of their ids.
    last_served_id = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"share of site {self.site_id}"
