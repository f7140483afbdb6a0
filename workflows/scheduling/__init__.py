"""Decides which jobs start, where and in what order, and completes their attempts. Begin at new_attempts.py."""

from workflows.scheduling.completion import complete
from workflows.scheduling.limits import has_unsettled_transfers, headroom, unblocked, with_login
from workflows.scheduling.new_attempts import prepare_again

__all__ = ["complete", "has_unsettled_transfers", "headroom", "prepare_again", "unblocked", "with_login"]
