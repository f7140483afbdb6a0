from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from sites.database import Flag
from sites.models import Site
from workflows.models.choices import Progress

DEFAULT_MAX_CONCURRENT = 500


class WorkflowQuerySet(models.QuerySet["Workflow"]):
    def listed(self) -> "WorkflowQuerySet":
        return self.filter(listed=True)


class Workflow(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="workflows")
    name = models.CharField(max_length=255)
    site = models.ForeignKey(Site, on_delete=models.PROTECT, related_name="workflows")
    # As given with -site-storage. A site keeps all files under its root, so this is only carried along.
    storage = models.CharField(max_length=255, blank=True)
    # NULL while it is being imported and once it is deleted. Nobody sees it then, and its name is free.
    listed = Flag(null=True, default=True)
    deleted = Flag(default=False, db_index=True)
    suspended = models.BooleanField(default=True)
    archived = Flag(default=False)

    max_concurrent = models.PositiveIntegerField(default=DEFAULT_MAX_CONCURRENT)
    max_problems = models.PositiveIntegerField(null=True)
    job_limit = models.PositiveIntegerField(null=True)
    phase_limit = models.IntegerField(null=True)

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


class Summary(models.Model):
    """A workflow's running totals, and the row that every change to it locks first.

    The Workflow row cannot be that lock: on MySQL each insert that refers to it takes a shared lock on it.
    """

    workflow = models.OneToOneField(Workflow, primary_key=True, on_delete=models.CASCADE, related_name="summary")
    jobs = models.BigIntegerField(default=0)
    attempts = models.BigIntegerField(default=0)
    input_bytes = models.BigIntegerField(default=0)
    output_bytes = models.BigIntegerField(default=0)
    updated_at = models.DateTimeField(default=timezone.now)
    needs_analysis = Flag(default=False, db_index=True)
    # It has changed since the notify loop last saw it at rest.
    unannounced = Flag(default=False, db_index=True)

    def __str__(self) -> str:
        return f"summary of workflow {self.workflow_id}"


class Tally(models.Model):
    """How many of a workflow's jobs are in one phase, at one point, with one problem. No row holds 0."""

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="tallies", db_index=False)
    progress = models.CharField(max_length=10, choices=Progress)
    phase = models.IntegerField()
    problem = models.CharField(max_length=40, blank=True)
    count = models.BigIntegerField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workflow", "progress", "phase", "problem"], name="one_tally")]

    def __str__(self) -> str:
        return f"{self.count} {self.problem or self.progress} in phase {self.phase}"
