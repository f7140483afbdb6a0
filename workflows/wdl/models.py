"""The models of WDL runs. Values are stored as the plain JSON of values.py, never as miniwdl's objects."""

import json
import zlib

from django.db import models
from django.db.models import Exists, OuterRef
from django.utils import timezone

from sites.db.fields import Flag
from sites.models import Login, Site
from workflows.formats.values import Json
from workflows.models import Job, Workflow
from workflows.wdl.values import JsonDict

KIND = "WDL run"
WORTH_COMPRESSING = 1000
_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def pack(value: object) -> bytes:
    text = _JSON.encode(value).encode()
    return zlib.compress(text, 1) if len(text) > WORTH_COMPRESSING else text


class Packed(models.Field):
    """Compressed JSON, which keeps its keys' order and every character on any database."""

    def get_internal_type(self) -> str:
        return "BinaryField"

    def from_db_value(self, value: bytes, *_: object) -> Json:
        # zlib's output begins with an x, and no JSON does.
        return json.loads(zlib.decompress(value) if value[:1] == b"x" else value)

    def get_db_prep_value(self, value: object, connection: object, prepared: bool = False) -> bytes:
        return pack(value)

    def get_default(self) -> JsonDict:
        return {}


class RunQuerySet(models.QuerySet["Run"]):
    def slim(self) -> "RunQuerySet":
        return self.defer("sources", "outline", "inputs")

    def without_outputs(self) -> "RunQuerySet":
        """Return the unfinished runs, except those whose WDL workflow has since been added again."""
        later = Run.objects.filter(workflow=OuterRef("workflow"), name=OuterRef("name"), id__gt=OuterRef("id"))
        return self.filter(~Exists(later), finished_at=None)


class Run(models.Model):
    workflow = models.ForeignKey(Workflow, on_delete=models.DO_NOTHING, related_name="runs")
    name = models.CharField(max_length=255)
    site = models.ForeignKey(Site, on_delete=models.PROTECT, related_name="+")
    # The owner's login at home, which reads the run's files, and that login's store when the run was added.
    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+")
    store = models.TextField()
    cache = models.BooleanField(default=True)
    # Its commands run on the host, whatever images their tasks name.
    on_host = models.BooleanField(default=False)
    # Where at home its final outputs go, if not to the default place. It may begin with ~.
    outdir = models.TextField(blank=True)
    # The account, partition and constraint of the calls that name none.
    settings = models.JSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)

    # {"main": path, "files": {path: text}, "task": name}, and their digest.
    sources = Packed()
    program = models.CharField(max_length=64)
    # See graph/outline.py.
    outline = Packed()
    # Values by name, for the workflow itself (under "") and for each call (under its id).
    inputs = Packed()
    bases = models.JSONField(default=list)
    warnings = models.JSONField(default=list)

    # Goes up when anything but the WDL loop changes the scopes. The loop then drops the step that it was working on.
    revision = models.IntegerField(default=0)
    shards = models.IntegerField(default=0)
    # The run has exceeded a limit, and expands no further until the job that reports that is retried.
    halted = models.BooleanField(default=False)
    # Why the WDL loop cannot work on the run, and when it tries again.
    fault = models.TextField(blank=True)
    retry_at = models.DateTimeField(null=True)
    # When all outputs got their values, and the site's reference directories at that time.
    ended_at = models.DateTimeField(null=True)
    references = models.JSONField(default=list)
    # Where the output files have been copied, or why they have not been.
    delivered_to = models.TextField(blank=True)
    delivery_error = models.TextField(blank=True)
    finished_at = models.DateTimeField(null=True)
    # There may be something for the WDL loop to do. It is set and cleared under the workflow's lock.
    due = Flag(default=True)

    objects = RunQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(fields=["login", "due"], name="run_due")]

    def __str__(self) -> str:
        return self.name


class Scope(models.Model):
    """One instance of a body: the workflow's own, a scatter's shard, a conditional that was taken, a sub-workflow."""

    run = models.ForeignKey(Run, on_delete=models.DO_NOTHING, related_name="scopes", db_index=False)
    parent = models.ForeignKey(
        "self", null=True, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False
    )
    # The id of the section or the call that it is the body of. Empty for the workflow's own.
    node = models.CharField(max_length=255, blank=True)
    index = models.IntegerField(default=0)
    # What goes before and after a call's own name to make its job's, as in sub[2].align[0][5].
    prefix = models.TextField(blank=True)
    shard = models.TextField(blank=True)
    # False once the values that opened the scope have been rolled back.
    current = Flag(default=True)
    due = Flag(default=False)

    # By the names that graph/outline.py describes.
    values = Packed()
    # The names of the values that the scope was given, as opposed to evaluated.
    given = models.JSONField(default=list)
    # For each section whose items are known: {"size": ..., "opened": ..., "have": {name: how many scopes have it}}.
    sections = models.JSONField(default=dict)

    class Meta:
        indexes = [
            models.Index(fields=["run", "due"], name="scope_due"),
            models.Index(fields=["run", "parent", "node", "current"], name="scope_children"),
        ]

    def __str__(self) -> str:
        return f"{self.prefix}{self.node}{self.shard}"


