"""The message log: what the server reports about itself and its sites. What happens to jobs is in their events."""

from contextlib import suppress
from datetime import timedelta

from django.db import Error as DatabaseError
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from sites.models import Login, Message, Site

Level = Message.Level

# A message that is repeated within this time is counted, and not stored again.
REPEATS_WITHIN = timedelta(minutes=10)
MAX_LENGTH = 2000


def post(level: Level, source: str, text: str, *, site: Site | None = None, login: Login | None = None) -> None:
    """Store a message. Database errors are ignored, since the message may be about the database."""
    now = timezone.now()
    about = {"site_id": login.site_id if login else site and site.id, "login": login}
    fields = {"level": level, "source": source, "text": text[:MAX_LENGTH], **about}
    with suppress(DatabaseError), transaction.atomic():
        recent = Message.objects.filter(at__gt=now - REPEATS_WITHIN, **fields)
        if not recent.update(at=now, times=F("times") + 1):
            Message.objects.create(at=now, **fields)
