"""Random workflows, rolled back at random moments, must end as a fresh run does."""

import os
import random
from pathlib import Path

import pytest

from tests.wdls import document, task, workflow
from workflows.models import Job
from workflows.wdl import expansion, rollback

SEEDS = range(int(os.environ.get("SWIF_TEST_SEEDS", "6")))
# What a call makes depends on a salt for its name, which the test changes whenever it rolls that call back.
COMMAND = "salt=0; [ ! -f 'SALTS/~{task.id}' ] || read salt < 'SALTS/~{task.id}'; echo $(((~{x} * 7 + salt) % 1009))"


class Writer:
    def __init__(self, chance):
        self.chance, self.names = chance, iter(f"n{number}" for number in range(1000))

    def sum(self, known):
        return " + ".join(["1", *self.chance.sample(known, min(len(known), self.chance.randint(1, 2)))])

    def body(self, known, depth, with_inner):
        """Returns its text, and the integers that it gives."""
        lines, given, known = [], [], list(known)
        for _ in range(self.chance.randint(2, 3)):
            name, kind = next(self.names), self.chance.choice(["call", "call", "value", "scatter", "if", "inner"])
            if kind in ("scatter", "if") and depth:
                size = self.chance.choice(["2", f"({self.sum(known)}) % 3"])
                head = f"scatter ({name} in range({size}))" if kind == "scatter" else f"if ({size} > 0)"
                text, inner = self.body(known + [name] * (kind == "scatter"), depth - 1, with_inner)
                lines.append(f"{head} {{\n{text}\n}}")
                items = self.chance.choice(inner)
                items = items if kind == "scatter" else f"select_all([{items}])"
                lines.append(f"Int {name}_all = length({items}) + flatten([{items}, [0]])[0]")
                value = f"{name}_all"
            elif kind == "value":
                lines.append(f"Int {(value := name)} = {self.sum(known)}")
            else:
                callee = "lib.inner" if kind == "inner" and with_inner else "work"
                lines.append(f"call {callee} as {name} {{ input: x = {self.sum(known)} }}")
                value = f"{name}.y"
            known.append(value)
            given.append(value)
        self.chance.shuffle(lines)
        return "\n".join(lines), given


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sampled
@pytest.mark.slow
def test_it_ends_as_a_fresh_run_does(wdl, swif, cluster, monkeypatch, tmp_path, seed):
    chance, salts = random.Random(seed), tmp_path / "salts"
    salts.mkdir()
    monkeypatch.setattr(rollback, "SCOPES_PER_SLICE", 1 + seed % 3)
    monkeypatch.setattr(expansion, "MOST_SCOPES", chance.choice([1, 3, 100]))
    work, writer = (
        task("work", COMMAND.replace("SALTS", str(salts)), "Int x", "Int y = read_int(stdout())"),
        Writer(chance),
    )
    text, given = writer.body(["x"], 1, with_inner=False)
    imports = {
        "lib.wdl": document(work, workflow(text, f"Int y = {' + '.join(given)}", "Int x", "inner"), version="1.2")
    }
    text, given = writer.body(["first.y"], 2, with_inner=True)
    main = workflow(f"call work as first {{ input: x = 1 }}\n{text}", f"Array[Int] all = [{', '.join(given)}]")
    source = document('import "lib.wdl"\n', work, main, version="1.2")

    cluster.auto_run = False
    wdl.start(source, imports=imports, cache=False)
    for step in range(12):
        for job in cluster.alive():
            if chance.random() < 0.8:
                job.run()
        for loop in chance.sample(["polling", "reap", "wdl", "analysis", "dispatch"], 2):
            swif.step(loop)
        if chance.random() < 0.7:
            swif.settle(3)
        if chance.random() < 0.35:
            jobs = list(Job.objects.filter(superseded=False, call__scope__current=True).order_by("id"))
            chosen = chance.sample(jobs, min(len(jobs), chance.randint(1, 2)))
            for job in chosen:
                Path(salts, job.name).write_text(f"{step + 1}\n")
            before = dict(Job.objects.exclude(state="pending").values_list("id", "execution"))
            preview = swif("rollback w -display json", *(job.id for job in chosen)).json
            again = {job.id for job in Job.objects.filter(id__in=before) if job.execution != before[job.id]}
            assert {each["id"] for each in preview["reset"]["shown"]} == again
    cluster.auto_run = True
    for job in cluster.alive():
        job.run()
    swif.settle(5)
    assert wdl.outputs() == wdl.run(source, name="fresh", imports=imports, cache=False)
    assert wdl.outcomes() == wdl.outcomes("fresh")
