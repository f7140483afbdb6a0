"""The tables of transfers, and the keys by which their files are indexed."""

import hashlib
import posixpath
import re
import zlib
from functools import lru_cache

from django.conf import settings
from django.db import models
from django.utils import timezone

from sites import movers
from sites.db.fields import Flag, digest
from sites.db.prepared import PreparedModel
from sites.models import Login, Storage
from transfers import names

# The attempt id of a transfer that is still active, though its attempt has left for another site.
NO_ATTEMPT = 0
# The storage id that stands for the tape spool.
SPOOL = 0
# The bits of a data key that tell the files of one tape apart.
POSITION_BITS = 32
# The kinds of the tape mover's tasks. Any other task's kind is the name of its mover.
TAPE_READ, TAPE_WRITE = TAPE_KINDS = ("read", "write")
LAST_DIGITS = re.compile(r"[0-9][0-9]?(?![0-9])")


def on_tape(uri: str) -> bool:
    return uri.startswith("mss:")


def path_of(uri: str) -> str:
    return uri.partition(":")[2]


def spelled_alike(uri: str) -> str:
    """Normalize a URI for comparison. With symbolic links, the result may not lead to the same file."""
    return posixpath.normpath(uri) if "/../" in uri else uri


@lru_cache(maxsize=4096)
def source_key(uri: str) -> int:
    """Return a short key for a path, for indexes. A collision only keeps a staged copy for longer.

    Paths that differ only in their numbers' last digits get neighbouring keys. With scattered keys, each job of a large
    import would write to a different page of the index.
    """
    uri = spelled_alike(uri)
    family = zlib.crc32(LAST_DIGITS.sub("", uri).encode())
    return family >> 8 << 36 | int.from_bytes(hashlib.sha256(uri.encode()).digest()[:5]) >> 4


def data_key(uri: str, volume: str, position: int) -> int:
    """Return a key that sorts files by tape and position. It is negative for a file on tape, and never 0.

    A collision only changes the order in which jobs start.
    """
    if not volume:
        return source_key(uri) or 1
    return ((-1 - int(digest(volume)[:7], 16)) << POSITION_BITS) + min(position, 2**POSITION_BITS - 1)


def tape_of(volume: str) -> tuple[int, int]:
    """Return the least and the greatest data key of the volume."""
    return same_tape(data_key("", volume, 0))


def same_tape(key: int) -> tuple[int, int]:
    first = key >> POSITION_BITS << POSITION_BITS
    return first, first + 2**POSITION_BITS - 1


class Lock(PreparedModel):
    """The row to lock before changing a user's transfers, staged copies or spooled files."""

    owner_id = models.BigIntegerField(primary_key=True)

    def __str__(self) -> str:
        return f"lock of user {self.owner_id}"


class Retried(PreparedModel):
    """A row that its loop may set aside for a while. See backoff.py."""

    setbacks = models.IntegerField(default=0)
    retry_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True


class Disk(PreparedModel):
    """A login's latest measurement of the file system under one storage, or under the spool."""

    login = models.ForeignKey(Login, on_delete=models.CASCADE, related_name="+", db_index=False)
    # A storage's id, or SPOOL.
    storage_id = models.BigIntegerField()
    path = models.TextField(blank=True)
    device = models.CharField(max_length=64, blank=True, db_index=True)
    # The free bytes beyond the reserve, plus Swif's staged and spooled bytes. Staging does not change this sum.
    capacity = models.BigIntegerField(default=0)
    # A write that finds the disk full clears this.
    measured_at = models.DateTimeField(null=True)
    # Set while work waits for room on this disk, which is then measured repeatedly.
    short_since = models.DateTimeField(null=True, db_index=True)
    # When a write last met the Unix user's disk quota, and the bytes that Swif had there.
    refused_at = models.DateTimeField(null=True)
    taken_when_refused = models.BigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["login", "storage_id"], name="one_disk_per_place")]

    def __str__(self) -> str:
        return f"the disk that holds {self.path}" if self.path else "its disk"


