"""Jobs and their parts. These tables hold millions of rows, so they are purged in chunks, never by cascade."""

from django.db import models
from django.urls import reverse

from sites.db.fields import Flag, digest
from sites.db.prepared import PreparedModel
from sites.db.text import MAX_KEY
from sites.models import Site
from workflows.models.choices import JobState, Outcome, Progress
from workflows.models.workflow import Workflow

TAG_PREFIX = 100


class Job(PreparedModel):
    workflow = models.ForeignKey(Workflow, on_delete=models.DO_NOTHING, related_name="jobs", db_index=False)
    name = models.CharField(max_length=255)
    # Sorts job_2 before job_10. See sites/db/text.py.
    sort_name = models.CharField(max_length=MAX_KEY, blank=True)
    phase = models.IntegerField(default=0)
    # The job runs on its login's own host, outside the batch system.
    direct = models.BooleanField(default=False)
    # The container image that must be at a site with a runtime before the job is submitted there.
    image = models.TextField(blank=True)
    # Each has "local" and "remote", and perhaps "wildcard", "optional" and "min_bytes". Nothing is looked up by these.
    outputs = models.JSONField(default=list)
    # The check runs after the command, and must succeed before anything is delivered.
    check_command = models.TextField(blank=True)
    # The folder of the data catalog in which delivered outputs are registered, if any.
    catalog = models.TextField(blank=True)
    # After a restore, this tells the job from a lost one that had the same id. 0.1.0 left it NULL.
    added_at = models.DateTimeField(null=True)

    state = models.CharField(max_length=10, choices=JobState, default=JobState.PENDING)
    outcome = models.CharField(max_length=10, choices=Outcome, blank=True)
    # Goes up each time the job is rolled back, or revived after it finished.
    execution = models.IntegerField(default=1)
    # The stream or scope that made the job was rolled back, so the job never runs again.
    superseded = models.BooleanField(default=False)
    attempt_count = models.IntegerField(default=0)
    latest_attempt = models.ForeignKey(
        "Attempt", null=True, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False
    )

    # These follow from the states and the dependencies. They are stored so that an index can find the next job.
    progress = models.CharField(max_length=10, choices=Progress, default=Progress.PENDING)
    problem = models.CharField(max_length=40, blank=True)
    unmet = models.IntegerField(default=0)
    # The site at which the job is counted: where it runs or ran, or else where it is to run.
    site = models.ForeignKey(Site, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False)
    # The data key of its costliest input: 0 if it has none, and NULL until the survey loop has looked.
    data_key = models.BigIntegerField(null=True, default=0)

    class Meta:
        indexes = [
            models.Index(fields=["workflow", "progress", "phase", "unmet"], name="job_next"),
            models.Index(fields=["workflow", "progress", "phase", "unmet", "data_key"], name="job_data"),
            models.Index(fields=["workflow", "progress"], name="job_progress"),
            models.Index(fields=["workflow", "name"], name="job_name"),
            models.Index(fields=["workflow", "sort_name"], name="job_sort_name"),
            models.Index(fields=["workflow", "phase"], name="job_phase"),
            # MySQL would otherwise use a longer index for the foreign key, which is not in id order.
            models.Index(fields=["workflow"], name="job_workflow"),
        ]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("job", args=[self.id])


class Settings(PreparedModel):
    """How a job runs. What is left empty is left to the batch system."""

    command = models.TextField()
    shell = models.TextField(blank=True)
    account = models.CharField(max_length=255, blank=True)
    partition = models.CharField(max_length=255, blank=True)
    constraint = models.CharField(max_length=255, blank=True)
    cores = models.IntegerField(null=True)
    ram_bytes = models.BigIntegerField(null=True)
    disk_bytes = models.BigIntegerField(null=True)
    disk_scratch = models.BooleanField(default=False)
    time_secs = models.BigIntegerField(null=True)
    exclusive = models.BooleanField(default=False)
    batch_flags = models.JSONField(default=list)
    stdout = models.TextField(blank=True)
    stderr = models.TextField(blank=True)

    class Meta:
        abstract = True


