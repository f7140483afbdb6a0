"""The table behind all plots over time. sites/samples.py writes and reads it."""

from django.db import models


class Sample(models.Model):
    """What happened to one subject during one step of time."""

    class Scope(models.TextChoices):
        ALL = "all"
        SITE = "site"
        USER = "user"
        WORKFLOW = "workflow"
        POOL = "pool"

    scope = models.CharField(max_length=10, choices=Scope)
    # The id of the site, user, workflow or pool.
    subject_id = models.BigIntegerField()
    # A pool has a row for each user. In other scopes this is 0.
    user_id = models.BigIntegerField(default=0)
    # In seconds; the start counts from 1970. Both are 0 in the row that holds the trends loop's checkpoint.
    step = models.IntegerField()
    start = models.BigIntegerField()
    figures = models.JSONField(default=dict)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["scope", "subject_id", "step", "start", "user_id"], name="unique_sample")
        ]
        indexes = [models.Index(fields=["step", "start"], name="sample_by_age")]

    def __str__(self) -> str:
        return f"{self.scope} {self.subject_id}, {self.step} s from {self.start}"
