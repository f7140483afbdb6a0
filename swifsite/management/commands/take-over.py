from argparse import ArgumentParser

from django.core.management import BaseCommand, CommandError
from django.db import transaction

from sites.errors import SiteFault
from sites.loops import message_log
from sites.loops.leases import retry_at
from sites.models import REMOVED, Login, Site
from sites.storage import claims
from swifsite.install import setup
from workflows.recovery import detection, renumber


class Command(BaseCommand):
    help = "Take a site's directories over from another installation of Swif, which can start nothing there after that."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="SITE", help="the site")
        parser.add_argument("--user", help="only this user's; default: everyone's")

    def handle(self, *, name: str, user: str | None, **options: object) -> None:
        setup.require_migrated()
        if (site := Site.objects.filter(name=name).first()) is None:
            raise CommandError(f"unknown site {name}; there are: {', '.join(map(str, Site.objects.all()))}")
        if not site.reachable_from_here:
            raise CommandError(f"only {site.pinned_to} may reach {site}; run this there")
        logins = site.logins.exclude(method=REMOVED).filter(user__is_active=True).select_related("site", "user")
        if not (logins := logins.filter(user__username=user) if user else logins):
            raise CommandError(f"{user or 'nobody'} has {'no' if user else 'a'} login at {site}")
        foreign: dict[Login, list[str]] = {}
        faults = []
        for login in logins:
            try:
                foreign[login] = list(claims.foreign(login, claims.own_directories(login)))
            except SiteFault as fault:
                faults.append(f"{login}: {fault}")
        if foreign := {login: paths for login, paths in foreign.items() if paths}:
            detection.skip_ids()
        elif not faults:
            self.stdout.write(f"No directory at {site} belongs to another installation.")
        for login, paths in foreign.items():
            try:
                self._take(login, paths)
            except SiteFault as fault:
                faults.append(f"{login}: {fault}")
        retry_at(site)
        if faults:
            raise CommandError(f"repeat this when these answer: {'; '.join(faults)}")

    def _take(self, login: Login, paths: list[str]) -> None:
        """Renumber our files, so that the other installation's can stay, and then claim the directories."""
        renumber.attempts(login, login.created_at, transaction.atomic)
        for root in {storage.root_of(login) for storage in login.storages()}.intersection(paths):
            renumber.inputs(login, root, transaction.atomic)
        claims.take_over(login)
        for path in paths:
            message_log.post(
                message_log.Level.INFO, "operator", f"took {path} over from another installation", login=login
            )
            self.stdout.write(f"{path} now belongs to this installation.")
