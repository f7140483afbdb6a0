"""Attempts and their logs, and the events in a workflow's history."""

from django.db.models import Q, QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import mixins
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from sites.db.chunks import among
from sites.db.columns import read_columns
from workflows.actions import lifecycle
from workflows.api import filters
from workflows.api.serializers import Strict, amount, validated
from workflows.api.views import ApiRequest, ById, OfOneWorkflow
from workflows.models import SETTINGS, Attempt, Event
from workflows.permissions import Right
from workflows.reports import logs


class AttemptSerializer(s.ModelSerializer):
    site = s.CharField(source="login.site.name")
    batch_flags = s.ListField(child=s.CharField())
    bundle_queue = s.CharField(help_text="The same for attempts that may share a bundle. Empty if it ran alone.")
    stdout = s.SerializerMethodField()
    stderr = s.SerializerMethodField()

    class Meta:
        model = Attempt
        fields = [
            *("id", "job", "number", "execution", "site", "state", "problem", "details", "resolution", "blessed"),
            *("cause", "telling_line", "rules_due_at", "rule_note"),
            *("cancel_requested", "may_be_running", "bundle_queue", "directory", *SETTINGS),
            *("batch_name", "batch_id", "batch_state", "batch_reason", "nodes", "exit_code", "ran_in", "image_digest"),
            *("created_at", "submitted_at", "started_at", "ended_at", "cpu_secs", "max_rss_bytes"),
        ]

    def get_stdout(self, attempt: Attempt) -> str:
        return attempt.log_path("stdout") or attempt.stdout

    def get_stderr(self, attempt: Attempt) -> str:
        return attempt.log_path("stderr") or attempt.stderr


class Log(s.Serializer):
    path = s.CharField()
    size = s.IntegerField()
    start = s.IntegerField()
    end = s.IntegerField(help_text="The offset from which to read on.")
    text = s.CharField()


class LogQuery(Strict):
    stream = s.ChoiceField(["stdout", "stderr"], default="stdout")
    bytes = s.IntegerField(min_value=1, max_value=10**7, default=65536, help_text="The most to return.")
    offset = amount(required=False, help_text="Default: so as to reach its end.")


# The base of the routes under attempts/ID/.
class OneAttempt(ById[Attempt]):
    queryset = Attempt.objects.filter(workflow__listed=True).select_related("workflow", "login__site")
    serializer_class = AttemptSerializer

    def get_object(self) -> Attempt:
        attempt = super().get_object()
        lifecycle.use(self.request.user, attempt.workflow, Right.SEE_DETAILS)
        return attempt


class AttemptViewSet(mixins.RetrieveModelMixin, OneAttempt):
    @extend_schema(parameters=[LogQuery], responses=Log, summary="A part of its stdout or stderr")
    @action(["get"], detail=True)
    def log(self, request: ApiRequest, pk: str) -> Response:
        query = validated(LogQuery, request.query_params)
        log = logs.read(request.user, self.get_object(), query["stream"], query["bytes"], query.get("offset"))
        return Response(Log(log).data)


class EventSerializer(s.ModelSerializer):
    class Meta:
        model = Event
        fields = ["id", "at", "subject", "job", "attempt", "old_state", "new_state", "actor", "reason"]


class EventFilter(filters.Strict):
    workflow = filters.Integer("workflow_id", required=True, help_text="The workflow's id.")
    job = filters.Integer(method="of_job")

    def of_job(self, events: QuerySet[Event], name: str, job_id: int) -> QuerySet[Event]:
        """Select by the events' ids, or else SQLite may read all the workflow's events."""
        return events.filter(id__in=Event.objects.filter(job_id=job_id).values("id"))


class EventViewSet(OfOneWorkflow):
    queryset = Event.objects.all()
    serializer_class = EventSerializer
    filterset_class = EventFilter

    def list(self, request: Request) -> Response:
        ids = self.paginator.of_parts(self.filter_queryset(self.get_queryset()), [Q()], request)
        events = Event.objects.filter(among(ids)).order_by("id")
        return self.paginator.reply_with(read_columns(events, *EventSerializer.Meta.fields))
