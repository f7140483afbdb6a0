from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any, TypeVar

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError
from django.db import models, transaction

from swifsite.accounts.models import Certificate, User
from swifsite.install import setup
from workflows.permissions import Tier

Row = TypeVar("Row", bound=models.Model)


class Command(BaseCommand):
    help = "Create a user, or update one. What is not named stays as it is."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME", help="the account")
        parser.add_argument("--tier", choices=Tier.values, help="default: user")
        parser.add_argument("--email", help="where its notifications go")
        parser.add_argument(
            "--single-sign-on",
            action=BooleanOptionalAction,
            help="give the account to whoever has this name at the CAS server, or in a certificate's subject",
        )
        for flag, value, text in [
            ("--group", "GROUP", "join this group, which is made if need be"),
            ("--delegate", "USER", "let this user act as the account"),
            ("--certificate", "SUBJECT", "let a certificate with this subject sign in"),
        ]:
            parser.add_argument(flag, action="append", default=[], metavar=value, help=f"{text}; may be repeated")

    def handle(self, *, name: str, **options: Any) -> None:
        setup.install()
        with transaction.atomic():
            user = User.objects.filter(username=name).first() or User(username=name, password=make_password(None))
            is_new = user.id is None
            for field in ("tier", "email", "single_sign_on"):
                if options[field] is not None:
                    setattr(user, field, options[field])
            _store(user)
            for group in options["group"]:
                user.groups.add(Group.objects.filter(name=group).first() or _store(Group(name=group)))
            for delegate in options["delegate"]:
                if (other := User.objects.filter(username=delegate).exclude(id=user.id).first()) is None:
                    raise CommandError(f"there is no other user named {delegate}")
                user.delegates.add(other)
            for subject in options["certificate"]:
                if not user.certificates.filter(subject=subject).exists():
                    _store(Certificate(user=user, subject=subject))
        self.stdout.write(f"{'Created' if is_new else 'Updated'} user {user} ({user.tier})")


def _store(row: Row) -> Row:
    try:
        row.full_clean()
    except ValidationError as error:
        raise CommandError(f"{row._meta.verbose_name} {row}: {error.messages[0]}") from None
    row.save()
    return row