class Undo(models.Model):
    """A part of a rollback that has yet to reach the child scopes of some scopes. The run waits meanwhile."""

    run = models.ForeignKey(Run, on_delete=models.DO_NOTHING, related_name="undos")
    parent_ids = models.JSONField()
    # The section's id, or empty for every section.
    node = models.CharField(max_length=255, blank=True)
    # The values that the scopes can no longer use. With none, the scopes themselves go.
    names = models.JSONField(default=list)
    after = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"rollback in {self.node} of run {self.run_id}"


class Result(models.Model):
    """One call's outputs in the store. It outlives its workflow. With a key, it is an entry of the call cache."""

    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+", db_index=False)
    store = models.TextField()
    directory = models.TextField()
    place = models.CharField(max_length=64, db_index=True)
    key = models.CharField(max_length=64, blank=True, db_index=True)
    # Copied from the attempt. The entry serves only a call whose image has this digest.
    ran_in = models.TextField(blank=True)
    image_digest = models.CharField(max_length=80, blank=True)
    outputs = Packed()
    stamps = models.CharField(max_length=64, blank=True)
    # These describe the job that made the result, which may be gone.
    workflow_name = models.CharField(max_length=255)
    job_name = models.CharField(max_length=255)
    job_id = models.BigIntegerField()
    made_at = models.DateTimeField(default=timezone.now)
    used_at = models.DateTimeField(default=timezone.now)
    # It holds a final output of a run of version 0.1.0, which left those in the store.
    kept = Flag(default=False)

    class Meta:
        indexes = [models.Index(fields=["login", "kept", "used_at"], name="result_age")]

    def __str__(self) -> str:
        return f"{self.job_name} of {self.workflow_name}"


class Call(models.Model):
    """Ties a job to a call of a task, or to a node that could not be evaluated, whose job then reports the error."""

    class State(models.TextChoices):
        # The job waits in these three.
        WAITING = "waiting", "to be evaluated again"
        LOOKING = "looking", "to be looked for in the cache"
        HASHING = "hashing", "waiting for its inputs' checksums"
        RELEASED = "released", "left to the engine"
        # The job is done in these three.
        ENDED = "ended", "to be recorded in the store"
        RECORDED = "recorded", "to be taken in by its scope"
        TAKEN = "taken", "taken in"
        RETIRING = "retiring", "to be superseded"
        RETIRED = "retired", "superseded"

    job = models.OneToOneField(Job, on_delete=models.DO_NOTHING, related_name="call")
    run = models.ForeignKey(Run, on_delete=models.DO_NOTHING, related_name="calls", db_index=False)
    scope = models.ForeignKey(Scope, on_delete=models.DO_NOTHING, related_name="calls")
    node = models.CharField(max_length=255)
    state = models.CharField(max_length=10, choices=State)
    # The job's execution when this row was last updated.
    execution = models.IntegerField(default=1)
    error = models.TextField(blank=True)
    # Whether a retry evaluates the call again: it has an error, or depends on files' contents or on task.attempt.
    per_attempt = models.BooleanField(default=False)

    # By name, with the files' paths at home.
    inputs = Packed()
    # See values.Plan.
    plan = Packed()
    # {"values": by name, "directory": in the store, "directories": to make there}, once an attempt is done.
    outputs = Packed()

    # The key in the call cache, and the digest of the input files' sizes and times for which that key holds.
    key = models.CharField(max_length=64, blank=True)
    stamps = models.CharField(max_length=64, blank=True)
    # For a cached call this is another job's result.
    result = models.ForeignKey(Result, null=True, on_delete=models.SET_NULL, related_name="calls")

    class Meta:
        indexes = [
            models.Index(fields=["run", "state"], name="call_state"),
            models.Index(fields=["run", "node"], name="call_node"),
        ]

    def __str__(self) -> str:
        return f"{self.node} as job {self.job_id}"


class Checksum(models.Model):
    """The checksum of a file at home, as the file was at one size and time."""

    login = models.ForeignKey(Login, on_delete=models.CASCADE, related_name="+", db_index=False)
    # The digest of the login, the path and that stamp.
    key = models.CharField(max_length=64, db_index=True)
    # Empty if it could not be read.
    sha256 = models.CharField(max_length=64, blank=True)
    made_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["login", "made_at"], name="checksum_age")]

    def __str__(self) -> str:
        return self.sha256
