from argparse import ArgumentParser

from django.core.management import BaseCommand, CommandError

from swifsite.accounts.models import Token, User


class Command(BaseCommand):
    help = "Print a new token for a user, to be used as SWIF_TOKEN. It cannot be shown again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("user", help="the account")

    def handle(self, *, user: str, **options: object) -> None:
        if (account := User.objects.filter(username=user).first()) is None:
            raise CommandError(f"unknown user {user}")
        self.stdout.write(Token.issue(account, "swifsite token"))
