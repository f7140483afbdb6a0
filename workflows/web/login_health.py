"""The health of logins: which are blocked, expired or not connected, and so need their user."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from django.db.models import Count, Exists, F, OuterRef, Q
from django.utils import timezone

from sites.models import Lease, Login
from workflows.models import Attempt
from workflows.models.choices import LIVE_ATTEMPT
from workflows.web.badges import Badge


def needs_attention() -> Q:
    blocked = Lease.objects.filter(login=OuterRef("id")).exclude(block_reason="")
    # The notify loop decides when a certificate is near its end.
    expiring = Q(warned_of=F("expires_at")) | Q(expires_at__lte=timezone.now())
    return Q(Exists(blocked)) | expiring | Q(interactive=True, kept_on="")


def examine(logins: Sequence[Login]) -> None:
    """Set each login's `blocks` (its blocked leases, grouped by reason), `live` attempts, expiry and `standing`."""
    ids, now = [login.id for login in logins], timezone.now()
    by_reason: dict[int | None, dict[str, list[Lease]]] = defaultdict(dict)
    for lease in Lease.objects.filter(login_id__in=ids).exclude(block_reason="").order_by("blocked_until", "id"):
        by_reason[lease.login_id].setdefault(lease.block_reason, []).append(lease)
    attempts = Attempt.objects.filter(state__in=LIVE_ATTEMPT, login_id__in=ids)
    live: Counter[int] = Counter()
    # Grouped by login alone, SQLite would read all the attempts that each login ever had.
    for _, login_id, count in attempts.values_list("state", "login_id").annotate(Count("id")):
        live[login_id] += count
    for login in logins:
        # The pages say in their own words, beside the button, that a login waits to be connected.
        blocks = [leases for reason, leases in by_reason[login.id].items() if reason != login.awaits_connection]
        expired = bool(login.expires_at and login.expires_at <= now)
        expiring = expired or bool(login.expires_at and login.warned_of == login.expires_at)
        standing = _standing(login, blocked=bool(blocks), expired=expired, expiring=expiring)
        vars(login).update(blocks=blocks, live=live[login.id], expired=expired, expiring=expiring, standing=standing)


def _standing(login: Login, *, blocked: bool, expired: bool, expiring: bool) -> Badge:
    if login.awaits_connection:
        return Badge("held", "not connected")
    if expired:
        return Badge("problem", "expired")
    if blocked:
        return Badge("held", "held")
    if expiring:
        return Badge("warning", "expires soon")
    return Badge("done", "no faults") if login.polled_at else Badge("waiting", "no jobs yet")
