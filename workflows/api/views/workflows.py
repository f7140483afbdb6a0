"""Creating, importing, listing, starting and stopping workflows."""

import hashlib
import json
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from tempfile import TemporaryFile
from typing import Any

import django_filters
from django.conf import settings
from django.contrib.auth import get_user_model
from django.db.models import Count, QuerySet
from django.http import HttpResponseBase, StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import mixins, status
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.response import Response

from sites.db.chunks import chunks
from sites.users import User
from transfers.models import MoverTask, Transfer
from workflows import plugins
from workflows.actions import imports, inline_sites, kept_files, lifecycle
from workflows.actions.sites import logins
from workflows.api import errors, filters
from workflows.api.filters import whole_page
from workflows.api.serializers import COUNTS, DryRun, Strict, account, amount, cwd, limit, replace, text, validated
from workflows.api.views import ApiRequest, once, repeatable
from workflows.api.views.job_actions import JobActions
from workflows.api.views.logins import LoginSerializer
from workflows.api.views.reports import Reports
from workflows.api.views.rules import Rules
from workflows.formats.swif_json import WorkflowSpec
from workflows.formats.values import MAX_INT, MAX_PATH, Json
from workflows.models import Attempt, Progress, Workflow
from workflows.models.workflow import MAX_PRIORITY
from workflows.permissions import Right, require
from workflows.reports import status as report
from workflows.state import summaries

log = logging.getLogger(__name__)
LINES = "application/x-ndjson"


class WorkflowSerializer(s.ModelSerializer):
    group = s.CharField(source="group.name", allow_null=True, help_text="With which it is shared.")
    user = s.CharField(source="owner.username")
    site = s.CharField(source="site.name")
    jobs = s.IntegerField(source="summary.jobs")
    attempts = s.IntegerField(source="summary.attempts")
    input_bytes = s.IntegerField(source="summary.input_bytes")
    output_bytes = s.IntegerField(source="summary.output_bytes")
    tape_bytes = s.IntegerField(source="summary.tape_bytes", help_text="Read from tape for it.")
    globus_attempts = s.SerializerMethodField(help_text="Attempts for which Globus is moving a file now.")
    updated_at = s.DateTimeField(source="summary.updated_at")
    phase = s.SerializerMethodField(help_text="The lowest phase that has an unfinished job.")
    progress = s.SerializerMethodField(help_text=f"Jobs that are {', '.join(Progress.values)}.")
    skipped = s.SerializerMethodField(help_text="Of the jobs that are done, those that were skipped.")
    problems = s.SerializerMethodField(help_text="Jobs by problem code.")
    lacks_outputs = s.SerializerMethodField(help_text="A WDL run in it does not have its outputs, or not yet.")

    class Meta:
        model = Workflow
        fields = [
            *("id", "name", "kind", "user", "group", "site", "login", "storage", "suspended", "archived"),
            *("max_concurrent", "max_problems", "job_limit", "phase_limit", "priority", "replace", "bundle_secs"),
            *("jobs", "attempts", "phase", "progress", "skipped", "problems", "input_bytes", "output_bytes"),
            *("tape_bytes", "globus_attempts", "lacks_outputs", "created_at", "updated_at"),
        ]

    @cached_property
    def _all_counts(self) -> dict[int, summaries.Counts]:
        return summaries.count_all(workflow.id for workflow in whole_page(self))

    @cached_property
    def _all_globus_attempts(self) -> dict[int, int]:
        """Count from the owners' few open mover tasks, so that the cost does not grow with the workflows."""
        owners = {workflow.owner_id for workflow in whole_page(self)}
        tasks = MoverTask.objects.filter(kind="globus", login__user_id__in=owners).values_list("id", flat=True)
        moving = Transfer.objects.filter(task_id__in=list(tasks), state=Transfer.State.ACTIVE)
        counts: Counter[int] = Counter()
        for ids in chunks(set(moving.values_list("attempt_id", flat=True))):
            counts.update(dict(Attempt.objects.filter(id__in=ids).values_list("workflow_id").annotate(Count("id"))))
        return counts

    @cached_property
    def _all_lacking(self) -> set[int]:
        ids = [workflow.id for workflow in whole_page(self)]
        return {id for plugin in set(map(plugins.of, whole_page(self))) for id in plugin.lacking_outputs(ids)}

    def get_lacks_outputs(self, workflow: Workflow) -> bool:
        return workflow.id in self._all_lacking

    def get_globus_attempts(self, workflow: Workflow) -> int:
        return self._all_globus_attempts[workflow.id]

    def get_phase(self, workflow: Workflow) -> int | None:
        return self._all_counts[workflow.id].phase

    @extend_schema_field(COUNTS)
    def get_progress(self, workflow: Workflow) -> dict[str, int]:
        return self._all_counts[workflow.id].progress

    def get_skipped(self, workflow: Workflow) -> int:
        return self._all_counts[workflow.id].skipped

    @extend_schema_field(COUNTS)
    def get_problems(self, workflow: Workflow) -> dict[str, int]:
        return dict(sorted(self._all_counts[workflow.id].problems.items()))


