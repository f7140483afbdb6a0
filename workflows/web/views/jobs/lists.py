"""The lists of jobs: a workflow's, its problems by cause, and those of all workflows."""

import shlex
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from django.db.models import Q, QuerySet, prefetch_related_objects
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render

from workflows.actions import jobs as actions
from workflows.models import Job, JobCount, Progress, Workflow
from workflows.models.choices import RESUMABLE
from workflows.models.rule import RESOURCE_FLAGS
from workflows.permissions import Right, may, require
from workflows.problems import causes
from workflows.reports import problems
from workflows.reports.pending_reasons import PendingReasons
from workflows.state import summaries
from workflows.web import filters, pages, tables
from workflows.web.decorators import Context, PageRequest, page
from workflows.web.tables import csv_export
from workflows.web.tables.job_lists import JobList
from workflows.web.views import find_workflow, render_tab

CAUSES_SHOWN = 8
NODES_SHOWN = 6


def job_filters(request: PageRequest, workflow: Workflow, **fixed: str) -> filters.JobStates:
    """Return the filters of the workflow's jobs, with the values in the query string."""
    data = request.GET.dict() | fixed
    if data.keys() & (filters.JobDetails.base_filters.keys() - filters.JobStates.base_filters.keys()):
        require(request.user, Right.SEE_DETAILS, workflow)
    plugin, may_see = pages.of(workflow), may(request.user, Right.SEE_DETAILS, workflow)
    return (plugin.detail_filters if may_see else plugin.state_filters)(data, workflow.jobs.order_by("id"), workflow)


def has_ended(workflow: Workflow, job: Job) -> bool:
    """Return whether the pages offer to roll the job back."""
    return job.progress in pages.of(workflow).rollback_states and not job.superseded


@page
def of_workflow(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_COUNTS)
    context = _listing(request, workflow, job_filters(request, workflow), ["actions"])
    return render_tab(request, workflow, "jobs", context)


@page
def as_csv(request: PageRequest, workflow_id: int) -> HttpResponseBase:
    workflow = find_workflow(request, workflow_id, Right.SEE_COUNTS)
    ordered = csv_export.as_shown(request, job_filters(request, workflow), tables.JobTable)
    return csv_export.of_jobs(workflow, ordered, details=may(request.user, Right.SEE_DETAILS, workflow))


@page
def with_problems(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_COUNTS)
    filterset = job_filters(request, workflow, state=Progress.PROBLEM)
    context = _listing(request, workflow, filterset, ["id", "phase", "site", "started", "memory"])
    if may(request.user, Right.SEE_DETAILS, workflow):
        groups = _groups(workflow, filterset.in_use, context["list"])
        shown = groups if "all" in request.GET else groups[:CAUSES_SHOWN]
        context["causes"] = [_cause(workflow, group, filterset.in_use) for group in shown]
        context["more_causes"] = len(groups) - len(shown)
    else:
        context["codes"] = summaries.count(workflow.id).problems.most_common()
    return render_tab(request, workflow, "problems", context)


def _groups(workflow: Workflow, in_use: dict[str, str], listed: JobList) -> list[problems.Group]:
    if listed.many and in_use.keys() <= {"state", "cause", "problem"}:
        # All problems of one cause have the same code.
        found = problems.groups(workflow, in_use.get("cause", ""))
        return [group for group in found if in_use.get("problem") in (None, group.example.problem)]
    return problems.groups(workflow, among=listed.rows, blame="node" not in in_use)


