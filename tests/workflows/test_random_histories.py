"""Random actions and faults, with the books checked after every step. SWIF_TEST_SEEDS runs more histories."""

import os
import random
from collections import Counter
from datetime import timedelta
from pathlib import Path

import pytest

from sites.batch import Deferred, Refused, Unknown
from sites.loops.leases import PassContext
from sites.models import Lease, Loop
from tests.harness import change, check_books
from transfers.models import Spooled
from workflows.models import Attempt, Job

STEPS = 260


class Killed(BaseException):
    pass


class History:
    def __init__(self, swif, cluster, seed, library):
        self.library = library
        self.swif, self.cluster, self.chance = swif, cluster, random.Random(seed)
        self.running_loops = []
        self.calm = False
        self.names = []

    def add(self):
        chance, name = self.chance, f"j{len(self.names)}"
        flags = f"-output out out/{name}"
        flags += f" -input in in{chance.randrange(3)}" if chance.random() < 0.6 else ""
        if self.library:
            flags += " -output 'match:*.t' /mss/results"
            flags += "".join(f" -input t{n} /mss/raw/{n}" for n in chance.sample(range(6), chance.randrange(3)))
        # A job waits only for earlier ones, of its own phase or a lower one.
        flags += f" -phase {len(self.names) // 8}"
        flags += f" -antecedent {chance.choice(self.names)}" if self.names and chance.random() < 0.25 else ""
        flaw = chance.choice(["", "", "exit 1", "exit 0"])
        here = Path.cwd()
        command = (
            f"echo $SWIF_JOB_ATTEMPT_ID >> {here}/runs; test -e {here}/calm || {{ :; {flaw}\n}}; echo {name} > out"
        )
        self.swif.add(name, flags, f"{command}; echo {name} > $SWIF_JOB_ATTEMPT_ID.t")
        self.names.append(name)

    def act(self):
        some = " ".join(self.chance.sample(self.names, 2))
        again = self.chance.choice(["", "-resurrect"])
        on_jobs = [
            f"retry-jobs w {again} {some}",
            f"modify-jobs w {again} -ram add 1MB {some}",
            f"abandon-jobs w {some}",
        ]
        on_problems = ["retry-jobs w", "bless-jobs w", "resume-jobs w"]
        on_workflow = [
            "pause w",
            "pause w -now",
            "cancel w",
            *[f"run w -maxconcurrent {self.chance.randint(2, 9)}"] * 5,
        ]
        self.swif(self.chance.choice(on_jobs + on_problems * 2 + on_workflow))

    def run_loop(self):
        loop = self.chance.choice([loop for loop in Loop if loop not in self.running_loops and loop != Loop.CONDITION])
        self.running_loops.append(loop)
        try:
            self.swif.step(loop)
        except Killed:
            if self.chance.random() < 0.7:
                self.swif.clock.shift(timedelta(seconds=13))
        finally:
            self.running_loops.remove(loop)

    def move_batch_job(self):
        for job in self.chance.sample(self.cluster.alive(), min(2, len(self.cluster.alive()))):
            self.chance.choice([job.start, job.run, job.run, job.run, lambda job=job: job.end("NODE_FAIL")])()
            job.forgotten = job.exit_code is not None and self.chance.random() < 0.2

    def fault(self):
        self.cluster.down = self.chance.random() < 0.2
        self.cluster.obeys_cancel = self.chance.random() < 0.7
        source = Path(f"in{self.chance.randrange(3)}")
        source.unlink(missing_ok=True) if self.chance.random() < 0.3 else source.write_text(str(self.chance.random()))
        for staged in Path(self.swif.root, "input").glob("[0-9]*") if self.chance.random() < 0.2 else ():
            staged.unlink()
        if self.library:
            self.library.take_down()
            if self.chance.random() < 0.8:
                self.library.bring_up()
        self.swif.clock.shift(timedelta(seconds=self.chance.choice([1, 5, 40])))

    def meanwhile(self):
        """What others do between two of a pass's steps."""
        if not self.calm and len(self.running_loops) == 1 and self.chance.random() < 0.25:
            self.chance.choice([self.act, self.act, self.run_loop, self.move_batch_job])()

    def submit(self, request):
        others = Attempt.objects.filter(job__attempts__batch_name=request.name).values_list("batch_name", flat=True)
        # Dispatch would take an AssertionError for a bug in the batch system's code, and go on.
        if [job for job in self.cluster.alive() if job.request.name in set(others)]:
            pytest.fail(f"{request.name} was submitted while an attempt of its job was alive")
        if self.calm:
            return self.cluster.accept(request)
        self.meanwhile()
        if self.chance.random() < 0.15:
            return self.chance.choice(
                [Refused("no"), Deferred("down"), Deferred("limit", queue_only=True), Unknown("never arrived")]
            )
        answer = self.cluster.accept(request)
        self.meanwhile()
        return Unknown("arrived") if self.chance.random() < 0.15 else answer

    def before_write(self):
        self.meanwhile()
        if not self.calm and self.chance.random() < 0.04:
            raise Killed

    def step(self):
        steps = {self.run_loop: 16, self.move_batch_job: 3, self.act: 1.5, self.fault: 1.5, self.add: 0.7}
        self.chance.choices(list(steps), list(steps.values()))[0]()
        self.swif.clock.shift(timedelta(seconds=0.3))

    def finish(self):
        """With the faults gone, retries alone must finish everything."""
        self.calm = self.cluster.auto_run = self.cluster.obeys_cancel = True
        self.cluster.down = False
        for name in ("calm", "in0", "in1", "in2"):
            Path(name).touch()
        if self.library:
            self.library.take_down()
            self.library.bring_up()
        for job in self.cluster.alive():
            job.run()
        self.swif("run w")
        for _ in range(10):
            self.swif("retry-jobs w")
            if abandoned := list(Job.objects.filter(state="abandoned").values_list("id", flat=True)):
                self.swif("retry-jobs w -resurrect", *abandoned)
            self.swif.clock.shift(timedelta(seconds=130))
            self.swif.settle(3)
            if set(self.swif.progress().values()) == {"done"}:
                return


