"""What the engine calls."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sites.database import chunks, delete_chunk, delete_rows
from workflows.audit.findings import Finding
from workflows.models import Attempt, Job, Workflow
from workflows.pipelines import admitting, audit, downstream, effects, following, launching, outstanding, reasons, tree
from workflows.pipelines.advice import ADVICE
from workflows.pipelines.expanding import expand
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.statuses import HELD
from workflows.pipelines.superseding import retire
from workflows.pipelines.throttles import Throttles
from workflows.plugins import Downstream, Launch, Plugin, Prepared
from workflows.states import Change


class Pipelines(Plugin):
    advice = ADVICE

    def jobs_changed(self, change: Change, job_ids: Collection[int]) -> None:
        if not change.workflow.deleted:
            following.follow(change, job_ids)

    def advance(self, change: Change, prepared: Prepared) -> bool:
        if outstanding.exists(change.workflow) and (retire(change) or outstanding.decide(change) or expand(change)):
            return True
        return not change.workflow.suspended and admitting.admit(change)

    def can_advance(self, workflow: Workflow) -> bool:
        if outstanding.exists(workflow):
            return True
        return not workflow.suspended and any(map((throttles := Throttles(workflow)).free, throttles.limits))

    def launches(self, attempts: Sequence[Attempt]) -> dict[int, Launch]:
        return launching.launches(attempts)

    def take_results(self, change: Change, attempt_id: int, results: str) -> None:
        effects.apply(change, attempt_id, results)

    def take_failures(self, change: Change, attempts: Sequence[Attempt], results: Mapping[int, str]) -> list[int]:
        return effects.take_failures(change, attempts, results)

    def downstream(self, workflow: Workflow, job_ids: Sequence[int]) -> Downstream:
        whole = tree.of(workflow)
        reach = downstream.of(whole, job_ids)
        found = Downstream([each.job_id for each in reach.instances if each.status not in HELD])
        for ids in chunks(reach.stream_ids):
            found.superseded += Instance.objects.filter(stream_id__in=ids).values_list("job_id", flat=True)
            rows = Stream.objects.filter(id__in=ids).order_by("id").values_list("task_id", "path")
            found.groups += [f"{whole.tasks[task_id].name}[{path}]" for task_id, path in rows]
        return found

    def why_held(self, workflow: Workflow, jobs: Sequence[Job]) -> dict[int, str]:
        return reasons.of_jobs(workflow, jobs)

    def held(self, workflow: Workflow) -> Iterable[tuple[str, int, str]]:
        return reasons.in_sum(workflow)

    def audit(self, workflow: Workflow) -> Iterable[Finding]:
        return audit.check(workflow)

    def purge(self, workflow_id: int, job_ids: Sequence[int]) -> bool:
        delete_rows(Instance.objects.filter(job_id__in=job_ids))
        return not job_ids and delete_chunk(Stream.objects.filter(workflow_id=workflow_id))
