"""Making, starting and stopping workflows, and acting on their jobs."""

import hashlib
import shutil
from collections.abc import Callable
from tempfile import TemporaryFile
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db.models import QuerySet
from django.http import HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import mixins, status
from rest_framework.decorators import action
from rest_framework.response import Response

from sites.users import User
from workflows.actions import imports, inline_sites, jobs, kept_files, lifecycle, rollback, site_jobs
from workflows.api import filters, progress, requests, responses
from workflows.api.views import REPEATABLE, ApiRequest, checked, once
from workflows.api.views.reports import Reports
from workflows.api.views.rules import StandingOrders
from workflows.formats.spec import JobReader
from workflows.formats.swif_json import WorkflowSpec
from workflows.permissions import Right, require
from workflows.pipelines import lookup
from workflows.pipelines.api import serializers
from workflows.wdl.api.views import WdlOutputs


def job_action(name: str, shape: type[requests.Select], summary: str) -> Callable[..., Response]:
    def view(self: "WorkflowViewSet", request: ApiRequest, pk: str) -> Response:
        receipt, body = once(request), checked(shape, request.data)
        result = jobs.act(request.user, self.get_object(), name, body.selector(), body.options(), receipt)
        return Response(responses.ActionResult(result).data)

    view.__name__ = f"{name}_jobs"
    routed = action(["post"], detail=True, url_path=f"{name}-jobs")(view)
    return extend_schema(request=shape, parameters=[REPEATABLE], responses=responses.ActionResult, summary=summary)(
        routed
    )


def _importing(request: ApiRequest, owner: User, query: dict[str, Any]) -> imports.Steps:
    with TemporaryFile(dir=settings.SWIF_HOME) as file:
        if request.stream:
            shutil.copyfileobj(request.stream, file)
        file.seek(0)
        receipt = once(request, hashlib.file_digest(file, "sha256").hexdigest())
        return (yield from imports.import_file(request.user, owner, file, query.pop("cwd"), once=receipt, **query))


class WorkflowViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, Reports, StandingOrders, WdlOutputs):
    serializer_class = responses.WorkflowSerializer
    filterset_class = filters.WorkflowFilter

    def filter_queryset(self, queryset: QuerySet[Any]) -> QuerySet[Any]:
        queryset = super().filter_queryset(queryset)
        if self.action == "list" and not self.request.query_params.get("user"):
            queryset = queryset.filter(owner_id=self.request.user.pk)
        # Asking for one by name is a use of it.
        if self.action == "list" and (name := self.request.query_params.get("name")):
            if not queryset.exists():
                queryset = self._newest_version(name)
            for workflow in queryset:
                lifecycle.mark_used(workflow)
        return queryset

    def _newest_version(self, name: str) -> QuerySet[Any]:
        """A task's bare name stands for the workflow of its newest version."""
        users = get_user_model().objects
        owner = users.filter(username=self.request.query_params.get("user") or self.request.user.get_username()).first()
        return self.get_queryset().filter(id__in=[task.workflow_id for task in lookup.versions(owner, name)[:1]])

    @extend_schema(
        request=requests.NewWorkflow,
        parameters=[REPEATABLE],
        responses={201: responses.CreatedWorkflow},
        summary="Create a workflow, suspended",
    )
    def create(self, request: ApiRequest) -> Response:
        receipt, body = once(request), checked(requests.NewWorkflow, request.data).validated_data
        owner = lifecycle.find_account(request.user, body.pop("user", None))
        inline = inline_sites.InlineSite(**body.pop("inline_site", {}))

        def make() -> dict[str, Any]:
            workflow, login = inline_sites.create(request.user, owner, WorkflowSpec(**body), inline)
            return {**self.get_serializer(workflow).data, "new_login": login and responses.LoginSerializer(login).data}

        return Response(receipt.do(make), status.HTTP_201_CREATED)

    @extend_schema(summary="Cancel a workflow and remove it")
    def destroy(self, request: ApiRequest, pk: str) -> Response:
        lifecycle.delete(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(
        request={"application/json": OpenApiTypes.OBJECT},
        parameters=[requests.ImportQuery, REPEATABLE],
        responses={201: responses.WorkflowSerializer, (200, progress.LINES): OpenApiTypes.STR},
        summary="Create a workflow from an import file, whole or not at all",
    )
    @action(["post"], detail=False, url_path="import")
    def import_file(self, request: ApiRequest) -> HttpResponseBase:
        query = checked(requests.ImportQuery, request.query_params).validated_data
        owner = lifecycle.find_account(request.user, query.pop("user", None))
        require(request.user, Right.CREATE, owner)
        query = {key: value for key, value in query.items() if value is not None}
        with_progress, steps = query.pop("progress"), _importing(request, owner, query)
        if with_progress:
            return progress.as_lines(steps, lambda workflow: self.get_serializer(workflow).data)
        return Response(self.get_serializer(imports.finish(steps)).data, status.HTTP_201_CREATED)

    @extend_schema(request=requests.Run, summary="Start a workflow, or change its limits; null lifts a limit")
    @action(["post"], detail=True)
    def run(self, request: ApiRequest, pk: str) -> Response:
        lifecycle.run(request.user, self.get_object(), checked(requests.Run, request.data).validated_data)
        return Response(self.get_serializer(self.get_object()).data)

    @extend_schema(request=requests.Run, summary="Change its limits or its priority, and do not start it")
    @action(["post"], detail=True)
    def limits(self, request: ApiRequest, pk: str) -> Response:
        lifecycle.set_limits(request.user, self.get_object(), checked(requests.Run, request.data).validated_data)
        return Response(self.get_serializer(self.get_object()).data)

    @extend_schema(request=requests.Share, summary="Let a group's members see its jobs and act on them")
    @action(["post"], detail=True)
    def share(self, request: ApiRequest, pk: str) -> Response:
        lifecycle.share(request.user, self.get_object(), checked(requests.Share, request.data).validated_data["group"])
        return Response(self.get_serializer(self.get_object()).data)

    @extend_schema(request=requests.Pause, responses=responses.Stopped, summary="Start nothing more")
    @action(["post"], detail=True)
    def pause(self, request: ApiRequest, pk: str) -> Response:
        options = checked(requests.Pause, request.data).validated_data
        return Response({"cancelled": lifecycle.pause(request.user, self.get_object(), **options)})

    @extend_schema(
        request=requests.DryRun, responses=responses.Stopped, summary="Pause, and make live attempts USER_CANCEL"
    )
    @action(["post"], detail=True)
    def cancel(self, request: ApiRequest, pk: str) -> Response:
        options = checked(requests.DryRun, request.data).validated_data
        return Response({"cancelled": lifecycle.cancel(request.user, self.get_object(), **options)})

    @extend_schema(request=requests.Free, responses=responses.Freed, summary="Remove its kept files")
    @action(["post"], detail=True, url_path="free-kept")
    def free_kept(self, request: ApiRequest, pk: str) -> Response:
        options = checked(requests.Free, request.data).validated_data
        return Response(responses.Freed(kept_files.free(request.user, self.get_object(), **options)).data)

    @extend_schema(
        request=requests.AddSiteJob,
        parameters=[REPEATABLE],
        responses=responses.ActionResult,
        summary="Let jobs run at another site too, or replace what they have for that site",
    )
    @action(["post"], detail=True, url_path="add-site-job")
    def add_site_job(self, request: ApiRequest, pk: str) -> Response:
        receipt, body = once(request), checked(requests.AddSiteJob, request.data)
        spec = JobReader(body.validated_data["cwd"]).site_job(body.validated_data["site_job"], "site")
        site, dry_run = lifecycle.find_site(spec.site), body.validated_data["dry_run"]
        result = site_jobs.add(request.user, self.get_object(), body.selector(), site, spec, receipt, dry_run=dry_run)
        return Response(responses.ActionResult(result).data)

    @extend_schema(
        request=requests.RemoveSiteJob,
        parameters=[REPEATABLE],
        responses=responses.ActionResult,
        summary="Let jobs that have another site no longer run at this one",
    )
    @action(["post"], detail=True, url_path="remove-site-job")
    def remove_site_job(self, request: ApiRequest, pk: str) -> Response:
        receipt, body = once(request), checked(requests.RemoveSiteJob, request.data)
        site, dry_run = lifecycle.find_site(body.validated_data["site"]), body.validated_data["dry_run"]
        result = site_jobs.remove(request.user, self.get_object(), body.selector(), site, receipt, dry_run=dry_run)
        return Response(responses.ActionResult(result).data)

    @extend_schema(
        request=requests.Selection,
        parameters=[REPEATABLE],
        responses=serializers.Preview,
        summary="Run jobs again, with all that lies downstream of them",
    )
    @action(["post"], detail=True)
    def rollback(self, request: ApiRequest, pk: str) -> Response:
        receipt, body = once(request), checked(requests.Selection, request.data)
        dry_run, workflow = body.validated_data["dry_run"], self.get_object()
        return Response(rollback.of_selection(request.user, workflow, body.selector(), dry_run=dry_run, once=receipt))

    retry_jobs = job_action("retry", requests.Retry, "Send problem jobs back to pending")
    modify_jobs = job_action("modify", requests.Modify, "Change jobs' settings, and send them back to pending")
    abandon_jobs = job_action("abandon", requests.Select, "Give jobs up")
    bless_jobs = job_action("bless", requests.Redirect, "Treat attempts that ran as if they had succeeded")
    resume_jobs = job_action("resume", requests.Redirect, "Move the files again, without running again")
    cancel_jobs = job_action("cancel", requests.Select, "Stop live attempts, which get the problem USER_CANCEL")
