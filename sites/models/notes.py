"""Operators' holds on sites, and the message log."""

from datetime import UTC

from django.db import models
from django.utils import timezone

from sites.db.prepared import PreparedModel
from sites.models.login import Login
from sites.models.site import Site


class SiteHold(PreparedModel):
    """An operator's order that nothing be submitted to a site for a time. Jobs that run there go on."""

    site = models.ForeignKey(Site, on_delete=models.CASCADE, related_name="holds")
    reason = models.CharField(max_length=300)
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField(null=True, db_index=True)
    placed_by = models.CharField(max_length=150)

    class Meta:
        ordering = ["starts_at", "id"]

    def __str__(self) -> str:
        start = "" if self.begun else f" from {self.starts_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        end = f" until {self.ends_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if self.ends_at else ""
        return f"{self.site} is held by {self.placed_by}{start}{end}: {self.reason}"

    @property
    def begun(self) -> bool:
        return self.starts_at <= timezone.now()


class Message(models.Model):
    """A line of the message log. sites/loops/message_log.py writes them."""

    class Level(models.IntegerChoices):
        INFO = 20, "info"
        WARNING = 30, "warning"
        ERROR = 40, "error"

    # When it was last posted, and how often.
    at = models.DateTimeField(db_index=True)
    times = models.IntegerField(default=1)
    level = models.IntegerField(choices=Level)
    # A loop's name, "operator" or "watchdog".
    source = models.CharField(max_length=20)
    site = models.ForeignKey(Site, null=True, on_delete=models.CASCADE, related_name="+")
    login = models.ForeignKey(Login, null=True, on_delete=models.CASCADE, related_name="+")
    text = models.TextField()

    def __str__(self) -> str:
        return self.text
