"""Reports to the owner and the operators each workflow or attempt that a pass has set aside, or resumed."""

import logging

from sites.loops import message_log
from sites.loops.leases import Key, PassContext, wake_each
from sites.loops.set_aside import Failure, Row
from sites.models import Loop
from workflows.models import Attempt, Workflow
from workflows.reports import notices
from workflows.scheduling.allowance import Allowance
from workflows.state.states import changing

log = logging.getLogger(__name__)


def report(ctx: PassContext) -> None:
    cured = dict.fromkeys(ctx.set_aside.tried_again() if ctx.is_complete else ())
    for row, failure in (ctx.set_aside.new | cured).items():
        try:
            _report_row(ctx, row, failure)
        except Exception:
            # Reporting may hit the same bug as the loop did.
            log.exception("%s could not tell all about %s %s", ctx.lease, *row)


def _report_row(ctx: PassContext, row: Row, failure: Failure | None) -> None:
    attempt = Attempt.objects.filter(id=row.id).only("workflow_id", "job_id").first() if row.kind == "attempt" else None
    workflow_id = attempt.workflow_id if attempt else row.id if row.kind == "workflow" else 0
    workflow = Workflow.objects.select_related("owner").filter(id=workflow_id).first()
    subject = f"{row.kind} {row.id}"
    if workflow:
        subject = f"{f'{subject} of ' if attempt else ''}{workflow.owner}'s workflow {workflow}"
    loop = ctx.lease.loop
    what = f"is set aside, since the {loop} loop failed on it: {failure.error}" if failure else "is no longer set aside"
    level = message_log.Level.ERROR if failure else message_log.Level.INFO
    message_log.post(level, loop, f"{subject} {what}", login=ctx.lease.login)
    if workflow is None or (failure and failure.times > 1):
        return
    if failure:
        notices.of_setting_aside(workflow, loop, failure.error)
        if loop == Loop.ANALYSIS:
            # The slots that were offered to the workflow would otherwise stand empty.
            Allowance(workflow).store_demands()
        elif loop == Loop.SURVEY:
            # The workflow's jobs can start without a survey.
            wake_each([Key(Loop.ANALYSIS, workflow.id, workflow.owner_id)])
    with changing(workflow.id, f"loop:{loop}") as change:
        change.record(f"it {what}", attempt.job_id if attempt else None, attempt.id if attempt else None)
