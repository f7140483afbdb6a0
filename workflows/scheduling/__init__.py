"""The two ends of an attempt: which jobs start, where and in what order, and completing them.

limits.py      what a workflow's own limits allow
limits.py    what the sites' limits allow
allowance.py   how much of that one workflow may take, and its demands for more
start_order.py    the order of least data moved
start_order.py   passing over the many jobs that wait for a full site
placement.py     which of its sites a job goes to
new_attempts.py    making the attempts
failover.py     taking them from a site that is held
completion.py  finishing them
"""

from workflows.scheduling.completion import complete
from workflows.scheduling.limits import has_unsettled_transfers, headroom, unblocked, with_login
from workflows.scheduling.new_attempts import prepare_again

__all__ = ["complete", "has_unsettled_transfers", "headroom", "prepare_again", "unblocked", "with_login"]
