"""Leases, which say when each loop is due and who runs it, and the wake-ups that make them due."""

from datetime import datetime

from django.db import models
from django.utils import timezone

from sites.db.prepared import PreparedModel
from sites.models.loop import SCOPES, Scope


class Priority(models.IntegerChoices):
    """Why a pass is due, which decides how soon it gets a worker."""

    # The loop was woken, or follows something that is about to happen.
    PROMPT = 0
    # The loop follows something slow.
    TIMER = 1
    # The loop is idle, and runs only in case a bug has failed to wake it.
    SWEEP = 2


class Lease(PreparedModel):
    """The right to run one loop for one workflow, site or login, and when that is next due."""

    loop = models.CharField(max_length=20)
    # The id of that workflow, site or login, or 0 for a global loop.
    scope = models.BigIntegerField(default=0)
    login = models.ForeignKey("Login", null=True, on_delete=models.CASCADE, related_name="leases")
    # The user whose work it does and the site that it may wait for, or 0. Workers are shared out by these.
    user_id = models.BigIntegerField(default=0, db_index=True)
    site_id = models.BigIntegerField(default=0, db_index=True)

    due_at = models.DateTimeField(default=timezone.now)
    priority = models.SmallIntegerField(choices=Priority, default=Priority.SWEEP)
    # When a user's command last woke it. That user may be waiting for the result.
    asked_at = models.DateTimeField(null=True, db_index=True)

    epoch = models.BigIntegerField(default=0)
    holder_host = models.CharField(max_length=255, blank=True)
    holder_pid = models.IntegerField(null=True)
    # Set from the start of a pass to its end, so it stays if the worker dies.
    started_at = models.DateTimeField(null=True, db_index=True)
    expires_at = models.DateTimeField(default=timezone.now)
    # How many passes in a row have begun and not ended.
    unfinished = models.IntegerField(default=0)

    # A fault blocks only one loop, so a submit limit does not stop polling, and a good poll does not lift the limit.
    block_reason = models.TextField("hold reason", blank=True)
    # The end of the back-off after a fault or an error, and how many of those there have been in a row.
    blocked_until = models.DateTimeField("held until", default=timezone.now)
    faults = models.IntegerField(default=0)
    # The rows that the loop skips because it has failed on them; see sites/loops/set_aside.py.
    set_aside = models.JSONField(null=True)

    finished_at = models.DateTimeField(null=True)
    duration = models.FloatField(null=True)
    error = models.TextField(blank=True)
    # Totals over all passes so far.
    passes = models.BigIntegerField(default=0)
    busy_secs = models.FloatField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["loop", "scope"], name="one_lease_per_loop_and_login")]
        indexes = [models.Index(fields=["priority", "due_at"], name="lease_due")]

    def __str__(self) -> str:
        if (scope := SCOPES[self.loop]) in (Scope.WORKFLOW, Scope.SITE):
            return f"{self.loop} for {scope.name.lower()} {self.scope}"
        return f"{self.loop} for {self.login}" if self.login else self.loop

    @property
    def is_recovering(self) -> bool:
        """Return whether the lease is still blocked, though a pass since the last fault has met no new one."""
        return bool(self.block_reason and self.finished_at and self.finished_at > self.blocked_until)

    @property
    def pause_is_over(self) -> bool:
        return self.blocked_until <= timezone.now()

    def lag(self, now: datetime) -> float:
        """Return for how many seconds a pass with work to do has been due without getting a worker."""
        if self.priority == Priority.SWEEP:
            return 0
        return max(0.0, (now - max(self.due_at, self.expires_at, self.blocked_until)).total_seconds())


class Wakeup(models.Model):
    """A request for a pass. It commits with the work, so no crash loses it, and it never waits for a lease's lock."""

    loop = models.CharField(max_length=20)
    scope = models.BigIntegerField()
    # For a workflow, its owner.
    user_id = models.BigIntegerField()
    # Whether it came from a user's command, and not from another pass.
    asked = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"wake-up of {self.loop} {self.scope}"
