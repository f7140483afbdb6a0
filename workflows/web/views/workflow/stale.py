"""The done jobs whose results are out of date."""

from django.http import HttpResponse

from sites.errors import SiteFault
from workflows.dataflow import stale
from workflows.errors import Invalid
from workflows.permissions import Right
from workflows.web.decorators import PageRequest, page
from workflows.web.views import find_workflow, render_tab
from workflows.web.views.jobs import job_actions

ROWS = 200


@page
def of_workflow(request: PageRequest, workflow_id: int) -> HttpResponse:
    workflow = find_workflow(request, workflow_id, Right.SEE_DETAILS)
    # The heading's refreshes show no new list, and must not go through the files every two seconds.
    if request.htmx:
        return render_tab(request, workflow, "stale", {})
    after = int(next(iter(job_actions.ticked_ids(request, "after")), 0))
    try:
        found = stale.scan(workflow, after, ROWS)
    except (SiteFault, Invalid) as fault:
        return render_tab(request, workflow, "stale", {"fault": str(fault)})
    if found.jobs[ROWS:]:
        found.jobs, found.after = found.jobs[:ROWS], found.jobs[ROWS - 1].id
    return render_tab(request, workflow, "stale", {"found": found, "is_whole": not after and found.after is None})
