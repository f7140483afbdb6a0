"""A savepoint is the backup, and rolling back to it the restore. The sites and the batch system keep what they have."""

import io
import re
import shutil
from datetime import timedelta
from pathlib import Path

from django.core.management import call_command
from django.db import transaction
from django.utils import timezone

from sites.models import Message
from sites.storage import claims
from workflows.audit import runner
from workflows.models import Job
from workflows.recovery import detection


class Backups:
    def __init__(self, swif, home):
        self.swif, self.home = swif, home
        detection.at_start(first=True)

    def make(self):
        shutil.copytree(self.home, self.home.with_name("backup"), dirs_exist_ok=True)
        return transaction.savepoint()

    def restore(self, backup, how="database"):
        """`how` is what the server sees of it: SWIF_HOME may be as it was, a copy, or rolled back with its disk."""
        transaction.savepoint_rollback(backup)
        claims._claimed.clear()
        if how == "copied home":
            shutil.rmtree(self.home)
            shutil.copytree(self.home.with_name("backup"), self.home)
        elif how == "snapshot":
            for path in self.home.glob("serials/*/[0-9]*"):
                old = self.home.with_name("backup") / path.relative_to(self.home)
                path.write_bytes(old.read_bytes() if old.exists() else b"")
        self.swif.clock.shift(1)
        if how != "running server":
            detection.at_start(first=False)

    def recover(self, backup, *flags):
        if backup:
            transaction.savepoint_rollback(backup)
        call_command("recover", *flags, stdout=(out := io.StringIO()))
        return out.getvalue()


def poll(swif):
    """It also outlasts the hold of a loop that has met the restore."""
    for _ in range(2):
        swif.clock.shift(5)
        swif.settle(0)


def run_all(swif, cluster):
    for job in cluster.alive():
        job.run()
    poll(swif)


def runs():
    return sorted(Path("runs").read_text().split())


def audit():
    since = timezone.now() - timedelta(days=1)
    return [finding for login in runner.logins() for finding in runner.check_login(login, since, checksums=True)]


def told():
    return list(Message.objects.filter(source="recovery").order_by("id").values_list("text", flat=True))


def as_version_0_1_0_left_it(swif):
    shutil.rmtree(Path(swif.root, ".swif/ledgers"))
    for path in Path(swif.root).glob("logs/*/*/.ledger-*"):
        path.write_text(re.sub(r"(?m)^(\+.*)?\n", "", path.read_text()))
    for path in [*Path(swif.root).glob("logs/*/*/*.ends"), *Path(swif.root).glob(".swif/[si]*")]:
        path.unlink()
    Job.objects.update(added_at=None)
