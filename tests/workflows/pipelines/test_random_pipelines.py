"""Random tasks, failures and rollbacks, against a model that looks at every instance each time."""

import os
import random
from collections import Counter
from dataclasses import dataclass, field

import pytest

from tests import tasks
from tests.harness import check_books
from workflows.models import Job, Workflow
from workflows.pipelines.streams import expansion
from workflows.scheduling import completion
from workflows.state import rollbacks
from workflows.state.states import changing
from workflows.workdir import results

SEEDS = int(os.environ.get("SWIF_TEST_SEEDS", "20"))
STEPS = 70
FAILURES = {"FAILED", "CANCELED"}
FINAL = {"SUCCESS", "SKIPPED", *FAILURES}
ACCEPTS = {"SUCCESS": {"SUCCESS"}, "FAILED": FAILURES, "SKIPPED": {"SKIPPED"}, "DONE": FINAL}


@dataclass
class Process:
    name: str
    # Pairs of a path and a status.
    after: list
    creates: list
    retries: int


@dataclass
class Task:
    name: str
    processes: list = field(default_factory=list)
    subtasks: dict = field(default_factory=dict)

    def parts(self):
        own = [
            tasks.job(
                it.name,
                after=" ".join(f"{'.'.join(path)}:{status}" for path, status in it.after),
                creates=" ".join(it.creates),
                autoRetryMaxAttempts=it.retries,
            )
            for it in reversed(self.processes)
        ]
        return own + [tasks.task(name, *subtask.parts()) for name, subtask in self.subtasks.items()]

    def paths(self):
        below = [(name, *path) for name, subtask in self.subtasks.items() for path in subtask.paths()]
        return [(it.name,) for it in self.processes] + below


def random_task(chance, name, depth):
    task, count = Task(name), chance.randint(2, 5) if depth == 0 else chance.randint(1, 3)
    creators = {}
    for number in range(chance.randint(1, 2) if depth == 0 else chance.randint(0, 2 - depth)):
        task.subtasks[f"{name}{number}"] = random_task(chance, f"{name}{number}", depth + 1)
        creators[f"{name}{number}"] = {chance.randrange(max(count - 1, 1)) for _ in range(chance.choice([1, 1, 2]))}
    for number in range(count):
        possible = [(it.name,) for it in task.processes]
        possible += [it for it in task.paths() if len(it) > 1 and max(creators[it[0]]) < number]
        chosen = chance.sample(possible, min(len(possible), chance.choice([0, 1, 1, 1, 2])))
        after = [(path, chance.choices(list(ACCEPTS), [6, 1, 1, 3])[0]) for path in chosen]
        creates = [subtask for subtask, numbers in creators.items() if number in numbers]
        task.processes.append(Process(f"p{number}", after, creates, chance.choice([0, 0, 1])))
    return task


class Instance:
    def __init__(self, process, stream, execution):
        self.process, self.stream, self.execution = process, stream, execution
        self.name = f"{stream.task.name + '.' if '.' in stream.path else ''}{process.name}[{stream.path}]"
        self.status, self.failed, self.created, self.abandoned = "WAITING", 0, [], False

    def waits(self):
        return [(*self.stream.look(path), status) for path, status in self.process.after]


class Stream:
    def __init__(self, task, path, executions):
        self.task, self.path = task, path
        self.instances = {it.name: Instance(it, self, 0) for it in task.processes}
        for instance in self.instances.values():
            executions[instance.name] += 1
            instance.execution = executions[instance.name]

    def substreams(self):
        return [stream for instance in self.instances.values() for stream in instance.created]

    def walk(self):
        return [self, *(each for stream in self.substreams() for each in stream.walk())]

    def everything(self):
        return [instance for stream in self.walk() for instance in stream.instances.values()]

    def look(self, path):
        """The instances on which a wait rests, and the statuses that it is judged by."""
        if len(path) == 1:
            return [self.instances[path[0]]], [self.instances[path[0]].status]
        instances = [it for it in self.instances.values() if path[0] in it.process.creates]
        ends = {it.status for it in instances}
        found = [*(ends - FINAL), *(["SKIPPED"] if ends & FAILURES or ends == {"SKIPPED"} else [])]
        for stream in (it for it in self.substreams() if it.task.name == path[0]):
            more, statuses = stream.look(path[1:])
            instances, found = instances + more, found + statuses
        return instances, found

    @property
    def status(self):
        found = {it.status for it in self.everything()}
        return next(it for it in ("RUNNING", "FAILED", "CANCELED", "SUCCESS") if it in found or it == "SUCCESS")


