from django.db import models
from django.utils import timezone

from sites.models import Login, Storage
from workflows.models.workflow import Workflow


class LostAttempt(models.Model):
    """What a ledger says of an attempt, and a restored database did not know, until its job takes it up."""

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="lost_attempts", db_index=False)
    login = models.ForeignKey(Login, on_delete=models.CASCADE, related_name="+")
    storage = models.ForeignKey(Storage, on_delete=models.CASCADE, related_name="+")
    # Its job, if the database has that. Otherwise it waits for a job with this key.
    job_id = models.BigIntegerField(null=True, db_index=True)
    key = models.CharField(max_length=64)
    # See Plugin.job_identities.
    part = models.CharField(max_length=32, blank=True)

    # The id that its directory and its logs are named after.
    attempt_id = models.BigIntegerField()
    batch_name = models.CharField(max_length=100)
    submitted_at = models.DateTimeField()
    execution = models.IntegerField()
    # The problem and the exit code of the job's attempt before it.
    problem_before = models.CharField(max_length=40, blank=True)
    exit_code_before = models.IntegerField(null=True)

    # Its directory is gone. Then the ledger may say how it ended: a ledger.End, packed.
    removed = models.BooleanField(default=False)
    end = models.BinaryField()
    # What it followed has been run again since, so a person has to say whether it still counts.
    outdated = models.BooleanField(default=False)
    found_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["workflow", "key"], name="lost_attempt_key")]

    def __str__(self) -> str:
        return self.batch_name
