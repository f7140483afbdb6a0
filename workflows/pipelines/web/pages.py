"""How the shared pages differ for a workflow that runs an SRS task."""

from collections.abc import Sequence

from django.core.files.uploadedfile import UploadedFile
from django.http import HttpResponse

from workflows.models import Attempt, Job, Progress, Workflow
from workflows.pipelines import actions, tree
from workflows.pipelines.models import KIND
from workflows.pipelines.web import forms, instance, processes
from workflows.pipelines.web.views import uploading
from workflows.web.decorators import Context, PageRequest
from workflows.web.pages import Link, Page, Pages, register
from workflows.web.views.jobs.job_actions import WORDINGS

UNDOES = "What ran or was skipped because of a failure is rolled back."


class PipelinePages(Pages):
    section = Link("tasks", "tasks", "Tasks")
    style_sheet = "pipelines/pipelines.css"
    heading_template = "pipelines/workflow_heading.html"
    no_jobs_template = "pipelines/no_jobs.html"
    list_route = "tasks"
    explanations = {
        "abandon": "No more attempts are made. What needs its success is skipped, and error handlers run.",
        **{action: f"{WORDINGS[action].explanation} {UNDOES}" for action in ("bless", "retry", "resume", "modify")},
    }
    act_template = "pipelines/act.html"
    rollback_states = [*Pages.rollback_states, Progress.PROBLEM]
    roll_back = staticmethod(actions.roll_back_instances)
    rollback_form = forms.NewArguments

    def heading_context(self, request: PageRequest, workflow: Workflow, context: Context) -> Context:
        return {"task": workflow.tasks.defer("xml").get(parent=None)}

    def graph_page(self, request: PageRequest, workflow: Workflow) -> Page:
        return Page("pipelines/workflow_graph.html", processes.describe(workflow, tree.of(workflow).top))

    def job_page(self, request: PageRequest, job: Job, attempts: Sequence[Attempt]) -> Page:
        return Page("pipelines/instance.html", instance.describe(job, attempts, refresh=bool(request.htmx)))

    def attempt_page(self, request: PageRequest, attempt: Attempt) -> Page:
        return Page("pipelines/attempt.html", instance.trail(attempt.job))

    def take_upload(self, request: PageRequest, file: UploadedFile, chosen: Context) -> HttpResponse | None:
        return uploading.hand_over(request, file, chosen) if uploading.is_task_file(file) else None


register(KIND, PipelinePages())
