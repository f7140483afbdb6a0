"""The state of the limits on a login's queries and submissions. sites/limits/ maintains it."""

from django.db import models

from sites.db.prepared import PreparedModel
from sites.models.login import Login


class QueryBudget(PreparedModel):
    """How many queries the login had left after its latest one."""

    login = models.OneToOneField(Login, primary_key=True, on_delete=models.CASCADE, related_name="+")
    left = models.FloatField()
    at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.left:.1f} queries for {self.login}"


class SubmitLimit(PreparedModel):
    """The batch system takes no more of the login's jobs in one queue: a QOS is full, or a partition is drained."""

    login = models.ForeignKey(Login, on_delete=models.CASCADE, related_name="submit_limits")
    # As sbatch_flags.queue names it.
    queue = models.TextField()
    reason = models.TextField()
    # When the current run of refusals began, and how many there have been.
    since = models.DateTimeField()
    refusals = models.IntegerField()
    retry_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.login.site} takes no more jobs for {self.queue} just now: {self.reason}"
