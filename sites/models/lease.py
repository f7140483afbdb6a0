"""Leases, which say when each loop is due and who runs it, and the wake-ups that make them due."""

from datetime import datetime

from django.db import models
from django.utils import timezone

from sites.models.loop import SCOPES, Scope


class Priority(models.IntegerChoices):
    """Why a pass is due, which decides how soon it gets a worker."""

    # It was woken, or it follows something that is about to happen.
    PROMPT = 0
    # It follows something that takes its time.
    TIMER = 1
    # It has nothing to follow. It looks only in case a bug has failed to wake it.
    SWEEP = 2


class Lease(models.Model):
    """The right to run one loop for one workflow, site or login, and when that is next due."""

    loop = models.CharField(max_length=20)
    # The id of that workflow, site or login, or 0 for a global loop.
    scope = models.BigIntegerField(default=0)
    login = models.ForeignKey("Login", null=True, on_delete=models.CASCADE, related_name="leases")
    # Whose work it does and which site it may wait for, or 0. The workers are shared out by these.
    user_id = models.BigIntegerField(default=0, db_index=True)
    site_id = models.BigIntegerField(default=0, db_index=True)

    due_at = models.DateTimeField(default=timezone.now)
    priority = models.SmallIntegerField(choices=Priority, default=Priority.SWEEP)
    # When a command last woke it. Somebody may be waiting for what follows.
    asked_at = models.DateTimeField(null=True, db_index=True)

    epoch = models.BigIntegerField(default=0)
    holder_host = models.CharField(max_length=255, blank=True)
    holder_pid = models.IntegerField(null=True)
    # Set from the start of a pass to its end, so it stays if the worker dies.
    started_at = models.DateTimeField(null=True, db_index=True)
    expires_at = models.DateTimeField(default=timezone.now)
    # How many passes in a row have begun and not ended.
    unfinished = models.IntegerField(default=0)

    # Holds are per loop, so that a submit limit does not stop polling, and a good poll does not lift the limit.
    block_reason = models.TextField("hold reason", blank=True)
    # The end of the back-off after a fault or an error, and how many of those there have been in a row.
    blocked_until = models.DateTimeField("held until", default=timezone.now)
    faults = models.IntegerField(default=0)
    # The rows that the loop passes over because it has failed on them; see sites/loops/set_aside.py.
    set_aside = models.JSONField(null=True)

    finished_at = models.DateTimeField(null=True)
    duration = models.FloatField(null=True)
    error = models.TextField(blank=True)
    # Of all its passes so far.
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
        """It is held, but work has started since the last fault, and has met none so far."""
        return bool(self.block_reason and self.finished_at and self.finished_at > self.blocked_until)

    @property
    def pause_is_over(self) -> bool:
        return self.blocked_until <= timezone.now()

    def lag(self, now: datetime) -> float:
        """For how many seconds a pass that has work has been due, with no worker on it."""
        if self.priority == Priority.SWEEP:
            return 0
        return max(0.0, (now - max(self.due_at, self.expires_at, self.blocked_until)).total_seconds())


class Wakeup(models.Model):
    """A request for a pass. It commits with its work, so no crash loses it, and it waits for no lease's lock."""

    loop = models.CharField(max_length=20)
    scope = models.BigIntegerField()
    # For a workflow, its owner.
    user_id = models.BigIntegerField()
    # By a command, and not by another pass.
    asked = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"wake-up of {self.loop} {self.scope}"
