"""Mixed work through every fault. CONTRIBUTING.md says how to run it for longer."""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from threading import Event

import pytest

from swifsite.client.errors import Unreachable
from tests.soak import evidence, faults, users
from tests.soak.bed import own_testbed
from tests.soak.lab import Lab
from tests.soak.work import Work

pytestmark = [pytest.mark.slurm, pytest.mark.soak, pytest.mark.slow]

SEEDS = [int(word) for word in os.environ.get("SWIF_TEST_SOAK_SEEDS", "1").split(",")]
# Every fault comes once, however short this is.
SECONDS = float(os.environ.get("SWIF_TEST_SOAK_SECONDS", "0"))
# With no progress for so long after the last fault, something is stuck. A login may be held for two minutes.
PATIENCE = 150


class Soak:
    def __init__(self, lab, seed):
        self.lab, self.seed, self.work = lab, seed, Work(lab)
        self.done, self.wrong = Counter(), []
        # The faults have ended; the work has too.
        self.calm, self.over = Event(), Event()

    def chance(self, purpose):
        """A seed fixes each thread's choices. How they interleave is up to the machine."""
        return random.Random(f"{self.seed} {purpose}")

    def run(self):
        self.work.begin(self.chance("work"))
        until = time.monotonic() + SECONDS
        with ThreadPoolExecutor(10) as pool:
            people = [pool.submit(self.act, self.chance(f"user {n}")) for n in range(2)]
            watchers = [pool.submit(each) for each in (self.watch, self.tend, self.keep_auditing)]
            try:
                _join([pool.submit(self.harm, lane, self.chance(lane[0].__name__), until) for lane in faults.LANES])
                self.calm.set()
                _join(people)
                self.finish()
            finally:
                self.calm.set()
                self.over.set()
            _join(watchers)

    def harm(self, lane, chance, until):
        for turn in count():
            for fault in chance.sample(lane, len(lane)):
                time.sleep(chance.uniform(0, 60 if turn else 8) / len(lane))
                if self.calm.is_set() or (turn and time.monotonic() > until):
                    return
                self.lab.note(f"{fault.__name__} begins")
                fault(self.lab, chance)
                self.lab.note(f"{fault.__name__} is over")
                self.done[fault.__name__] += 1

    def act(self, chance):
        while not self.calm.wait(chance.uniform(0, 0.8)):
            # What has yet to be done at all is tried more often.
            weights = [weight if self.done[each.__name__] else 10 for each, weight in users.ACTIONS.items()]
            [action] = chance.choices(list(users.ACTIONS), weights)
            with suppress(Unreachable):
                if action(self.work, chance):
                    self.lab.note(f"a user did: {action.__name__}")
                    self.done[action.__name__] += 1

    def watch(self):
        while not self.over.wait(1):
            self.wrong += evidence.of_visible_files(self.lab)

    def tend(self):
        while not self.over.wait(2):
            self.lab.tend()

    def keep_auditing(self):
        """Work in flight must give no finding. A site or the database may be out of reach."""
        while not self.calm.wait(10):
            self.wrong += [
                line
                for line in self.audit()
                if not line.startswith("not-checked") and not evidence.is_slurms_doing(self.lab, line)
            ]

    def audit(self):
        result = self.lab.server.run("swifsite", "audit --checksums")
        findings = [line for line in result.stdout.splitlines() if not line.startswith(("Checking", "The audit"))]
        self.lab.note(f"the audit found {findings}")
        assert bool(findings) == bool(result.returncode), result
        self.done["audit"] += 1
        return findings

    def finish(self):
        last, since = None, time.monotonic()
        while unfinished := users.mend(self.work):
            if (size := self.lab.ledger.stat().st_size) != last:
                last, since = size, time.monotonic()
            assert time.monotonic() - since < PATIENCE, {it.name: it.client.diagnose(it.name) for it in unfinished}
            time.sleep(1)
        self.lab.note("all is finished")
        if self.lab.bed.output("squeue", "--noheader").stdout:
            self.lab.use_each_slurm_login()
        while evidence.of_leftovers(self.lab) and time.monotonic() - since < PATIENCE:
            time.sleep(0.5)

    def verdict(self):
        self.work.find_wdl_outputs()
        return [
            *self.wrong,
            *evidence.of_runs(self.lab),
            *evidence.of_visible_files(self.lab),
            *evidence.of_products(self.lab, self.work.products),
            *evidence.of_leftovers(self.lab),
            *evidence.of_reports(self.lab, self.work),
            *evidence.of_log(self.lab),
            *self.audit(),
        ]


def _join(futures):
    for future in futures:
        future.result()


@pytest.mark.parametrize("seed", SEEDS)
def test_mixed_work_comes_through_every_fault(seed):
    with own_testbed() as bed:
        soak = Soak(lab := Lab(bed), seed)
        print(f"To repeat: SWIF_TEST_SOAK_SEEDS={seed} SWIF_TEST_SOAK_SECONDS={SECONDS:g}. The log is {lab.server.log}")
        try:
            lab.start()
            soak.run()
            wrong = soak.verdict()
        finally:
            lab.server.stop()
            print(f"{len(evidence.ledger(lab)['start'])} attempts ran, through {dict(soak.done)}")
        assert not wrong, "\n".join([f"with the seed {seed}:", *wrong])