class Model:
    def __init__(self, task):
        self.executions = Counter()
        self.streams = [Stream(task, str(number), self.executions) for number in range(2)]

    def everything(self):
        return [instance for stream in self.streams for instance in stream.everything()]

    def apply_rules(self):
        for instance in (it for it in self.everything() if it.status == "WAITING"):
            found = [(status, wanted) for _, statuses, wanted in instance.waits() for status in statuses]
            if any(status in FINAL - ACCEPTS[wanted] for status, wanted in found):
                instance.status = "SKIPPED"
            elif all(status in FINAL for status, _ in found):
                instance.status = "RUNNING"
            if instance.status != "WAITING":
                return self.apply_rules()
        return None

    def roll_back(self, chosen, but=None):
        """Returns the names of what is reset, and of what is superseded."""
        reached, everything = list(chosen), self.everything()
        for cause in (it for it in reached if it.status in FINAL):
            reached += [it for it in everything if it not in reached and any(cause in on for on, *_ in it.waits())]
        superseded = [it for creator in reached for stream in creator.created for it in stream.everything()]
        reset = [it for it in reached if it not in superseded and it.status != "WAITING" and it is not but]
        for instance in reset:
            self.executions[instance.name] = instance.execution = instance.execution + 1
            instance.status, instance.failed, instance.created, instance.abandoned = "WAITING", 0, [], False
        return {it.name for it in reset}, {it.name for it in superseded}


