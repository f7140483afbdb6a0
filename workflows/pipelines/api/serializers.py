"""The bodies of the routes for tasks, streams and rollbacks."""

from collections import Counter
from functools import cached_property
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from workflows.actions.rollback import MOST_SHOWN
from workflows.api.requests import DryRun, Strict, account, limit, text
from workflows.api.responses import COUNTS, AttemptSerializer
from workflows.formats.values import MAX_PATH
from workflows.pipelines import actions, tree
from workflows.pipelines.formats.definition import Value
from workflows.pipelines.formats.variables import check_arguments, parse_arguments
from workflows.pipelines.models import Instance, Stream, Task
from workflows.pipelines.scriptlet import spelling
from workflows.pipelines.streams import counts

MAX_STREAMS_PER_ROLLBACK = 10_000


@extend_schema_field({"oneOf": [{"type": "string"}, {"type": "object"}]})
class Arguments(s.JSONField):
    def __init__(self) -> None:
        super().__init__(default=dict, help_text='An object, or text such as a=3,b="x,y".')

    def to_internal_value(self, data: Any) -> dict[str, Value]:
        return {**(parse_arguments(data) if isinstance(data, str) else check_arguments(data))}


def own_mode() -> s.ChoiceField:
    return s.ChoiceField(actions.MODES, required=False, help_text="A stream of another mode is refused.")


class LoadQuery(Strict):
    user = account()
    site = text(default="", help_text="For the processes that name none. Default: the default site.")
    filename = text(MAX_PATH, default="", help_text="For scriptlets' tracebacks.")


class FindTask(Strict):
    name = text(MAX_PATH, help_text="NAME, NAME(VERSION) or NAME/SUBTASK.")
    user = account()


class FindStream(FindTask):
    mode = own_mode()


class NewStreams(Strict):
    id = s.IntegerField(default=-1, help_text="Of the first; -1 to assign them.")
    count = s.IntegerField(default=1, help_text=f"Up to {actions.MOST_STREAMS}.")
    arguments = Arguments()
    mode = s.ChoiceField(actions.MODES, default="PROD")


class Throttle(Strict):
    process = text(MAX_PATH, required=False, help_text="Default: the whole task.")
    most = limit()
    mode = s.ChoiceField(actions.MODES, default="PROD", help_text="Only PROD may throttle a task that modes share.")


class RollBackStreams(DryRun):
    streams = s.ListField(
        child=text(MAX_PATH), min_length=1, max_length=MAX_STREAMS_PER_ROLLBACK, help_text="Each as TASK[PATH]."
    )
    user = account()
    mode = own_mode()
    process = text(MAX_PATH, required=False, help_text="Only its instances, in the streams and below them.")
    minimum = s.BooleanField(default=False, help_text="Only what has failed, in the streams and below them.")
    arguments = Arguments()


class Validated(s.Serializer):
    name = s.CharField()
    version = s.CharField()
    subtasks = s.IntegerField()
    processes = s.IntegerField()


class CreatedStreams(s.Serializer):
    ids = s.ListField(child=s.IntegerField())


class Xml(s.Serializer):
    xml = s.CharField()


class TaskSerializer(s.ModelSerializer):
    user = s.CharField(source="workflow.owner.username")
    workflow_name = s.CharField(source="workflow.name")
    site = s.CharField(source="workflow.site.name")
    suspended = s.BooleanField(source="workflow.suspended")
    throttle = s.SerializerMethodField()
    streams = s.SerializerMethodField(help_text="Latest executions, by status.")

    class Meta:
        model = Task
        fields = [
            *("id", "name", "version", "type", "notation", "parent", "user", "workflow", "workflow_name", "site"),
            *("suspended", "throttle", "streams"),
        ]

    @cached_property
    def _streams(self) -> dict[int, Counter[str]]:
        shown: Any = self.parent.instance if self.parent else [self.instance]
        return counts.of_streams([task.id for task in shown], self.context.get("mode", ""))

    def get_throttle(self, task: Task) -> int | None:
        return task.throttle if task.parent_id else task.workflow.max_concurrent

    @extend_schema_field(COUNTS)
    def get_streams(self, task: Task) -> dict[str, int]:
        return self._streams[task.id]


class ProcessCounts(s.Serializer):
    id = s.IntegerField()
    name = s.CharField(help_text="With the subtasks that lead to it.")
    kind = s.CharField(help_text="job or script.")
    throttle = s.IntegerField(allow_null=True)
    instances = s.DictField(child=s.IntegerField(), help_text="Latest executions, by status.")


