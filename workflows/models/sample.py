from django.db import models


class Sample(models.Model):
    """What happened in one scope during one step of time. workflows/trends/ says what the figures are."""

    class Scope(models.TextChoices):
        ALL = "all"
        SITE = "site"
        USER = "user"
        WORKFLOW = "workflow"

    scope = models.CharField(max_length=10, choices=Scope)
    # Not a foreign key: it is a site's, a user's or a workflow's.
    subject_id = models.BigIntegerField()
    # In seconds, as is the start, which counts from 1970. Both are 0 in the row of how things stood when last seen.
    step = models.IntegerField()
    start = models.BigIntegerField()
    figures = models.JSONField(default=dict)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scope", "subject_id", "step", "start"], name="one_sample")]
        indexes = [models.Index(fields=["step", "start"], name="sample_age")]

    def __str__(self) -> str:
        return f"{self.scope} {self.subject_id}, {self.step} s from {self.start}"
