"""Random edits, reruns, failures and rollbacks end with the files of a run from scratch. SWIF_TEST_SEEDS runs more."""

import hashlib
import os
import random
from pathlib import Path

import pytest

from tests.harness import check_books
from workflows.models import Job

JOBS, STEPS, RAW = 7, 12, ["raw0", "raw1"]


class Campaign:
    def __init__(self, swif, cluster, seed):
        self.swif, self.cluster, self.chance = swif, cluster, random.Random(seed)
        self.reads, self.versions, self.touched_files = {}, {}, False
        for number in range(JOBS):
            sources = RAW + [f"out/{name}.dat" for name in self.reads]
            self.reads[f"j{number}"] = self.chance.sample(sources[-5:], self.chance.randint(1, 2))
            self.versions[f"j{number}"] = 1
        # Their outputs are one character long, so other inputs often give the same.
        self.coarse = set(self.chance.sample(list(self.reads), 2))
        self.ways = {name: self.chance.choice(["declared"] * 3 + ["pattern", "added"]) for name in self.reads}
        self.unadded = self.chance.sample(list(self.reads), JOBS)
        for name in RAW:
            Path(name).write_text(name)

    def command(self, name):
        coarse = "| cut -c1 | tr 0-9a-f 0000000011111111" * (name in self.coarse)
        telling = f"; swif2 output {name}.dat {Path.cwd()}/out/{name}.dat" * (self.ways[name] == "added")
        making = f"{{ cat in*; echo {self.versions[name]}; }} | md5sum | cut -c1-32 {coarse} > {name}.dat"
        return f"[ ! -e {Path.cwd()}/{name}.fails ] || exit 1; {making}{telling}"

    def from_scratch(self):
        files = {name: Path(name).read_text() for name in RAW}
        for name, reads in self.reads.items():
            text = hashlib.md5("".join([*map(files.get, reads), f"{self.versions[name]}\n"]).encode()).hexdigest()
            files[f"out/{name}.dat"] = f"{int(text[0] > '7') if name in self.coarse else text}\n"
        return files

    def add(self):
        if self.unadded:
            name = self.unadded.pop()
            outputs = {"declared": [(f"{name}.dat", "out/")], "pattern": [("match:*.dat", "out")], "added": []}
            flags = [f"-input in{number} {path}" for number, path in enumerate(self.reads[name])]
            flags += [f"-output {local} {remote}" for local, remote in outputs[self.ways[name]]]
            self.swif.add(name, " ".join(flags), self.command(name))

    def some_job(self):
        return self.chance.choice([name for name in self.reads if name not in self.unadded])

    def edit_a_job(self):
        self.versions[name := self.some_job()] = self.chance.randint(1, 3)
        self.swif(f"modify-jobs w {name} -resurrect -command", self.command(name))

    def act(self):
        self.swif(
            self.chance.choice(["retry-jobs w {} -resurrect", "rollback w {}", "cancel-jobs w {}"]).format(
                self.some_job()
            )
        )

    def break_a_job(self):
        Path(f"{self.some_job()}.fails").touch()

    def edit_a_file(self):
        path, self.touched_files = Path(self.chance.choice(list(self.from_scratch()))), True
        if path.name in RAW or (path.exists() and self.chance.random() < 0.5):
            path.write_text(f"edited {self.chance.random()}")
        else:
            path.unlink(missing_ok=True)

    def work(self):
        for _ in range(self.chance.randint(1, 3)):
            for job in self.cluster.alive():
                if self.chance.random() < 0.7:
                    job.run()
            self.swif.clock.shift(5)
            self.swif.settle(0)

    def step(self):
        """Between two passes, so that a change meets work that is half done."""
        for loop in self.chance.sample(["analysis", "transfer", "dispatch", "polling", "reap"], 3):
            self.swif.step(loop)

    def finish(self):
        for path in Path.cwd().glob("*.fails"):
            path.unlink()
        while self.unadded:
            self.add()
        for _ in range(60):
            for job in self.cluster.alive():
                job.run()
            self.swif.clock.shift(61)
            self.swif.settle(0)
            if not self.cluster.alive():
                # Nobody but the user knows of files that were changed by hand.
                rolled_back = self.touched_files and self.swif("rollback w -stale").out != "Reset 0 jobs\n"
                if not rolled_back and not Job.objects.exclude(state="done").exists():
                    return
                self.swif("retry-jobs w")
        pytest.fail(self.swif("diagnose w").out)


@pytest.mark.sampled("2")
@pytest.mark.parametrize("seed", range(int(os.environ.get("SWIF_TEST_SEEDS", "6"))))
def test_the_files_are_those_of_a_run_from_scratch(swif, cluster, seed):
    campaign, cluster.auto_run = Campaign(swif, cluster, seed), False
    for _ in range(campaign.chance.randint(4, JOBS)):
        campaign.add()
    swif("run w")
    moves = [campaign.add, campaign.edit_a_job, campaign.edit_a_job, campaign.act, campaign.break_a_job]
    moves += [campaign.work] * 4 + [campaign.step] * 2 + [campaign.edit_a_file] * (seed % 2)
    # The first round meets jobs that have yet to run, and the second results that are there.
    for _ in range(2):
        for _ in range(STEPS):
            campaign.chance.choice(moves)()
        campaign.edit_a_job()
        campaign.finish()
        expected = campaign.from_scratch()
        assert {path: Path(path).read_text() for path in expected} == expected
    assert swif("stale w").out == "No job is out of date\n"
    check_books()
