"""Works out how many of a task's ready instances may be admitted to the engine."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, Exists, OuterRef

from workflows.models import Workflow
from workflows.pipelines import tree
from workflows.pipelines.models import Instance, Process, Task
from workflows.pipelines.statuses import UNDER_WAY, Status
from workflows.pipelines.tree import ProcessNode

# Scriptlets run on a login host, which other people use too.
SCRIPTLETS_AT_ONCE = 8
# Admit this many beyond the workflow's own limit, so that the engine has a choice when a site is full.
LOOK_AHEAD = 100


@dataclass
class Limit:
    free: int
    reason: str


class Throttles:
    def __init__(self, workflow: Workflow) -> None:
        self.limits: dict[ProcessNode, list[Limit]] = {}
        whole = tree.of(workflow)
        ready = Exists(Instance.objects.filter(process=OuterRef("id"), latest=True, status=Status.READY))
        throttles = dict(Process.objects.filter(ready, task_id__in=list(whole.tasks)).values_list("id", "throttle"))
        if not throttles:
            return
        instances = Instance.objects.filter(process_id__in=list(whole.processes), latest=True, status__in=UNDER_WAY)
        counts = instances.values_list("process_id").annotate(Count("id"))
        busy = Counter({whole.processes[id]: count for id, count in counts})
        running = sum(count for process, count in busy.items() if process.is_script)
        scripts = Limit(SCRIPTLETS_AT_ONCE - running, f"a task runs {SCRIPTLETS_AT_ONCE} scriptlets at a time")
        of_tasks = {}
        for task_id, most in Task.objects.filter(workflow=workflow).values_list("id", "throttle"):
            if most is not None:
                task = whole.tasks[task_id]
                taken = sum(busy[process] for process in task.all_processes())
                of_tasks[task] = Limit(most - taken, f"the throttle of {most} on subtask {task.name} is reached")
        for process_id, most in throttles.items():
            process = whole.processes[process_id]
            limits = self.limits[process] = [of_tasks[task] for task in process.task.line if task in of_tasks]
            limits += [scripts] if process.is_script else []
            if most is not None:
                reason = f"the throttle of {most} on process {process.path} is reached"
                limits.append(Limit(most - busy[process], reason))
            limits.append(Limit(workflow.max_concurrent + LOOK_AHEAD - busy[process], ""))

    def free(self, process: ProcessNode) -> int:
        return max(min(limit.free for limit in self.limits[process]), 0)

    def take(self, process: ProcessNode) -> bool:
        if has_room := self.free(process) > 0:
            for limit in self.limits[process]:
                limit.free -= 1
        return has_room

    def reason(self, process: ProcessNode) -> str:
        return next((limit.reason for limit in self.limits.get(process, []) if limit.free <= 0), "")
