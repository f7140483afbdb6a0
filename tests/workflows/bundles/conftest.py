import time
from pathlib import Path

import pytest

from sites.models import Loop
from tests.standins.batch import BatchJob
from workflows.models import Bundle


class Bundles:
    """The workflow w with bundles on. The stand-in starts a bundle only when told to, and then runs its real script."""

    def __init__(self, swif, cluster):
        self.swif, self.cluster = swif, cluster
        cluster.auto_run = False
        swif("create w -bundle 30min")

    @property
    def jobs(self):
        return [job for job in self.cluster.jobs if ".bundle-" in job.request.name]

    @property
    def alone(self):
        return [job for job in self.cluster.jobs if ".bundle-" not in job.request.name]

    @property
    def pending(self):
        return [job for job in self.jobs if job.state == "PENDING"]

    def start(self, **variables) -> BatchJob:
        (job := self.pending[0]).spawn(**variables)
        return job

    def until(self, **progress):
        """The clock is not moved ahead, since the bundles' time is real."""
        self.swif.step_until(lambda: self.swif.progress().items() >= progress.items())

    def let_pass(self, seconds):
        """In steps of ten seconds, since `settle` would make every look at the site that falls in that time."""
        for _ in range(0, seconds, 10):
            self.swif.clock.shift(10)
            self.swif.settle(0.1)

    def until_file(self, path):
        give_up = time.monotonic() + 60
        while not Path(path).exists():
            assert time.monotonic() < give_up
            time.sleep(0.01)

    def wind_down(self):
        """Until every bundle has ended by itself, and nothing of it is left."""

        def are_gone():
            self.swif.step(Loop.BUNDLE)
            self.swif.settle()
            return not self.cluster.alive() and not Bundle.objects.exclude(state=Bundle.State.REMOVED).exists()

        self.swif.until(are_gone, 60)


@pytest.fixture
def bundles(swif, cluster):
    yield Bundles(swif, cluster)
    for job in cluster.jobs:
        job.stop(job.state)
