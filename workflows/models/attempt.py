from datetime import timedelta

from django.db import models
from django.urls import reverse
from django.utils import timezone

from sites.batch import sbatch_flags
from sites.db.fields import Flag
from sites.models import Login, Storage
from transfers import names
from workflows.models.choices import UNUSABLE_RESULTS, AttemptState, Problem, Resolution
from workflows.models.job import Job, Settings
from workflows.models.workflow import Workflow


class Attempt(Settings):
    """One try at running a job, with the settings that it ran with."""

    HOST = "host"
    # What `queue_name` reads.
    QUEUE_FIELDS = ("direct", "account", "partition", "constraint", "batch_flags")

    job = models.ForeignKey(Job, on_delete=models.DO_NOTHING, related_name="attempts", db_index=False)
    workflow = models.ForeignKey(Workflow, on_delete=models.DO_NOTHING, related_name="attempts", db_index=False)
    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="attempts")
    storage = models.ForeignKey(Storage, on_delete=models.PROTECT, related_name="+", db_index=False)
    number = models.IntegerField()
    execution = models.IntegerField(default=1)
    direct = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    state = models.CharField(max_length=10, choices=AttemptState, default=AttemptState.PREPARING)
    problem = models.CharField(max_length=40, blank=True)
    details = models.TextField(blank=True)
    failed_at = models.DateTimeField(null=True)
    # What it shares with the problems that have the same cause, and the line of its logs or details that tells it.
    cause = models.CharField(max_length=16, blank=True)
    telling_line = models.TextField(blank=True)
    # When the rules are next to look at its problem, and what they last had to say of it.
    rules_due_at = models.DateTimeField(null=True)
    rule_note = models.TextField(blank=True)
    resolution = models.CharField(max_length=10, choices=Resolution, blank=True)
    # A person or a rule sent it on to reaping after a problem, by bless or resume.
    reopened = models.BooleanField(default=False)
    blessed = models.BooleanField(default=False)
    waive_missing_outputs = models.BooleanField(default=False)
    # Its job's check, and its outputs' least sizes.
    waive_checks = models.BooleanField(default=False)
    # [[local, old URI, new URI]] for single files, which a pattern or `swif2 output` may have named.
    redirected = models.JSONField(null=True)

    # Its job's image, until the image loop has seen it at the site, and whether that loop has found it to need a pull.
    awaited_image = models.TextField(blank=True)
    pulling = models.BooleanField(default=False)
    # For a WDL call, or a job with an image: the image that it was submitted to run in, or HOST, and that one's digest.
    ran_in = models.TextField(blank=True)
    image_digest = models.CharField(max_length=80, blank=True)

    # The name of its batch job, which holds a random token. It is how a lost submission is found again.
    batch_name = models.CharField(max_length=100)
    # $SWIF_DIR and the paths, as they were when dispatch took the attempt up.
    root = models.TextField(blank=True)
    directory = models.TextField(blank=True)
    stdout_path = models.TextField(blank=True)
    stderr_path = models.TextField(blank=True)
    # A directory among the logs for its script, its exit code and how it was submitted, if its plug-in keeps those.
    paperwork = models.TextField(blank=True)

    # From when dispatch takes it up until its batch job is known to be gone, or never to have been.
    may_be_running = Flag(default=False)
    submitted_at = models.DateTimeField(null=True)
    cancel_requested = models.BooleanField(default=False)
    # Since when there has been cause to ask the batch system sooner than the poll interval.
    urgent_since = models.DateTimeField(null=True)
    # For how long a batch system that answers has had no word of it.
    silent_secs = models.FloatField(default=0)
    # How often it has gone back from dispatched to ready.
    resubmissions = models.IntegerField(default=0)
    # It found a disk full, as `batch_reason` says, and is not submitted before then.
    put_off_until = models.DateTimeField(null=True)
    # What it shares with the attempts that meet the same submit limits. Dispatch fills it in.
    queue = models.TextField(blank=True)

    batch_id = models.CharField(max_length=64, blank=True)
    batch_state = models.CharField(max_length=32, blank=True)
    batch_reason = models.TextField(blank=True)
    nodes = models.TextField(blank=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    exit_code = models.IntegerField(null=True)
    cpu_secs = models.FloatField(null=True)
    max_rss_bytes = models.BigIntegerField(null=True)
    granted_ram_bytes = models.BigIntegerField(null=True)
    granted_time_secs = models.BigIntegerField(null=True)
    stderr_tail = models.TextField(blank=True)

    reaping_since = models.DateTimeField(null=True)
    outputs_queued = models.BooleanField(default=False)
    cleanup_due = Flag(default=False)
    cleaned = models.BooleanField(default=False)
    # Its directory was removed after the backup that the database was restored from.
    removed_since_backup = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "number"], name="one_attempt_per_number")]
        indexes = [
            models.Index(fields=["state", "login"], name="attempt_state"),
            models.Index(fields=["may_be_running", "login"], name="attempt_running"),
            models.Index(fields=["cleanup_due", "login"], name="attempt_cleanup"),
            models.Index(fields=["login", "rules_due_at"], name="attempt_rules"),
            models.Index(fields=["workflow", "resolution", "cause", "job"], name="attempt_cause"),
            models.Index(fields=["workflow"], name="attempt_workflow"),
        ]

    def __str__(self) -> str:
        return f"attempt {self.id}"

    def get_absolute_url(self) -> str:
        return reverse("attempt", args=[self.id])

    @property
    def wall_time(self) -> timedelta | None:
        if not self.started_at or not self.ended_at:
            return None
        return timedelta(seconds=round((self.ended_at - self.started_at).total_seconds()))

    @property
    def has_unusable_results(self) -> bool:
        return self.problem == Problem.SWIF_OUTPUT_FAIL and self.details.startswith(UNUSABLE_RESULTS)

    def queue_name(self) -> str:
        if self.direct:
            return "the login's host"
        return sbatch_flags.queue(self.account, self.partition, self.constraint, self.batch_flags)

    def log_path(self, stream: str) -> str:
        """Where "stdout" or "stderr" goes."""
        return with_batch_id(self.stdout_path if stream == "stdout" else self.stderr_path, self.batch_id)


