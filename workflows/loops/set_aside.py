"""Tells the owner and the operators of each workflow or attempt that a pass has set aside, or taken up again."""

import logging

from sites import messages
from sites.leases import Key, Turn, wake_each
from sites.models import Loop
from sites.set_aside import Failure, Row
from workflows import notices
from workflows.models import Attempt, Workflow
from workflows.scheduling.allowance import Allowance
from workflows.states import changing

log = logging.getLogger(__name__)


def report(turn: Turn) -> None:
    cured = dict.fromkeys(turn.set_aside.tried_again() if turn.is_complete else ())
    for row, failure in (turn.set_aside.new | cured).items():
        try:
            _tell(turn, row, failure)
        except Exception:
            # It may trip over the same thing as the loop did.
            log.exception("%s could not tell all about %s %s", turn.lease, *row)


def _tell(turn: Turn, row: Row, failure: Failure | None) -> None:
    attempt = Attempt.objects.filter(id=row.id).only("workflow_id", "job_id").first() if row.kind == "attempt" else None
    workflow_id = attempt.workflow_id if attempt else row.id if row.kind == "workflow" else 0
    workflow = Workflow.objects.select_related("owner").filter(id=workflow_id).first()
    subject = f"{row.kind} {row.id}"
    if workflow:
        subject = f"{f'{subject} of ' if attempt else ''}{workflow.owner}'s workflow {workflow}"
    loop = turn.lease.loop
    what = f"is set aside, since the {loop} loop failed on it: {failure.error}" if failure else "is no longer set aside"
    level = messages.Level.ERROR if failure else messages.Level.INFO
    messages.post(level, loop, f"{subject} {what}", login=turn.lease.login)
    if workflow is None or (failure and failure.times > 1):
        return
    if failure:
        notices.of_setting_aside(workflow, loop, failure.error)
        if loop == Loop.ANALYSIS:
            # Places that were offered to it would stand empty.
            Allowance(workflow).store_demands()
        elif loop == Loop.SURVEY:
            # Its jobs can start without that.
            wake_each([Key(Loop.ANALYSIS, workflow.id, workflow.owner_id)])
    with changing(workflow.id, f"loop:{loop}") as change:
        change.record(f"it {what}", attempt.job_id if attempt else None, attempt.id if attempt else None)
