"""How logins stand, and which of them need their user."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.db.models import Count, Exists, OuterRef, Q
from django.utils import timezone

from sites.models import Lease
from workflows.models import Attempt
from workflows.models.choices import LIVE_ATTEMPT
from workflows.web.standing import Standing

EXPIRY_IS_NEAR = timedelta(hours=12)


def in_trouble() -> Q:
    held = Lease.objects.filter(login=OuterRef("id")).exclude(hold_reason="")
    return Q(Exists(held)) | Q(expires_at__lt=timezone.now() + EXPIRY_IS_NEAR)


def examine(logins: Sequence[Any]) -> None:
    """Give each its `holds`, as the leases that share each reason, its `live` attempts and its `standing`."""
    ids, now = [login.id for login in logins], timezone.now()
    holds: dict[int | None, dict[str, list[Lease]]] = defaultdict(dict)
    for lease in Lease.objects.filter(login_id__in=ids).exclude(hold_reason="").order_by("held_until", "id"):
        holds[lease.login_id].setdefault(lease.hold_reason, []).append(lease)
    attempts = Attempt.objects.filter(state__in=LIVE_ATTEMPT, login_id__in=ids)
    live = dict(attempts.values_list("login_id").annotate(Count("id")))
    for login in logins:
        login.holds, login.live = list(holds[login.id].values()), live.get(login.id, 0)
        login.expired = bool(login.expires_at and login.expires_at <= now)
        login.expiring = bool(login.expires_at and login.expires_at < now + EXPIRY_IS_NEAR)
        login.standing = _standing(login)


def _standing(login: Any) -> Standing:
    if login.expired:
        return Standing("problem", "expired")
    if login.holds:
        return Standing("held", "held")
    if login.expiring:
        return Standing("warning", "expires soon")
    return Standing("done", "no faults") if login.polled_at else Standing("waiting", "not yet used")
