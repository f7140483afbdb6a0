"""The front page: the list of workflows, with the holds and the logins that need attention."""

from django.db.models import Case, Exists, OuterRef, Q, Subquery, Sum, When
from django.http import HttpResponse
from django.shortcuts import render

from sites.limits import holds
from sites.users import User
from transfers.models import GlobusAccount
from workflows.actions.sites import logins
from workflows.models import JobCount, Progress, Workflow
from workflows.permissions import Right, may, theirs
from workflows.state import summaries
from workflows.web import badges, filters, login_health, tables
from workflows.web.decorators import Context, PageRequest, page
from workflows.web.tables.paging import paged

LOGINS_SHOWN = 5
SCOPES = {"": "Everyone's", "mine": "Mine", "archived": "Archived"}


@page
def overview(request: PageRequest) -> HttpResponse:
    scope = request.GET.get("show", "")
    job_counts = JobCount.objects.filter(workflow=OuterRef("id"))
    failed = job_counts.filter(progress=Progress.PROBLEM)
    problems = failed.values("workflow").annotate(jobs=Sum("count")).values("jobs")
    workflows = (
        Workflow.objects.listed()
        .filter(archived=scope == "archived")
        .select_related("owner", "group", "site", "summary")
        .annotate(
            mine=_truth(theirs(request.user)),
            problem_count=Subquery(problems),
            has_problems=Exists(problems),
            unstarted=_truth(Q(Exists(job_counts.filter(progress=Progress.PENDING)), suspended=True)),
        )
        .annotate(needs_me=_truth(Q(mine=True, has_problems=True) | Q(mine=True, unstarted=True)))
        .order_by("-needs_me", "-mine", "-has_problems", "-summary__updated_at", "-id")
    )
    filterset = filters.WorkflowFilter(request.GET, workflows.filter(mine=True) if scope == "mine" else workflows)
    table = tables.WorkflowTable(filterset.rows)
    shown = paged(request, table)
    counts = summaries.count_all(workflow.id for workflow in shown)
    for workflow in shown:
        workflow.counts = counts[workflow.id]
        workflow.standing = badges.of_workflow(workflow, workflow.counts)
        workflow.finish = summaries.estimated_finish(workflow, workflow.counts)
        workflow.needs_me = workflow.needs_me and may(request.user, Right.ACT, workflow)
    everything = summaries.count_by("workflow__listed", JobCount.objects.filter(workflow__listed=True))
    context = {
        "section": "workflows",
        "scopes": SCOPES,
        "scope": scope,
        "filters": filterset,
        "table": table,
        "counts": everything.get(True, summaries.Counts()),
        "holds": holds.in_force().select_related("site"),
        **_login_alerts(request.user),
    }
    return render(request, "overview.html", context)


def _login_alerts(user: User) -> Context:
    troubled = logins.existing().filter(login_health.needs_attention(), user_id__in=user.account_ids).order_by("id")
    login_health.examine(shown := list(troubled[:LOGINS_SHOWN]))
    accounts = GlobusAccount.objects.filter(user_id__in=user.account_ids).exclude(trouble="")
    return {"logins": shown, "globus_troubles": accounts.values_list("user__username", "trouble")}


def _truth(condition: Q) -> Case:
    return Case(When(condition, then=True), default=False)
