"""The hooks through which the engine runs SRS tasks."""

from collections.abc import Iterable, Sequence

from django.db.models import Q

from sites.db.bulk import delete_chunk, delete_rows
from sites.users import User
from workflows.datasets.lineage import Sources
from workflows.models import Attempt, Problem, Workflow
from workflows.models.choices import TIMEOUT
from workflows.pipelines import audit, lookup, pending_reasons, transitions, tree
from workflows.pipelines.launch import admission, environment
from workflows.pipelines.launch.throttles import Throttles
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.results import effects, lineage
from workflows.pipelines.rollback import caveats, downstream
from workflows.pipelines.rollback.renewal import renew
from workflows.pipelines.rollback.superseded import prune, retire
from workflows.pipelines.streams import expansion
from workflows.pipelines.streams.creation import store
from workflows.pipelines.streams.expansion import expand
from workflows.plugins import Downstream, Plugin, Prepared, Unmodifiable
from workflows.problems.advice import RETRY, ROLLBACK
from workflows.state import slices
from workflows.state.states import Change

BATCH_ONLY = ("command", "shell", "account", "partition", "constraint", "batch_flags", "cores", "disk_bytes", "site")
NO_BATCH_JOB = "a scriptlet is no batch job: it runs its task's script at the home site, and takes only memory and time"

ADVICE = [
    (
        Problem.SITE_PREP_FAIL,
        "is neither a site nor an alias",
        ("Roll back with an argument that names a site, or have an administrator give a site that alias", ROLLBACK),
    ),
    (
        Problem.SITE_PREP_FAIL,
        "unknown variable",
        ("Roll back with that variable as an argument, or load a mended version of the task", ROLLBACK),
    ),
    (
        Problem.SITE_PREP_FAIL,
        r"^(?:variable \S+|environment \S+|the path of its log|executable|prolog|site|batchOptions|max[A-Z]\w+|queue"
        r"|allocationGroup|jobName|priority|workingDir|logFile)(?:[:,]| is circular)",
        ("Roll back with an argument that mends the value, or load a mended version of the task", ROLLBACK),
    ),
    (
        Problem.SWIF_OUTPUT_FAIL,
        "^Its results cannot be used",
        ("Mend the variables, substreams or datasets that the process asks for, then run it again", RETRY),
    ),
    (
        TIMEOUT,
        "script ran past its time limit",
        ("If the scriptlet is not stuck in a loop, give it more time", "modify-jobs -time mult 2"),
    ),
    (
        "SLURM_FAILED",
        "script (?:wrote|made .* of) more than",
        ("This limit on scriptlets is fixed: have it do less, or move the work to a job, then try again", RETRY),
    ),
]


def _catch_up(change: Change) -> bool:
    slices.mark_slice(change)
    # Old streams are retired first, which frees their paths for new ones.
    steps = (renew, admission.withdraw_queued, retire, prune, expansion.decide)
    return any(step(change) for step in steps) or store(change, change.workflow.backlog.all()) or expand(change)


class Pipelines(Plugin):
    makes_jobs = releases_jobs = takes_results = True
    ordered_by_files = False
    acts_on_failures = True
    advice = ADVICE
    unmodifiable = (Unmodifiable(Q(direct=True), frozenset(BATCH_ONLY), NO_BATCH_JOB),)

    jobs_changed = staticmethod(transitions.jobs_changed)
    prepare_launches = staticmethod(environment.launches)
    job_identities = staticmethod(environment.identities)
    collect_outputs = staticmethod(effects.check_results)
    apply_results = staticmethod(effects.apply)
    handle_failures = staticmethod(effects.handle_failures)
    downstream = staticmethod(downstream.of_jobs)
    waiting_reasons = staticmethod(pending_reasons.of_jobs)
    waiting_summary = staticmethod(pending_reasons.summary)
    audit = staticmethod(audit.check)

    def prepare(self, workflow: Workflow) -> Prepared:
        return Prepared() if workflow.suspended else admission.evaluate(workflow)

    def advance(self, change: Change, prepared: Prepared) -> bool:
        if expansion.has_work(change.workflow) and _catch_up(change):
            return True
        return not change.workflow.suspended and admission.admit(change, prepared)

    def max_fan_out(self, workflow: Workflow) -> int:
        return tree.of(workflow).widest_reach

    def resolve_alias(self, owner: User, name: str) -> int | None:
        return next((task.workflow_id for task in lookup.versions(owner, name)), None)

    def can_advance(self, workflow: Workflow) -> bool:
        if expansion.has_work(workflow):
            return True
        return not workflow.suspended and any(map((throttles := Throttles(workflow)).free, throttles.limits))

    def lineage_sources(self, attempt: Attempt) -> Sources:
        return lineage.sources(attempt, Instance.objects.get(job_id=attempt.job_id))

    def rollback_caveats(self, workflow: Workflow, reached: Downstream) -> Iterable[str]:
        return caveats.of_rollback(workflow, {}, {}, reached)

    def purge(self, workflow_id: int, job_ids: Sequence[int]) -> bool:
        delete_rows(Instance.objects.filter(job_id__in=job_ids))
        return not job_ids and delete_chunk(Stream.objects.filter(workflow_id=workflow_id))
