"""How this package tells the engine that attempts may be able to go on."""

from django.dispatch import Signal

# With `attempt_ids`: a transfer of each is done, has failed or is cancelled. It is sent inside that transaction.
settled = Signal()

# With `files`, lists of movers.Displaced by transfer, and the `login_id` that moved them. Likewise.
displaced = Signal()
