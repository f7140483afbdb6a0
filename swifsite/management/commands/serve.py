from argparse import ArgumentParser

from django.core.management import BaseCommand

from swifsite.control import server


class Command(BaseCommand):
    help = "Bring the database up to date, then run the web server and the workers until Ctrl-C or SIGTERM."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--bind", default=server.DEFAULT_BIND, metavar="HOST:PORT", help="default: %(default)s")
        parser.add_argument("--no-workers", action="store_true", help="leave the loops to `swifsite work`")

    def handle(self, *, bind: str, no_workers: bool, **options: object) -> None:
        server.serve(server.listen(bind), workers=not no_workers)
