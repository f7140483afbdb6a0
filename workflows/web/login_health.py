"""How logins stand, and which of them need their user."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import Count, Exists, F, OuterRef, Q
from django.utils import timezone

from sites.models import Lease
from workflows.models import Attempt
from workflows.models.choices import LIVE_ATTEMPT
from workflows.web.badges import Standing


def in_trouble() -> Q:
    held = Lease.objects.filter(login=OuterRef("id")).exclude(block_reason="")
    # The notify loop decides when a certificate is near its end.
    expiring = Q(warned_of=F("expires_at")) | Q(expires_at__lte=timezone.now())
    return Q(Exists(held)) | expiring | Q(interactive=True, kept_on="")


def examine(logins: Sequence[Any]) -> None:
    """Give each its `holds`, as the leases that share each reason, its `live` attempts and its `standing`."""
    ids, now = [login.id for login in logins], timezone.now()
    holds: dict[int | None, dict[str, list[Lease]]] = defaultdict(dict)
    for lease in Lease.objects.filter(login_id__in=ids).exclude(block_reason="").order_by("blocked_until", "id"):
        holds[lease.login_id].setdefault(lease.block_reason, []).append(lease)
    attempts = Attempt.objects.filter(state__in=LIVE_ATTEMPT, login_id__in=ids)
    live: Counter[int] = Counter()
    # Grouped by login alone, SQLite would read all the attempts that each ever had.
    for _, login_id, count in attempts.values_list("state", "login_id").annotate(Count("id")):
        live[login_id] += count
    for login in logins:
        login.holds, login.live = list(holds[login.id].values()), live[login.id]
        # The pages say that in words of their own, beside the button.
        login.holds = [leases for leases in login.holds if leases[0].block_reason != login.awaits_connection]
        login.expired = bool(login.expires_at and login.expires_at <= now)
        login.expiring = login.expired or bool(login.expires_at and login.warned_of == login.expires_at)
        login.standing = _standing(login)


def _standing(login: Any) -> Standing:
    if login.awaits_connection:
        return Standing("held", "not connected")
    if login.expired:
        return Standing("problem", "expired")
    if login.holds:
        return Standing("held", "held")
    if login.expiring:
        return Standing("warning", "expires soon")
    return Standing("done", "no faults") if login.polled_at else Standing("waiting", "no jobs yet")
