"""Tasks and processes as they were loaded, and the streams and process instances that run them."""

from collections.abc import Collection

from django.db import models
from django.db.models import Exists, OuterRef
from django.urls import reverse
from django.utils import timezone

from sites.db.fields import Flag
from workflows.models import Attempt, Job, Workflow
from workflows.pipelines.statuses import Status

KIND = "pipeline"
# Matches a Stream, or a Backlog row of new streams, whose creator has since been rolled back.
OUTDATED = Exists(Job.objects.filter(id=OuterRef("creator_id"), execution__gt=OuterRef("creator_execution")))


class Task(models.Model):
    """A version of a top-level task, which is a workflow, or a subtask. formats/definition.py explains the fields."""

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="tasks")
    parent = models.ForeignKey("self", null=True, on_delete=models.CASCADE, related_name="subtasks")
    name = models.CharField(max_length=64, db_index=True)
    version = models.CharField(max_length=32)
    type = models.TextField(blank=True)
    notation = models.TextField(blank=True)
    variables = models.JSONField(default=dict)
    prerequisites = models.JSONField(default=dict)
    # The limit on processes under way in a subtask and below it. A top-level task uses its workflow's limit.
    throttle = models.PositiveIntegerField(null=True)
    # Only a top-level task has these two.
    xml = models.TextField(blank=True)
    filename = models.CharField(max_length=255, blank=True)
    # When the task's expressions will be back within their CPU share, and the slowest one. See launch/cpu_share.py.
    paced_until = models.DateTimeField(null=True)
    slowest = models.TextField(blank=True)

    def __str__(self) -> str:
        return f"{self.name}({self.version})"

    def get_absolute_url(self) -> str:
        return reverse("task", args=[self.id])


class Process(models.Model):
    task = models.ForeignKey(Task, on_delete=models.CASCADE, related_name="processes")
    name = models.CharField(max_length=64)
    notation = models.TextField(blank=True)
    variables = models.JSONField(default=dict)
    language = models.CharField(max_length=10, blank=True)
    text = models.TextField(blank=True)
    first_line = models.IntegerField(default=1)
    job = models.JSONField(default=dict)
    environment = models.JSONField(default=dict)
    site = models.TextField(blank=True)
    retries = models.IntegerField(default=0)
    retry_on = models.JSONField(default=list)
    # [{"path": ["chunk", "merge"], "status": "SUCCESS"}]
    after = models.JSONField(default=list)
    creates = models.JSONField(default=list)
    throttle = models.PositiveIntegerField(null=True)

    class Meta:
        verbose_name_plural = "processes"

    def __str__(self) -> str:
        return self.name


class Due(models.TextChoices):
    """What the analysis loop has yet to do for a stream."""

    RETIRE = "retire", "supersede its jobs"
    PRUNE = "prune", "supersede the substreams whose creators were rolled back"
    DECIDE = "decide", "apply the rules"
    EXPAND = "expand", "make its jobs"


