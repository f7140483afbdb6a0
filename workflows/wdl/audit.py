"""The checks of `swifsite audit`: each scope must agree with the scopes in it, and each call with its job."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from sites.db.chunks import chunks
from sites.models import Loop
from workflows.audit.findings import Finding, Kind
from workflows.audit.stuck import unscheduled
from workflows.models import JobState, Workflow
from workflows.wdl import loop
from workflows.wdl.graph.outline import END, SCATTER
from workflows.wdl.graph.scopes import LoadedScope, Scopes, State
from workflows.wdl.models import Call, Run
from workflows.wdl.pending_reasons import WAITING_STATES

DONE = [State.ENDED, State.RECORDED, State.TAKEN]


def check(workflow: Workflow) -> Iterator[Finding]:
    marked = workflow.summary.needs_analysis
    for run in workflow.runs.slim():
        audit = RunAudit(run)
        yield from audit.check_scopes(list(run.scopes.filter(parent=None).values_list("id", flat=True)))
        if run.shards != audit.shards and not run.undos.exists():
            yield Finding(Kind.WRONG_COUNT, f"{run} counts {run.shards} shards, and has {audit.shards}")
        # Calls that wait for the cache while the workflow is suspended are woken by the analysis loop.
        if not run.due and loop.outstanding(Run.objects.filter(id=run.id), suspended=workflow.suspended or marked):
            yield unscheduled(f"{run} has something to evaluate", Loop.WDL)
        if not marked and run.calls.filter(state=State.RETIRING).exists():
            yield unscheduled(f"{run} has calls to supersede")
        if not marked and run.undos.exists():
            yield unscheduled(f"a rollback of {run} is unfinished")


class RunAudit:
    def __init__(self, run: Run) -> None:
        self.run, self.scopes, self.shards = run, Scopes(run), 0
        # For each scope and section: the number of its scopes (under None), and how many of those have each name.
        self.inside: dict[tuple[int, str], Counter[str | None]] = defaultdict(Counter)

    def check_scopes(self, scope_ids: Sequence[int]) -> Iterator[Finding]:
        """Check the scopes and all that they contain. Going depth first keeps few in memory."""
        for ids in chunks(scope_ids):
            scopes = self.scopes.load(ids)
            yield from self.check_scopes(self.scopes.child_ids([each.row.id for each in scopes if each.row.sections]))
            yield from _check_calls(ids)
            for scope in scopes:
                self.inside[scope.row.parent_id or 0, scope.node.id].update([None, *scope.exported()])
                where = f"{self.run}{f', in {scope.row}' if scope.parent else ''}"
                yield from (Finding(kind, f"{where}: {text}") for kind, text in self._check_scope(scope))
                del self.scopes.by_id[scope.row.id]

    def _check_scope(self, scope: LoadedScope) -> Iterator[Finding]:
        for node_id, section in scope.row.sections.items():
            self.shards += section["size"] if self.scopes.outline.nodes[node_id].kind == SCATTER else 0
            have = self.inside.pop((scope.row.id, node_id), Counter())
            if section["opened"] != (opened := have.pop(None, 0)):
                yield Finding(Kind.WRONG_COUNT, f"{node_id} counts {section['opened']} scopes, and has {opened}")
            elif (counted := +Counter(section["have"])) != have:
                yield Finding(Kind.WRONG_COUNT, f"{node_id} counts the values {dict(counted)}, and has {dict(have)}")
        ended = bool(self.run.ended_at or self.run.finished_at)
        if scope.parent is None and (END in scope.values) != ended:
            yield Finding(Kind.WRONG_STATE, f"it is recorded as {'' if ended else 'not '}finished")
        if not scope.row.due and (ready := scope.ready()):
            yield unscheduled(f"{ready[0].name} is ready to be evaluated", Loop.WDL)


def _check_calls(scope_ids: Sequence[int]) -> Iterator[Finding]:
    columns = ("job_id", "job__name", "state", "execution", "job__state", "job__execution", "job__unmet")
    calls = Call.objects.filter(scope_id__in=scope_ids).values_list(*columns)
    for job_id, name, state, execution, job_state, job_execution, unmet in calls:
        if (state in DONE) != (job_state == JobState.DONE) or execution != job_execution:
            recorded = f"its call is {state} in execution {execution}"
            yield Finding(Kind.WRONG_STATE, f"job {job_id} ({name}) is {job_state} in {job_execution}, and {recorded}")
        elif job_state == JobState.PENDING and bool(unmet) != (state in WAITING_STATES):
            kind, held = (Kind.STUCK, "held back") if unmet else (Kind.WRONG_STATE, "free to start")
            yield Finding(kind, f"job {job_id} ({name}) is {state}, and yet {held}")
