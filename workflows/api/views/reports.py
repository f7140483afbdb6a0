"""The routes that report on a workflow, and change nothing."""

from collections.abc import Callable

from django.db.models import Exists, OuterRef, Q
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from sites.db.columns import read_columns
from transfers.models import Transfer
from workflows import plugins
from workflows.api.serializers import Strict, amount, checked
from workflows.api.views import ApiRequest, OneWorkflow
from workflows.api.views.transfers import TransferSerializer
from workflows.dataflow import stale
from workflows.formats import export
from workflows.models import Job, KeptFile, Workflow
from workflows.models.choices import UNFINISHED
from workflows.permissions import Right
from workflows.reports import bundling, pending_reasons, problems, storage, usage
from workflows.reports.diagnosis import diagnose


class Reason(s.Serializer):
    jobs = s.IntegerField()
    reason = s.CharField()
    example = s.CharField(help_text="The name of one of them.")


class Waiting(s.Serializer):
    id = s.IntegerField()
    name = s.CharField()
    reason = s.CharField()


class Example(s.Serializer):
    job = s.IntegerField(source="job_id")
    job_name = s.CharField(source="job.name")
    attempt = s.IntegerField(source="id")
    details = s.CharField()
    line = s.CharField(source="telling_line")


class Cause(s.Serializer):
    cause = s.CharField(help_text="Its id, which every action takes.")
    count = s.IntegerField()
    problem = s.CharField(source="example.problem")
    exit_code = s.IntegerField(allow_null=True)
    pattern = s.CharField(help_text="The telling line, with numbers and paths masked.")
    example = Example()
    nodes = s.ListField(child=s.CharField(), help_text="Those that are to blame, if a few are.")
    rule_note = s.CharField(source="example.rule_note", help_text="What the rules had to say of the example.")
    advice = s.CharField()
    command = s.CharField()


class ResourceUsage(s.Serializer):
    asked_least = s.IntegerField(allow_null=True)
    asked_most = s.IntegerField(allow_null=True)
    used_median = s.IntegerField(allow_null=True)
    used_most = s.IntegerField(allow_null=True)
    exceeded = s.IntegerField(help_text="Attempts that were ended for using more than they asked for.")
    suggested = s.IntegerField(allow_null=True)


class Usage(s.Serializer):
    name = s.CharField(help_text="The jobs' names, with * for each number.")
    attempts = s.IntegerField()
    ram_bytes = ResourceUsage()
    time_secs = ResourceUsage()
    cpu_efficiency = s.FloatField(allow_null=True)
    suggestion = s.CharField(help_text="As flags of add-job.")


class BundleSuggestion(s.Serializer):
    advice = s.CharField()
    length = s.CharField(help_text="For -bundle. It is empty if the jobs must change first.")


class StaleQuery(Strict):
    after = amount(default=0, help_text="As the last reply gave it.")


class StaleJob(s.Serializer):
    id = s.IntegerField()
    name = s.CharField()
    reasons = s.ListField(child=s.CharField())


class StaleJobs(s.Serializer):
    jobs = StaleJob(many=True)
    examined = s.IntegerField(help_text="How many done jobs this request has looked at.")
    after = s.IntegerField(allow_null=True, help_text="If there are more, ask again with this.")


class Held(s.Serializer):
    site = s.CharField()
    root = s.CharField()  # type: ignore[assignment]
    staged_files = s.IntegerField()
    staged_bytes = s.IntegerField()
    directories = s.IntegerField()
    kept_files = s.IntegerField(help_text="Files that were moved aside to make way for its outputs.")
    kept_bytes = s.IntegerField()
    kept_paths = s.ListField(child=s.CharField(), help_text="Where the first 100 of them are now.")


class KeptFileSerializer(s.ModelSerializer):
    attempt = s.IntegerField(source="attempt_id", help_text="Whose output took its place.")

    class Meta:
        model = KeptFile
        fields = ["id", "attempt", "original", "path", "size", "kept_at"]