class GlobusAccount(models.Model):
    """A user's link to Globus."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, on_delete=models.CASCADE, related_name="globus_account")
    # The user's name at Globus.
    identity = models.CharField(max_length=255, blank=True)
    # JSON, sealed by sites/db/encryption.py: the tokens, and the verifier of a sign-in that is under way.
    sealed_tokens = models.TextField(blank=True)
    sealed_flow = models.TextField(blank=True)
    # The scopes for which Globus has asked consent. Each new sign-in requests them.
    scopes = models.JSONField(default=list)
    # What a collection has demanded of the next sign-in: a Demand of globus/sessions.py.
    demand = models.JSONField(null=True)
    # Why the user must sign in again, if they must.
    trouble = models.TextField(blank=True)
    linked_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"{self.user} at Globus"


class CatalogFile(PreparedModel):
    """One version of one source file, as one user read it. Its id is the catalog number."""

    # It has no index, because SQLite would prefer that to the selective ones.
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="+", db_index=False)
    uri = models.TextField()
    source_key = models.BigIntegerField(db_index=True)
    size = models.BigIntegerField()
    # The size and times of the source. When they change, it is a new file.
    stamp = models.CharField(max_length=100)
    # A digest of owner, URI and stamp. It is cleared to have the source read afresh.
    identity = models.CharField(max_length=64, null=True, blank=True, unique=True)
    checksum = models.CharField(max_length=100, blank=True)
    # These three are for a file on tape, as it was last seen.
    volume = models.CharField(max_length=100, blank=True)
    position = models.BigIntegerField(default=0)
    cached = models.BooleanField(default=False)
    data_key = models.BigIntegerField(db_index=True)

    def __str__(self) -> str:
        return f"{self.id}: {self.uri}"


class StagedCopy(PreparedModel):
    """A catalog file in a login's $SWIF_DIR/input."""

    class State(models.TextChoices):
        ABSENT = "absent"
        PRESENT = "present"
        REMOVING = "removing"

    file = models.ForeignKey(CatalogFile, on_delete=models.PROTECT, related_name="copies")
    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="copies", db_index=False)
    storage = models.ForeignKey(Storage, on_delete=models.PROTECT, related_name="copies")
    # An absent copy has its room reserved, and may be on its way.
    state = models.CharField(max_length=10, choices=State, default=State.ABSENT)
    root = models.TextField()
    # Size and time of the copy when it was verified, to notice a purge or a change before a job uses it.
    stamp = models.CharField(max_length=100, blank=True)
    # A job that needed it has finished, so the reap loop should see whether any other does.
    maybe_unused = Flag(default=False)
    used_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name_plural = "copies"
        constraints = [models.UniqueConstraint(fields=["file", "login", "storage"], name="one_copy_per_place")]
        indexes = [
            models.Index(fields=["login", "maybe_unused"]),
            models.Index(fields=["login", "used_at"], name="copy_used"),
        ]

    def __str__(self) -> str:
        return self.path

    @property
    def path(self) -> str:
        return f"{self.root}/input/{self.file_id}"

    @property
    def partial(self) -> str:
        return f"{self.path}.part"


class MoverTask(Retried):
    """One detached run of a mover over many files. It is committed before it is started."""

    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+")
    # The login that reaches the user's own paths, or the tape library.
    home = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+")
    storage = models.ForeignKey(Storage, null=True, on_delete=models.PROTECT, related_name="+")
    kind = models.CharField(max_length=40)
    inbound = models.BooleanField()
    token = models.CharField(max_length=32, unique=True)
    # The $SWIF_DIR of `home`, in which the task keeps its records.
    root = models.TextField()
    started_at = models.DateTimeField(default=timezone.now)
    # For a service such as Globus: the id from `Mover.reserve`, and the service's id for the submitted task.
    submission_id = models.CharField(max_length=64, blank=True)
    external_id = models.CharField(max_length=64, blank=True)
    bytes_moved = models.BigIntegerField(default=0)
    # Why the task waits, in its mover's words.
    note = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.token

    @property
    def uses_tape(self) -> bool:
        return self.kind in TAPE_KINDS

    @property
    def mover_name(self) -> str:
        return "tape" if self.uses_tape else self.kind

    @property
    def label(self) -> str:
        """Return what pages and messages call this kind of task."""
        known = self.mover_name in movers.installed()
        return movers.load_mover(self.mover_name).labels.get(self.kind, self.kind) if known else self.kind


