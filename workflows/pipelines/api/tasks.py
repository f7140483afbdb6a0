"""Loading and listing SRS tasks, creating their streams, and throttling them."""

import hashlib
from collections import Counter
from functools import cached_property
from typing import Any

import django_filters
from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, status
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.response import Response

from workflows.actions import lifecycle
from workflows.api import filters
from workflows.api.serializers import COUNTS, Strict, account, limit, text, validated
from workflows.api.views import ApiRequest, ById, once, raw_body, repeatable
from workflows.formats.values import MAX_PATH, Json
from workflows.permissions import Right
from workflows.pipelines import actions, lookup, tree
from workflows.pipelines.formats import task_xml
from workflows.pipelines.formats.definition import TaskSpec, Value
from workflows.pipelines.formats.variables import check_arguments, parse_arguments
from workflows.pipelines.models import Stream, Task
from workflows.pipelines.streams import counts

XML = {"application/xml": OpenApiTypes.STR}
# Given the serializer in place of this, the OpenAPI description would promise a paginated reply.
TASK_LIST = {"type": "array", "items": {"$ref": "#/components/schemas/Task"}}
LISTED = Task.objects.filter(workflow__listed=True).select_related("workflow__owner", "workflow__site").defer("xml")
MODES = [(mode, mode) for mode in actions.MODES]


@extend_schema_field({"oneOf": [{"type": "string"}, {"type": "object"}]})
class Arguments(s.JSONField):
    def __init__(self) -> None:
        super().__init__(default=dict, help_text='An object, or text such as a=3,b="x,y".')

    def to_internal_value(self, data: Json) -> dict[str, Value]:
        return {**(parse_arguments(data) if isinstance(data, str) else check_arguments(data))}


class LoadQuery(Strict):
    user = account()
    site = text(default="", help_text="For the processes that name none. Default: the default site.")
    filename = text(MAX_PATH, default="", help_text="For scriptlets' tracebacks.")


class FindTask(Strict):
    name = text(MAX_PATH, help_text="NAME, NAME(VERSION) or NAME/SUBTASK.")
    user = account()


class NewStreams(Strict):
    id = s.IntegerField(default=-1, help_text="Of the first; -1 to assign them.")
    count = s.IntegerField(default=1, help_text=f"Up to {actions.MOST_STREAMS}.")
    arguments = Arguments()
    mode = s.ChoiceField(actions.MODES, default="PROD")


class Throttle(Strict):
    process = text(MAX_PATH, required=False, help_text="Default: the whole task.")
    most = limit()
    mode = s.ChoiceField(actions.MODES, default="PROD", help_text="Only PROD may throttle a task that modes share.")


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
        return counts.of_streams([task.id for task in filters.whole_page(self)], self.context.get("mode", ""))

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


def process_counts(task: Task, within: Stream | None = None, mode: str = "") -> list[dict[str, object]]:
    """Return the instance counts and the throttle of each process of the task and its subtasks."""
    node = tree.of(task.workflow).tasks[task.id]
    found = counts.of_processes(node, within, mode)
    throttles = dict(task.workflow.tasks.values_list("processes__id", "processes__throttle"))
    return [
        {"id": p.id, "name": p.path, "kind": p.kind, "throttle": throttles[p.id], "instances": found[p.id]}
        for p in node.all_processes()
    ]


class TaskDetailSerializer(TaskSerializer):
    processes = s.SerializerMethodField()

    class Meta(TaskSerializer.Meta):
        fields = [*TaskSerializer.Meta.fields, "processes"]

    @extend_schema_field(ProcessCounts(many=True))
    def get_processes(self, task: Task) -> list[dict[str, object]]:
        return process_counts(task, mode=self.context.get("mode", ""))


class TaskFilter(filters.Strict):
    mode = django_filters.ChoiceFilter(
        choices=MODES, method=filters.left_to_view, help_text="Count only the streams of this mode."
    )
    name = filters.Exactly()
    user = filters.Exactly("workflow__owner__username", help_text="Default: yourself.")


