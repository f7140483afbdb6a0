"""The context of a job's and an attempt's page when the job is a WDL call."""

from collections.abc import Sequence

from sites.users import User
from workflows.models import Attempt, Job, Outcome
from workflows.permissions import Right, may
from workflows.wdl.graph import outline
from workflows.wdl.models import Call
from workflows.wdl.web import drawing, runs
from workflows.web.decorators import Context
from workflows.web.tags import jobs_url


def describe(user: User, job: Job, attempt: Attempt | None = None) -> Context:
    """Return the page's context. An attempt from before a rollback gets no values, since they have changed."""
    call = Call.objects.select_related("result").defer("result__outputs").get(job=job)
    run = runs.listed(job.workflow).get(id=call.run_id)
    plan = outline.of(run)
    node, flow = plan.nodes[call.node], drawing.flow_of(plan)
    is_current = attempt is None or attempt.execution == job.execution
    has_outputs = "values" in call.outputs and (attempt is None or attempt.id == job.latest_attempt_id)
    around = [node, *drawing.enclosing(node)]
    downstream = [each for part in around if part.kind != outline.SCATTER for each in flow.downstream(part)]

    def linked(nodes: Sequence[outline.Node]) -> list[tuple[str, str]]:
        calls = dict.fromkeys(each.id for node in nodes for each in node.walk() if each.kind == outline.CALL)
        return [(id, jobs_url(job.workflow, run=run.id, call=id)) for id in list(calls)[:15]]

    return {
        "call": call,
        "run": run,
        "node": node,
        "is_current": is_current,
        "siblings_url": jobs_url(job.workflow, run=run.id, call=node.id),
        "inputs": runs.shown(call.inputs) if is_current else [],
        "outputs": runs.shown(call.outputs["values"]) if has_outputs and is_current else None,
        "runtime": call.plan.get("runtime") if is_current else None,
        # An attempt's own page has this among the facts of its batch job.
        "ran": None if attempt else call.result if job.outcome == Outcome.CACHED else job.latest_attempt,
        "upstream": linked([each for part in around for each in flow.upstream.get(part, ())]),
        "downstream": linked(downstream),
        **(_origin(user, call) if job.outcome == Outcome.CACHED and attempt is None else {}),
    }


def _origin(user: User, call: Call) -> Context:
    """Return the cached result, and its job if that still exists and the user may see it."""
    jobs = Job.objects.filter(workflow__listed=True).select_related("workflow")
    origin = jobs.filter(id=call.result.job_id).first() if call.result else None
    return {"hit": call.result, "origin": origin if origin and may(user, Right.SEE_DETAILS, origin.workflow) else None}
