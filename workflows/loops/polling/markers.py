"""Acts on the markers that wrappers leave when they start and end. That costs the batch system nothing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from django.utils import timezone

from sites import batch
from sites.db.chunks import CHUNK
from sites.loops.leases import PassContext
from workflows.loops import by_workflow, writing
from workflows.loops.polling.attempts import apply_verdicts, explain, note_ends, submitted_of
from workflows.loops.polling.timing import AWAIT_SECONDS, about_to_end
from workflows.workdir import records, verdicts
from workflows.workdir.verdicts import Verdict

# The fields of an attempt that this reads.
MARKED = [
    *("workflow_id", "directory", "direct", "batch_name", "batch_id", "queue", "bundle_queue", "cancel_requested"),
    *("stdout_path", "stderr_path"),
]

# The records that hold an end, by attempt id. They will not change, so a poll need not read them again.
Ended = Mapping[int, records.Records]


class Look(NamedTuple):
    ended: Ended
    has_more: bool


def read_markers(ctx: PassContext, roots: Sequence[str], *, takes_proven_ends: bool) -> Look:
    """Act on new records. A start shows that a job runs. An end prompts a query, unless it proves enough."""
    left, found = records.read_markers(ctx.login, roots, about_to_end(ctx, submitted_of(ctx)), AWAIT_SECONDS)
    if not (markers := dict(islice(left.items(), 2 * CHUNK))):
        return Look({}, has_more=False)
    named = submitted_of(ctx).filter(id__in={int(name.partition(".")[0]) for name in markers})
    attempts = list(named.only(*MARKED))
    found |= records.read_records(ctx.login, [each for each in attempts if each.id not in found])
    proven, bundled = {}, {each.id for each in attempts if each.bundle_queue}
    for each in attempts:
        own, start = found[each.id], f"{each.id}.start"
        if each.bundle_queue and not own.batch_id and start in markers:
            own.batch_id, own.started_at = records.read_batch_id(ctx.login, f"{markers[start]}/{start}"), timezone.now()
        if own.verdict or (takes_proven_ends and not each.direct and f"{each.id}.end" in markers):
            with ctx.isolating("attempt", each.id):
                if verdict := verdicts.proven_end(each, own):
                    proven[each.id] = verdict
    explain(ctx, [each for each in attempts if each.id in proven and found[each.id].verdict], proven)
    for workflow_id, group in by_workflow(attempts):
        with writing(ctx, workflow_id) as change:
            judged: dict[int, Verdict] = defaultdict(Verdict)
            for row in change.attempts([each.id for each in group], may_be_running=True):
                if row.id in proven:
                    judged[row.id] = proven[row.id]
                    continue
                if (own := found[row.id]).started_at and own.batch_id:
                    judged[row.id].facts = {
                        "batch_id": own.batch_id,
                        "batch_state": batch.RUNNING,
                        "batch_reason": "",
                        "started_at": own.started_at,
                    }
                if f"{row.id}.end" in markers and row.id not in bundled:
                    judged[row.id].facts["urgent_since"] = change.now
            apply_verdicts(change, judged)
    note_ends(ctx, attempts, proven)
    # A network file system may show a marker before its record, and no query would bring a bundled attempt's verdict.
    for attempt_id in (each for each in bundled - proven.keys() if found[each].batch_id):
        markers.pop(f"{attempt_id}.end", None)
    # The last job's markers are in nobody's way, and go with its directory.
    if submitted_of(ctx).exists():
        records.clear_markers(ctx.login, markers)
    ended = {id: own for id, own in found.items() if own.exit_code is not None}
    return Look(ended, has_more=len(left) > 2 * CHUNK and bool(markers))
