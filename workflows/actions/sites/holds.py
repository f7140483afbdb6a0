"""Hold a site, now or for a window, and release it."""

from datetime import MAXYEAR, datetime

from django.db import transaction
from django.utils import timezone

from sites.limits import holds
from sites.loops import message_log
from sites.loops.leases import wake
from sites.models import Loop, Site, SiteHold
from sites.pools.models import Renter
from sites.users import User
from workflows.errors import Invalid
from workflows.permissions import Right, require
from workflows.state import wakeups


def place(
    user: User, site: Site, reason: str, starts_at: datetime | None = None, ends_at: datetime | None = None
) -> SiteHold:
    """Hold the site. By default the hold begins now, and lasts until it is released."""
    require(user, Right.OPERATE)
    if any(moment and moment.year == MAXYEAR for moment in (starts_at, ends_at)):
        raise Invalid("that is too far ahead; a hold without an end lasts until it is released")
    now = timezone.now()
    starts_at = max(starts_at or now, now)
    if ends_at and ends_at <= starts_at:
        raise Invalid("the hold must end in the future, and after it starts")
    with transaction.atomic():
        hold = SiteHold.objects.create(
            site=site, reason=" ".join(reason.split()), starts_at=starts_at, ends_at=ends_at, placed_by=user.username
        )
        message_log.post(message_log.Level.WARNING, "operator", str(hold), site=site)
        # Attempts that have not been submitted there may now go to another site.
        wakeups.site_changed(site)
        wake(Loop.NOTIFY)
    return hold


def release(user: User, hold: SiteHold) -> None:
    """End the hold now, or call it off if it has not begun."""
    require(user, Right.OPERATE)
    with transaction.atomic():
        if holds.not_over().filter(id=hold.id).update(ends_at=timezone.now()):
            text = f"{user.username} released {hold.site} from the hold for: {hold.reason}"
            message_log.post(message_log.Level.INFO, "operator", text, site=hold.site)
            wakeups.site_changed(hold.site)
            for login_id in Renter.objects.exclude(reason="").values_list("login_id", flat=True):
                wake(Loop.POOL, login_id)
