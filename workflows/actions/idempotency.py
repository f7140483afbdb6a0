"""Requests that a client may repeat, because it never saw the reply."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from django.db import transaction

from workflows.errors import Invalid
from workflows.formats.values import Json
from workflows.models import IdempotencyRecord

T = TypeVar("T")

KEPT_FOR = timedelta(days=1)


@dataclass(frozen=True)
class Once:
    """Runs a request's work once for each Idempotency-Key. Without a key, nothing is remembered."""

    user_id: int = 0
    key: str = ""
    request_digest: str = ""

    def earlier(self) -> Json:
        """Return what an earlier try at this request recorded, or None."""
        record = IdempotencyRecord.objects.filter(user_id=self.user_id, key=self.key).first() if self.key else None
        return self._checked(record).result if record else None

    def step(self, work: Callable[[Json], Json]) -> Json:
        """Call `work` with what has been recorded so far, and record what it returns in the same transaction.

        A repeat that arrives while the first try is still running waits here for the record's lock.
        """
        with transaction.atomic():
            if not self.key:
                return work(None)
            record, _ = IdempotencyRecord.objects.select_for_update().get_or_create(
                user_id=self.user_id, key=self.key, defaults={"request_digest": self.request_digest}
            )
            result = work(self._checked(record).result)
            IdempotencyRecord.objects.filter(id=record.id).update(result=result)
            return result

    def do(self, work: Callable[[], T]) -> T:
        """Do all of the work, or return what it returned the first time."""
        return self.step(lambda earlier: work() if earlier is None else earlier)

    def _checked(self, record: IdempotencyRecord) -> IdempotencyRecord:
        if record.request_digest != self.request_digest:
            raise Invalid("this Idempotency-Key was used for another request")
        return record


# The default, for work that is done each time it is asked for.
ANY_TIME = Once()