def _all_of(spec: TaskSpec) -> list[TaskSpec]:
    return [spec, *(each for subtask in spec.subtasks for each in _all_of(subtask))]


def _sizes(top: TaskSpec, *below: TaskSpec) -> dict[str, object]:
    processes = sum(len(task.processes) for task in (top, *below))
    return {"name": top.name, "version": top.version, "subtasks": len(below), "processes": processes}


class TaskViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ById[Task]):
    queryset = LISTED
    filterset_class = TaskFilter

    def get_serializer_class(self) -> type[TaskSerializer]:
        return TaskSerializer if self.action in ("list", "create") else TaskDetailSerializer

    def get_serializer_context(self) -> dict[str, object]:
        return {**super().get_serializer_context(), "mode": self.request.GET.get("mode", "")}

    def filter_queryset(self, queryset: QuerySet[Task, Any]) -> QuerySet[Task, Any]:
        if self.action == "list":
            owner = lifecycle.find_account(self.request.user, self.request.GET.get("user"))
            queryset = queryset.filter(parent=None, workflow__owner=owner)
        return super().filter_queryset(queryset)

    def get_object(self, right: Right = Right.SEE_COUNTS) -> Task:
        task = super().get_object()
        lifecycle.use(self.request.user, task.workflow, right)
        return task

    @repeatable("Load the tasks of an XML file, all or none", XML, {201: TASK_LIST}, query=LoadQuery)
    def create(self, request: ApiRequest) -> Response:
        query, content = validated(LoadQuery, request.query_params), raw_body(request)
        owner = lifecycle.find_account(request.user, query.pop("user", None))
        guard = once(request, hashlib.sha256(content).hexdigest())
        tasks = actions.load(request.user, owner, content, **query, once=guard)
        return Response(self.get_serializer(tasks, many=True).data, status.HTTP_201_CREATED)

    @extend_schema(request=XML, responses=Validated(many=True), filters=False, summary="Check an XML file")
    @action(["post"], detail=False, pagination_class=None)
    def validate(self, request: ApiRequest) -> Response:
        found = [_all_of(spec) for spec in task_xml.read(raw_body(request))]
        return Response([_sizes(*tasks) for tasks in found])

    @extend_schema(parameters=[FindTask], responses=TaskSerializer, summary="A task, by its name")
    @action(["get"], detail=False)
    def find(self, request: ApiRequest) -> Response:
        query = validated(FindTask, request.query_params)
        task = lookup.task(lifecycle.find_account(request.user, query.get("user")), query["name"])
        return Response(TaskSerializer(task).data)

    @extend_schema(responses=Xml, summary="The file from which it was loaded")
    @action(["get"], detail=True)
    def xml(self, request: ApiRequest, pk: str) -> Response:
        return Response({"xml": self.get_object(Right.SEE_DETAILS).workflow.tasks.get(parent=None).xml})

    @repeatable("Create streams, which start at once", NewStreams, {201: CreatedStreams})
    @action(["post"], detail=True)
    def streams(self, request: ApiRequest, pk: str) -> Response:
        guard, body = once(request), validated(NewStreams, request.data)
        task, first = self.get_object(), body.pop("id")
        ids = actions.create_streams(request.user, task, first, **body, once=guard)
        return Response({"ids": ids}, status.HTTP_201_CREATED)

    @extend_schema(request=Throttle, summary="Limit how many of its processes are under way; null lifts it")
    @action(["post"], detail=True)
    def throttle(self, request: ApiRequest, pk: str) -> Response:
        task, body = self.get_object(), validated(Throttle, request.data)
        process_id = lookup.process(task, body["process"]).id if "process" in body else None
        actions.throttle(request.user, task, process_id, body.get("most"), body["mode"])
        return Response(self.get_serializer(self.get_object()).data)
