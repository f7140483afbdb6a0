"""The routes that only look at a workflow."""

from collections.abc import Callable
from typing import Any

from django.db.models import Exists, OuterRef, Q
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from transfers.models import Transfer
from workflows import plugins
from workflows.api import requests, responses
from workflows.api.views import ApiRequest, OneWorkflow, checked
from workflows.dataflow import stale
from workflows.formats import export
from workflows.models import Job, Workflow
from workflows.models.choices import UNFINISHED
from workflows.permissions import Right
from workflows.reports import pending_reasons, problems, status, storage, usage
from workflows.reports.diagnosis import diagnose


def report(
    name: str, shape: type[Serializer], make: Callable[[Workflow], Any], summary: str
) -> Callable[..., Response]:
    """A route that answers with one list, in no pages."""

    def view(self: OneWorkflow, request: ApiRequest, pk: str) -> Response:
        return Response(shape(make(self.get_object(Right.SEE_DETAILS)), many=True).data)

    view.__name__ = name
    routed = action(["get"], detail=True, pagination_class=None)(view)
    return extend_schema(responses=shape(many=True), filters=False, summary=summary)(routed)


class Reports(OneWorkflow):
    diagnosis = report("diagnosis", responses.Reason, diagnose, "Why its jobs wait")
    problems = report("problems", responses.Cause, problems.groups, "Its problems, grouped by cause")
    usage = report("usage", responses.Usage, usage.by_kind, "Memory and time asked for, against those used")
    storage = report("storage", responses.Held, storage.by_site, "What it keeps at each site")

    @extend_schema(responses=responses.Outlook, summary="Whether it is moving, finished or stuck")
    @action(["get"], detail=True)
    def outlook(self, request: ApiRequest, pk: str) -> Response:
        verdict = status.of((workflow := self.get_object()).id)
        # The last figures must be no older than the verdict.
        workflow = workflow if verdict is status.Outlook.MOVING else self.get_object()
        return Response({"outlook": verdict, "workflow": responses.WorkflowSerializer(workflow).data})

    @extend_schema(
        parameters=[requests.StaleQuery], responses=responses.StaleJobs, summary="Its done jobs that are out of date"
    )
    @action(["get"], detail=True)
    def stale(self, request: ApiRequest, pk: str) -> Response:
        workflow, query = self.get_object(Right.SEE_DETAILS), checked(requests.StaleQuery, request.query_params)
        return Response(responses.StaleJobs(stale.look(workflow, query.validated_data["after"])).data)

    @extend_schema(
        responses=responses.KeptFileSerializer(many=True),
        filters=False,
        summary="The files that were moved aside to make way for its outputs",
    )
    @action(["get"], detail=True, url_path="kept-files")
    def kept_files(self, request: ApiRequest, pk: str) -> Response:
        page = self.paginate_queryset(storage.kept_files(self.get_object(Right.SEE_DETAILS)))
        return self.get_paginated_response(responses.KeptFileSerializer(page, many=True).data)

    @extend_schema(responses=responses.Waiting(many=True), filters=False, summary="Each job that waits, and why")
    @action(["get"], detail=True)
    def waiting(self, request: ApiRequest, pk: str) -> Response:
        reasons = pending_reasons.Waits(workflow := self.get_object(Right.SEE_DETAILS))
        pages: Any = self.paginator
        ids = pages.of_parts(workflow.jobs.all(), [Q(progress=each) for each in UNFINISHED], request)
        jobs = Job.objects.filter(id__in=ids).order_by("id").defer("outputs")
        page = list(jobs.prefetch_related("latest_attempt", "dependencies__barrier", "site_jobs__site"))
        rows = [{"id": job.id, "name": job.name, "reason": reason} for job, reason in reasons.of_jobs(page)]
        return self.get_paginated_response([row for row in rows if row["reason"]])

    @extend_schema(
        responses=responses.TransferSerializer(many=True),
        filters=False,
        summary="The files that its attempts have moved or want moved; a page holds those of page_size attempts",
    )
    @action(["get"], detail=True)
    def transfers(self, request: ApiRequest, pk: str) -> Response:
        attempts = self.get_object(Right.SEE_DETAILS).attempts.filter(
            Exists(Transfer.objects.filter(attempt_id=OuterRef("id")))
        )
        page: Any = self.paginate_queryset(attempts.values("id", "job_id", "job__name"))
        jobs = {row["id"]: {"job": row["job_id"], "job_name": row["job__name"]} for row in page}
        transfers = Transfer.objects.filter(attempt_id__in=jobs).order_by("attempt_id", "id").values()
        rows = [row | jobs[row["attempt_id"]] for row in transfers]
        return self.get_paginated_response(responses.TransferSerializer(rows, many=True).data)

    @extend_schema(responses=OpenApiTypes.OBJECT, summary="The workflow as an import file, on one line")
    @action(["get"], detail=True)
    def export(self, request: ApiRequest, pk: str) -> StreamingHttpResponse:
        plugins.require_plain(workflow := self.get_object(Right.SEE_DETAILS), "it has no import file")
        return StreamingHttpResponse(export.pieces(workflow), content_type="application/json")
