"""The bodies that the API returns."""

from functools import cached_property
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from sites.models import Site
from workflows import summaries
from workflows.models import SETTINGS, Attempt, Barrier, Event, Input, Job, Progress, SiteJob, Tag, Workflow
from workflows.waits import Outlook, Waits

COUNTS = {"type": "object", "additionalProperties": {"type": "integer"}}


class SiteSerializer(s.ModelSerializer):
    class Meta:
        model = Site
        fields = ["name", "batch", "default"]


class WorkflowSerializer(s.ModelSerializer):
    user = s.CharField(source="owner.username")
    site = s.CharField(source="site.name")
    jobs = s.IntegerField(source="summary.jobs")
    attempts = s.IntegerField(source="summary.attempts")
    input_bytes = s.IntegerField(source="summary.input_bytes")
    output_bytes = s.IntegerField(source="summary.output_bytes")
    updated_at = s.DateTimeField(source="summary.updated_at")
    phase = s.SerializerMethodField(help_text="The lowest phase that has an unfinished job.")
    progress = s.SerializerMethodField(help_text=f"Jobs that are {', '.join(Progress.values)}.")
    problems = s.SerializerMethodField(help_text="Jobs by problem code.")

    class Meta:
        model = Workflow
        fields = [
            *("id", "name", "user", "site", "suspended", "archived"),
            *("max_concurrent", "max_problems", "job_limit", "phase_limit"),
            *("jobs", "attempts", "phase", "progress", "problems", "input_bytes", "output_bytes"),
            *("created_at", "updated_at"),
        ]

    @cached_property
    def _all_counts(self) -> dict[int, summaries.Counts]:
        """One query for a whole page."""
        shown: Any = self.parent.instance if self.parent else [self.instance]
        return summaries.count_all(workflow.id for workflow in shown)

    def get_phase(self, workflow: Workflow) -> int | None:
        return self._all_counts[workflow.id].phase

    @extend_schema_field(COUNTS)
    def get_progress(self, workflow: Workflow) -> dict[str, int]:
        return self._all_counts[workflow.id].progress

    @extend_schema_field(COUNTS)
    def get_problems(self, workflow: Workflow) -> dict[str, int]:
        return dict(sorted(self._all_counts[workflow.id].problems.items()))


class OutlookSerializer(s.Serializer):
    outlook = s.ChoiceField([each.value for each in Outlook], help_text="Stuck: nothing happens without a person.")
    workflow = WorkflowSerializer()


class ReasonSerializer(s.Serializer):
    jobs = s.IntegerField()
    reason = s.CharField()


class InputSerializer(s.ModelSerializer):
    class Meta:
        model = Input
        fields = ["local", "remote"]


class OutputSerializer(s.Serializer):
    local = s.CharField()
    remote = s.CharField()
    wildcard = s.BooleanField(default=False)
    optional = s.BooleanField(default=False)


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


class AttemptSerializer(s.ModelSerializer):
    site = s.CharField(source="login.site.name")
    batch_flags = s.ListField(child=s.CharField())
    stdout = s.SerializerMethodField()
    stderr = s.SerializerMethodField()

    class Meta:
        model = Attempt
        fields = [
            *("id", "job", "number", "execution", "site", "state", "problem", "details", "resolution", "blessed"),
            *("cancel_requested", "may_be_running", "directory", *SETTINGS),
            *("batch_name", "batch_id", "batch_state", "batch_reason", "nodes", "exit_code"),
            *("created_at", "submitted_at", "started_at", "ended_at", "cpu_secs", "max_rss_bytes"),
        ]

    def get_stdout(self, attempt: Attempt) -> str:
        return attempt.log_path("stdout") or attempt.stdout

    def get_stderr(self, attempt: Attempt) -> str:
        return attempt.log_path("stderr") or attempt.stderr


class JobSerializer(s.ModelSerializer):
    inputs = InputSerializer(many=True)
    outputs = OutputSerializer(many=True)
    tags = TagSerializer(many=True)
    antecedents = s.SerializerMethodField()
    conditions = s.SerializerMethodField()
    site_jobs = SiteJobSerializer(many=True)
    attempts = AttemptSerializer(many=True, help_text="Oldest first.")

    class Meta:
        model = Job
        fields = [
            *("id", "workflow", "name", "phase", "state", "progress", "problem", "outcome", "execution"),
            *("inputs", "outputs", "tags", "antecedents", "conditions", "site_jobs", "attempts"),
        ]

    def get_antecedents(self, job: Job) -> list[str]:
        return [each.barrier.subject for each in job.dependencies.all() if each.barrier.kind == Barrier.Kind.JOBS]

    def get_conditions(self, job: Job) -> list[str]:
        return [each.barrier.subject for each in job.dependencies.all() if each.barrier.kind == Barrier.Kind.FILE]


class JobDetailSerializer(JobSerializer):
    waiting_for = s.SerializerMethodField(help_text="Why it is not moving; empty while it runs and once it is done.")

    class Meta(JobSerializer.Meta):
        fields = [*JobSerializer.Meta.fields, "waiting_for"]

    def get_waiting_for(self, job: Job) -> str:
        return Waits(job.workflow).of_job(job)


class EventSerializer(s.ModelSerializer):
    class Meta:
        model = Event
        fields = ["id", "at", "subject", "job", "attempt", "old_state", "new_state", "actor", "reason"]


class AddedJob(s.Serializer):
    id = s.IntegerField()
    name = s.CharField()


class AddedJobs(s.Serializer):
    jobs = AddedJob(many=True)


class Stopped(s.Serializer):
    cancelled = s.IntegerField(help_text="How many live attempts were cancelled.")


class ActionResult(s.Serializer):
    changed = s.IntegerField()
    passed_over = s.IntegerField(help_text="Selected jobs to which the action does not apply.")
    discarded = s.IntegerField(help_text="Abandoned jobs that had run, and whose undelivered outputs are dropped.")


class Log(s.Serializer):
    path = s.CharField()
    size = s.IntegerField()
    text = s.CharField()
