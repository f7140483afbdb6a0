from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import Error as DatabaseError
from django.db.models import Count, Sum
from django.utils import timezone

from sites.models import Site
from swifsite.install import setup
from workflows.audit import runner
from workflows.audit.findings import Finding, Kind
from workflows.models import Workflow

SHOWN_OF_EACH_KIND = 50
MOST_DAYS = 36500
FOUND, UNUSABLE, INCOMPLETE = 1, 2, 3


class Command(BaseCommand):
    help = (
        "Check that nothing ran twice, is lost, orphaned or stuck, and that the counts equal the rows."
        f" It changes nothing. It exits with {FOUND} on findings, and {INCOMPLETE} if something could not be checked."
    )
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        where = parser.add_mutually_exclusive_group()
        where.add_argument("--sites", default="", metavar="S,...", help="reach only these sites")
        where.add_argument("--database-only", action="store_true", help="reach no site")
        parser.add_argument(
            "--days", type=float, default=1, help="look for the outputs of so many days; default: %(default)s"
        )
        parser.add_argument("--checksums", action="store_true", help="read those outputs, and compare their checksums")
        parser.add_argument(
            "--all", action="store_true", help=f"print more than {SHOWN_OF_EACH_KIND} findings of a kind"
        )

    def handle(self, *, sites: str, days: float, **options: Any) -> None:
        if not 0 <= days <= MOST_DAYS:
            raise CommandError(f"--days takes a number from 0 to {MOST_DAYS}", returncode=UNUSABLE)
        self.found, self.show_all = Counter[Kind](), options["all"]
        try:
            self._audit([name.strip() for name in sites.split(",") if name.strip()], days, options)
        except DatabaseError as error:
            self._show([Finding(Kind.NOT_CHECKED, f"all the rest: the database does not answer: {error}")])
        counted = ", ".join(f"{count} {kind}" for kind, count in self.found.items())
        if not self.show_all and max(self.found.values(), default=0) > SHOWN_OF_EACH_KIND:
            counted += "; --all prints each"
        if self.found.keys() - {Kind.NOT_CHECKED}:
            raise CommandError(f"the audit found: {counted}", returncode=FOUND)
        if self.found:
            raise CommandError(f"the audit found nothing wrong, and is incomplete: {counted}", returncode=INCOMPLETE)
        self.stdout.write("The audit found nothing wrong.")

    def _audit(self, site_names: list[str], days: float, options: dict[str, Any]) -> None:
        setup.require_migrated(UNUSABLE)
        if unknown := set(site_names) - set(Site.objects.values_list("name", flat=True)):
            raise CommandError(f"unknown site {min(unknown)}", returncode=UNUSABLE)
        size = Workflow.objects.listed().aggregate(workflows=Count("id"), jobs=Sum("summary__jobs", default=0))
        self.stdout.write(f"Checking the database (workflows: {size['workflows']:,}, jobs: {size['jobs']:,})")
        self._show(runner.check_database())
        since = timezone.now() - timedelta(days=days)
        for login in () if options["database_only"] else runner.logins(site_names):
            self.stdout.write(f"Checking {login}")
            self._show(runner.check_login(login, since, checksums=options["checksums"]))

    def _show(self, findings: Iterable[Finding]) -> None:
        self.stdout.flush()
        for kind, text in findings:
            self.found[kind] += 1
            if self.show_all or self.found[kind] <= SHOWN_OF_EACH_KIND:
                # Users name their files, and a name must not steer the administrator's terminal.
                self.stdout.write(f"{kind}: {''.join(c if c.isprintable() else ascii(c)[1:-1] for c in text)}")
                self.stdout.flush()
