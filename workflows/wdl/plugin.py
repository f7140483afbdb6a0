"""The hooks through which the engine runs WDL."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from django.db.models import F, Q

from sites.db.bulk import delete_chunk, delete_rows
from sites.db.fields import digest
from workflows.models import Attempt, Job, Problem, Workflow
from workflows.plugins import Downstream, Plugin, Prepared, Unmodifiable
from workflows.problems.advice import RESUME, RETRY
from workflows.state.states import Change
from workflows.wdl import audit, loop, pending_reasons, rollback, transitions
from workflows.wdl.calls import call_outputs, launch
from workflows.wdl.calls.jobs import caveats_of_edits
from workflows.wdl.files import final_outputs
from workflows.wdl.graph.scopes import State
from workflows.wdl.models import Call, Run, Scope, Undo

# The failures that maxRetries covers. A cancellation in the batch system is not one of them.
TASK_FAILED = Q(problem__startswith="SLURM_") & ~Q(problem="SLURM_CANCELLED") | Q(problem=Problem.SWIF_MISSING_OUTPUT)

ADVICE = [
    (
        Problem.SITE_PREP_FAIL,
        "^It cannot be evaluated",
        ("If a file is at fault, mend it and try again. If the WDL is, add the corrected one as a new workflow", RETRY),
    ),
    (
        Problem.SITE_PREP_FAIL,
        "is reference data",
        ("Send it to a site that has that data", "modify-jobs -site SITE"),
    ),
    (
        Problem.SWIF_OUTPUT_FAIL,
        "^Its outputs cannot be evaluated",
        ("Mend the file in execution/, in the attempt's directory, and go on; or else correct the WDL", RESUME),
    ),
    (
        Problem.SWIF_INPUT_FAIL,
        "No such file",
        ("If another call made that file, roll that call back. Otherwise put the file in place, then go on", RESUME),
    ),
    (
        Problem.SWIF_MISSING_OUTPUT,
        "^Not made: ",
        ("See in its log why the command did not make it. If it need not, declare the output as optional", RETRY),
    ),
]


class Wdl(Plugin):
    makes_jobs = releases_jobs = takes_results = True
    ordered_by_files = False
    keeps_paperwork = True
    advice = ADVICE
    unmodifiable = (
        Unmodifiable(Q(call__isnull=False), frozenset({"shell"}), "a WDL call's command is always run by bash"),
        Unmodifiable(~Q(call__error=""), frozenset({"command"}), "an unevaluated call has no command yet"),
    )

    jobs_changed = staticmethod(transitions.jobs_changed)
    prepare_launches = staticmethod(launch.launches)
    collect_outputs = staticmethod(call_outputs.collect)
    downstream = staticmethod(rollback.downstream)
    waiting_reasons = staticmethod(pending_reasons.of_jobs)
    waiting_summary = staticmethod(pending_reasons.summary)
    expansion_blockers = staticmethod(pending_reasons.of_runs)
    audit = staticmethod(audit.check)

    def advance(self, change: Change, prepared: Prepared) -> bool:
        runs = dict(change.workflow.runs.filter(finished_at=None).values_list("id", "due"))
        # The cache is not consulted until the workflow runs.
        idle_ids = [id for id, due in runs.items() if not due]
        idle = Call.objects.filter(run_id__in=idle_ids, state__in=[State.LOOKING, State.HASHING])
        if not change.workflow.suspended:
            transitions.wake(change, set(idle.values_list("run_id", flat=True).distinct()))
        return transitions.continue_rollbacks(change, list(change.workflow.runs.values_list("id", flat=True)))

    def can_advance(self, workflow: Workflow) -> bool:
        retiring = Call.objects.filter(run__workflow=workflow, state=State.RETIRING)
        undoing = retiring.exists() or Undo.objects.filter(run__workflow=workflow).exists()
        return undoing or loop.outstanding(workflow.runs.all(), suspended=workflow.suspended)

    def lacking_outputs(self, workflow_ids: Sequence[int]) -> Iterable[int]:
        return Run.objects.filter(workflow_id__in=workflow_ids).without_outputs().values_list("workflow_id", flat=True)

    def run_requested(self, change: Change) -> None:
        ids = list(change.workflow.runs.exclude(delivery_error="").values_list("id", flat=True))
        Run.objects.filter(id__in=ids).update(delivery_error="", retry_at=None, revision=F("revision") + 1)
        transitions.wake(change, ids)

    def job_identities(self, jobs: Sequence[Job]) -> dict[int, tuple[str, str]]:
        columns = ("job_id", "run__created_at", "scope__prefix", "node", "scope__shard")
        rows = Call.objects.filter(job__in=jobs).values_list(*columns)
        return {job_id: (f"{began.timestamp():f}", digest(*place)) for job_id, began, *place in rows}

    def apply_results(self, change: Change, attempt_id: int, results: str) -> None:
        job_id = Attempt.objects.values_list("job_id", flat=True).get(id=attempt_id)
        outputs = json.loads(results)
        # The image may have been pulled afresh while the attempt was queued.
        if image_digest := outputs.pop("image_digest", ""):
            change.update_attempts({attempt_id: {"image_digest": image_digest}})
        Call.objects.filter(job_id=job_id).update(outputs=outputs)

    def handle_failures(self, change: Change, attempts: Sequence[Attempt], results: Mapping[int, str]) -> list[int]:
        job_ids = [attempt.job_id for attempt in attempts]
        failed = Attempt.objects.filter(TASK_FAILED, job_id__in=job_ids, execution=F("job__execution"))
        failures = dict(failed.values_list("id", "job_id"))
        counts = Counter(failures.values())
        plans = dict(Call.objects.filter(job_id__in=list(counts)).values_list("job_id", "plan"))
        within = {job_id for job_id, plan in plans.items() if counts[job_id] <= plan["runtime"]["retries"]}
        again = [each for each in attempts if each.id in failures and not each.reopened and each.job_id in within]
        return [each.id for each in attempts if each in again or each.details.endswith(launch.OUTDATED)]

    def rollback_caveats(self, workflow: Workflow, reached: Downstream) -> Iterable[str]:
        return caveats_of_edits([*reached.reset, *reached.superseded])

    def purge(self, workflow_id: int, job_ids: Sequence[int]) -> bool:
        delete_rows(Call.objects.filter(job_id__in=job_ids))
        if job_ids:
            return False
        runs = Run.objects.filter(workflow_id=workflow_id)
        if delete_chunk(Scope.objects.filter(run_id__in=list(runs.values_list("id", flat=True)))):
            return True
        final_outputs.cancel(runs)
        delete_rows(Undo.objects.filter(run__in=runs))
        delete_rows(runs)
        return False
