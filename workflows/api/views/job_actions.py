"""The routes that act on a selection of a workflow's jobs."""

import math
from collections.abc import Callable
from dataclasses import fields

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.response import Response

from workflows.actions import jobs, rollback, site_jobs
from workflows.actions.edits import Edits
from workflows.actions.jobs import Options
from workflows.actions.lifecycle import find_site
from workflows.actions.rollback import MOST_SHOWN
from workflows.api.serializers import DryRun, Strict, amount, checked, cwd, text
from workflows.api.views import ApiRequest, OneWorkflow, once, repeatable
from workflows.formats import patterns, values
from workflows.formats.spec import JobReader
from workflows.formats.values import MAX_BIG_INT, MAX_INT, MAX_PATH, Json
from workflows.selection.selector import Selector


class TagPair(Strict):
    name = text()
    value = text(MAX_PATH, allow_blank=True)


class Selection(DryRun):
    """Jobs by id, name or pattern, narrowed by the rest."""

    ids = s.ListField(child=amount(), default=list)
    names = s.ListField(child=text(), default=list)
    patterns = s.ListField(child=text(patterns.MAX_LENGTH), default=list, max_length=100, help_text="For whole names.")
    problems = s.ListField(
        child=text(), default=None, allow_null=True, max_length=100, help_text="Only these problems; if empty, any."
    )
    causes = s.ListField(child=text(), default=list, max_length=100)
    tags = s.ListField(child=TagPair(), default=list, max_length=500, help_text="Of each name, one of the values.")
    phases = s.ListField(child=s.IntegerField(min_value=-MAX_INT, max_value=MAX_INT), default=list, max_length=100)
    all = s.BooleanField(default=False, help_text="Every job, with or without a problem.")

    def selector(self) -> Selector:
        names = self.fields.keys() & {field.name for field in fields(Selector)}
        return Selector(**{name: self.validated_data[name] for name in names})


@extend_schema_field({"type": "object", "required": ["site"], "additionalProperties": True})
class SiteJobField(s.JSONField):
    """Left to workflows.formats, as a job is."""


class AddSiteJob(Selection):
    site_job = SiteJobField(help_text="With the keys that it has in an import file.")
    cwd = cwd()


class RemoveSiteJob(Selection):
    site = text()


class Select(Selection):
    """Jobs by id, name or pattern, narrowed by the rest. With none of them, every job that has a problem."""

    force = s.BooleanField(default=False, help_text="Do not wait for the old batch job to be confirmed gone.")

    def options(self) -> Options:
        data = self.validated_data
        reader = JobReader(data.get("cwd", ""))
        edits = Edits.read(data, reader, find_site(data["site"]) if "site" in data else None)
        refresh_inputs = [reader.uri(uri) for uri in data.get("refresh_inputs", [])]
        return Options(data.get("resurrect", False), data["force"], refresh_inputs, edits, data["dry_run"])


class Retry(Select):
    resurrect = s.BooleanField(default=False, help_text="Take done and abandoned jobs too.")
    refresh_inputs = s.ListField(child=text(MAX_PATH), default=list, max_length=1000)
    cwd = cwd()


class Redirect(Select):
    outputs = s.DictField(
        child=text(MAX_PATH), default=dict, help_text="New destinations, by the outputs' local names."
    )
    redirect = s.DictField(child=text(MAX_PATH), default=dict, help_text="New directories, by the old ones.")
    cwd = cwd()


class Adjust(Strict):
    operation = s.ChoiceField(["add", "mult", "set"])
    value = s.FloatField(min_value=0, max_value=MAX_BIG_INT)

    def validate(self, attrs: dict[str, Json]) -> dict[str, Json]:
        if math.isnan(attrs["value"]) or (attrs["operation"] == "mult" and not attrs["value"]):
            raise s.ValidationError("the factor must be a number above 0")
        return attrs


class Modify(Retry, Redirect):
    ram_bytes = Adjust(required=False)
    disk_bytes = Adjust(required=False)
    time_secs = Adjust(required=False)
    cores = Adjust(required=False)
    account = text(required=False, allow_blank=True)
    partition = text(required=False, allow_blank=True)
    constraint = text(required=False, allow_blank=True)
    batch_flags = s.ListField(child=text(MAX_PATH), required=False, help_text="In place of those that the jobs have.")
    more_batch_flags = s.ListField(child=text(MAX_PATH), required=False, help_text="After those that they have.")
    command = text(values.MAX_COMMAND, required=False)
    check = text(values.MAX_COMMAND, required=False, allow_blank=True, help_text="Empty, to have none.")
    min_bytes = s.DictField(
        child=amount(), default=dict, help_text="New least sizes, by the outputs' local names; 0 for none."
    )
    shell = text(MAX_PATH, required=False, allow_blank=True)
    site = text(required=False)
    stdout = text(MAX_PATH, required=False, allow_blank=True)
    stderr = text(MAX_PATH, required=False, allow_blank=True)

    def validate_cores(self, cores: dict[str, Json]) -> dict[str, Json]:
        if cores["operation"] == "set" and cores["value"] < 1:
            raise s.ValidationError("must be at least 1")
        return cores


