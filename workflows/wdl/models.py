"""What is stored of WDL runs. It is all plain JSON, with values as values.py has them, and none of it is miniwdl's."""

import json
import zlib
from typing import Any

from django.db import models
from django.db.models import Exists, OuterRef
from django.utils import timezone

from sites.db.fields import Flag
from sites.models import Login, Site
from workflows.models import Job, Workflow

KIND = "WDL run"
WORTH_COMPRESSING = 1000
_JSON = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def pack(value: Any) -> bytes:
    text = _JSON.encode(value).encode()
    return zlib.compress(text, 1) if len(text) > WORTH_COMPRESSING else text


class Packed(models.Field):
    """JSON that keeps its order and every character on any database, in a fraction of the room."""

    def get_internal_type(self) -> str:
        return "BinaryField"

    def from_db_value(self, value: Any, *_: Any) -> Any:
        # zlib's output begins with an x, and no JSON does.
        return json.loads(zlib.decompress(value) if value[:1] == b"x" else value)

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return pack(value)

    def get_default(self) -> Any:
        return {}


class RunQuerySet(models.QuerySet["Run"]):
    def without_outputs(self) -> "RunQuerySet":
        """But for those whose WDL workflow has been added to the same workflow again."""
        later = Run.objects.filter(workflow=OuterRef("workflow"), name=OuterRef("name"), id__gt=OuterRef("id"))
        return self.filter(~Exists(later), finished_at=None)


class Run(models.Model):
    workflow = models.ForeignKey(Workflow, on_delete=models.DO_NOTHING, related_name="runs")
    # The WDL workflow's.
    name = models.CharField(max_length=255)
    site = models.ForeignKey(Site, on_delete=models.PROTECT, related_name="+")
    # The owner's at home. Its files are read through it, and its calls' outputs go to the store that this had then.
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
    # See outline.py.
    outline = Packed()
    # Values by name, for the workflow itself (under "") and for each call (under its id).
    inputs = Packed()
    # Where a relative path is looked for.
    bases = models.JSONField(default=list)
    warnings = models.JSONField(default=list)

    # Goes up when anything but the WDL loop changes its scopes. What that loop had worked out meanwhile is dropped.
    revision = models.IntegerField(default=0)
    shards = models.IntegerField(default=0)
    # It has met a limit, and grows no further until the job that tells of that is retried.
    halted = models.BooleanField(default=False)
    # What keeps the WDL loop from working on it, and when that tries again.
    fault = models.TextField(blank=True)
    retry_at = models.DateTimeField(null=True)
    # Since when the values of all its outputs have been known, and its site's reference directories at that time.
    ended_at = models.DateTimeField(null=True)
    references = models.JSONField(default=list)
    # Where their files have been copied, or why they have not been.
    delivered_to = models.TextField(blank=True)
    delivery_error = models.TextField(blank=True)
    # Since when it has had its outputs, there.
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
    # False once what made it has been rolled back.
    current = Flag(default=True)
    due = Flag(default=False)

    # By the names of outline.py.
    values = Packed()
    # Those of them that it was given, and did not work out.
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
    """A part of a rollback that has yet to reach the scopes inside some others. Meanwhile the run stands still."""

    run = models.ForeignKey(Run, on_delete=models.DO_NOTHING, related_name="undos")
    parent_ids = models.JSONField()
    # The section's id, or empty for all of them.
    node = models.CharField(max_length=255, blank=True)
    # The values that the scopes can no longer use. With none, the scopes themselves go.
    names = models.JSONField(default=list)
    # The id of the last scope that it has reached.
    after = models.BigIntegerField(default=0)

    def __str__(self) -> str:
        return f"rollback in {self.node} of run {self.run_id}"


class Result(models.Model):
    """What one call has put in the store. It outlives its workflow. With a key, it is an entry of the call cache."""

    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+", db_index=False)
    store = models.TextField()
    directory = models.TextField()
    # The directory's digest.
    place = models.CharField(max_length=64, db_index=True)
    key = models.CharField(max_length=64, blank=True, db_index=True)
    # As its attempt has them. It serves only a call whose image has that digest.
    ran_in = models.TextField(blank=True)
    image_digest = models.CharField(max_length=80, blank=True)
    outputs = Packed()
    # The digest of the sizes and times of its files.
    stamps = models.CharField(max_length=64, blank=True)
    # Of the job that made it, which may be gone.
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
    """What a job is to its run: a call of a task, or else a node that could not be evaluated, whose job tells why."""

    class State(models.TextChoices):
        # The job is held in these three.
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
    # The job's, when this last heard of it.
    execution = models.IntegerField(default=1)
    error = models.TextField(blank=True)
    # Whether a retry evaluates it again: it has an error, or rests on what files hold, or on task.attempt.
    per_attempt = models.BooleanField(default=False)

    # By name, with the files' paths at home.
    inputs = Packed()
    # runtime       its settings, as in evaluator/runtime.py
    # command       the digest of the command as it was evaluated; the job has the text
    # variables     for its environment
    # staged        its input files' paths at home, by their paths below inputs/; `directories` are there too
    # written       what write_lines() and its kin made, by path
    # references    the kinds of those inputs that are used where they lie, by path
    # named         the paths in its command and its strings, and those references; see evaluator/named.py
    # consulted     the stamps of the files that its expressions read or measured, by path
    # bindings      the values that its outputs read; `task` is one more
    # identity      the digest of all but its files, its image and its resources; empty if it is not to be cached
    plan = Packed()
    # {"values": by name, "directory": in the store, "directories": to make there}, once an attempt is done.
    outputs = Packed()

    # Its key in the call cache, and the digest of its files' sizes and times for which that holds.
    key = models.CharField(max_length=64, blank=True)
    stamps = models.CharField(max_length=64, blank=True)
    # Another job's, if this one's outcome is cached.
    result = models.ForeignKey(Result, null=True, on_delete=models.SET_NULL, related_name="calls")

    class Meta:
        indexes = [
            models.Index(fields=["run", "state"], name="call_state"),
            models.Index(fields=["run", "node"], name="call_node"),
        ]

    def __str__(self) -> str:
        return f"{self.node} as job {self.job_id}"


class Checksum(models.Model):
    """Of a file at home, as it was at one size and time."""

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
