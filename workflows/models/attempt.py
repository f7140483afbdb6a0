"""An attempt, its history, and what it leaves behind at a site."""

from datetime import timedelta

from django.db import models
from django.urls import reverse
from django.utils import timezone

from sites.batch import sbatch_flags
from sites.db.fields import Flag, TextIndex, Word
from sites.db.prepared import PreparedModel
from sites.models import Login, Storage
from transfers import names
from workflows.models.choices import UNUSABLE_RESULTS, AttemptState, Problem, Resolution
from workflows.models.job import Job, Settings
from workflows.models.workflow import Workflow


class Attempt(Settings):
    """One try at running a job, with the settings that it ran with."""

    HOST = "host"
    # The fields that `queue_name` reads.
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
    # An id that problems with the same cause share, and the line of the logs or details that shows the cause.
    cause = models.CharField(max_length=16, blank=True)
    telling_line = models.TextField(blank=True)
    # When the rules loop next examines the problem, and its last note.
    rules_due_at = models.DateTimeField(null=True)
    rule_note = models.TextField(blank=True)
    resolution = Word(max_length=10, choices=Resolution, blank=True)
    # A bless or a resume sent the attempt on to reaping after a problem.
    reopened = models.BooleanField(default=False)
    blessed = models.BooleanField(default=False)
    waive_missing_outputs = models.BooleanField(default=False)
    # Waives the job's check command and the minimum sizes of its outputs.
    waive_checks = models.BooleanField(default=False)
    # [[local, old URI, new URI]] for single files, which a pattern or `swif2 output` may have named.
    redirected = models.JSONField(null=True)

    # The job's image until the image loop has seen it at the site, and whether it is being pulled.
    awaited_image = models.TextField(blank=True)
    pulling = models.BooleanField(default=False)
    # For a WDL call or a job with an image: the image that was submitted, or HOST, and its digest.
    ran_in = models.TextField(blank=True)
    image_digest = models.CharField(max_length=80, blank=True)

    # The batch job's name. Its random token finds a submission whose reply was lost.
    batch_name = models.CharField(max_length=100)
    # $SWIF_DIR and the paths, fixed when dispatch claims the attempt.
    root = models.TextField(blank=True)
    directory = models.TextField(blank=True)
    stdout_path = models.TextField(blank=True)
    stderr_path = models.TextField(blank=True)
    # A directory among the logs for the script, the exit code and the submission, if the plug-in keeps one.
    paperwork = models.TextField(blank=True)

    # True from when dispatch claims the attempt until its batch job is proven gone, or never submitted.
    may_be_running = Flag(default=False)
    submitted_at = models.DateTimeField(null=True)
    cancel_requested = models.BooleanField(default=False)
    # Since when there has been cause to ask the batch system sooner than the poll interval.
    urgent_since = models.DateTimeField(null=True)
    # For how long a responsive batch system has not listed the job.
    silent_secs = models.FloatField(default=0)
    # How often the attempt went back from dispatched to ready.
    resubmissions = models.IntegerField(default=0)
    # A disk was full, as `batch_reason` says, so the attempt is not submitted before this time.
    put_off_until = models.DateTimeField(null=True)
    # A name that attempts under the same submit limits share. Dispatch fills it in.
    queue = models.TextField(blank=True)
    # The queue in which it waits for a bundle, or did. It has no batch id until a bundle has taken it.
    bundle_queue = models.CharField(max_length=16, blank=True)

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
            # For the jobs that ran on a node, and for counting the directories that a workflow has at each site.
            TextIndex(fields=["workflow", "cleaned", "nodes", "login"], name="attempt_node"),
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
        """Return the path of "stdout" or "stderr"."""
        return with_batch_id(self.stdout_path if stream == "stdout" else self.stderr_path, self.batch_id)


def with_batch_id(path: str, batch_id: str) -> str:
    """Fill in %j, as the wrapper does."""
    return path.replace("%j", batch_id) if batch_id else path


class Results(PreparedModel):
    """The compressed `.swif/results` of an attempt, for its plug-in. It is kept until the directory is removed."""

    attempt = models.OneToOneField(Attempt, primary_key=True, on_delete=models.DO_NOTHING, related_name="+")
    packed = models.BinaryField()

    def __str__(self) -> str:
        return f"results of attempt {self.attempt_id}"


class Stray(PreparedModel):
    """A directory that an attempt left behind when it moved to another site, for the reap loop to remove.

    With no attempt, it is an input that was staged after a restored backup, or an unwanted mover task's directory.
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


class KeptFile(PreparedModel):
    """A file that lay where an output was to go, and was moved into a hidden directory beside it."""

    # Not foreign keys: the transfer loop adds the row, and must take no lock of the workflow's.
    workflow_id = models.BigIntegerField()
    attempt_id = models.BigIntegerField()
    # The login that moved the file.
    login = models.ForeignKey(Login, on_delete=models.PROTECT, related_name="+")
    # A digest of the attempt, the path and the stamp.
    key = models.CharField(max_length=64, unique=True)
    # The old and the new path. If they are not UTF-8, both are escaped as transfers/names.py says.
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


class LostAttempt(PreparedModel):
    """An attempt that is in a ledger and missing from a restored database, until its job adopts it."""

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="lost_attempts", db_index=False)
    login = models.ForeignKey(Login, on_delete=models.CASCADE, related_name="+")
    storage = models.ForeignKey(Storage, on_delete=models.CASCADE, related_name="+")
    # The job, if the database has it. Otherwise the row waits for a job with this key.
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

    # The directory is gone. The ledger may then say how the attempt ended, in a packed ledger.End.
    removed = models.BooleanField(default=False)
    end = models.BinaryField()
    # An upstream job has run again since, so a person must decide whether this attempt still counts.
    outdated = models.BooleanField(default=False)
    found_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["workflow", "key"], name="lost_attempt_key")]

    def __str__(self) -> str:
        return self.batch_name
