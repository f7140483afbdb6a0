"""The bodies that the API returns."""

from functools import cached_property
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from sites.models import Hold, Site
from transfers.models import Transfer
from workflows import summaries, waits
from workflows.api.requests import NewRule
from workflows.formats.rules import write as write_rule
from workflows.models import (
    SETTINGS,
    Attempt,
    Barrier,
    Event,
    Input,
    Job,
    Progress,
    Rule,
    SiteJob,
    Subscription,
    Tag,
    Workflow,
)

COUNTS = {"type": "object", "additionalProperties": {"type": "integer"}}


class SiteSerializer(s.ModelSerializer):
    class Meta:
        model = Site
        fields = ["name", "batch", "default"]


class HoldSerializer(s.ModelSerializer):
    site = s.CharField(source="site.name")

    class Meta:
        model = Hold
        fields = ["id", "site", "reason", "starts_at", "ends_at", "placed_by"]


class WorkflowSerializer(s.ModelSerializer):
    group = s.CharField(source="group.name", allow_null=True, help_text="With which it is shared.")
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
            *("id", "name", "user", "group", "site", "storage", "suspended", "archived"),
            *("max_concurrent", "max_problems", "job_limit", "phase_limit", "priority"),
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


class Outlook(s.Serializer):
    outlook = s.ChoiceField(
        [each.value for each in waits.Outlook], help_text="Stuck: nothing happens without a person."
    )
    workflow = WorkflowSerializer()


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


class Storage(s.Serializer):
    site = s.CharField()
    root = s.CharField()  # type: ignore[assignment]
    staged_files = s.IntegerField()
    staged_bytes = s.IntegerField()
    directories = s.IntegerField()


class TransferSerializer(s.ModelSerializer):
    job = s.IntegerField()
    job_name = s.CharField()
    attempt = s.IntegerField(source="attempt_id")

    class Meta:
        model = Transfer
        fields = [
            *("id", "job", "job_name", "attempt", "direction", "local", "remote"),
            *("state", "size", "checksum", "error", "queued_at", "finished_at"),
        ]


class RuleSerializer(s.Serializer):
    id = s.IntegerField(allow_null=True)
    origin = s.SerializerMethodField(help_text="workflow, site or built-in.")
    flags = s.CharField(help_text="As swif2 add-rule takes it.")
    rule = s.SerializerMethodField()
    switched_off = s.BooleanField(read_only=True, help_text="Its pattern took too long, too often.")

    def get_origin(self, rule: Rule) -> str:
        return "workflow" if rule.workflow_id else "site" if rule.site_id else "built-in"

    @extend_schema_field(NewRule)
    def get_rule(self, rule: Rule) -> dict[str, Any]:
        return write_rule(rule)


class SubscriptionSerializer(s.ModelSerializer):
    class Meta:
        model = Subscription
        fields = ["occasion", "email"]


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
            *("cause", "telling_line", "rules_due_at", "rule_note"),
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
        return waits.Waits(job.workflow).of_job(job)


class EventSerializer(s.ModelSerializer):
    class Meta:
        model = Event
        fields = ["id", "at", "subject", "job", "attempt", "old_state", "new_state", "actor", "reason"]


class AddedJob(s.Serializer):
    id = s.IntegerField(allow_null=True, help_text="In a dry run, null.")
    name = s.CharField()
    skipped = s.BooleanField(help_text="With unique: a job of that name was there, and this is its id.")


class AddedJobs(s.Serializer):
    jobs = AddedJob(many=True)


class Stopped(s.Serializer):
    cancelled = s.IntegerField(help_text="How many live attempts were cancelled.")


class ActionResult(s.Serializer):
    changed = s.IntegerField()
    passed_over = s.IntegerField(help_text="Selected jobs to which the action does not apply.")
    discarded = s.IntegerField(help_text="Abandoned jobs that had run, and whose undelivered outputs are dropped.")
    names = s.ListField(child=s.CharField(), help_text="Of the first 20 jobs that are changed.")


class Log(s.Serializer):
    path = s.CharField()
    size = s.IntegerField()
    start = s.IntegerField()
    end = s.IntegerField(help_text="The offset from which to read on.")
    text = s.CharField()
