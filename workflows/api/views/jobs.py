"""Jobs, their attempts and their events."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from django.db.models import Prefetch
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from workflows.actions import add_jobs, lifecycle
from workflows.api import filters, job_rows, requests, responses
from workflows.api.views import REPEATABLE, ApiRequest, ById, OfOneWorkflow, carry_out, checked, once
from workflows.errors import NotFound
from workflows.formats.spec import JobReader
from workflows.models import Attempt, Dependency, Event, Job, SiteJob
from workflows.permissions import Right
from workflows.reports import logs
from workflows.wdl.api import serializers
from workflows.wdl.calls import call_files


def _listed(added: Sequence[add_jobs.Added], dry_run: bool) -> dict[str, Any]:
    return {"jobs": [asdict(job) | ({"id": None} if dry_run and not job.skipped else {}) for job in added]}


class JobViewSet(OfOneWorkflow):
    queryset = Job.objects.prefetch_related(
        "inputs",
        "tags",
        Prefetch("dependencies", Dependency.objects.select_related("barrier")),
        Prefetch("site_jobs", SiteJob.objects.order_by("id")),
        Prefetch("attempts", Attempt.objects.order_by("number")),
        # Not joined: MariaDB would start from the few sites, and read every row that each has.
        "site",
        "site_jobs__site",
        "attempts__login__site",
    )
    serializer_class = responses.JobSerializer
    filterset_class = filters.JobFilter

    def dispatch(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        """DRF leaves a reply in two cycles. `status -jobs` fetches thousands of large ones, which would pile up."""

        def let_go(rendered: Any) -> None:
            rendered.renderer_context.pop("response", None)

        response: Any = super().dispatch(request, *args, **kwargs)
        del self.response
        response.add_post_render_callback(let_go)
        return response

    def list(self, request: Request) -> Response:
        jobs, parts = self.filter_queryset(Job.objects.all()), filters.JobFilter.parts(request.query_params)
        pages: Any = self.paginator
        return self.get_paginated_response(job_rows.of(pages.of_parts(jobs, parts, request)))

    @extend_schema(responses=responses.JobDetailSerializer)
    def retrieve(self, request: ApiRequest, pk: str) -> Response:
        if (job := self.get_queryset().filter(workflow__listed=True, id=pk).first()) is None:
            raise NotFound(f"there is no job with id {pk}")
        lifecycle.use(request.user, job.workflow, Right.SEE_DETAILS)
        return Response(responses.JobDetailSerializer(job).data)

    @extend_schema(
        request=requests.NewJobs,
        parameters=[REPEATABLE],
        responses={201: responses.AddedJobs},
        summary="Add jobs to a workflow, all or none",
    )
    def create(self, request: ApiRequest) -> Response:
        receipt, body = once(request), checked(requests.NewJobs, request.data).validated_data
        reader, several = JobReader(body["cwd"]), len(body["jobs"]) > 1
        specs = [reader.read(job, f"job {number}" if several else "job") for number, job in enumerate(body["jobs"], 1)]

        def add() -> dict[str, Any]:
            options = {
                "create": body["create_workflow"],
                "unique": body["unique"],
                "replace": body.get("replace", False),
            }
            owner = lifecycle.find_account(request.user, body.get("user"))
            return _listed(
                add_jobs.add_to_named(request.user, owner, body["workflow"], specs, **options), body["dry_run"]
            )

        return Response(carry_out(receipt, add, dry_run=body["dry_run"]), status.HTTP_201_CREATED)

    @extend_schema(
        request={"text/plain": OpenApiTypes.STR},
        parameters=[requests.JsubQuery, REPEATABLE],
        responses={201: responses.AddedJobs},
        summary="Add the jobs of an Auger file, text or XML, all or none",
    )
    @action(["post"], detail=False, url_path="jsub")
    def add_jsub(self, request: ApiRequest) -> Response:
        query = checked(requests.JsubQuery, request.query_params).validated_data
        content = request.stream.read() if request.stream else b""

        def add() -> dict[str, Any]:
            owner = lifecycle.find_account(request.user, query.get("user"))
            added = add_jobs.add_jsub(
                request.user, owner, query["workflow"], content, query["cwd"], unique=query["unique"]
            )
            return _listed(added, query["dry_run"])

        receipt = once(request, hashlib.sha256(content).hexdigest())
        return Response(carry_out(receipt, add, dry_run=query["dry_run"]), status.HTTP_201_CREATED)


class AttemptViewSet(mixins.RetrieveModelMixin, ById):
    queryset = Attempt.objects.filter(workflow__listed=True).select_related("workflow", "login__site")
    serializer_class = responses.AttemptSerializer

    def get_object(self) -> Attempt:
        attempt = super().get_object()
        lifecycle.use(self.request.user, attempt.workflow, Right.SEE_DETAILS)
        return attempt

    @extend_schema(parameters=[requests.LogQuery], responses=responses.Log, summary="A part of its stdout or stderr")
    @action(["get"], detail=True)
    def log(self, request: ApiRequest, pk: str) -> Response:
        query = checked(requests.LogQuery, request.query_params).validated_data
        log = logs.read(request.user, self.get_object(), query["stream"], query["bytes"], query.get("offset"))
        return Response(responses.Log(log).data)

    @extend_schema(responses=serializers.CallFiles, summary="Which of a WDL call's script, rc and other files it has")
    @action(["get"], detail=True)
    def files(self, request: ApiRequest, pk: str) -> Response:
        return Response({"sizes": call_files.sizes(request.user, self.get_object())})

    @extend_schema(parameters=[serializers.CallFileQuery], responses=responses.Log, summary="A part of one of those")
    @action(["get"], detail=True)
    def file(self, request: ApiRequest, pk: str) -> Response:
        attempt, query = self.get_object(), checked(serializers.CallFileQuery, request.query_params).validated_data
        log = call_files.read(request.user, attempt, query["name"], query["bytes"], query.get("offset"))
        return Response(responses.Log(log).data)


class EventViewSet(OfOneWorkflow):
    queryset = Event.objects.all()
    serializer_class = responses.EventSerializer
    filterset_class = filters.EventFilter
