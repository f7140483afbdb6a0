"""Tasks, their streams, and their process instances."""

import hashlib
from typing import Any

import django_filters
from django.db.models import Count, QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, status
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.response import Response

from workflows.actions import lifecycle
from workflows.api import filters
from workflows.api.responses import COUNTS
from workflows.api.views import REPEATABLE, ApiRequest, ById, checked, once
from workflows.permissions import Right
from workflows.pipelines import actions, lookup, tree
from workflows.pipelines.api import serializers as bodies
from workflows.pipelines.formats import task_xml
from workflows.pipelines.formats.definition import TaskSpec
from workflows.pipelines.models import Instance, Stream, Task

XML = {"application/xml": OpenApiTypes.STR}
LISTED = Task.objects.filter(workflow__listed=True).select_related("workflow__owner", "workflow__site").defer("xml")
MODES = [(mode, mode) for mode in actions.MODES]


class TaskFilter(filters.Strict):
    mode = django_filters.ChoiceFilter(
        choices=MODES, method=lambda tasks, name, mode: tasks, help_text="Count only the streams of this mode."
    )
    name = filters.Exactly()
    user = filters.Exactly("workflow__owner__username", help_text="Default: yourself.")

    class Meta:
        model = Task
        fields: list[str] = []


class OfTaskFilter(filters.Strict):
    task = filters.Integer(required=True, method="as_it_is", help_text="The task's id.")
    status = filters.AnyOf()
    latest = django_filters.BooleanFilter(help_text="Whether it has not been superseded.")

    def as_it_is(self, rows: QuerySet[Any], name: str, value: object) -> QuerySet[Any]:
        return rows


class StreamFilter(OfTaskFilter):
    path = filters.Exactly()
    parent = filters.Integer("parent_id")
    mode = django_filters.ChoiceFilter(choices=MODES)

    class Meta:
        model = Stream
        fields: list[str] = []


class InstanceFilter(OfTaskFilter):
    process = filters.Exactly(method="as_it_is", help_text="Its name. Default: any, of the task and its subtasks.")
    stream = filters.Exactly(method="as_it_is", help_text="A path: only in that stream, and below it.")
    mode = django_filters.ChoiceFilter("stream__mode", choices=MODES)

    class Meta:
        model = Instance
        fields: list[str] = []


def _xml(request: ApiRequest) -> bytes:
    return request.stream.read() if request.stream else b""


def _all_of(spec: TaskSpec) -> list[TaskSpec]:
    return [spec, *(each for subtask in spec.subtasks for each in _all_of(subtask))]


def _sizes(top: TaskSpec, *below: TaskSpec) -> dict[str, object]:
    processes = sum(len(task.processes) for task in (top, *below))
    return {"name": top.name, "version": top.version, "subtasks": len(below), "processes": processes}


class TaskViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ById):
    queryset = LISTED
    filterset_class = TaskFilter

    def get_serializer_class(self) -> type[bodies.TaskSerializer]:
        return bodies.TaskSerializer if self.action in ("list", "create") else bodies.TaskDetailSerializer

    def get_serializer_context(self) -> dict[str, Any]:
        return {**super().get_serializer_context(), "mode": self.request.GET.get("mode", "")}

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if self.action == "list":
            owner = lifecycle.find_account(self.request.user, self.request.GET.get("user"))
            queryset = queryset.filter(parent=None, workflow__owner=owner)
        return super().filter_queryset(queryset)

    def get_object(self, right: Right = Right.SEE_COUNTS) -> Task:
        task = super().get_object()
        lifecycle.use(self.request.user, task.workflow, right)
        return task

    @extend_schema(
        request=XML,
        parameters=[bodies.LoadQuery, REPEATABLE],
        # Given the serializer, the description would promise a page.
        responses={201: {"type": "array", "items": {"$ref": "#/components/schemas/Task"}}},
        summary="Load the tasks of an XML file, all or none",
    )
    def create(self, request: ApiRequest) -> Response:
        query, content = checked(bodies.LoadQuery, request.query_params).validated_data, _xml(request)
        owner = lifecycle.find_account(request.user, query.pop("user", None))
        receipt = once(request, hashlib.sha256(content).hexdigest())
        tasks = actions.load(request.user, owner, content, **query, once=receipt)
        return Response(self.get_serializer(tasks, many=True).data, status.HTTP_201_CREATED)

    @extend_schema(request=XML, responses=bodies.Validated(many=True), filters=False, summary="Check an XML file")
    @action(["post"], detail=False, pagination_class=None)
    def validate(self, request: ApiRequest) -> Response:
        found = [_all_of(spec) for spec in task_xml.read(_xml(request))]
        return Response([_sizes(*tasks) for tasks in found])

    @extend_schema(parameters=[bodies.FindTask], responses=bodies.TaskSerializer, summary="A task, by its name")
    @action(["get"], detail=False)
    def find(self, request: ApiRequest) -> Response:
        query = checked(bodies.FindTask, request.query_params).validated_data
        task = lookup.task(lifecycle.find_account(request.user, query.get("user")), query["name"])
        return Response(bodies.TaskSerializer(task).data)

    @extend_schema(responses=bodies.Xml, summary="The file from which it was loaded")
    @action(["get"], detail=True)
    def xml(self, request: ApiRequest, pk: str) -> Response:
        return Response({"xml": self.get_object(Right.SEE_DETAILS).workflow.tasks.get(parent=None).xml})

    @extend_schema(
        request=bodies.NewStreams,
        parameters=[REPEATABLE],
        responses={201: bodies.CreatedStreams},
        summary="Create streams, which start at once",
    )
    @action(["post"], detail=True)
    def streams(self, request: ApiRequest, pk: str) -> Response:
        receipt, body = once(request), checked(bodies.NewStreams, request.data).validated_data
        task, first = self.get_object(), body.pop("id")
        ids = actions.create_streams(request.user, task, first, **body, once=receipt)
        return Response({"ids": ids}, status.HTTP_201_CREATED)

    @extend_schema(request=bodies.Throttle, summary="Limit how many of its processes are under way; null lifts it")
    @action(["post"], detail=True)
    def throttle(self, request: ApiRequest, pk: str) -> Response:
        task, body = self.get_object(), checked(bodies.Throttle, request.data).validated_data
        process_id = lookup.process(task, body["process"]).id if "process" in body else None
        actions.throttle(request.user, task, process_id, body.get("most"), body["mode"])
        return Response(self.get_serializer(self.get_object()).data)


