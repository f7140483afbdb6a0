"""Subscribe e-mail addresses to what happens to a workflow, and unsubscribe them."""

from collections.abc import Sequence

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email

from sites.models import Loop
from sites.users import User
from workflows.actions.rules import reconsider_problems
from workflows.errors import Invalid
from workflows.formats.values import show
from workflows.models import Occasion, Subscription, Workflow
from workflows.permissions import Right, require
from workflows.state.states import changing

MAX_ADDRESSES = 50


def subscribe(user: User, workflow: Workflow, occasions: Sequence[str], emails: Sequence[str] = ()) -> None:
    """Subscribe the addresses, or else the user's own. An occasion that has already come is announced at once."""
    require(user, Right.ACT, workflow)
    addresses = [_address(email) for email in emails or [user.email or user.username]]
    with changing(workflow.id, user.username) as change:
        known = set(workflow.subscriptions.values_list("occasion", "email"))
        new = [(occasion, email) for email in addresses for occasion in occasions if (occasion, email) not in known]
        if len({email for _, email in [*known, *new]}) > MAX_ADDRESSES:
            raise Invalid(f"a workflow can notify at most {MAX_ADDRESSES} addresses")
        for occasion, email in dict.fromkeys(new):
            Subscription.objects.create(workflow=workflow, occasion=occasion, email=email)
            change.record(f"{email} is told when {occasion}")
        change.summary.unannounced = True
        change.wake(Loop.NOTIFY)
    if any(occasion == Occasion.PROBLEM for occasion, _ in new):
        reconsider_problems(user, workflow)


def unsubscribe(user: User, workflow: Workflow, occasions: Sequence[str], emails: Sequence[str] = ()) -> None:
    """Unsubscribe the addresses from the occasions, or all addresses if none is given."""
    require(user, Right.ACT, workflow)
    ending = workflow.subscriptions.filter(occasion__in=occasions)
    with changing(workflow.id, user.username) as change:
        for subscription in ending.filter(email__in=[_address(email) for email in emails]) if emails else ending:
            change.record(f"{subscription.email} is no longer told when {subscription.occasion}")
            subscription.delete()


def _address(given: str) -> str:
    """Return the validated address. A bare user name gets the installation's mail domain."""
    address = given.strip() if "@" in given else f"{given.strip()}@{settings.SWIF_MAIL_DOMAIN}"
    try:
        validate_email(address)
    except ValidationError:
        raise Invalid(f"{show(given)} is not an e-mail address") from None
    if len(address) > 254:
        raise Invalid(f"{show(given)} is too long for an e-mail address")
    return address
