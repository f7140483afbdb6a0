"""How the shared pages differ for a workflow of WDL runs."""

from collections.abc import Mapping, Sequence

from django import forms
from django.core.files.uploadedfile import UploadedFile
from django.db.models import QuerySet
from django.http import HttpResponse

from workflows import plugins
from workflows.models import Attempt, Job, Outcome, Progress, Workflow
from workflows.state.summaries import Counts
from workflows.wdl.graph import outline
from workflows.wdl.models import KIND, Call, Run
from workflows.wdl.web import call, runs
from workflows.wdl.web.forms import WdlUpload
from workflows.wdl.web.views import submit
from workflows.web import badges, filters
from workflows.web.badges import Badge
from workflows.web.decorators import Context, PageRequest
from workflows.web.pages import Link, Page, Pages, register

MAX_CHOICES = 500
SHOWN_FIRST = ["q", "call", "state", "outcome"]


class CallStates(filters.JobStates):
    """The filters that WDL runs add to the list of a workflow's jobs."""

    call = filters.text("Call", 16, "call__node")
    run = filters.Integer("run", forms.HiddenInput(), method="of_run")
    outcome = filters.choice("Outcome", "Any outcome", Outcome.choices)

    def __init__(self, data: Mapping[str, str], jobs: QuerySet[Job], workflow: Workflow) -> None:
        super().__init__(data, jobs, workflow)
        nodes = (node for run in runs.listed(workflow)[: runs.RUNS_OFFERED] for node in outline.of(run).top.walk())
        calls = list(dict.fromkeys(node.id for node in nodes if node.kind == outline.CALL))[:MAX_CHOICES]
        offered = filters.as_choices(dict.fromkeys(filter(None, [*calls, data.get("call")])))
        self.form.fields["call"].widget = forms.Select({"aria-label": "Call"}, [("", "Any call"), *offered])
        # A run has no phases, and no tags but its calls' names.
        for name in self.form.fields.keys() & {"phase", "tag"}:
            self.form.fields[name].widget = forms.HiddenInput()
        self.form.order_fields(SHOWN_FIRST)

    def of_run(self, jobs: QuerySet[Job], name: str, run_id: int) -> QuerySet[Job]:
        """Keep the jobs that the run's graph counts."""
        return jobs.filter(call__run_id=run_id, superseded=False)


class CallDetails(CallStates, filters.JobDetails):
    pass


class WdlPages(Pages):
    style_sheet = "wdl/wdl.css"
    phrases = [
        (r"add some with swif2 add-wdl", "add some under [Submit]", "submit"),
        (r"a -site that has one, or add -on-host", "a site that has one, or tick “Run on the host”", ""),
    ]
    tabs = [Link(name, f"wdl-{name}", name.title()) for name in ("timeline", "inputs", "outputs", "source")]
    jobs_label = "Calls"
    shows_tags = False
    state_filters = CallStates
    detail_filters = CallDetails
    hidden_columns = ["phase"]
    act_template = "wdl/act.html"
    rollback_states = [*Pages.rollback_states, Progress.PROBLEM]
    upload_template = "wdl/upload_form.html"

    @staticmethod
    def standing(workflow: Workflow, counts: Counts) -> Badge:
        if counts.total() and not counts.finished:
            return badges.of_workflow(workflow, counts)
        # The jobs do not tell the rest: between two steps all of them are done, and a run may need none.
        if not (plugin := plugins.of(workflow)).can_advance(workflow):
            return badges.NO_OUTPUTS if plugin.lacks_outputs(workflow) else Badge("finished", "finished")
        if workflow.suspended:
            return Badge("suspended", "suspended")
        has_fault = workflow.runs.exclude(fault="", delivery_error="").exists()
        return Badge("waiting", "waiting") if has_fault else Badge("running", "running")

    def heading_context(self, request: PageRequest, workflow: Workflow, context: Context) -> Context:
        run = context.get("run")
        return {"tab_query": f"?run={run.id}"} if isinstance(run, Run) and "run" in request.GET else {}

    def summary_page(self, request: PageRequest, workflow: Workflow) -> Page:
        return Page("wdl/summary.html", runs.overview(request, workflow))

    def graph_page(self, request: PageRequest, workflow: Workflow) -> Page:
        return Page("wdl/graph.html", runs.overview(request, workflow))

    def job_page(self, request: PageRequest, job: Job, attempts: Sequence[Attempt]) -> Page:
        return Page("wdl/call.html", call.describe(request.user, job))

    def attempt_page(self, request: PageRequest, attempt: Attempt) -> Page:
        return Page("wdl/attempt.html", call.describe(request.user, attempt.job, attempt))

    def job_notes(self, jobs: Sequence[Job]) -> dict[int, str]:
        hits = Call.objects.filter(job__in=[job for job in jobs if job.outcome == Outcome.CACHED], result__isnull=False)
        rows = hits.values_list("job_id", "result__job_name", "result__workflow_name")
        return {job_id: f"from {job} of {workflow}" for job_id, job, workflow in rows}

    def upload_context(self, request: PageRequest) -> Context:
        return {"wdl_form": WdlUpload(user=request.user)}

    def take_upload(self, request: PageRequest, file: UploadedFile, chosen: Context) -> HttpResponse | None:
        is_wdl = str(file.name).lower().endswith((".wdl", ".zip"))
        return submit.hand_over(request, chosen | {"wdl": file}) if is_wdl else None


register(KIND, WdlPages())
