"""The hooks through which the engine runs SRS tasks."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from django.db.models import Q

from sites.db.bulk import delete_chunk, delete_rows
from sites.db.chunks import chunks
from sites.models import Login
from sites.users import User
from workflows.audit.findings import Finding
from workflows.datasets.lineage import Sources
from workflows.models import Attempt, Job, Workflow
from workflows.pipelines import audit, lookup, pending_reasons, transitions, tree
from workflows.pipelines.advice import ADVICE
from workflows.pipelines.launch import admission, environment
from workflows.pipelines.launch.environment import identities
from workflows.pipelines.launch.throttles import Throttles
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.results import effects, lineage
from workflows.pipelines.rollback import caveats, downstream
from workflows.pipelines.rollback.renewal import renew
from workflows.pipelines.rollback.superseded import prune, retire
from workflows.pipelines.statuses import UNADMITTED
from workflows.pipelines.streams import expansion
from workflows.pipelines.streams.creation import store
from workflows.pipelines.streams.expansion import expand
from workflows.plugins import Downstream, Launch, Plugin, Prepared, Unmodifiable
from workflows.state import slices
from workflows.state.states import Change
from workflows.workdir.output_files import FoundOutputs


def _catch_up(change: Change) -> bool:
    """Do one slice of outstanding work, and return whether there may be more."""
    slices.mark_slice(change)
    # Old streams are retired first, which frees their paths for new ones.
    if renew(change) or admission.take_back(change) or retire(change) or prune(change) or expansion.decide(change):
        return True
    return store(change, change.workflow.backlog.all()) or expand(change)


class Pipelines(Plugin):
    makes_jobs = releases_jobs = takes_results = True
    ordered_by_files = False
    acts_on_failures = True
    advice = ADVICE
    unmodifiable = (
        Unmodifiable(
            Q(direct=True),
            frozenset(
                {"command", "shell", "account", "partition", "constraint", "batch_flags", "cores", "disk_bytes", "site"}
            ),
            "a scriptlet is no batch job: it runs its task's script at the home site, and takes only memory and time",
        ),
    )

    def jobs_changed(self, change: Change, job_ids: Collection[int]) -> None:
        if not change.workflow.deleted:
            transitions.follow(change, job_ids)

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

    def prepare_launches(self, attempts: Sequence[Attempt]) -> dict[int, Launch]:
        return environment.launches(attempts)

    def job_identities(self, jobs: Sequence[Job]) -> dict[int, tuple[str, str]]:
        return identities(jobs)

    def collect_outputs(self, login: Login, attempts: Sequence[Attempt], found: dict[int, FoundOutputs]) -> None:
        effects.check_results(attempts, found)

    def apply_results(self, change: Change, attempt_id: int, results: str) -> None:
        effects.apply(change, attempt_id, results)

    def lineage_sources(self, attempt: Attempt) -> Sources:
        return lineage.sources(attempt, Instance.objects.get(job_id=attempt.job_id))

    def handle_failures(self, change: Change, attempts: Sequence[Attempt], results: Mapping[int, str]) -> list[int]:
        return effects.take_failures(change, attempts, results)

    def downstream(self, workflow: Workflow, job_ids: Sequence[int]) -> Downstream:
        whole = tree.of(workflow)
        reached = downstream.instances(whole, job_ids)
        superseded = dict.fromkeys(downstream.streams(whole, reached))
        found = Downstream(
            [job for job, stream, _, status in reached if status not in UNADMITTED and stream not in superseded]
        )
        for ids in chunks(superseded):
            found.superseded += Instance.objects.filter(stream_id__in=ids).values_list("job_id", flat=True)
            rows = Stream.objects.filter(id__in=ids).order_by("id").values_list("task_id", "path")
            found.groups += [f"{whole.tasks[task_id].name}[{path}]" for task_id, path in rows]
        return found

    def rollback_caveats(self, workflow: Workflow, reached: Downstream) -> Iterable[str]:
        return caveats.of_rollback(workflow, {}, {}, reached)

    def waiting_reasons(self, workflow: Workflow, jobs: Sequence[Job]) -> dict[int, str]:
        return pending_reasons.of_jobs(workflow, jobs)

    def waiting_summary(self, workflow: Workflow) -> Iterable[tuple[str, int, str]]:
        return pending_reasons.summary(workflow)

    def audit(self, workflow: Workflow) -> Iterable[Finding]:
        return audit.check(workflow)

    def purge(self, workflow_id: int, job_ids: Sequence[int]) -> bool:
        delete_rows(Instance.objects.filter(job_id__in=job_ids))
        return not job_ids and delete_chunk(Stream.objects.filter(workflow_id=workflow_id))