def report(
    name: str, shape: type[Serializer], make: Callable[[Workflow], object], summary: str
) -> Callable[..., Response]:
    """Return a route that answers with the whole list that `make` gives, without pagination."""

    def view(self: OneWorkflow, request: ApiRequest, pk: str) -> Response:
        return Response(shape(make(self.get_object(Right.SEE_DETAILS)), many=True).data)

    view.__name__ = name
    routed = action(["get"], detail=True, pagination_class=None)(view)
    return extend_schema(responses=shape(many=True), filters=False, summary=summary)(routed)


def _suggestions(workflow: Workflow) -> list[bundling.Suggestion]:
    return [found] if (found := bundling.suggest(workflow)) else []


class Reports(OneWorkflow):
    diagnosis = report("diagnosis", Reason, diagnose, "Why its jobs wait")
    problems = report("problems", Cause, problems.groups, "Its problems, grouped by cause")
    usage = report("usage", Usage, usage.by_kind, "Memory and time asked for, against those used")
    suggestions = report("suggestions", BundleSuggestion, _suggestions, "Whether its jobs would run faster in bundles")
    storage = report("storage", Held, storage.by_site, "What it keeps at each site")

    @extend_schema(parameters=[StaleQuery], responses=StaleJobs, summary="Its done jobs that are out of date")
    @action(["get"], detail=True)
    def stale(self, request: ApiRequest, pk: str) -> Response:
        workflow, query = self.get_object(Right.SEE_DETAILS), checked(StaleQuery, request.query_params)
        return Response(StaleJobs(stale.scan(workflow, query.validated_data["after"])).data)

    @extend_schema(
        responses=KeptFileSerializer(many=True),
        filters=False,
        summary="The files that were moved aside to make way for its outputs",
    )
    @action(["get"], detail=True, url_path="kept-files")
    def kept_files(self, request: ApiRequest, pk: str) -> Response:
        page = self.paginator.paginate_queryset(storage.kept_files(self.get_object(Right.SEE_DETAILS)), request)
        return self.get_paginated_response(KeptFileSerializer(page, many=True).data)

    @extend_schema(responses=Waiting(many=True), filters=False, summary="Each job that waits, and why")
    @action(["get"], detail=True)
    def waiting(self, request: ApiRequest, pk: str) -> Response:
        reasons = pending_reasons.PendingReasons(workflow := self.get_object(Right.SEE_DETAILS))
        ids = self.paginator.of_parts(workflow.jobs.all(), [Q(progress=each) for each in UNFINISHED], request)
        jobs = Job.objects.filter(id__in=ids).order_by("id").defer("outputs")
        page = list(jobs.prefetch_related("latest_attempt", "dependencies__barrier", "site_jobs__site"))
        rows = [{"id": job.id, "name": job.name, "reason": reason} for job, reason in reasons.of_jobs(page)]
        return self.get_paginated_response([row for row in rows if row["reason"]])

    @extend_schema(
        responses=TransferSerializer(many=True),
        filters=False,
        summary="The files that its attempts have moved or want moved; a page holds those of page_size attempts",
    )
    @action(["get"], detail=True)
    def transfers(self, request: ApiRequest, pk: str) -> Response:
        attempts = self.get_object(Right.SEE_DETAILS).attempts.filter(
            Exists(Transfer.objects.filter(attempt_id=OuterRef("id")))
        )
        page = self.paginator.paginate_queryset(attempts.values("id", "job_id", "job__name"), request)
        attempt_of = {row["id"]: row for row in page}
        transfers = Transfer.objects.filter(attempt_id__in=list(attempt_of)).order_by("attempt_id", "id")
        own = (name for name in TransferSerializer.Meta.fields if name not in ("job", "job_name", "attempt"))
        found = read_columns(transfers, *own, "attempt_id")
        for name, key in {"job": "job_id", "job_name": "job__name", "attempt": "id"}.items():
            found[name] = [attempt_of[each][key] for each in found["attempt_id"]]
        return self.paginator.reply_with({name: found[name] for name in TransferSerializer.Meta.fields})

    @extend_schema(responses=OpenApiTypes.OBJECT, summary="The workflow as an import file, on one line")
    @action(["get"], detail=True)
    def export(self, request: ApiRequest, pk: str) -> StreamingHttpResponse:
        plugins.require_plain(workflow := self.get_object(Right.SEE_DETAILS), "it has no import file")
        return StreamingHttpResponse(export.pieces(workflow), content_type="application/json")
