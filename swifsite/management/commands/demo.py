from argparse import ArgumentParser

from django.core.management import BaseCommand, CommandError

from swifsite.control import server
from swifsite.demo import tour


class Command(BaseCommand):
    help = "Start a server, run an example workflow on this machine, and serve until Ctrl-C."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--bind", metavar="HOST:PORT", help=f"default: {server.DEFAULT_BIND}, or any free port")

    def handle(self, *, bind: str | None, **options: object) -> None:
        try:
            listener = server.listen(bind or server.DEFAULT_BIND)
        except CommandError:
            if bind:
                raise
            listener = server.listen("127.0.0.1:0")
        server.serve(listener, alongside=tour.run)
