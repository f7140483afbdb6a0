from django.conf import settings
from django.db import models
from django.utils import timezone

from sites.database import Flag, digest
from sites.models import Login


def source_key(uri: str) -> int:
    """A short stand-in for a path in indexes. A collision only keeps a staged copy for longer."""
    return int(digest(uri)[:15], 16)


class CatalogFile(models.Model):
    """One version of one source file, as one user read it. Its id is the catalog number."""

    owner = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="+")
    uri = models.TextField()
    source_key = models.BigIntegerField(db_index=True)
    size = models.BigIntegerField()
    # Size and times of the source: when they change, it is a new file.
    stamp = models.CharField(max_length=100)
    # Of owner, URI and stamp. Cleared to have the source read afresh.
    identity = models.CharField(max_length=64, null=True, blank=True, unique=True)
    checksum = models.CharField(max_length=100, blank=True)

    def __str__(self) -> str:
        return f"{self.id}: {self.uri}"


class Copy(models.Model):
    """A catalog file in a login's $SWIF_DIR/input."""

    class State(models.TextChoices):
        ABSENT = "absent"
        PRESENT = "present"
        REMOVING = "removing"

    file = models.ForeignKey(CatalogFile, on_delete=models.PROTECT, related_name="copies")
    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="copies", db_index=False)
    state = models.CharField(max_length=10, choices=State, default=State.ABSENT)
    root = models.TextField()
    # Size and time of the copy when it was verified, to notice a purge or a change before a job uses it.
    stamp = models.CharField(max_length=100, blank=True)
    # A job that needed it has finished, so the reap loop should see whether any other does.
    maybe_unused = Flag(default=False)

    class Meta:
        verbose_name_plural = "copies"
        constraints = [models.UniqueConstraint(fields=["file", "login"], name="one_copy_per_login")]
        indexes = [models.Index(fields=["login", "maybe_unused"])]

    def __str__(self) -> str:
        return self.path

    @property
    def path(self) -> str:
        return f"{self.root}/input/{self.file_id}"


class Task(models.Model):
    """One detached run of a mover over many files. It is committed before it is started."""

    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+")
    token = models.CharField(max_length=32, unique=True)
    root = models.TextField()
    started_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.token


class Transfer(models.Model):
    """One file that one attempt wants moved."""

    class Direction(models.TextChoices):
        INPUT = "input"
        OUTPUT = "output"

    class State(models.TextChoices):
        QUEUED = "queued"
        # For another transfer, which is staging the same copy.
        WAITING = "waiting"
        ACTIVE = "active"
        DONE = "done"
        FAILED = "failed"
        # The attempt's inputs together exceed its disk request, so none was moved.
        TOO_LARGE = "too_large"
        CANCELLED = "cancelled"

    # Not a foreign key: attempts belong to the package above this one.
    attempt_id = models.BigIntegerField()
    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+", db_index=False)
    direction = models.CharField(max_length=6, choices=Direction)
    # For an input, its name in the attempt's directory; for an output, its full path.
    local = models.TextField()
    remote = models.TextField()
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    cancel_requested = models.BooleanField(default=False)
    # Set for as long as the attempt keeps that copy from being removed.
    copy = models.ForeignKey(Copy, null=True, on_delete=models.PROTECT, related_name="transfers")
    file = models.ForeignKey(CatalogFile, null=True, on_delete=models.PROTECT, related_name="+")
    task = models.ForeignKey(Task, null=True, on_delete=models.SET_NULL, related_name="transfers")
    tries = models.IntegerField(default=0)
    size = models.BigIntegerField(default=0)
    # Its bytes were moved for it, and were not there already for another.
    carried = models.BooleanField(default=False)
    # For an input: the room that its attempt asked for, for all of them.
    disk_bytes = models.BigIntegerField(null=True)
    checksum = models.CharField(max_length=100, blank=True)
    error = models.TextField(blank=True)
    queued_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["attempt_id", "state"]), models.Index(fields=["login", "state"])]

    def __str__(self) -> str:
        return f"{self.direction} {self.remote}"


UNSETTLED = [Transfer.State.QUEUED, Transfer.State.WAITING, Transfer.State.ACTIVE]
REFUSED = [Transfer.State.FAILED, Transfer.State.TOO_LARGE]
