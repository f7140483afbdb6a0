"""Listing, showing and adding jobs."""

import hashlib
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from typing import ClassVar

import django_filters
from django.db.models import Prefetch, Q, QuerySet
from django.http import QueryDict
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers as s
from rest_framework import status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from sites.db.chunks import among
from sites.db.columns import Columns, nested, read_columns
from sites.models import Login, Site
from workflows.actions import add_jobs, lifecycle
from workflows.api import filters
from workflows.api.serializers import DryRun, account, cwd, replace, text, validated
from workflows.api.views import ApiRequest, OfOneWorkflow, carry_out, once, raw_body, repeatable
from workflows.api.views.attempts import AttemptSerializer
from workflows.errors import NotFound
from workflows.formats.export import job_parts
from workflows.formats.spec import JobReader
from workflows.formats.values import Json
from workflows.models import SETTINGS, Attempt, Barrier, Dependency, Input, Job, JobState, Progress, SiteJob, Tag
from workflows.models.attempt import with_batch_id
from workflows.permissions import Right
from workflows.reports import pending_reasons
from workflows.selection.criteria import JobFilterSet, state_by_progress

MAX_JOBS_PER_REQUEST = 10_000


class InputSerializer(s.ModelSerializer):
    class Meta:
        model = Input
        fields = ["local", "remote"]


class OutputSerializer(s.Serializer):
    local = s.CharField()
    remote = s.CharField()
    wildcard = s.BooleanField(default=False)
    optional = s.BooleanField(default=False)
    min_bytes = s.IntegerField(required=False, help_text="The least size of each of its files, if it has one.")


class TagSerializer(s.ModelSerializer):
    class Meta:
        model = Tag
        fields = ["name", "value"]


class SiteJobSerializer(s.ModelSerializer):
    site = s.CharField(source="site.name")
    batch_flags = s.ListField(child=s.CharField())

    class Meta:
        model = SiteJob
        fields = ["site", *SETTINGS]


class JobSerializer(s.ModelSerializer):
    inputs = InputSerializer(many=True)
    outputs = OutputSerializer(many=True)
    check = s.CharField(source="check_command")
    tags = TagSerializer(many=True)
    antecedents = s.SerializerMethodField()
    conditions = s.SerializerMethodField()
    site = s.CharField(source="site.name", help_text="Where it runs or ran, or else where it is to run.")
    site_jobs = SiteJobSerializer(many=True, help_text="The preferred one first.")
    attempts = AttemptSerializer(many=True, help_text="Oldest first.")

    class Meta:
        model = Job
        fields = [
            *("id", "workflow", "name", "phase", "state", "progress", "problem", "outcome", "execution", "superseded"),
            *("inputs", "outputs", "check", "catalog", "image", "tags", "antecedents", "conditions"),
            *("site", "site_jobs", "attempts"),
        ]

    def get_antecedents(self, job: Job) -> list[str]:
        return [each.barrier.subject for each in job.dependencies.all() if each.barrier.kind == Barrier.Kind.JOBS]

    def get_conditions(self, job: Job) -> list[str]:
        return [each.barrier.subject for each in job.dependencies.all() if each.barrier.kind == Barrier.Kind.FILE]


class JobDetailSerializer(JobSerializer):
    waiting_for = s.SerializerMethodField(help_text="Why it is not moving; empty while it runs and once it is done.")
    # Each plug-in's api/urls.py adds its own.
    plugin_fields: ClassVar[dict[str, s.Field]] = {}

    class Meta(JobSerializer.Meta):
        fields = [*JobSerializer.Meta.fields, "waiting_for"]

    def get_fields(self) -> dict[str, s.Field]:
        return super().get_fields() | deepcopy(self.plugin_fields)

    def get_waiting_for(self, job: Job) -> str:
        return pending_reasons.PendingReasons(job.workflow).of_job(job)


PARTS = ["inputs", "tags", "antecedents", "conditions", "site_jobs", "attempts"]
OF_JOBS = [name for name in JobSerializer.Meta.fields if name not in [*PARTS, "check"]]
OF_ATTEMPTS = [name for name in AttemptSerializer.Meta.fields if name != "site"]


def job_columns(ids: Sequence[int]) -> Columns:
    """Return what JobSerializer would, but many times faster: `status -jobs` may ask for a million jobs."""
    sites = dict(Site.objects.values_list("id", "name"))
    jobs = read_columns(Job.objects.filter(among(ids)).order_by("id"), *OF_JOBS, "check_command")
    jobs["check"] = jobs.pop("check_command")
    jobs["site"] = [sites[each] for each in jobs["site"]]
    jobs["outputs"] = [[{"wildcard": False, "optional": False} | each for each in some] for some in jobs["outputs"]]
    attempts = _attempt_columns(Attempt.objects.filter(among(jobs["id"], "job_id")).order_by("job_id", "number"))
    return jobs | job_parts(jobs["id"], sites) | {"attempts": nested(jobs["id"], attempts, attempts["job"])}


def _attempt_columns(rows: QuerySet[Attempt]) -> Columns:
    attempts = read_columns(rows, *OF_ATTEMPTS, "stdout_path", "stderr_path", "login")
    for log in ("stdout", "stderr"):
        paths = map(with_batch_id, attempts.pop(f"{log}_path"), attempts["batch_id"])
        attempts[log] = [path or given for path, given in zip(paths, attempts[log], strict=True)]
    sites = dict(Login.objects.filter(id__in=set(attempts["login"])).values_list("id", "site__name"))
    attempts["site"] = [sites[each] for each in attempts.pop("login")]
    return attempts