class Stream(models.Model):
    workflow = models.ForeignKey(Workflow, on_delete=models.DO_NOTHING, related_name="streams", db_index=False)
    task = models.ForeignKey(Task, on_delete=models.DO_NOTHING, related_name="streams", db_index=False)
    parent = models.ForeignKey(
        "self", null=True, on_delete=models.DO_NOTHING, related_name="substreams", db_constraint=False, db_index=False
    )
    # SRS's stream id, and the ids from the top-level stream down to this one, joined by dots.
    number = models.BigIntegerField()
    path = models.CharField(max_length=200)
    creator = models.ForeignKey(Job, null=True, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False)
    creator_execution = models.IntegerField(null=True)
    arguments = models.JSONField(default=dict)
    mode = models.CharField(max_length=10, default="PROD")

    execution = models.IntegerField(default=1)
    # False once the creator of this stream, or of an ancestor, has been rolled back.
    latest = Flag(default=True)
    due = models.CharField(max_length=6, choices=Due, blank=True, default=Due.EXPAND.value)
    status = models.CharField(max_length=12, choices=Status, default=Status.WAITING)
    # The sum of StreamState.counts over the latest substreams, stored or in the backlog, so that no rule reads them.
    below = models.JSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    # Earlier executions: their "execution", "status" and "arguments", and the "until" and "by" of their rollback.
    earlier = models.JSONField(default=list)

    class Meta:
        indexes = [
            models.Index(fields=["task", "path"], name="stream_path"),
            models.Index(fields=["parent", "latest", "task", "number"], name="stream_parent"),
            models.Index(fields=["task", "latest", "status"], name="stream_status"),
            models.Index(fields=["workflow", "due"], name="stream_due"),
        ]

    def __str__(self) -> str:
        return f"{self.task.name}[{self.path}]"

    def get_absolute_url(self) -> str:
        return reverse("stream", args=[self.id])

    @property
    def depth(self) -> int:
        return self.path.count(".")

    @staticmethod
    def at_or_below(path: str, task_ids: Collection[int], prefix: str = "") -> models.Q:
        """Match the stream with this path and its substreams. SQLite uses an index for a range, not `startswith`."""
        conditions = {"task_id__in": task_ids, "path__gte": path, "path__lt": f"{path}/"}
        return models.Q(**{prefix + name: value for name, value in conditions.items()})


class Backlog(models.Model):
    """One slice of a change that has been committed as a whole, and is yet to be carried out."""

    class Kind(models.TextChoices):
        CREATE = "create", "store new streams"
        RENEW = "renew", "begin streams' next executions"
        READMIT = "readmit", "take back the instances that the engine has yet to start"

    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="backlog", db_index=False)
    kind = models.CharField(max_length=7, choices=Kind)
    details = models.JSONField(default=dict)

    # The rest describes new streams, with Stream's names. `count`, `lowest` and `highest` summarise `numbers`.
    task_id = models.BigIntegerField(null=True)
    parent_id = models.BigIntegerField(null=True)
    creator_id = models.BigIntegerField(null=True)
    creator_execution = models.IntegerField(null=True)
    numbers = models.JSONField(default=list)
    count = models.IntegerField(default=0)
    lowest = models.BigIntegerField(default=0)
    highest = models.BigIntegerField(default=0)

    class Meta:
        indexes = [
            models.Index(fields=["workflow", "kind"], name="backlog_kind"),
            models.Index(fields=["parent_id", "task_id"], name="backlog_parent"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} in workflow {self.workflow_id}"


class Instance(models.Model):
    """Ties a job to the process and the stream that it runs."""

    job = models.OneToOneField(Job, on_delete=models.DO_NOTHING, related_name="instance")
    stream = models.ForeignKey(Stream, on_delete=models.DO_NOTHING, related_name="instances")
    process = models.ForeignKey(Process, on_delete=models.DO_NOTHING, related_name="instances", db_index=False)
    latest = Flag(default=True)
    # The execution of the job to which `status` and `variables` belong.
    execution = models.IntegerField(default=1)
    status = models.CharField(max_length=12, choices=Status, default=Status.WAITING)
    # The variables that it set: texts for a job, and values packed by scriptlet/spelling.py for a scriptlet.
    variables = models.JSONField(default=dict)
    # The settings from the last evaluation. A modified setting is replaced only when its value here changes.
    evaluated = models.JSONField(null=True)
    error = models.TextField(blank=True)
    # Earlier executions, as in Stream.earlier but with "variables" in place of "arguments".
    earlier = models.JSONField(default=list)

    class Meta:
        indexes = [models.Index(fields=["process", "latest", "status"], name="instance_status")]

    def __str__(self) -> str:
        return f"instance of job {self.job_id}"

    @property
    def attempt(self) -> Attempt | None:
        attempt = self.job.latest_attempt
        return attempt if attempt and attempt.execution == self.execution else None