def process_counts(task: Task, within: Stream | None = None, mode: str = "") -> list[dict[str, Any]]:
    """Of the task and its subtasks."""
    node = tree.of(task.workflow).tasks[task.id]
    found = counts.of_processes(node, within, mode)
    throttles = dict(task.workflow.tasks.values_list("processes__id", "processes__throttle"))
    return [
        {"id": it.id, "name": it.path, "kind": it.kind, "throttle": throttles[it.id], "instances": found[it.id]}
        for it in node.all_processes()
    ]


class TaskDetailSerializer(TaskSerializer):
    processes = s.SerializerMethodField()

    class Meta(TaskSerializer.Meta):
        fields = [*TaskSerializer.Meta.fields, "processes"]

    @extend_schema_field(ProcessCounts(many=True))
    def get_processes(self, task: Task) -> list[dict[str, Any]]:
        return process_counts(task, mode=self.context.get("mode", ""))


class StreamSerializer(s.ModelSerializer):
    task_name = s.CharField(source="task.name")
    number = s.IntegerField(help_text="SRS's stream id.")
    creator = s.IntegerField(source="creator_id", allow_null=True, help_text="The job that created it.")
    status = s.CharField()

    class Meta:
        model = Stream
        fields = [
            *("id", "task", "task_name", "number", "path", "parent", "creator", "execution", "latest", "status"),
            *("arguments", "mode", "created_at", "ended_at", "earlier"),
        ]


class StreamDetailSerializer(StreamSerializer):
    processes = s.SerializerMethodField(help_text="In it and below it.")

    class Meta(StreamSerializer.Meta):
        fields = [*StreamSerializer.Meta.fields, "processes"]

    @extend_schema_field(ProcessCounts(many=True))
    def get_processes(self, stream: Stream) -> list[dict[str, Any]]:
        return process_counts(stream.task, stream)


class InstanceSerializer(s.ModelSerializer):
    name = s.CharField(source="job.name")
    task_name = s.CharField(source="process.task.name")
    process_name = s.CharField(source="process.name")
    path = s.CharField(source="stream.path")
    mode = s.CharField(source="stream.mode")
    created_at = s.DateTimeField(source="stream.created_at")
    status = s.CharField()
    variables = s.SerializerMethodField(help_text="That it has set. A number such as 007 is given as its text.")
    attempt = s.SerializerMethodField(help_text="The latest of this execution.")
    earlier = s.SerializerMethodField(help_text="Executions, each with its status, variables and last attempt.")

    class Meta:
        model = Instance
        fields = [
            *("job", "name", "task_name", "process", "process_name", "stream", "path", "mode", "created_at"),
            *("execution", "latest", "status", "variables", "earlier", "attempt"),
        ]

    @extend_schema_field(AttemptSerializer(allow_null=True))
    def get_attempt(self, instance: Instance) -> Any:
        return self._last_attempt(instance, instance.execution)

    def get_earlier(self, instance: Instance) -> list[dict[str, Any]]:
        return [
            each
            | {
                "variables": spelling.shown(each["variables"]),
                "attempt": self._last_attempt(instance, each["execution"]),
            }
            for each in instance.earlier
        ]

    def get_variables(self, instance: Instance) -> dict[str, Any]:
        return spelling.shown(instance.variables)

    def _last_attempt(self, instance: Instance, execution: int) -> Any:
        attempts = [attempt for attempt in instance.job.attempts.all() if attempt.execution == execution]
        return self._attempts.to_representation(max(attempts, key=lambda it: it.number)) if attempts else None

    @cached_property
    def _attempts(self) -> AttemptSerializer:
        return AttemptSerializer()


class ReachedJob(s.Serializer):
    id = s.IntegerField()
    name = s.CharField()
    progress = s.CharField(help_text="Before the rollback.")


class SomeJobs(s.Serializer):
    count = s.IntegerField()
    shown = ReachedJob(many=True, help_text=f"The first {MOST_SHOWN}.")


class SomeNames(s.Serializer):
    count = s.IntegerField()
    shown = s.ListField(child=s.CharField(), help_text=f"The first {MOST_SHOWN}.")


class Preview(s.Serializer):
    reset = SomeJobs(help_text="They run again.")
    superseded = SomeJobs(help_text="They stay to be looked at, and never run again.")
    cancelled = SomeJobs(help_text="Those of both that have a live attempt.")
    streams = SomeNames(help_text="Substreams that are superseded.")
    datasets = SomeNames(help_text="Versions that are marked superseded.")
    collisions = SomeNames(help_text="Outputs that are on tape, and so cannot be written again.")
    caveats = SomeNames(help_text="Sentences on what becomes of new arguments, and of settings that were modified.")
