"""Who may do what. The pages, the API and the admin all ask `may`."""

from enum import Enum
from typing import Any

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
    # To a workflow.
    SEE_COUNTS = "see"
    # Commands, tags, files and logs.
    SEE_DETAILS = "see the commands, files and logs of"
    ACT = "act on"
    DELETE = "delete"
    SHARE = "share"
    # Whatever runs, runs as the owner, so nobody else may say what that is.
    CHANGE_WHAT_RUNS = "change what runs in"
    # A file is opened as the owner, and may be a link to any other of theirs, so this is for nobody else.
    DOWNLOAD = "download the outputs of"
    # They were the owner's own files, and this cannot be undone.
    FREE = "remove the kept files of"
    # To an account.
    CREATE = "create workflows for"
    SEE_FILES = "see the transfers and staged files of"
    SEE_LOGINS = "see the logins and storage of"
    # Not for its delegates: it decides as whom, and where, all the account's work runs.
    MANAGE_LOGINS = "change the logins and storage of"
    LINK_GLOBUS = "sign in to Globus for"
    # A site gives its passwords and codes to one person, so this is for nobody else, not even an admin.
    CONNECT = "answer a site's prompts for"
    # The crawler opens a registered file as the account, so this is not for operators.
    REGISTER = "register datasets for"
    CHANGE_CATALOG = "change the datasets of"
    # To the whole installation.
    READ_CATALOG = "read the data catalog"
    OPERATE = "do what is for operators"
    CONFIGURE = "do what is for admins"
    ADD_SITES = "add sites"


_OF_OWNERS = set(Right) - {Right.READ_CATALOG, Right.OPERATE, Right.CONFIGURE, Right.ADD_SITES}
_NOT_OF_DELEGATES = {Right.MANAGE_LOGINS, Right.LINK_GLOBUS, Right.CONNECT}
_TO_LOOK = {Right.SEE_COUNTS, Right.SEE_DETAILS, Right.SEE_FILES, Right.SEE_LOGINS}
_OF_GROUPS = {Right.SEE_DETAILS, Right.ACT}
_OF_OPERATORS = _TO_LOOK | {Right.ACT, Right.DELETE, Right.OPERATE, Right.READ_CATALOG, Right.CHANGE_CATALOG}
_OF_TIERS: dict[str, set[Right]] = {
    Tier.VIEWER: {Right.SEE_COUNTS},
    Tier.USER: {Right.SEE_COUNTS, Right.READ_CATALOG},
    Tier.OPERATOR: _OF_OPERATORS,
    Tier.ADMIN: _OF_OPERATORS | {Right.CONFIGURE, Right.ADD_SITES, Right.MANAGE_LOGINS},
}


def may(user: User, right: Right, subject: Any = None) -> bool:
    """`subject` is a workflow, an account, or nothing, as the right has it."""
    if not user.is_active or (user.tier == Tier.VIEWER and right not in _TO_LOOK):
        return False
    if right in _OF_TIERS[user.tier]:
        return True
    if subject is None or right not in _OF_OWNERS:
        return False
    if not isinstance(subject, Workflow):
        return subject.id in ([user.id] if right in _NOT_OF_DELEGATES else user.account_ids)
    return subject.owner_id in user.account_ids or (right in _OF_GROUPS and subject.group_id in user.group_ids)


def require(user: User, right: Right, subject: Any = None) -> None:
    if not may(user, right, subject):
        what = f"{subject.owner}'s workflow {subject}" if isinstance(subject, Workflow) else subject or ""
        who = f"{user} is a viewer, and" if user.is_active and user.tier == Tier.VIEWER else user
        raise PermissionDenied(f"{who} may not {right.value} {what}".rstrip())


def theirs(user: User) -> Q:
    """The workflows that are the user's own, an account's that they act as, or shared with them."""
    return Q(owner_id__in=user.account_ids) | Q(group_id__in=user.group_ids)
