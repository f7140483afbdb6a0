from django.db import models
from django.utils import timezone

from sites.db.fields import Flag
from sites.models import Login
from transfers import names


class KeptFile(models.Model):
    """A file that lay where an output was to go, and was moved into a hidden directory beside it."""

    # Not foreign keys: the transfer loop adds the row, and must take no lock of the workflow's.
    workflow_id = models.BigIntegerField()
    attempt_id = models.BigIntegerField()
    # The one that moved it.
    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+")
    # Of the attempt, the path and the stamp.
    key = models.CharField(max_length=64, unique=True)
    # Where it was, and where it is. If they are not UTF-8, both are written as transfers/names.py says.
    original = models.TextField()
    path = models.TextField()
    escaped = models.BooleanField(default=False)
    size = models.BigIntegerField()
    # Its size and time, which tell it from a file that is put there later.
    stamp = models.CharField(max_length=100)
    kept_at = models.DateTimeField(default=timezone.now)
    in_history = Flag(default=False)

    class Meta:
        indexes = [
            models.Index(fields=["workflow_id", "in_history"], name="kept_news"),
            models.Index(fields=["workflow_id"], name="kept_workflow"),
        ]

    def __str__(self) -> str:
        return self.path

    @property
    def exact_path(self) -> str:
        return names.unescape(self.path) if self.escaped else self.path
