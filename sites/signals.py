"""Signals that tell the packages above that waiting work may be able to go on, or should go elsewhere."""

from django.dispatch import Signal

# Sent with `login` when one of its loops or queues is blocked or unblocked.
login_changed = Signal()
# Sent with `user_ids` when those users' logins or storage change.
places_changed = Signal()
# Sent with `site` when its settings, storage, logins or holds change.
site_changed = Signal()
