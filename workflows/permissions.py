"""Who may do what to a workflow. The pages and the API both ask here."""

from enum import Enum
from typing import Any

from django.core.exceptions import PermissionDenied

from workflows.models import Workflow


class Right(Enum):
    SEE_COUNTS = "see"
    # Commands, files and logs.
    SEE_DETAILS = "see the jobs of"
    ACT = "act on"
    # Whatever runs, runs as the owner, so nobody else may say what that is.
    CHANGE_WHAT_RUNS = "change what runs in"


def may(user: Any, right: Right, workflow: Workflow) -> bool:
    if not user.is_active:
        return False
    if right is Right.SEE_COUNTS or user.id == workflow.owner_id:
        return True
    return user.is_superuser and right is not Right.CHANGE_WHAT_RUNS


def require(user: Any, right: Right, workflow: Workflow) -> None:
    if not may(user, right, workflow):
        raise PermissionDenied(f"{user} may not {right.value} {workflow.owner}'s workflow {workflow}")
