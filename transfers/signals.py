"""The signals by which this package tells the engine of its results. Each is sent inside the transaction."""

from django.dispatch import Signal

# A transfer of each of the `attempt_ids` is done, has failed or is cancelled.
settled = Signal()

# The login `login_id` has moved files aside. `files` maps transfers to lists of movers.Displaced.
displaced = Signal()
