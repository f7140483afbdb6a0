"""How samples roll up: a finding goes into its minute, ten minutes, hour and day at once. Short steps expire."""

from datetime import datetime

from django.db.models import Q

MINUTE, HOUR, DAY = 60, 3600, 86400
# The seconds for which the rows of each step are kept. Those of days stay.
KEPT_FOR = {MINUTE: 7 * HOUR, 10 * MINUTE: 2 * DAY, HOUR: 32 * DAY}
STEPS = [*KEPT_FOR, DAY]


def kept_since(step: int, now: datetime) -> float:
    return now.timestamp() - KEPT_FOR[step] if step in KEPT_FOR else 0


def expired(now: datetime) -> Q:
    """For a table of samples, whose rows have a `step` and a `start`."""
    return Q(*(Q(step=step, start__lt=kept_since(step, now) - step) for step in KEPT_FOR), _connector=Q.OR)