def with_batch_id(path: str, batch_id: str) -> str:
    """The wrapper fills in %j in the same way."""
    return path.replace("%j", batch_id) if batch_id else path


class Results(models.Model):
    """What an attempt has to tell its workflow's plug-in, from when it is reaped until it is done."""

    attempt = models.OneToOneField(Attempt, primary_key=True, on_delete=models.DO_NOTHING, related_name="+")
    packed = models.BinaryField()

    def __str__(self) -> str:
        return f"results of attempt {self.attempt_id}"


class Stray(models.Model):
    """The directory that an attempt had before it left for another site, until the reap loop has removed it.

    With no attempt, it is an input that was staged after the backup that the database was restored from, or the
    directory of a task that is no longer wanted.
    """

    # Not a foreign key: the site may be down for longer than the workflow lives.
    attempt_id = models.BigIntegerField(db_index=True)
    login = models.ForeignKey(Login, on_delete=models.CASCADE, related_name="+")
    root = models.TextField()
    directory = models.TextField()

    def __str__(self) -> str:
        return self.directory


class Event(models.Model):
    """What changed, when, by whom and why. Rows are only ever added."""

    class Subject(models.TextChoices):
        WORKFLOW = "workflow"
        JOB = "job"
        ATTEMPT = "attempt"

    workflow = models.ForeignKey(Workflow, on_delete=models.DO_NOTHING, related_name="events", db_index=False)
    job = models.ForeignKey(Job, null=True, on_delete=models.DO_NOTHING, related_name="events")
    attempt = models.ForeignKey(
        Attempt, null=True, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False
    )
    at = models.DateTimeField(default=timezone.now)
    subject = models.CharField(max_length=10, choices=Subject)
    # Both are empty for an event that moved nothing.
    old_state = models.CharField(max_length=10, blank=True)
    new_state = models.CharField(max_length=10, blank=True)
    # A user's name, "loop:" and a loop's, or "rule:" and a rule's id.
    actor = models.CharField(max_length=160)
    reason = models.TextField(blank=True)

    class Meta:
        indexes = [models.Index(fields=["workflow"], name="event_workflow")]

    def __str__(self) -> str:
        return f"{self.subject} {self.old_state} -> {self.new_state}: {self.reason}"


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


class LostAttempt(models.Model):
    """What a ledger says of an attempt, and a restored database did not know, until its job takes it up."""

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="lost_attempts", db_index=False)
    login = models.ForeignKey(Login, on_delete=models.CASCADE, related_name="+")
    storage = models.ForeignKey(Storage, on_delete=models.CASCADE, related_name="+")
    # Its job, if the database has that. Otherwise it waits for a job with this key.
    job_id = models.BigIntegerField(null=True, db_index=True)
    key = models.CharField(max_length=64)
    # See Plugin.job_identities.
    part = models.CharField(max_length=32, blank=True)

    # The id that its directory and its logs are named after.
    attempt_id = models.BigIntegerField()
    batch_name = models.CharField(max_length=100)
    submitted_at = models.DateTimeField()
    execution = models.IntegerField()
    # The problem and the exit code of the job's attempt before it.
    problem_before = models.CharField(max_length=40, blank=True)
    exit_code_before = models.IntegerField(null=True)

    # Its directory is gone. Then the ledger may say how it ended: a ledger.End, packed.
    removed = models.BooleanField(default=False)
    end = models.BinaryField()
    # What it followed has been run again since, so a person has to say whether it still counts.
    outdated = models.BooleanField(default=False)
    found_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["workflow", "key"], name="lost_attempt_key")]

    def __str__(self) -> str:
        return self.batch_name
