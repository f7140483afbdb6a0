import time
from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import connection
from django.utils import timezone

from swifsite import setup
from swifsite.control.models import Cluster
from workflows import recovery
from workflows.models import Tally, Workflow
from workflows.models.choices import UNFINISHED


class Command(BaseCommand):
    help = "After restoring a backup or promoting a standby, and before any server starts: catch up with the sites."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--go-on", action="store_true", help="pause only the workflows that are in doubt")

    def handle(self, *args: Any, go_on: bool, **options: Any) -> None:
        if Workflow._meta.db_table not in connection.introspection.table_names():
            raise CommandError("the database is empty; restore the backup into it first")
        setup.install()
        began = timezone.now()
        # The last heartbeats in the backup may be only seconds old.
        while cluster := Cluster.alive().order_by("beat_at").last():
            if cluster.beat_at > began:
                raise CommandError(f"the workers {cluster} are running; stop them first")
            time.sleep(1)
        recovery.skip_ids()
        unfinished = Tally.objects.filter(progress__in=UNFINISHED).values("workflow_id")
        faults = set()
        for workflow in Workflow.objects.listed().filter(id__in=unfinished).select_related("owner").order_by("id"):
            outcome = recovery.recover(workflow, go_on=go_on)
            faults.update(outcome.faults)
            self.stdout.write(
                f"{workflow.owner}/{workflow}: {outcome.adopted} submitted since, {outcome.finished} finished since,"
                f" {outcome.unplaced} would run again; {'paused' if workflow.suspended else 'goes on'}"
            )
        if faults:
            raise CommandError(f"repeat this when these answer, or on their hosts: {'; '.join(sorted(faults))}")
