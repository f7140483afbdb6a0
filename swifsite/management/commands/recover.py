import logging
import time
from argparse import ArgumentParser
from collections import defaultdict

from django.core.management import BaseCommand, CommandError
from django.db import connection
from django.utils import timezone

from sites.errors import SiteFault
from sites.models import REMOVED, Login
from swifsite.control.models import Cluster
from swifsite.install import setup
from workflows.models import JobCount, Workflow
from workflows.models.choices import UNFINISHED
from workflows.recovery import adoption, detection
from workflows.recovery.catch_up import Outcome, catch_up
from workflows.state.states import changing


class Command(BaseCommand):
    help = (
        "After a restore, and before any server starts: catch up with all the sites at once, and pause the workflows."
    )
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--go-on", action="store_true", help="pause only the workflows that are in doubt")

    def handle(self, *, go_on: bool, **options: object) -> None:
        # This command prints what a server would log.
        log = logging.getLogger("workflows.recovery")
        log.setLevel(logging.ERROR)
        try:
            self._recover(go_on=go_on)
        finally:
            log.setLevel(logging.NOTSET)

    def _recover(self, *, go_on: bool) -> None:
        if Workflow._meta.db_table not in connection.introspection.table_names():
            raise CommandError("the database is empty; restore the backup into it first")
        began = timezone.now()
        setup.install()
        # The last heartbeats in the backup may be only seconds old.
        while cluster := Cluster.alive().order_by("beat_at").last():
            if cluster.beat_at > began:
                raise CommandError(f"the workers {cluster} are running; stop them first")
            time.sleep(1)
        if not detection.already_recorded(began):
            detection.record_restore()
        unfinished = JobCount.objects.filter(progress__in=UNFINISHED).values_list("workflow_id", flat=True)
        before, listed = set(unfinished), Workflow.objects.listed()
        outcomes: dict[int, Outcome] = defaultdict(Outcome)
        faults: dict[Login, SiteFault] = {}
        logins = Login.objects.filter(user_id__in=listed.values("owner_id"), user__is_active=True)
        for login in logins.exclude(method=REMOVED).select_related("site", "user"):
            try:
                for workflow, outcome in catch_up(login).items():
                    outcomes[workflow.id].add(outcome)
            except SiteFault as fault:
                faults[login] = fault
        unanswered = {login.user_id for login in faults}
        for workflow_id in sorted({*before, *outcomes}):
            with changing(workflow_id, detection.SOURCE) as change:
                workflow, outcome = change.workflow, outcomes[workflow_id]
                if workflow.listed and (not go_on or workflow.owner_id in unanswered):
                    adoption.pause(change, "the database was restored from a backup")
            if workflow.listed:
                self.stdout.write(
                    f"{workflow.owner}/{workflow}: {outcome}; {'paused' if workflow.suspended else 'goes on'}"
                )
        if faults:
            named = "; ".join(sorted(f"{login}: {fault}" for login, fault in faults.items()))
            raise CommandError(f"these will catch up once a server reaches them: {named}")