def _cause(workflow: Workflow, group: problems.Group, in_use: dict[str, str]) -> Context:
    command, *flags = shlex.split(group.fix)
    changes = _suggested_changes(flags)
    condition: Context = {"problems": group.example.problem}
    condition |= {"exit_code": group.exit_code} if group.exit_code else {}
    if group.exit_code and group.example.telling_line != group.example.details:
        condition["log_matches"] = causes.pattern_of(group.example.telling_line)
    can_bless = group.ran and not group.example.has_unusable_results
    legal = {"bless": can_bless, "retry": True, "resume": group.example.problem in RESUMABLE}
    legal["rollback"] = Progress.PROBLEM in pages.of(workflow).rollback_states
    return {
        "group": group,
        "actions": [*(action for action, applies in legal.items() if applies), "modify", "abandon"],
        "suggested": command.removesuffix("-jobs"),
        "query": {"matching": "yes", **in_use, "cause": group.cause, **changes},
        "rule": urlencode(condition | changes),
        "nodes": group.seen_on.most_common(NODES_SHOWN),
        "more_nodes": max(len(group.seen_on) - NODES_SHOWN, 0),
    }


def _suggested_changes(flags: Sequence[str]) -> dict[str, str]:
    """Turn the flags of a suggested command into initial values for Modify's form."""
    match flags:
        case ["-add-sbatch", flag, "::"]:
            return {"more_batch_flags": flag}
        case [flag, "mult", factor]:
            return {key: factor for key, name in RESOURCE_FLAGS.items() if flag == f"-{name}"}
        case ["-partition" | "-account" | "-constraint", _]:
            return {"more": "yes"}
    return {}


@page
def of_everyone(request: PageRequest) -> HttpResponse:
    job_counts = JobCount.objects.filter(workflow__listed=True)
    # The job counts say which workflows have such jobs, and that leads the database to an index.
    having = filters.JobStates(request.GET, Job.objects.none()).filter_counts(job_counts)
    jobs = Job.objects.filter(workflow_id__in=list(having.values_list("workflow_id", flat=True).distinct()))
    filterset = filters.JobStates(request.GET, jobs.order_by("id"))
    shown, _, context = _page(request, filterset, job_counts, ["tick", "actions", "why", "node"])
    for job in shown:
        job.visible = may(request.user, Right.SEE_DETAILS, job.workflow)
    return render(request, "jobs.html", context | {"section": "workflows"})


def _page(
    request: PageRequest, filterset: filters.JobStates, job_counts: QuerySet[JobCount], left_out: list[str]
) -> tuple[list[Any], JobList, Context]:
    listed = JobList(filterset, job_counts, whole="whole" in request.GET)
    shown = listed.fill(request, table := tables.JobTable(listed.rows, exclude=left_out))
    context = {"filters": filterset, "table": table, "list": listed, "total": listed.total}
    return shown, listed, context


def _listing(
    request: PageRequest, workflow: Workflow, filterset: filters.JobStates, left_out: list[str]
) -> dict[str, Any]:
    may_see, may_act = (may(request.user, right, workflow) for right in (Right.SEE_DETAILS, Right.ACT))
    left_out = ["workflow", *left_out, *([] if may_see else ["why", "node"]), *([] if may_act else ["tick", "actions"])]
    left_out += pages.of(workflow).hidden_columns
    shown, listed, context = _page(request, filterset, workflow.job_counts.all(), left_out)
    if may_see:
        prefetch_related_objects(shown, "dependencies__barrier", "site_jobs__site")
        notes = pages.of(workflow).job_notes(shown)
        for job, reason in PendingReasons(workflow).of_jobs(shown):
            vars(job).update(visible=True, reason=reason or notes.get(job.id, ""))
    applying = actions.applicable([job.id for job in shown]) if may_act else {}
    for job in shown:
        job.actions, job.query = applying.get(job.id, []), {"job": job.id}
        job.actions += ["rollback"] * (may_act and has_ended(workflow, job))
    in_bulk = listed.actions() if may_act else []
    to_roll_back = Q(progress__in=pages.of(workflow).rollback_states) & (Q() if listed.many else Q(superseded=False))
    in_bulk += ["rollback"] * (may_act and listed.has(to_roll_back))
    return context | {"actions": in_bulk, "query": {"matching": "yes", **filterset.in_use}}
