"""Who may do what. The pages, the API and the admin all ask `may`."""

from enum import Enum

from django.core.exceptions import PermissionDenied
from django.db.models import Q, TextChoices

from sites.users import User
from workflows.models import Workflow


class Tier(TextChoices):
    VIEWER = "viewer", "viewer: sees states and counts, and changes nothing"
    USER = "user", "user: has workflows of their own"
    OPERATOR = "operator", "operator: acts on anyone's workflows, and holds sites"
    ADMIN = "admin", "admin: an operator who also configures sites and users"


class Right(Enum):
    # Rights to a workflow.
    SEE_COUNTS = "see"
    # The details are commands, tags, files and logs.
    SEE_DETAILS = "see the commands, files and logs of"
    ACT = "act on"
    DELETE = "delete"
    SHARE = "share"
    # Jobs run as the owner, so nobody else may decide what they run.
    CHANGE_WHAT_RUNS = "change what runs in"
    # Files are opened as the owner and may link to any of the owner's files, so only the owner may download.
    DOWNLOAD = "download the outputs of"
    # Kept files were the owner's own, and their removal cannot be undone.
    FREE = "remove the kept files of"
    # Rights to an account.
    CREATE = "create workflows for"
    SEE_FILES = "see the transfers and staged files of"
    SEE_LOGINS = "see the logins and storage of"
    # Delegates lack this right, since logins decide where and as whom all the account's work runs.
    MANAGE_LOGINS = "change the logins and storage of"
    LINK_GLOBUS = "sign in to Globus for"
    # A site gives its passwords and codes to one person, so not even an admin may answer for someone else.
    CONNECT = "answer a site's prompts for"
    # The crawler opens a registered file as the account, so operators lack this right.
    REGISTER = "register datasets for"
    CHANGE_CATALOG = "change the datasets of"
    # Rights to the whole installation.
    READ_CATALOG = "read the data catalog"
    OPERATE = "do what is for operators"
    CONFIGURE = "do what is for admins"
    ADD_SITES = "add sites"


_OF_OWNERS = set(Right) - {Right.READ_CATALOG, Right.OPERATE, Right.CONFIGURE, Right.ADD_SITES}
_NOT_OF_DELEGATES = {Right.MANAGE_LOGINS, Right.LINK_GLOBUS, Right.CONNECT}
_READ_ONLY = {Right.SEE_COUNTS, Right.SEE_DETAILS, Right.SEE_FILES, Right.SEE_LOGINS}
_OF_GROUPS = {Right.SEE_DETAILS, Right.ACT}
_OF_OPERATORS = _READ_ONLY | {Right.ACT, Right.DELETE, Right.OPERATE, Right.READ_CATALOG, Right.CHANGE_CATALOG}
_OF_TIERS: dict[str, set[Right]] = {
    Tier.VIEWER: {Right.SEE_COUNTS},
    Tier.USER: {Right.SEE_COUNTS, Right.READ_CATALOG},
    Tier.OPERATOR: _OF_OPERATORS,
    Tier.ADMIN: _OF_OPERATORS | {Right.CONFIGURE, Right.ADD_SITES, Right.MANAGE_LOGINS},
}


def may(user: User, right: Right, subject: Workflow | User | None = None) -> bool:
    """Return whether the user has the right, to the workflow or account that is its `subject` if it has one."""
    if not user.is_active or (user.tier == Tier.VIEWER and right not in _READ_ONLY):
        return False
    if right in _OF_TIERS[user.tier]:
        return True
    if subject is None or right not in _OF_OWNERS:
        return False
    if not isinstance(subject, Workflow):
        return subject.id in ([user.id] if right in _NOT_OF_DELEGATES else user.account_ids)
    return subject.owner_id in user.account_ids or (right in _OF_GROUPS and subject.group_id in user.group_ids)


def require(user: User, right: Right, subject: Workflow | User | None = None) -> None:
    if not may(user, right, subject):
        what = f"{subject.owner}'s workflow {subject}" if isinstance(subject, Workflow) else subject or ""
        who = f"{user} is a viewer, and" if user.is_active and user.tier == Tier.VIEWER else user
        raise PermissionDenied(f"{who} may not {right.value} {what}".rstrip())


def theirs(user: User) -> Q:
    """Match the workflows that the user owns, acts as a delegate for, or is in the group of."""
    return Q(owner_id__in=user.account_ids) | Q(group_id__in=user.group_ids)
