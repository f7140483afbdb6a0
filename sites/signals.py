"""How this package tells the ones above it that waiting work may be able to go on, or should go elsewhere."""

from django.dispatch import Signal

# With `login`: one of its loops, or one of its queues, has begun or ceased to be held.
login_changed = Signal()
# With `user_ids`: those users have other logins or storage than before.
places_changed = Signal()
# With `site`: it has other settings, storage, logins or holds than before.
site_changed = Signal()
