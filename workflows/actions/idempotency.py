"""Requests that a client may repeat, because it never saw the reply."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import transaction

from workflows.errors import Invalid
from workflows.models import IdempotencyRecord

KEPT_FOR = timedelta(days=1)


@dataclass(frozen=True)
class Once:
    """One request, known by the key that its client chose. Without a key nothing is remembered."""

    user_id: int = 0
    key: str = ""
    request_digest: str = ""

    def earlier(self) -> Any:
        """What an earlier try at this request recorded, if anything."""
        receipt = IdempotencyRecord.objects.filter(user_id=self.user_id, key=self.key).first() if self.key else None
        return self._checked(receipt).result if receipt else None

    def step(self, work: Callable[[Any], Any]) -> Any:
        """Call `work` with what has been recorded so far, and record what it returns in the same transaction.

        A repeat that arrives while the first try is still at work waits here for its turn.
        """
        with transaction.atomic():
            if not self.key:
                return work(None)
            receipt, _ = IdempotencyRecord.objects.select_for_update().get_or_create(
                user_id=self.user_id, key=self.key, defaults={"request_digest": self.request_digest}
            )
            result = work(self._checked(receipt).result)
            IdempotencyRecord.objects.filter(id=receipt.id).update(result=result)
            return result

    def do(self, work: Callable[[], Any]) -> Any:
        """Do all of the work, or return what it returned the first time."""
        return self.step(lambda earlier: work() if earlier is None else earlier)

    def _checked(self, receipt: IdempotencyRecord) -> IdempotencyRecord:
        if receipt.request_digest != self.request_digest:
            raise Invalid("this Idempotency-Key was used for another request")
        return receipt


# For work that is done each time it is asked for.
ANY_TIME = Once()
