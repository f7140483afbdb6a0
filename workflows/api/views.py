import shutil
from collections.abc import Callable
from tempfile import TemporaryFile
from typing import Any, TypeVar

from django.conf import settings
from django.db.models import Prefetch, QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, status, viewsets
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from sites.models import Site
from workflows import logs, waits
from workflows.actions import adding, jobs, lifecycle
from workflows.api import filters, requests, responses
from workflows.errors import Invalid, NotFound
from workflows.formats.spec import JobReader
from workflows.formats.swif_json import WorkflowSpec
from workflows.models import Attempt, Dependency, Event, Job, SiteJob, Workflow
from workflows.permissions import Right, require

S = TypeVar("S", bound=Serializer)

MAX_IMPORT_BYTES = 4 * 10**9


def checked(shape: type[S], data: Any) -> S:
    serializer = shape(data=data)
    serializer.is_valid(raise_exception=True)
    return serializer


def job_action(name: str, shape: type[requests.Select], summary: str) -> Callable[..., Response]:
    def view(self: "WorkflowViewSet", request: Request, pk: str) -> Response:
        body = checked(shape, request.data)
        result = jobs.act(request.user, self.get_object(), name, body.selector(), body.options())
        return Response(responses.ActionResult(result).data)

    view.__name__ = f"{name}_jobs"
    routed = action(["post"], detail=True, url_path=f"{name}-jobs")(view)
    return extend_schema(request=shape, responses=responses.ActionResult, summary=summary)(routed)


class ById(viewsets.GenericViewSet):
    lookup_value_regex = "[0-9]{1,18}"

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return super().filter_queryset(queryset) if self.action == "list" else queryset


class WorkflowViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, ById):
    queryset = Workflow.objects.listed().select_related("owner", "site", "summary")
    serializer_class = responses.WorkflowSerializer
    filterset_class = filters.WorkflowFilter

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        queryset = super().filter_queryset(queryset)
        if self.action == "list" and not self.request.query_params.get("user"):
            queryset = queryset.filter(owner_id=self.request.user.pk)
        # Asking for one by name is a use of it.
        if self.action == "list" and self.request.query_params.get("name"):
            for workflow in queryset:
                lifecycle.mark_used(workflow)
        return queryset

    def get_object(self) -> Workflow:
        workflow = super().get_object()
        lifecycle.use(self.request.user, workflow, Right.SEE_COUNTS)
        return workflow

    def show(self, workflow: Workflow, code: int = status.HTTP_200_OK) -> Response:
        return Response(self.get_serializer(self.get_queryset().get(id=workflow.id)).data, code)

    @extend_schema(request=requests.NewWorkflow, summary="Create a workflow, suspended")
    def create(self, request: Request) -> Response:
        spec = WorkflowSpec(**checked(requests.NewWorkflow, request.data).validated_data)
        return self.show(lifecycle.create(request.user, spec), status.HTTP_201_CREATED)

    @extend_schema(summary="Cancel a workflow and remove it")
    def destroy(self, request: Request, pk: str) -> Response:
        lifecycle.delete(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(
        request={"application/json": OpenApiTypes.OBJECT},
        parameters=[requests.ImportQuery],
        responses={201: responses.WorkflowSerializer},
        summary="Create a workflow from an import file, whole or not at all",
    )
    @action(["post"], detail=False, url_path="import")
    def import_file(self, request: Request) -> Response:
        base = checked(requests.ImportQuery, request.query_params).validated_data["cwd"]
        if int(request.META.get("CONTENT_LENGTH") or 0) > MAX_IMPORT_BYTES:
            raise Invalid(f"the file is larger than {MAX_IMPORT_BYTES / 10**9:g} GB")
        with TemporaryFile(dir=settings.SWIF_HOME) as file:
            if request.stream:
                shutil.copyfileobj(request.stream, file)
            return self.show(adding.import_file(request.user, file, base), status.HTTP_201_CREATED)

    @extend_schema(request=requests.Run, summary="Start a workflow, or change its limits; null lifts a limit")
    @action(["post"], detail=True)
    def run(self, request: Request, pk: str) -> Response:
        lifecycle.run(request.user, workflow := self.get_object(), checked(requests.Run, request.data).validated_data)
        return self.show(workflow)

    @extend_schema(request=requests.Pause, responses=responses.Stopped, summary="Start nothing more")
    @action(["post"], detail=True)
    def pause(self, request: Request, pk: str) -> Response:
        options = checked(requests.Pause, request.data).validated_data
        return Response({"cancelled": lifecycle.pause(request.user, self.get_object(), **options)})

    @extend_schema(request=None, responses=responses.Stopped, summary="Pause, and make live attempts USER_CANCEL")
    @action(["post"], detail=True)
    def cancel(self, request: Request, pk: str) -> Response:
        return Response({"cancelled": lifecycle.cancel(request.user, self.get_object())})

    @extend_schema(responses=responses.OutlookSerializer, summary="Whether it is moving, finished or stuck")
    @action(["get"], detail=True)
    def outlook(self, request: Request, pk: str) -> Response:
        workflow = self.get_object()
        return Response({"outlook": waits.outlook(workflow.id), "workflow": self.show(workflow).data})

    @extend_schema(responses=responses.ReasonSerializer(many=True), filters=False, summary="Why its jobs are waiting")
    @action(["get"], detail=True, pagination_class=None)
    def diagnosis(self, request: Request, pk: str) -> Response:
        require(request.user, Right.SEE_DETAILS, workflow := self.get_object())
        return Response(responses.ReasonSerializer(waits.Waits(workflow).diagnose(), many=True).data)

    retry_jobs = job_action("retry", requests.Retry, "Send problem jobs back to pending")
    modify_jobs = job_action("modify", requests.Modify, "Change jobs' settings, and send them back to pending")
    abandon_jobs = job_action("abandon", requests.Select, "Give jobs up")
    bless_jobs = job_action("bless", requests.Select, "Treat attempts that ran as if they had succeeded")
    resume_jobs = job_action("resume", requests.Select, "Move the files again, without running again")


class OfOneWorkflow(mixins.ListModelMixin, ById):
    """A list that needs ?workflow=, and the right to see that workflow's details."""

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        queryset = super().filter_queryset(queryset)
        if self.action == "list":
            workflow = get_object_or_404(Workflow.objects.listed(), id=self.request.query_params["workflow"])
            lifecycle.use(self.request.user, workflow, Right.SEE_DETAILS)
        return queryset


class JobViewSet(OfOneWorkflow):
    queryset = Job.objects.prefetch_related(
        "inputs",
        "tags",
        Prefetch("dependencies", Dependency.objects.select_related("barrier")),
        Prefetch("site_jobs", SiteJob.objects.order_by("id")),
        Prefetch("attempts", Attempt.objects.order_by("number")),
        # Not joined: MariaDB would start from the few sites, and read every row that each has.
        "site_jobs__site",
        "attempts__login__site",
    )
    serializer_class = responses.JobSerializer
    filterset_class = filters.JobFilter

    @extend_schema(responses=responses.JobDetailSerializer)
    def retrieve(self, request: Request, pk: str) -> Response:
        if (job := self.get_queryset().filter(workflow__listed=True, id=pk).first()) is None:
            raise NotFound(f"there is no job with id {pk}")
        lifecycle.use(request.user, job.workflow, Right.SEE_DETAILS)
        return Response(responses.JobDetailSerializer(job).data)

    @extend_schema(
        request=requests.NewJobs,
        responses={201: responses.AddedJobs},
        summary="Add jobs to a workflow, all or none",
    )
    def create(self, request: Request) -> Response:
        body = checked(requests.NewJobs, request.data).validated_data
        reader, several = JobReader(body["cwd"]), len(body["jobs"]) > 1
        specs = [reader.read(job, position if several else None) for position, job in enumerate(body["jobs"], 1)]
        ids = adding.add_to_named(request.user, body["workflow"], specs, create=body["create_workflow"])
        added = [{"id": job_id, "name": spec.name} for job_id, spec in zip(ids, specs, strict=True)]
        return Response({"jobs": added}, status.HTTP_201_CREATED)


class AttemptViewSet(mixins.RetrieveModelMixin, ById):
    queryset = Attempt.objects.filter(workflow__listed=True).select_related("workflow", "login__site")
    serializer_class = responses.AttemptSerializer

    def get_object(self) -> Attempt:
        attempt = super().get_object()
        lifecycle.use(self.request.user, attempt.workflow, Right.SEE_DETAILS)
        return attempt

    @extend_schema(parameters=[requests.LogQuery], responses=responses.Log, summary="The end of its stdout or stderr")
    @action(["get"], detail=True)
    def log(self, request: Request, pk: str) -> Response:
        query = checked(requests.LogQuery, request.query_params).validated_data
        return Response(responses.Log(logs.read(request.user, self.get_object(), query["stream"], query["bytes"])).data)


class EventViewSet(OfOneWorkflow):
    queryset = Event.objects.all()
    serializer_class = responses.EventSerializer
    filterset_class = filters.EventFilter


class SiteViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    queryset = Site.objects.all()
    serializer_class = responses.SiteSerializer
