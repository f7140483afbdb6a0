"""The bodies that the API returns."""

from collections import Counter
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import Count
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from sites.db.chunks import chunks
from sites.models import Login, Site, SiteHold, Storage
from transfers.models import MoverTask, StagedCopy, Transfer
from workflows.actions.sites import logins, storages
from workflows.api.requests import NewRule
from workflows.formats.rules import write as write_rule
from workflows.models import (
    SETTINGS,
    Attempt,
    Barrier,
    Event,
    Input,
    Job,
    KeptFile,
    Progress,
    Rule,
    SiteJob,
    Subscription,
    Tag,
    Workflow,
)
from workflows.reports import pending_reasons, status
from workflows.state import summaries
from workflows.wdl.api.serializers import WdlCall
from workflows.wdl.models import Run

COUNTS = {"type": "object", "additionalProperties": {"type": "integer"}}


def place_name() -> s.CharField:
    """Without the model's pattern, in which OpenAPI's readers would take a letter to be one of A to Z."""
    return s.CharField()


class SiteSerializer(s.ModelSerializer):
    name = place_name()
    mover = s.CharField(source="moves_by", help_text="How files get there, such as copy, sftp or globus.")

    class Meta:
        model = Site
        fields = ["name", "batch", "default", "host", "mover"]


class LoginSerializer(s.ModelSerializer):
    user = s.CharField(source="user.username")
    site = s.CharField(source="site.name")
    name = place_name()
    method = s.CharField(help_text="ssh, sudo or server.")
    host = s.SerializerMethodField(help_text="Empty unless it is reached by ssh.")
    jump_hosts = s.SerializerMethodField()
    fingerprint = s.SerializerMethodField()
    has_certificate = s.SerializerMethodField()
    interactive = s.BooleanField(help_text="Whether signing in takes a password or a code.")
    connected_since = s.SerializerMethodField(help_text="Of the connection that was made with one, while it lasts.")
    held_since = s.DateTimeField(source="blocked_since", read_only=True, allow_null=True)
    hold_reason = s.SerializerMethodField(help_text="Why its work is held; empty if it is not.")

    class Meta:
        model = Login
        fields = [
            *("id", "user", "site", "name", "method", "unix_name", "host", "public_key", "fingerprint"),
            *("key_file", "agent", "has_certificate", "expires_at", "hold_reason", "held_since", "polled_at"),
            *("jump_hosts", "interactive", "connected_since"),
        ]

    def get_host(self, login: Login) -> str:
        return login.host or login.site.host if login.method == Login.Method.SSH else ""

    def get_jump_hosts(self, login: Login) -> str:
        return login.jump_hosts or login.site.jump_hosts if login.method == Login.Method.SSH else ""

    def get_connected_since(self, login: Login) -> datetime | None:
        return login.kept_since if login.kept_on else None

    def get_fingerprint(self, login: Login) -> str:
        return logins.fingerprint(login)

    def get_has_certificate(self, login: Login) -> bool:
        return bool(login.certificate)

    def get_hold_reason(self, login: Login) -> str:
        reasons = [login.awaits_connection, *(lease.block_reason for lease in login.leases.all())]
        return "; ".join(dict.fromkeys(filter(None, reasons)))


class Tested(s.Serializer):
    works = s.BooleanField()
    detail = s.CharField(help_text="As whom and where it connected, or why not.")


class Prompt(s.Serializer):
    text = s.CharField()
    echo = s.BooleanField(help_text="Whether the answer may be shown as it is typed.")


class SignInStep(s.Serializer):
    state = s.CharField(help_text="asking, connected or failed.")
    id = s.CharField(help_text="While it is asking: what to send as `step`, with the answers.")
    asker = s.CharField(help_text="USER@HOST, which may be a jump host.")
    text = s.CharField(help_text="That host's banner and instructions.")
    prompts = Prompt(many=True, help_text="If there are none, show the text and go on with no answers.")
    detail = s.CharField(help_text="Why it failed, or as whom and where it is connected.")
    kept = s.BooleanField(help_text="Whether the connection is kept. It is not if the key was enough.")


class StorageSerializer(s.ModelSerializer):
    user = s.CharField(source="user.username", allow_null=True, help_text="Null if it is everyone's.")
    site = s.CharField(source="site.name")
    name = place_name()

    class Meta:
        model = Storage
        fields = ["id", "user", "site", "name", *storages.SETTINGS]
        validators: list[Any] = []


class GlobusLink(s.Serializer):
    configured = s.BooleanField(help_text="Whether the server can use Globus.")
    linked = s.BooleanField()
    identity = s.CharField()
    linked_at = s.DateTimeField(allow_null=True)
    trouble = s.CharField(help_text="Why you must sign in again, if you must.")


class GlobusAddress(s.Serializer):
    url = s.CharField()


