"""The limit on guesses at a password. It is kept in the database, which all web processes share.

No limit closes an address to everyone, since a whole lab may sign in from one host.
Bad tokens and sign-in links are not limited: they have 256 and 192 random bits, so they cannot be guessed, and a limit
would only let one stale script shut out its whole host.
"""

import math
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from sites.db.bulk import delete_rows
from sites.db.fields import digest
from swifsite.accounts.models import Guess
from swifsite.accounts.proxy import client_network

T = TypeVar("T")

# docs/accounts.md states these.
WINDOW = timedelta(minutes=15)
PER_NAME_AND_ADDRESS = 10
PER_NAME = 100
# An address with this many wrong guesses is trying many names, and gets fewer tries at each.
SUSPECT_AFTER = 100
PER_NAME_AND_SUSPECT_ADDRESS = 2


class TooMany(Exception):
    def __init__(self, seconds: int) -> None:
        super().__init__(f"too many wrong passwords for this user name; try again in {math.ceil(seconds / 60)} min")
        self.headers = {"Retry-After": str(seconds)}


def limited(request: HttpRequest, name: str, check: Callable[[], T]) -> T:
    """Call `check`, which returns something true for the right password. Raise TooMany if over the limit."""
    guess = Guess(name_digest=digest(name), address=client_network(request))
    _refuse_if_spent(guess)
    # A guess counts as wrong until it is checked, so that concurrent guesses count each other.
    guess.save()
    try:
        _refuse_if_spent(guess)
    except TooMany:
        guess.delete()
        raise
    delete_rows(Guess.objects.filter(made_at__lte=timezone.now() - WINDOW))
    if result := check():
        delete_rows(Guess.objects.filter(name_digest=guess.name_digest, address=guess.address))
    return result


def _refuse_if_spent(guess: Guess) -> None:
    others = Guess.objects.exclude(id=guess.id or 0)
    at_name, from_address = others.filter(name_digest=guess.name_digest), others.filter(address=guess.address)
    both = at_name & from_address
    seconds = max(
        _seconds_until_fewer(both, PER_NAME_AND_ADDRESS),
        _seconds_until_fewer(at_name, PER_NAME),
        min(
            _seconds_until_fewer(both, PER_NAME_AND_SUSPECT_ADDRESS), _seconds_until_fewer(from_address, SUSPECT_AFTER)
        ),
    )
    if seconds > 0:
        raise TooMany(seconds)


def _seconds_until_fewer(guesses: QuerySet[Guess], than: int) -> int:
    found = guesses.order_by("-made_at").values_list("made_at", flat=True)[than - 1 : than]
    return math.ceil((found[0] + WINDOW - timezone.now()).total_seconds()) if found else 0
