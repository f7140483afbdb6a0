"""The two ends of an attempt: which jobs start, where and in what order, and completing them.

limits.py      what a workflow's own limits allow
capacity.py    what the sites' limits allow
allowance.py   how much of that one workflow may take, and its demands for more
choosing.py    the order of least data moved
bookmarks.py   passing over the many jobs that wait for a full site
placing.py     which of its sites a job goes to
starting.py    making the attempts
leaving.py     taking them from a site that is held
completing.py  finishing them
"""

from workflows.scheduling.completing import complete
from workflows.scheduling.limits import has_unsettled_transfers, room, unblocked, with_login
from workflows.scheduling.starting import prepare_again

__all__ = ["complete", "has_unsettled_transfers", "prepare_again", "room", "unblocked", "with_login"]