class HoldSerializer(s.ModelSerializer):
    site = s.CharField(source="site.name")

    class Meta:
        model = SiteHold
        fields = ["id", "site", "reason", "starts_at", "ends_at", "placed_by"]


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
            *("max_concurrent", "max_problems", "job_limit", "phase_limit", "priority", "replace"),
            *("jobs", "attempts", "phase", "progress", "skipped", "problems", "input_bytes", "output_bytes"),
            *("tape_bytes", "globus_attempts", "lacks_outputs", "created_at", "updated_at"),
        ]

    @property
    def _shown(self) -> Any:
        return self.parent.instance if self.parent else [self.instance]

    @cached_property
    def _all_counts(self) -> dict[int, summaries.Counts]:
        """One query for a whole page."""
        return summaries.count_all(workflow.id for workflow in self._shown)

    @cached_property
    def _all_globus_attempts(self) -> dict[int, int]:
        """It starts from the owners' few open tasks, and so costs what they carry."""
        owners = {workflow.owner_id for workflow in self._shown}
        tasks = MoverTask.objects.filter(kind="globus", login__user_id__in=owners).values_list("id", flat=True)
        moving = Transfer.objects.filter(task_id__in=list(tasks), state=Transfer.State.ACTIVE)
        counts: Counter[int] = Counter()
        for ids in chunks(set(moving.values_list("attempt_id", flat=True))):
            counts.update(dict(Attempt.objects.filter(id__in=ids).values_list("workflow_id").annotate(Count("id"))))
        return counts

    @cached_property
    def _all_lacking(self) -> set[int]:
        runs = Run.objects.filter(workflow_id__in=[each.id for each in self._shown if each.kind])
        return set(runs.without_outputs().values_list("workflow_id", flat=True))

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
        [each.value for each in status.Outlook], help_text="Stuck: nothing happens without a person."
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


class Freed(s.Serializer):
    files = s.IntegerField()
    bytes = s.IntegerField()
    left = s.IntegerField(help_text="Files that have changed, or could not be removed.")
    reasons = s.ListField(child=s.CharField(), help_text="For the first 20 of those.")
    after = s.IntegerField(allow_null=True, help_text="If there may be more, ask again with this.")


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


class AccountTransferSerializer(TransferSerializer):
    job = s.IntegerField(allow_null=True, help_text="Null if its attempt has left for another site.")
    job_name = s.CharField(allow_null=True)
    workflow_name = s.CharField(allow_null=True)
    state = s.CharField(help_text=", ".join(Transfer.State.values))
    site = s.CharField(source="login.site.name")
    mover = s.CharField(source="task.kind", allow_null=True, help_text="The kind of task that has it now.")
    note = s.CharField(source="task.note", allow_null=True, help_text="What keeps that task waiting.")

    class Meta(TransferSerializer.Meta):
        fields = [*TransferSerializer.Meta.fields, "workflow_name", "site", "mover", "note"]


class StagedFileSerializer(s.ModelSerializer):
    catalog_number = s.IntegerField(source="file_id")
    remote = s.CharField(source="file.uri")
    size = s.IntegerField(source="file.size")
    checksum = s.CharField(source="file.checksum")
    volume = s.CharField(source="file.volume", help_text="Its tape, if it came from one.")
    site = s.CharField(source="login.site.name")
    storage = s.CharField(source="storage.name")
    path = s.CharField()
    state = s.CharField(help_text="present, absent while it is on its way, or removing.")

    class Meta:
        model = StagedCopy
        fields = [
            *("id", "catalog_number", "remote", "size", "checksum", "volume"),
            *("site", "storage", "path", "state", "used_at"),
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
            *("batch_name", "batch_id", "batch_state", "batch_reason", "nodes", "exit_code", "ran_in", "image_digest"),
            *("created_at", "submitted_at", "started_at", "ended_at", "cpu_secs", "max_rss_bytes"),
        ]

    def get_stdout(self, attempt: Attempt) -> str:
        return attempt.log_path("stdout") or attempt.stdout

    def get_stderr(self, attempt: Attempt) -> str:
        return attempt.log_path("stderr") or attempt.stderr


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
    call = WdlCall(allow_null=True, help_text="If it is a job of a WDL run.")

    class Meta(JobSerializer.Meta):
        fields = [*JobSerializer.Meta.fields, "waiting_for", "call"]

    def get_waiting_for(self, job: Job) -> str:
        return pending_reasons.Waits(job.workflow).of_job(job)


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
    unmultiplied = s.IntegerField(help_text="Jobs that had nothing for one of modify's factors to multiply.")
    names = s.ListField(child=s.CharField(), help_text="Of the first 20 jobs that are changed.")


class Log(s.Serializer):
    path = s.CharField()
    size = s.IntegerField()
    start = s.IntegerField()
    end = s.IntegerField(help_text="The offset from which to read on.")
    text = s.CharField()