class Transfer(Retried):
    """One file that one attempt wants moved."""

    class Direction(models.TextChoices):
        INPUT = "input"
        OUTPUT = "output"
        # A check moves nothing. It finds out before the job runs whether an output's name is taken on tape.
        CHECK = "check"

    class State(models.TextChoices):
        # Other jobs write to this output's path too, and the engine has not yet released it.
        CONTESTED = "contested", "waiting for its path"
        # Its source has not been examined yet.
        QUEUED = "queued"
        # An input waits for room in its storage, and an output for room in the spool.
        NO_ROOM = "no_room", "waiting for room"
        # It waits to be read from tape, or lies in the spool to be written.
        TAPE = "tape", "waiting for tape"
        # It waits for a task to take it.
        READY = "ready"
        # It waits for another transfer, which is staging the same copy.
        WAITING = "waiting"
        ACTIVE = "active"
        DONE = "done"
        FAILED = "failed"
        # The attempt's inputs together exceed its disk request or the quota, so none was moved.
        TOO_LARGE = "too_large"
        CANCELLED = "cancelled"

    # This is no foreign key, because attempts belong to the package above this one.
    attempt_id = models.BigIntegerField()
    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+", db_index=False)
    storage = models.ForeignKey(
        Storage, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False
    )
    direction = models.CharField(max_length=6, choices=Direction)
    # For an input, its name in the attempt's directory; for an output, its full path.
    local = models.TextField()
    remote = models.TextField()
    # `local` or `remote` is not UTF-8, so both are escaped as names.py describes.
    escaped = models.BooleanField(default=False)
    state = models.CharField(max_length=10, choices=State, default=State.QUEUED)
    # Why it waits, if its state does not say. An active transfer has a reason while its copy is stalled.
    wait_reason = models.TextField(blank=True)
    # It has met an error in Swif, so it shares no task from now on.
    alone = models.BooleanField(default=False)
    cancel_requested = models.BooleanField(default=False)
    # It counts against the quota: an input while its attempt lives, an output until its directory is removed.
    takes_room = Flag(default=False)
    # A copy was interrupted, so a partial file may lie beside the destination.
    has_partial = models.BooleanField(default=False)
    # Set for as long as the attempt's directory may link to the copy.
    copy = models.ForeignKey(StagedCopy, null=True, on_delete=models.PROTECT, related_name="transfers")
    file = models.ForeignKey(CatalogFile, null=True, on_delete=models.PROTECT, related_name="+")
    task = models.ForeignKey(MoverTask, null=True, on_delete=models.SET_NULL, related_name="transfers")
    tries = models.IntegerField(default=0)
    size = models.BigIntegerField(default=0)
    # Its bytes were really moved, and not found at the destination.
    carried = models.BooleanField(default=False)
    # For an input: its attempt's disk request, which must hold all of the inputs.
    disk_bytes = models.BigIntegerField(null=True)
    checksum = models.CharField(max_length=100, blank=True)
    # These two are for outputs. See movers.Move.
    replaceable = models.CharField(max_length=130, blank=True)
    refusal = models.TextField(blank=True)
    # The transfer to the same path for which a contested one waits.
    behind_id = models.BigIntegerField(null=True)
    error = models.TextField(blank=True)
    queued_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["attempt_id", "state"]),
            models.Index(fields=["state", "login"]),
            models.Index(fields=["takes_room", "storage", "direction"]),
            models.Index(fields=["finished_at"]),
        ]

    def __str__(self) -> str:
        return f"{self.direction} {self.remote}"

    @property
    def exact_local(self) -> str:
        return names.unescape(self.local) if self.escaped else self.local

    @property
    def exact_remote(self) -> str:
        return names.unescape(self.remote) if self.escaped else self.remote


class Spooled(Retried):
    """A file on its way from or to tape that lies in the spool, or waits for room there."""

    class State(models.TextChoices):
        WANTED = "wanted"
        # Room is reserved for the file.
        GRANTED = "granted"
        READING = "reading"
        PRESENT = "present"
        REMOVING = "removing"

    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+")
    # An input has a `file`, and an output has a `transfer`.
    file = models.ForeignKey(CatalogFile, null=True, on_delete=models.PROTECT, related_name="spooled")
    transfer = models.OneToOneField(
        Transfer, null=True, on_delete=models.DO_NOTHING, related_name="spooled", db_constraint=False
    )
    state = models.CharField(max_length=10, choices=State, default=State.WANTED, db_index=True)
    size = models.BigIntegerField()
    # Empty for an output, and for a file that is in the tape cache.
    volume = models.CharField(max_length=100, blank=True)
    # Set once the file, or a part of it, may exist.
    path = models.TextField(blank=True)
    task = models.ForeignKey(MoverTask, null=True, on_delete=models.SET_NULL, related_name="spooled")
    tries = models.IntegerField(default=0)
    # The storage loop should see whether anything still waits for it.
    maybe_unused = Flag(default=False, db_index=True)
    wanted_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name = "spooled file"
        constraints = [models.UniqueConstraint(fields=["file", "login"], name="one_spooled_per_login")]

    def __str__(self) -> str:
        return self.path or f"spooled file {self.id}"


REFUSED = [Transfer.State.FAILED, Transfer.State.TOO_LARGE]
UNSETTLED = [state for state in Transfer.State if state not in (*REFUSED, "done", "cancelled")]
# No mover task has a transfer in one of these states.
IDLE: list[Transfer.State] = [state for state in UNSETTLED if state != Transfer.State.ACTIVE]
