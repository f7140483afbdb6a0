"""The filters that WDL runs add to the list of a workflow's jobs."""

from collections.abc import Mapping

from django import forms
from django.db.models import QuerySet

from workflows.models import Job, Outcome, Workflow
from workflows.wdl.graph import outline
from workflows.wdl.web import runs
from workflows.web import filters

MAX_CHOICES = 500
SHOWN_FIRST = ["q", "call", "state", "outcome"]


class CallStates(filters.JobStates):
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
