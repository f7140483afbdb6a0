from argparse import ArgumentParser

from django.core.management import BaseCommand, CommandError

from sites.models import Site
from swifsite.control.supervisor import Workers, supervise
from swifsite.install import setup


class Command(BaseCommand):
    help = "Run the workers alone, until Ctrl-C or SIGTERM."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--sites", default="", metavar="S,...", help="serve only these sites")

    def handle(self, *, sites: str, **options: object) -> None:
        setup.refuse_if_moved()
        setup.require_migrated()
        names = [name.strip() for name in sites.split(",") if name.strip()]
        for name in names:
            if (site := Site.objects.filter(name=name).first()) is None:
                raise CommandError(f"unknown site {name}")
            if not site.reachable_from_here:
                raise CommandError(f"site {name} is pinned to the host {site.pinned_to}")
        print(f"Swif is working for {', '.join(names) or 'every site'}. Ctrl-C stops it.", flush=True)
        supervise([Workers(names)])