class CreatedWorkflow(WorkflowSerializer):
    new_login = LoginSerializer(allow_null=True, help_text="One that was made for it, whose key is yet to be allowed.")

    class Meta(WorkflowSerializer.Meta):
        fields = [*WorkflowSerializer.Meta.fields, "new_login"]


class Outlook(s.Serializer):
    outlook = s.ChoiceField(
        [each.value for each in report.Outlook], help_text="Stuck: nothing happens without a person."
    )
    workflow = WorkflowSerializer()


def bundle_secs() -> s.IntegerField:
    about = "How long a bundle lasts. With 0 there are none, and with null each site's setting holds."
    return s.IntegerField(min_value=0, max_value=MAX_INT, required=False, allow_null=True, help_text=about)


class InlineSite(Strict):
    """The site is added if there is none of its name. The account gets a login there, with a new key pair."""

    path = text(MAX_PATH, required=False, help_text="$SWIF_DIR.")
    globus_endpoint = text(required=False, help_text="Without one, files go by sftp.")
    login_user = text(required=False, help_text="The Unix name.")
    login_host = text(required=False)
    host_key = text(logins.MAX_KEY // 4, required=False, help_text="The host's lines of a known_hosts file.")


class NewWorkflow(Strict):
    name = text()
    user = account()
    site = text(required=False, help_text="Default: the default site.")
    login = text(required=False, help_text="The login to use, at each site that has one of this name.")
    storage = text(required=False, help_text="Likewise.")
    inline_site = InlineSite(required=False)
    max_concurrent = limit(allow_null=False)
    max_problems = limit()
    bundle_secs = bundle_secs()
    replace = replace()


class ImportQuery(DryRun):
    user = account()
    cwd = cwd()
    name = text(required=False, help_text="In place of the one in the file.")
    site = text(required=False, help_text="In place of the one at the top of the file.")
    login = text(required=False, allow_blank=True, help_text="In place of the file's site_login.")
    storage = text(required=False, allow_blank=True, help_text="In place of the file's site_storage.")
    replace = s.BooleanField(required=False, allow_null=True, help_text="In place of the file's.")
    progress = s.BooleanField(default=False, help_text="Answer in lines of JSON that say how far it has come.")


class Run(Strict):
    max_concurrent = limit(allow_null=False)
    max_problems = limit()
    bundle_secs = bundle_secs()
    job_limit = limit()
    phase_limit = limit(-MAX_INT)
    priority = s.IntegerField(
        min_value=-MAX_PRIORITY, max_value=MAX_PRIORITY, required=False, help_text="Only operators raise it above 0."
    )
    replace = replace()


class Share(Strict):
    group = text(allow_null=True, help_text="Its name; null for none.")


class Pause(DryRun):
    cancel_attempts = s.BooleanField(default=False, help_text="Cancel live attempts; their jobs go back to pending.")


class Stopped(s.Serializer):
    cancelled = s.IntegerField(help_text="How many live attempts were cancelled.")


class Free(DryRun):
    after = amount(default=0, help_text="As the last reply gave it.")


class Freed(s.Serializer):
    files = s.IntegerField()
    bytes = s.IntegerField()
    left = s.IntegerField(help_text="Files that have changed, or could not be removed.")
    reasons = s.ListField(child=s.CharField(), help_text="For the first 20 of those.")
    after = s.IntegerField(allow_null=True, help_text="If there may be more, ask again with this.")


class WorkflowFilter(filters.Strict):
    name = filters.Exactly()
    user = filters.Exactly("owner__username", help_text="Default: yourself.")
    archived = django_filters.BooleanFilter()
    suspended = django_filters.BooleanFilter()


def _with_progress(steps: imports.Steps, reply: Callable[[Workflow], Json]) -> StreamingHttpResponse:
    """Stream an import's progress as lines of JSON, of which the last has the `status` and the `reply`.

    If a line cannot be sent because the client has gone, the import stops.
    """

    def lines() -> Iterator[str]:
        last: dict[str, Json]
        try:
            with closing(steps):
                while True:
                    yield json.dumps(next(steps)._asdict()) + "\n"
        except StopIteration as end:
            last = {"status": status.HTTP_201_CREATED, "reply": reply(end.value)}
        except Exception as error:
            if refusal := errors.handle(error, {}):
                last = {"status": refusal.status_code, "reply": refusal.data}
            else:
                log.exception("an import failed")
                detail = "the server failed, and its log says why"
                last = {"status": status.HTTP_500_INTERNAL_SERVER_ERROR, "reply": {"detail": detail}}
        yield json.dumps(last) + "\n"

    # Without this header, nginx would buffer the lines.
    return StreamingHttpResponse(lines(), content_type=LINES, headers={"X-Accel-Buffering": "no"})


def _importing(request: ApiRequest, owner: User, query: dict[str, Json]) -> imports.Steps:
    with TemporaryFile(dir=settings.SWIF_HOME) as file:
        if request.stream:
            shutil.copyfileobj(request.stream, file)
        file.seek(0)
        guard = once(request, hashlib.file_digest(file, "sha256").hexdigest())
        return (yield from imports.import_file(request.user, owner, file, query.pop("cwd"), once=guard, **query))


class WorkflowViewSet(mixins.ListModelMixin, mixins.RetrieveModelMixin, Reports, Rules, JobActions):
    serializer_class = WorkflowSerializer
    filterset_class = WorkflowFilter

    def filter_queryset(self, queryset: QuerySet[Workflow, Any]) -> QuerySet[Workflow, Any]:
        queryset = super().filter_queryset(queryset)
        if self.action != "list":
            return queryset
        if not self.request.query_params.get("user"):
            queryset = queryset.filter(owner_id=self.request.user.pk)
        # Asking for a workflow by name counts as using it.
        if name := self.request.query_params.get("name"):
            if not queryset.exists():
                queryset = self._with_alias(name)
            for workflow in queryset:
                lifecycle.mark_used(workflow)
        return queryset

    def _with_alias(self, name: str) -> QuerySet[Workflow]:
        """Ask the plug-ins for the workflow. For example, a task's bare name stands for its newest version."""
        username = self.request.query_params.get("user") or self.request.user.username
        owner = get_user_model().objects.filter(username=username).first()
        return self.get_queryset().filter(id__in=plugins.workflows_with_alias(owner, name) if owner else [])

    @repeatable("Create a workflow, suspended", NewWorkflow, {201: CreatedWorkflow})
    def create(self, request: ApiRequest) -> Response:
        guard, body = once(request), validated(NewWorkflow, request.data)
        owner = lifecycle.find_account(request.user, body.pop("user", None))
        inline = inline_sites.InlineSite(**body.pop("inline_site", {}))

        def make() -> dict[str, Json]:
            workflow, login = inline_sites.create(request.user, owner, WorkflowSpec(**body), inline)
            return {**self.get_serializer(workflow).data, "new_login": login and LoginSerializer(login).data}

        return Response(guard.do(make), status.HTTP_201_CREATED)

    @extend_schema(summary="Cancel a workflow and remove it")
    def destroy(self, request: ApiRequest, pk: str) -> Response:
        lifecycle.delete(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @repeatable(
        "Create a workflow from an import file, whole or not at all",
        {"application/json": OpenApiTypes.OBJECT},
        {201: WorkflowSerializer, (200, LINES): OpenApiTypes.STR},
        query=ImportQuery,
    )
    @action(["post"], detail=False, url_path="import")
    def import_file(self, request: ApiRequest) -> HttpResponseBase:
        query = validated(ImportQuery, request.query_params)
        owner = lifecycle.find_account(request.user, query.pop("user", None))
        require(request.user, Right.CREATE, owner)
        imports.require_room(int(request.META.get("CONTENT_LENGTH") or 0))
        query = {key: value for key, value in query.items() if value is not None}
        with_progress, steps = query.pop("progress"), _importing(request, owner, query)
        if with_progress:
            return _with_progress(steps, lambda workflow: self.get_serializer(workflow).data)
        return Response(self.get_serializer(imports.finish(steps)).data, status.HTTP_201_CREATED)

    @extend_schema(request=Run, summary="Start a workflow, or change its limits; null lifts a limit")
    @action(["post"], detail=True)
    def run(self, request: ApiRequest, pk: str) -> Response:
        lifecycle.run(request.user, self.get_object(), validated(Run, request.data))
        return Response(self.get_serializer(self.get_object()).data)

    @extend_schema(request=Run, summary="Change its limits or its priority, and do not start it")
    @action(["post"], detail=True)
    def limits(self, request: ApiRequest, pk: str) -> Response:
        lifecycle.set_limits(request.user, self.get_object(), validated(Run, request.data))
        return Response(self.get_serializer(self.get_object()).data)

    @extend_schema(request=Share, summary="Let a group's members see its jobs and act on them")
    @action(["post"], detail=True)
    def share(self, request: ApiRequest, pk: str) -> Response:
        lifecycle.share(request.user, self.get_object(), validated(Share, request.data)["group"])
        return Response(self.get_serializer(self.get_object()).data)

    @extend_schema(request=Pause, responses=Stopped, summary="Start nothing more")
    @action(["post"], detail=True)
    def pause(self, request: ApiRequest, pk: str) -> Response:
        options = validated(Pause, request.data)
        return Response({"cancelled": lifecycle.pause(request.user, self.get_object(), **options)})

    @extend_schema(request=DryRun, responses=Stopped, summary="Pause, and make live attempts USER_CANCEL")
    @action(["post"], detail=True)
    def cancel(self, request: ApiRequest, pk: str) -> Response:
        options = validated(DryRun, request.data)
        return Response({"cancelled": lifecycle.cancel(request.user, self.get_object(), **options)})

    @extend_schema(request=Free, responses=Freed, summary="Remove its kept files")
    @action(["post"], detail=True, url_path="free-kept")
    def free_kept(self, request: ApiRequest, pk: str) -> Response:
        options = validated(Free, request.data)
        return Response(Freed(kept_files.free(request.user, self.get_object(), **options)).data)

    @extend_schema(responses=Outlook, summary="Whether it is moving, finished or stuck")
    @action(["get"], detail=True)
    def outlook(self, request: ApiRequest, pk: str) -> Response:
        verdict = report.of((workflow := self.get_object()).id)
        # The final counts must be no older than the verdict.
        workflow = workflow if verdict is report.Outlook.MOVING else self.get_object()
        return Response({"outlook": verdict, "workflow": WorkflowSerializer(workflow).data})