class ActionResult(s.Serializer):
    changed = s.IntegerField()
    passed_over = s.IntegerField(help_text="Selected jobs to which the action does not apply.")
    discarded = s.IntegerField(help_text="Abandoned jobs that had run, and whose undelivered outputs are dropped.")
    unmultiplied = s.IntegerField(help_text="Jobs that had nothing for one of modify's factors to multiply.")
    names = s.ListField(child=s.CharField(), help_text="Of the first 20 jobs that are changed.")


class ReachedJob(s.Serializer):
    id = s.IntegerField()
    name = s.CharField()
    progress = s.CharField(help_text="Before the rollback.")


class SomeJobs(s.Serializer):
    count = s.IntegerField()
    shown = ReachedJob(many=True, help_text=f"The first {MOST_SHOWN}.")


class SomeNames(s.Serializer):
    count = s.IntegerField()
    shown = s.ListField(child=s.CharField(), help_text=f"The first {MOST_SHOWN}.")


class Preview(s.Serializer):
    reset = SomeJobs(help_text="They run again.")
    superseded = SomeJobs(help_text="They stay to be looked at, and never run again.")
    cancelled = SomeJobs(help_text="Those of both that have a live attempt.")
    streams = SomeNames(help_text="Substreams that are superseded.")
    datasets = SomeNames(help_text="Versions that are marked superseded.")
    collisions = SomeNames(help_text="Outputs that are on tape, and so cannot be written again.")
    caveats = SomeNames(help_text="Sentences on what becomes of new arguments, and of settings that were modified.")


def job_action(name: str, shape: type[Select], summary: str) -> Callable[..., Response]:
    """Return the route workflows/ID/NAME-jobs/, which runs the action of that name."""

    def view(self: OneWorkflow, request: ApiRequest, pk: str) -> Response:
        guard, body = once(request), checked(shape, request.data)
        result = jobs.act(request.user, self.get_object(), name, body.selector(), body.options(), guard)
        return Response(ActionResult(result).data)

    view.__name__ = f"{name}_jobs"
    return repeatable(summary, shape, ActionResult)(action(["post"], detail=True, url_path=f"{name}-jobs")(view))


class JobActions(OneWorkflow):
    @repeatable("Let jobs run at another site too, or replace what they have for that site", AddSiteJob, ActionResult)
    @action(["post"], detail=True, url_path="add-site-job")
    def add_site_job(self, request: ApiRequest, pk: str) -> Response:
        guard, body = once(request), checked(AddSiteJob, request.data)
        spec = JobReader(body.validated_data["cwd"]).site_job(body.validated_data["site_job"], "site")
        site, dry_run = find_site(spec.site), body.validated_data["dry_run"]
        result = site_jobs.add(request.user, self.get_object(), body.selector(), site, spec, guard, dry_run=dry_run)
        return Response(ActionResult(result).data)

    @repeatable("Let jobs that have another site no longer run at this one", RemoveSiteJob, ActionResult)
    @action(["post"], detail=True, url_path="remove-site-job")
    def remove_site_job(self, request: ApiRequest, pk: str) -> Response:
        guard, body = once(request), checked(RemoveSiteJob, request.data)
        site, dry_run = find_site(body.validated_data["site"]), body.validated_data["dry_run"]
        result = site_jobs.remove(request.user, self.get_object(), body.selector(), site, guard, dry_run=dry_run)
        return Response(ActionResult(result).data)

    @repeatable("Run jobs again, with all that lies downstream of them", Selection, Preview)
    @action(["post"], detail=True)
    def rollback(self, request: ApiRequest, pk: str) -> Response:
        guard, body = once(request), checked(Selection, request.data)
        dry_run, workflow = body.validated_data["dry_run"], self.get_object()
        return Response(rollback.of_selection(request.user, workflow, body.selector(), dry_run=dry_run, once=guard))

    retry_jobs = job_action("retry", Retry, "Send problem jobs back to pending")
    modify_jobs = job_action("modify", Modify, "Change jobs' settings, and send them back to pending")
    abandon_jobs = job_action("abandon", Select, "Give jobs up")
    bless_jobs = job_action("bless", Redirect, "Treat attempts that ran as if they had succeeded")
    resume_jobs = job_action("resume", Redirect, "Move the files again, without running again")
    cancel_jobs = job_action("cancel", Select, "Stop live attempts, which get the problem USER_CANCEL")
