"""A batch job that runs many attempts. See workflows/bundles/."""

from django.db import models
from django.utils import timezone

from sites.db.prepared import PreparedModel
from sites.models import Login


class Bundle(PreparedModel):
    class State(models.TextChoices):
        # It was submitted, or is about to be.
        QUEUED = "queued"
        RUNNING = "running"
        # It is not counted on to take attempts, and the batch system has yet to say that it is gone.
        ENDING = "ending"
        # The batch system would not take it. Its queue submits no other until `retry_at`.
        DEFERRED = "deferred"
        ENDED = "ended"
        # Its files are gone. The row is kept for a while, since a controller that crashed may list it again.
        REMOVED = "removed"

    login = models.ForeignKey(Login, on_delete=models.CASCADE, related_name="+", db_index=False)
    # Not a foreign key: a bundle may outlive its workflow.
    workflow_id = models.BigIntegerField()
    # The same as its attempts' `bundle_queue`.
    queue = models.CharField(max_length=16)
    partition = models.CharField(max_length=255, blank=True)
    root = models.TextField()
    # The batch job's name, which ends with a random token.
    name = models.CharField(max_length=100)
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    # The time limit that it asks for, if any, and whether the batch system found that too long.
    time_secs = models.BigIntegerField(null=True)
    too_long = models.BooleanField(default=False)

    submitted_at = models.DateTimeField(default=timezone.now)
    batch_id = models.CharField(max_length=64, blank=True)
    batch_state = models.CharField(max_length=32, blank=True)
    batch_reason = models.TextField(blank=True)
    # Since when there has been cause to ask the batch system sooner than the poll interval.
    urgent_since = models.DateTimeField(null=True)
    # When it was told to end as soon as it has nothing to run.
    closed_at = models.DateTimeField(null=True)
    # Since when it is known to run nothing, so that cancelling it costs no attempt.
    ended_at = models.DateTimeField(null=True)
    removed_at = models.DateTimeField(null=True)
    # For one that was deferred: how many of its queue's were in a row, and when the next may be submitted.
    deferrals = models.IntegerField(default=0)
    retry_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["login", "state"], name="bundle_state")]

    def __str__(self) -> str:
        return f"bundle {self.batch_id or self.name}"
