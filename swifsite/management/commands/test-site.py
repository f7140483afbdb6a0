from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from sites.models import DEFAULT, Site
from sites.selftest import SiteTest
from swifsite.install import setup
from workflows.actions.sites.logins import existing


class Command(BaseCommand):
    help = "Try what a job needs of a site, step by step, and name the first step that fails."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME", help="the site")
        parser.add_argument("--user", help="whose login to use; default: the owner's")
        parser.add_argument("--login", help="which of theirs, if they have several")
        # Accept the spellings of `swif2 add-job` too, since a site's refusal names those.
        for name in ("account", "partition", "constraint"):
            parser.add_argument(f"--{name}", f"-{name}", default="", help="for the test's job")

    def handle(self, *, name: str, user: str | None, account: str, partition: str, **options: Any) -> None:
        owner = setup.install()
        if (site := Site.objects.filter(name=name).first()) is None:
            raise CommandError(f"unknown site {name}; there are: {', '.join(map(str, Site.objects.all()))}")
        logins = existing().filter(site=site, user__username=user or owner.username).order_by("id")
        login = logins.filter(name=options["login"] or DEFAULT).first()
        if not options["login"]:
            login = login or logins.first()
        for step in SiteTest(site, login, account, partition, options["constraint"]).run():
            self.stdout.write(f"{'ok' if step.passed else 'FAILED':8}{step.name}: {step.detail}")
            self.stdout.flush()
            if not step.passed:
                remedy = "" if login else f"; add one with: swif2 add-login -site {name}"
                raise CommandError(f"site {name} failed at the step: {step.name}{remedy}")