@pytest.mark.parametrize("seed", range(int(os.environ.get("SWIF_TEST_SEEDS", "4"))))
@pytest.mark.sampled("1")
def test_no_history_breaks_the_rules(swif, site, cluster, monkeypatch, request, seed):
    """Every other one has tape, and little room."""
    history = History(swif, cluster, seed, library := request.getfixturevalue("library") if seed % 2 else None)
    if library:
        change(site, quota=300, spool_quota=250)
        for n in range(6):
            library.add(f"/mss/raw/{n}", b"x" * 100, f"V{n % 2}", n, cached=n == 5)
    cluster.auto_run, cluster.on_submit = False, history.submit
    write = PassContext.write
    monkeypatch.setattr(PassContext, "write", lambda ctx: history.before_write() or write(ctx))
    for name in ("in0", "in1"):
        Path(name).touch()
    for _ in range(6):
        history.add()
    swif("run w")
    for _ in range(STEPS):
        history.step()
        check_books()
    history.finish()

    assert set(swif.progress().values()) == {"done"}, swif("diagnose w").out
    assert max(Counter(Path("runs").read_text().split()).values()) == 1
    assert max(Counter(job.request.name for job in cluster.jobs).values()) == 1
    for name in Job.objects.filter(outcome="succeeded").values_list("name", flat=True):
        assert Path("out", name).read_text() == f"{name}\n"
        assert not library or library.read(f"/mss/results/{swif.attempt(name).id}.t") == f"{name}\n".encode()
    assert not Spooled.objects.exists()
    assert (cluster.alive(), swif.leftovers(), list(Path("out").glob(".*"))) == ([], [], [])
    assert not Lease.objects.exclude(error="").exists()