SETTINGS = [field.name for field in Settings._meta.fields]


class SiteJob(Settings):
    job = models.ForeignKey(Job, on_delete=models.DO_NOTHING, related_name="site_jobs", db_index=False)
    site = models.ForeignKey(Site, on_delete=models.PROTECT, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["job", "site"], name="one_site_job_per_site")]

    def __str__(self) -> str:
        return f"job {self.job_id} at {self.site}"


class Input(PreparedModel):
    job = models.ForeignKey(Job, on_delete=models.DO_NOTHING, related_name="inputs")
    local = models.TextField()
    remote = models.TextField()
    source_key = models.BigIntegerField()
    # True until the job finishes, so that a search for a file's remaining readers skips finished jobs.
    needed = Flag(default=True)

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["source_key", "needed"], name="input_needed")]

    def __str__(self) -> str:
        return self.remote


class Output(PreparedModel):
    """A path that a job declares as an output, or has delivered. Readers find their writers through these rows.

    With no job, it is a directory from which some job reads, and which a job that is added later may deliver.
    """

    job = models.ForeignKey(
        Job, null=True, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False
    )
    workflow_id = models.BigIntegerField()
    remote = models.TextField()
    source_key = models.BigIntegerField()

    class Meta:
        indexes = [models.Index(fields=["workflow_id", "source_key"], name="output_path")]

    def __str__(self) -> str:
        return self.remote


class Tag(models.Model):
    job = models.ForeignKey(Job, on_delete=models.DO_NOTHING, related_name="tags")
    name = models.CharField(max_length=255)
    value = models.TextField(blank=True)
    # These two are for the index, in which a whole value would not fit.
    workflow_id = models.BigIntegerField()
    prefix = models.CharField(max_length=TAG_PREFIX, blank=True)

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["workflow_id", "name", "prefix", "job"], name="tag_value")]

    def __str__(self) -> str:
        return f"{self.name}={self.value}"


class Barrier(PreparedModel):
    """Something that jobs wait for: all the jobs of one name, a file, or the job that writes one of their inputs.

    N jobs that wait for M then cost N rows, not N times M, and a file is looked for once however many want it.
    """

    class Kind(models.TextChoices):
        JOBS = "jobs"
        FILE = "file"
        OUTPUT = "output"

    workflow = models.ForeignKey(Workflow, on_delete=models.DO_NOTHING, related_name="barriers", db_index=False)
    kind = models.CharField(max_length=10, choices=Kind)
    # The job name or the file's URI, and its `key_of`.
    subject = models.TextField()
    key = models.CharField(max_length=64)
    # An output's barrier is met once its writer is done or abandoned. Readers then check that the file was made.
    writer = models.ForeignKey(Job, null=True, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False)
    members = models.IntegerField()
    outstanding = models.IntegerField()
    met = Flag(default=False)
    # `met` has changed, and the analysis loop has yet to update the dependencies.
    changed = Flag(default=False)
    checked_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workflow", "key"], name="one_barrier_per_subject")]
        indexes = [
            models.Index(fields=["workflow", "changed"], name="barrier_changed"),
            models.Index(fields=["kind", "met", "workflow", "checked_at"], name="barrier_unmet"),
        ]

    def __str__(self) -> str:
        return self.subject

    @staticmethod
    def key_of(kind: str, subject: str) -> str:
        """Return the unique key. A short subject is kept as it is, so that one import's keys are neighbours."""
        return f"{kind}:{subject}" if len(subject) < 60 else digest(kind, subject)


class Dependency(PreparedModel):
    job = models.ForeignKey(Job, on_delete=models.DO_NOTHING, related_name="dependencies")
    barrier = models.ForeignKey(Barrier, on_delete=models.DO_NOTHING, related_name="dependencies", db_index=False)
    satisfied = Flag(default=False)

    class Meta:
        ordering = ["id"]
        indexes = [models.Index(fields=["barrier", "satisfied"], name="dependency_barrier")]

    def __str__(self) -> str:
        return f"job {self.job_id} after {self.barrier}"
