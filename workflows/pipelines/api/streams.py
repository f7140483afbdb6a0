"""Listing streams and process instances, and rolling them back."""

from functools import cached_property
from typing import Any

import django_filters
from django.db.models import Count, QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.response import Response

from workflows.actions import lifecycle
from workflows.api import filters
from workflows.api.serializers import COUNTS, DryRun, account, text, validated
from workflows.api.views import ApiRequest, ById, once, repeatable
from workflows.api.views.attempts import AttemptSerializer
from workflows.api.views.job_actions import Preview
from workflows.formats.values import MAX_PATH, Json
from workflows.permissions import Right
from workflows.pipelines import actions, lookup, tree
from workflows.pipelines.api.tasks import LISTED, MODES, Arguments, FindTask, ProcessCounts, process_counts
from workflows.pipelines.models import Instance, Stream, Task
from workflows.pipelines.scriptlet import spelling

MAX_STREAMS_PER_ROLLBACK = 10_000


def own_mode() -> s.ChoiceField:
    return s.ChoiceField(actions.MODES, required=False, help_text="A stream of another mode is refused.")


class FindStream(FindTask):
    mode = own_mode()


class RollBackStreams(DryRun):
    streams = s.ListField(
        child=text(MAX_PATH), min_length=1, max_length=MAX_STREAMS_PER_ROLLBACK, help_text="Each as TASK[PATH]."
    )
    user = account()
    mode = own_mode()
    process = text(MAX_PATH, required=False, help_text="Only its instances, in the streams and below them.")
    minimum = s.BooleanField(default=False, help_text="Only what has failed, in the streams and below them.")
    arguments = Arguments()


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
    def get_processes(self, stream: Stream) -> list[dict[str, Json]]:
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
    def get_attempt(self, instance: Instance) -> Json:
        return self._last_attempt(instance, instance.execution)

    def get_earlier(self, instance: Instance) -> list[dict[str, Json]]:
        return [
            each
            | {
                "variables": spelling.shown(each["variables"]),
                "attempt": self._last_attempt(instance, each["execution"]),
            }
            for each in instance.earlier
        ]

    def get_variables(self, instance: Instance) -> dict[str, Json]:
        return spelling.shown(instance.variables)

    def _last_attempt(self, instance: Instance, execution: int) -> Json:
        attempts = [attempt for attempt in instance.job.attempts.all() if attempt.execution == execution]
        return self._attempts.to_representation(max(attempts, key=lambda each: each.number)) if attempts else None

    @cached_property
    def _attempts(self) -> AttemptSerializer:
        return AttemptSerializer()


class OfTaskFilter(filters.Strict):
    task = filters.Integer(required=True, method=filters.left_to_view, help_text="The task's id.")
    status = filters.AnyOf()
    latest = django_filters.BooleanFilter(help_text="Whether it has not been superseded.")


class StreamFilter(OfTaskFilter):
    path = filters.Exactly()
    parent = filters.Integer("parent_id")
    mode = django_filters.ChoiceFilter(choices=MODES)


class InstanceFilter(OfTaskFilter):
    process = filters.Exactly(
        method=filters.left_to_view, help_text="Its name. Default: any, of the task and its subtasks."
    )
    stream = filters.Exactly(method=filters.left_to_view, help_text="A path: only in that stream, and below it.")
    mode = django_filters.ChoiceFilter("stream__mode", choices=MODES)


class OfOneTask(mixins.ListModelMixin, ById[filters.M]):
    """A list that needs ?task=, and the right to see that task's details."""

    def of_task(self, task: Task, rows: QuerySet[filters.M]) -> QuerySet[filters.M]:
        raise NotImplementedError

    def filter_queryset(self, queryset: QuerySet[filters.M, Any]) -> QuerySet[filters.M, Any]:
        queryset = DjangoFilterBackend().filter_queryset(self.request, queryset, self)
        task = get_object_or_404(LISTED, id=self.request.query_params["task"])
        lifecycle.use(self.request.user, task.workflow, Right.SEE_DETAILS)
        return self.of_task(task, queryset)


class StreamViewSet(OfOneTask[Stream]):
    queryset = Stream.objects.prefetch_related("task")
    serializer_class = StreamSerializer
    filterset_class = StreamFilter

    def of_task(self, task: Task, rows: QuerySet[Stream]) -> QuerySet[Stream]:
        return rows.filter(task=task)

    @extend_schema(responses=StreamDetailSerializer)
    def retrieve(self, request: ApiRequest, pk: str) -> Response:
        return self._details(get_object_or_404(Stream.objects.filter(workflow__listed=True), id=pk))

    @extend_schema(parameters=[FindStream], responses=StreamDetailSerializer, summary="A stream, as TASK[PATH]")
    @action(["get"], detail=False)
    def find(self, request: ApiRequest) -> Response:
        query = validated(FindStream, request.query_params)
        owner = lifecycle.find_account(request.user, query.get("user"))
        [stream] = lookup.streams(owner, [query["name"]], query.get("mode"))
        return self._details(stream)

    def _details(self, stream: Stream) -> Response:
        lifecycle.use(self.request.user, stream.workflow, Right.SEE_DETAILS)
        return Response(StreamDetailSerializer(stream).data)

    @repeatable("Roll back streams, or some of their processes", RollBackStreams, Preview)
    @action(["post"], detail=False)
    def rollback(self, request: ApiRequest) -> Response:
        guard, body = once(request), validated(RollBackStreams, request.data)
        # The streams that a repeated request names may have been superseded by its first try.
        if (earlier := guard.earlier()) is not None:
            return Response(earlier)
        owner = lifecycle.find_account(request.user, body.pop("user", None))
        chosen = lookup.streams(owner, body.pop("streams"), body.pop("mode", None))
        process_id = lookup.process(chosen[0].task, body.pop("process")).id if "process" in body else None
        return Response(actions.roll_back_streams(request.user, chosen, process_id=process_id, once=guard, **body))


class InstanceViewSet(OfOneTask[Instance]):
    queryset = Instance.objects.defer("evaluated").prefetch_related(
        "stream", "process__task", "job__attempts__login__site"
    )
    serializer_class = InstanceSerializer
    filterset_class = InstanceFilter

    def of_task(self, task: Task, rows: QuerySet[Instance]) -> QuerySet[Instance]:
        query, node = self.request.query_params, tree.of(task.workflow).tasks[task.id]
        named = [lookup.process(task, query["process"])] if query.get("process") else node.all_processes()
        if path := query.get("stream"):
            rows = rows.filter(Stream.at_or_below(path, [each.id for each in node.walk()], "stream__"))
        return rows.filter(process_id__in=[process.id for process in named])

    @extend_schema(responses={200: COUNTS}, filters=True, summary="How many of them have each status")
    @action(["get"], detail=False, pagination_class=None)
    def count(self, request: ApiRequest) -> Response:
        return Response(dict(self.filter_queryset(Instance.objects.all()).values_list("status").annotate(Count("id"))))