class Game:
    """Takes each step in both. Attempts are ended by hand, and never reach a batch system."""

    def __init__(self, swif, chance):
        self.swif, self.chance = swif, chance
        task = random_task(chance, "T", 0)
        self.model = Model(task)
        tasks.load(swif, *task.parts())
        swif.pipeline("createStream T -n 2")
        self.workflow = Workflow.objects.get()

    def pick(self, *statuses):
        fitting = [it for it in self.model.everything() if it.status in statuses and not it.abandoned]
        return fitting and self.chance.choice(fitting)

    def job(self, instance):
        return Job.objects.get(name=instance.name, superseded=False)

    def end(self, succeeds):
        if not (instance := self.pick("RUNNING")):
            return
        lines = []
        for name in instance.process.creates if succeeds else ():
            # Each creator has ids of its own.
            for number in (10 * int(instance.process.name[1:]) + n for n in range(self.chance.choice([0, 1, 2, 2]))):
                subtask, path = instance.stream.task.subtasks[name], f"{instance.stream.path}.{number}"
                instance.created.append(Stream(subtask, path, self.model.executions))
                lines.append(f"PipelineCreateStream.{name}.{number}:")
        ids = [self.job(instance).latest_attempt_id]
        with changing(self.workflow.id, "test") as change:
            change.update_attempts({ids[0]: {"started_at": change.now}})
            for old, new in [("ready", "dispatched"), ("dispatched", "reaping")]:
                change.move_attempts(change.attempts(ids, state=old), new)
            if succeeds:
                results.keep({ids[0]: results.pack("\n".join(lines))})
                completion.complete(change, change.attempts(ids))
            else:
                change.fail(change.attempts(ids), "SLURM_FAILED", "it failed")
        instance.failed += not succeeds
        instance.status = (
            "SUCCESS" if succeeds else "FAILED" if instance.failed > instance.process.retries else "RUNNING"
        )

    def act(self, action, *statuses):
        if instance := self.pick(*statuses):
            assert " 1 job" in self.swif(f"{action}-jobs T {self.job(instance).id}").out
        return instance

    def retry(self):
        if instance := self.act("retry", *FAILURES):
            self.model.roll_back([instance])

    def bless(self):
        if instance := self.act("bless", "FAILED"):
            self.model.roll_back([instance], but=instance)
            # It is the same attempt, should it fail again.
            instance.status, instance.failed = "RUNNING", instance.failed - 1

    def cancel(self):
        if (instance := self.pick("RUNNING")) and self.job(instance).progress != "reaping":
            self.swif(f"cancel-jobs T {self.job(instance).id}")
            instance.status = "CANCELED"

    def abandon(self):
        if instance := self.act("abandon", "WAITING", "RUNNING", *FAILURES):
            instance.status, instance.abandoned = "FAILED" if instance.status == "FAILED" else "CANCELED", True

    def roll_back_processes(self):
        chosen = self.chance.sample(self.model.everything(), self.chance.choice([1, 1, 3]))
        ids = [self.job(instance).id for instance in chosen]
        self.check_rollback(chosen, lambda **options: self.swif.server.rollback("T", ids=ids, **options))

    def roll_back_stream(self):
        stream = self.chance.choice([each for top in self.model.streams for each in top.walk()])
        minimum, names = self.chance.random() < 0.5, [f"{stream.task.name}[{stream.path}]"]
        chosen = [it for it in stream.everything() if it.status in FAILURES] if minimum else stream.instances.values()
        self.check_rollback(
            chosen, lambda **options: self.swif.server.roll_back_streams(names, minimum=minimum, **options)
        )

    def check_rollback(self, chosen, request):
        jobs = Job.objects.filter(superseded=False)
        before, preview = dict(jobs.values_list("id", "execution")), request(dry_run=True)
        assert dict(jobs.values_list("id", "execution")) == before
        assert request() == preview
        after = dict(jobs.values_list("id", "execution"))
        reset, superseded = (preview[key]["shown"] for key in ("reset", "superseded"))
        assert {job["id"] for job in reset} == {id for id in after if after[id] != before[id]}
        assert {job["id"] for job in superseded} == before.keys() - after.keys()
        assert ({job["name"] for job in reset}, {job["name"] for job in superseded}) == self.model.roll_back(chosen)

    def compare(self):
        self.model.apply_rules()
        self.swif.step("rules")
        while self.swif.step("analysis") or Workflow.objects.get().streams.exclude(due="").exists():
            pass
        self.swif.step("analysis")
        found = {name: "RUNNING" if status == "QUEUED" else status for name, status in tasks.statuses().items()}
        assert found == {it.name: it.status for it in self.model.everything()}
        assert tasks.executions() == {it.name: it.execution for it in self.model.everything()}
        latest = self.workflow.streams.filter(latest=True).values_list("task__name", "path", "status")
        assert sorted(latest) == sorted(
            (it.task.name, it.path, it.status) for top in self.model.streams for it in top.walk()
        )


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.sampled("1")
def test_the_engine_agrees_with_the_model(swif, monkeypatch, seed):
    # So that rollbacks and expansions take several transactions.
    if seed % 2:
        monkeypatch.setattr(expansion, "JOBS_PER_CHUNK", 3)
        monkeypatch.setattr(rollbacks, "JOBS_PER_CHUNK", 2)
    game = Game(swif, chance := random.Random(seed))
    steps = {
        (lambda: game.end(succeeds=True)): 16,
        (lambda: game.end(succeeds=False)): 5,
        **dict.fromkeys([game.retry, game.bless, game.cancel, game.abandon], 1),
        **dict.fromkeys([game.roll_back_processes, game.roll_back_stream], 2),
    }
    for _ in range(STEPS):
        game.compare()
        chance.choices(list(steps), list(steps.values()))[0]()
    game.compare()
    check_books()