class OfOneTask(mixins.ListModelMixin, ById):
    """A list that needs ?task=, and the right to see that task's details."""

    def of(self, task: Task, rows: QuerySet[Any]) -> QuerySet[Any]:
        raise NotImplementedError

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        queryset = DjangoFilterBackend().filter_queryset(self.request, queryset, self)
        task = get_object_or_404(LISTED, id=self.request.query_params["task"])
        lifecycle.use(self.request.user, task.workflow, Right.SEE_DETAILS)
        return self.of(task, queryset)


class StreamViewSet(OfOneTask):
    queryset = Stream.objects.prefetch_related("task")
    serializer_class = bodies.StreamSerializer
    filterset_class = StreamFilter

    def of(self, task: Task, rows: QuerySet[Any]) -> QuerySet[Any]:
        return rows.filter(task=task)

    @extend_schema(responses=bodies.StreamDetailSerializer)
    def retrieve(self, request: ApiRequest, pk: str) -> Response:
        return self._details(get_object_or_404(Stream.objects.filter(workflow__listed=True), id=pk))

    @extend_schema(
        parameters=[bodies.FindStream], responses=bodies.StreamDetailSerializer, summary="A stream, as TASK[PATH]"
    )
    @action(["get"], detail=False)
    def find(self, request: ApiRequest) -> Response:
        query = checked(bodies.FindStream, request.query_params).validated_data
        owner = lifecycle.find_account(request.user, query.get("user"))
        [stream] = lookup.streams(owner, [query["name"]], query.get("mode"))
        return self._details(stream)

    def _details(self, stream: Stream) -> Response:
        lifecycle.use(self.request.user, stream.workflow, Right.SEE_DETAILS)
        return Response(bodies.StreamDetailSerializer(stream).data)

    @extend_schema(
        request=bodies.RollBackStreams,
        parameters=[REPEATABLE],
        responses=bodies.Preview,
        summary="Roll back streams, or some of their processes",
    )
    @action(["post"], detail=False)
    def rollback(self, request: ApiRequest) -> Response:
        receipt, body = once(request), checked(bodies.RollBackStreams, request.data).validated_data
        # The streams that a repeat names may have been superseded by its first try.
        if (earlier := receipt.earlier()) is not None:
            return Response(earlier)
        owner = lifecycle.find_account(request.user, body.pop("user", None))
        chosen = lookup.streams(owner, body.pop("streams"), body.pop("mode", None))
        process_id = lookup.process(chosen[0].task, body.pop("process")).id if "process" in body else None
        return Response(actions.roll_back_streams(request.user, chosen, process_id=process_id, once=receipt, **body))


class InstanceViewSet(OfOneTask):
    queryset = Instance.objects.defer("evaluated").prefetch_related(
        "stream", "process__task", "job__attempts__login__site"
    )
    serializer_class = bodies.InstanceSerializer
    filterset_class = InstanceFilter

    def of(self, task: Task, rows: QuerySet[Any]) -> QuerySet[Any]:
        query, node = self.request.query_params, tree.of(task.workflow).tasks[task.id]
        named = [lookup.process(task, query["process"])] if query.get("process") else node.all_processes()
        if path := query.get("stream"):
            rows = rows.filter(Stream.at_or_below(path, [each.id for each in node.walk()], "stream__"))
        return rows.filter(process_id__in=[process.id for process in named])

    @extend_schema(responses={200: COUNTS}, filters=True, summary="How many of them have each status")
    @action(["get"], detail=False, pagination_class=None)
    def count(self, request: ApiRequest) -> Response:
        return Response(dict(self.filter_queryset(Instance.objects.all()).values_list("status").annotate(Count("id"))))
