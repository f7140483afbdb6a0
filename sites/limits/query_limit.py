"""A site's poll_interval as a limit on each login's queries: a token bucket, which all of its loops share."""

from django.db import transaction
from django.utils import timezone

from sites.batch import load_batch_system
from sites.models import Login, QueryBudget

BURST = 5


class QueryLimit:
    def __init__(self, login: Login) -> None:
        system = load_batch_system(login.site.batch)
        self.login, self.applies = login, system.rate_limited
        self.interval = login.site.poll_interval or system.default_poll_interval
        self._budget = QueryBudget.objects.filter(login=login).first() if self.applies else None

    @property
    def left(self) -> float:
        if self._budget is None:
            return BURST
        earned = max((timezone.now() - self._budget.at).total_seconds(), 0) / self.interval
        return min(self._budget.left + earned, BURST)

    def seconds_until(self, queries: float) -> float:
        """Return the time until that many queries are left."""
        return max(queries - self.left, 0) * self.interval

    def take(self) -> bool:
        """Return whether a query may be made now, and if so count it, whatever its outcome."""
        if not self.applies:
            return True
        with transaction.atomic():
            full = {"left": BURST, "at": timezone.now()}
            self._budget, _ = QueryBudget.objects.select_for_update().get_or_create(login=self.login, defaults=full)
            if (left := self.left) < 1:
                return False
            self._budget.left, self._budget.at = left - 1, timezone.now()
            self._budget.save()
        return True