class JsubQuery(DryRun):
    workflow = text(help_text="The name of one of the account's workflows.")
    user = account()
    cwd = cwd()
    unique = s.BooleanField(default=False, help_text="Skip each job whose name the workflow already has.")


@extend_schema_field({"type": "object", "required": ["command"], "additionalProperties": True})
class JobField(s.JSONField):
    """Left to workflows.formats, which is many times faster than a serializer and reads import files too."""


class NewJobs(JsubQuery):
    create_workflow = s.BooleanField(default=False, help_text="Create the workflow if there is none of that name.")
    replace = replace()
    jobs = s.ListField(
        child=JobField(), min_length=1, max_length=MAX_JOBS_PER_REQUEST, help_text="With the keys of an import file."
    )


class AddedJob(s.Serializer):
    id = s.IntegerField(allow_null=True, help_text="In a dry run, null.")
    name = s.CharField()
    skipped = s.BooleanField(help_text="With unique: a job of that name was there, and this is its id.")


class AddedJobs(s.Serializer):
    jobs = AddedJob(many=True)


class JobFilter(filters.Strict, JobFilterSet):
    workflow = filters.Integer("workflow_id", required=True, help_text="The workflow's id.")
    name = filters.Exactly()
    phase = filters.Integer()
    state = django_filters.ChoiceFilter(choices=JobState.choices, method=filters.left_to_view)
    progress = django_filters.ChoiceFilter(choices=Progress.choices)
    problem = filters.AnyOf()
    cause = filters.Exactly()
    tag = filters.Exactly(help_text="NAME, or NAME=VALUE.")

    def filter_queryset(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        self.workflow_id = self.form.cleaned_data["workflow"]
        return super().filter_queryset(jobs)

    @staticmethod
    def parts(query: QueryDict) -> list[Q]:
        """Return the conditions for `state`. They use the index on progress, unless another filter does."""
        if not (state := query.get("state")):
            return [Q()]
        if any(query.get(name) for name in ("progress", "problem", "cause")):
            return [Q(state=state)]
        return state_by_progress(state)


def _listed(added: Sequence[add_jobs.Added], dry_run: bool) -> dict[str, Json]:
    return {"jobs": [asdict(job) | ({"id": None} if dry_run and not job.skipped else {}) for job in added]}


class JobViewSet(OfOneWorkflow):
    queryset = Job.objects.prefetch_related(  # type: ignore[type-var]
        "inputs",
        "tags",
        Prefetch("dependencies", Dependency.objects.select_related("barrier")),
        Prefetch("site_jobs", SiteJob.objects.order_by("id")),
        Prefetch("attempts", Attempt.objects.order_by("number")),
        # These are not joined, since MariaDB would start from the few sites and read every row that each has.
        "site",
        "site_jobs__site",
        "attempts__login__site",
    )
    serializer_class = JobSerializer
    filterset_class = JobFilter

    def list(self, request: Request) -> Response:
        jobs, parts = self.filter_queryset(Job.objects.all()), JobFilter.parts(request.query_params)
        return self.paginator.reply_with(job_columns(self.paginator.of_parts(jobs, parts, request)))

    @extend_schema(responses=JobDetailSerializer)
    def retrieve(self, request: ApiRequest, pk: str) -> Response:
        if (job := self.get_queryset().filter(workflow__listed=True, id=pk).first()) is None:
            raise NotFound(f"there is no job with id {pk}")
        lifecycle.use(request.user, job.workflow, Right.SEE_DETAILS)
        return Response(JobDetailSerializer(job).data)

    @repeatable("Add jobs to a workflow, all or none", NewJobs, {201: AddedJobs})
    def create(self, request: ApiRequest) -> Response:
        guard, body = once(request), validated(NewJobs, request.data)
        reader, several = JobReader(body["cwd"]), len(body["jobs"]) > 1
        specs = [reader.read(job, f"job {number}" if several else "job") for number, job in enumerate(body["jobs"], 1)]

        def add() -> dict[str, Json]:
            owner = lifecycle.find_account(request.user, body.get("user"))
            flags = {"create": body["create_workflow"], "unique": body["unique"], "replace": body.get("replace", False)}
            added = add_jobs.add_to_named(request.user, owner, body["workflow"], specs, **flags)
            return _listed(added, body["dry_run"])

        return Response(carry_out(guard, add, dry_run=body["dry_run"]), status.HTTP_201_CREATED)

    @repeatable(
        "Add the jobs of an Auger file, text or XML, all or none",
        {"text/plain": OpenApiTypes.STR},
        {201: AddedJobs},
        query=JsubQuery,
    )
    @action(["post"], detail=False, url_path="jsub")
    def add_jsub(self, request: ApiRequest) -> Response:
        query, content = validated(JsubQuery, request.query_params), raw_body(request)

        def add() -> dict[str, Json]:
            owner = lifecycle.find_account(request.user, query.get("user"))
            added = add_jobs.add_jsub(
                request.user, owner, query["workflow"], content, query["cwd"], unique=query["unique"]
            )
            return _listed(added, query["dry_run"])

        guard = once(request, hashlib.sha256(content).hexdigest())
        return Response(carry_out(guard, add, dry_run=query["dry_run"]), status.HTTP_201_CREATED)
