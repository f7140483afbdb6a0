"""The work that users submit, and what must have come of it. Every job is step.sh, under a label of its own."""

from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from swifsite.client import Client
from swifsite.client.errors import ClientError, Unreachable
from tests import tasks, wdls
from tests.e2e.server import eventually
from tests.soak.lab import SITES


@dataclass
class Product:
    """An output, and the labels of those from which it is made."""

    inputs: list[str] = field(default_factory=list)
    # A WDL call's is known only at the end.
    path: Path | None = None
    # A user has asked to abandon its job.
    optional: bool = False


@dataclass(frozen=True)
class Flow:
    client: Client
    name: str
    kind: str


def insist(request):
    """As a user does who gets no answer. The request must be one that can be repeated."""

    def answered():
        try:
            return [request()]
        except Unreachable:
            return None

    return eventually(answered, 180)[0]


def insist_once(request, taken):
    """The same for one whose repeat is refused, with the words `taken`, if the first went through."""
    try:
        insist(request)
    except ClientError as refusal:
        if taken not in str(refusal):
            raise


class Work:
    def __init__(self, lab):
        self.lab, self.numbers = lab, count()
        self.products, self.flows = {}, []
        # The plain jobs that nothing waits for, by workflow.
        self.leaves = {}

    def begin(self, chance):
        """Some of every kind."""
        for client, name in [(self.lab.owner, "mine"), (self.lab.colleague, "theirs"), (self.lab.owner, "alone")]:
            # The sites bundle all jobs but those of this one workflow.
            client.create(name, site="farm", max_concurrent=8, bundle_secs=0 if name == "alone" else None)
            client.run(name)
            self.flows.append(flow := Flow(client, name, "plain"))
            self.leaves[flow] = []
            self.add_jobs(chance, flow)
        self._load_task()
        self.add_stream(chance)
        self.add_run(chance)

    def add_jobs(self, chance, flow=None):
        """Two that feed a third, and one alone."""
        flow, number = flow or chance.choice(list(self.leaves)), next(self.numbers)
        a, b, both, alone = (f"j{number}{letter}" for letter in "abcd")
        jobs = [self._job(chance, flow, *each) for each in [(a, []), (b, []), (both, [a, b]), (alone, [])]]
        insist(lambda: flow.client.add_jobs(flow.name, jobs, unique=True))
        self.leaves[flow] += [both, alone]

    def _job(self, chance, flow, label, inputs):
        self.products[label] = Product(inputs, self.lab.bed.disk / flow.name / label)
        sites = chance.sample(SITES, chance.choice([1, 1, 2])) if flow.client is self.lab.owner else ["farm"]
        return {
            "name": label,
            "command": self._step(label, *_conduct(chance), "out", *inputs),
            "shell": "/bin/bash",
            "site_jobs": [{"site": site} for site in sites],
            "antecedents": inputs,
            "inputs": [{"local": each, "remote": str(self.products[each].path)} for each in inputs],
            "outputs": [{"local": "out", "remote": str(self.products[label].path)}],
        }

    def add_and_delete(self, chance):
        """Returns what deletes the workflow, whose jobs are then under way."""
        owner, name = self.lab.owner, f"doomed{next(self.numbers)}"
        jobs = [
            {
                "name": site,
                "command": self._step(f"{name}{site}", chance.uniform(0, 5), 0, "out", "in"),
                "site": site,
                "inputs": [{"local": "in", "remote": self.lab.step}],
                "outputs": [{"local": "out", "remote": str(self.lab.bed.disk / name / site)}],
            }
            for site in SITES
        ]
        insist(lambda: owner.add_jobs(name, jobs, create=True, unique=True))
        insist(lambda: owner.run(name))
        return lambda: insist_once(lambda: owner.delete(name), "no workflow")

    def _load_task(self):
        out = f"{self.lab.bed.disk}/T"

        def job(name, label, site, *inputs, **more):
            step = self._step(label, "$NAP", "$FAILS", "out", *inputs)
            return tasks.job(name, f"swif2 output out {out}/{label} && {step}", site=site, **more)

        split = "for n in range(2): pipeline.createSubstream('part', n, 'PART=%d' % n)"
        document = tasks.document(
            job("first", "s${N}first", "local"),
            tasks.script("split", split, after="first", creates="part"),
            job("merge", "s${N}merge", "farm", f"{out}/s${{N}}part0", f"{out}/s${{N}}part1", after="part.work"),
            tasks.task("part", job("work", "s${N}part${PART}", "far", f"{out}/s${{N}}first")),
            version="1",
        )
        (path := self.lab.shared / "T.xml").write_text(document)
        [self.task] = self.lab.owner.load_task(path)
        self.flows.append(Flow(self.lab.owner, self.task["workflow_name"], "pipeline"))

    def add_stream(self, chance):
        """A job, a scriptlet that makes two substreams, and a merge."""
        number, (seconds, fails) = next(self.numbers), _conduct(chance)
        graph = {"first": [], "part0": ["first"], "part1": ["first"], "merge": ["part0", "part1"]}
        for name, inputs in graph.items():
            label = f"s{number}{name}"
            self.products[label] = Product([f"s{number}{each}" for each in inputs], self.lab.bed.disk / "T" / label)
        arguments = {"N": str(number), "NAP": str(seconds), "FAILS": str(fails)}
        insist_once(lambda: self.lab.owner.create_streams(self.task, id=number, arguments=arguments), "already")

    def add_run(self, chance):
        """A call, a scatter over what it made, and a gather."""
        name, owner = f"w{next(self.numbers)}", self.lab.owner
        command = self._step(name + "~{label}", *_conduct(chance), "out", "~{sep(' ', squote(files))}")
        body = """
            call step as first { input: label = "first", files = [] }
            scatter (n in range(2)) { call step as part { input: label = "part~{n}", files = [first.out] } }
            call step as merge { input: label = "merge", files = part.out }
        """
        outputs = "Array[File] all = flatten([[first.out], part.out, [merge.out]])"
        step = wdls.task("step", command, "String label  Array[File] files", 'File out = "out"', 'memory: "200 MB"')
        (path := self.lab.shared / f"{name}.wdl").write_text(wdls.document(step, wdls.workflow(body, outputs)))
        graph = {"first": [], "part0": ["first"], "part1": ["first"], "merge": ["part0", "part1"]}
        self.products |= {name + each: Product([name + it for it in inputs]) for each, inputs in graph.items()}
        site = chance.choice(SITES)
        insist(lambda: list(owner.workflows(name=name)) or owner.add_wdl(name, path, {}, site=site))
        insist(lambda: owner.run(name))
        self.flows.append(Flow(owner, name, "wdl"))

    def find_wdl_outputs(self):
        for flow in (each for each in self.flows if each.kind == "wdl"):
            paths = flow.client.wdl_outputs(flow.name)["main.all"]
            for name, path in zip(["first", "part0", "part1", "merge"], paths, strict=True):
                self.products[flow.name + name].path = Path(path)

    def _step(self, *words):
        return " ".join(map(str, ["bash", self.lab.step, *words]))


def _conduct(chance):
    """For how many seconds a job runs, and whether it fails once."""
    return round(chance.expovariate(2), 1), int(chance.random() < 0.2)
