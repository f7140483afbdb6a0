"""Write the e-mails and webhook messages for each occasion. They are stored here, and the notify loop sends them."""

import shlex
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from django.conf import settings
from django.utils import timezone

from sites.db.fields import digest
from sites.loops.leases import wake
from sites.models import Login, Loop, SiteHold
from sites.users import User
from transfers.models import GlobusAccount
from workflows.models import Notice, Occasion, Progress, Webhook, Workflow
from workflows.reports import problems
from workflows.reports.diagnosis import diagnose
from workflows.state import summaries

# The limit for each workflow, occasion and recipient, so that a thousand causes are not a thousand messages.
MOST_PER_DAY = 25
# The occasion of a message about a user's own credentials, to which nobody has to subscribe.
CREDENTIALS = "login"
# A subject, and the lines of a message.
Message = tuple[str, list[str]]


def post(workflow: Workflow, occasion: Occasion, which: object, at: datetime, write: Callable[[], Message]) -> bool:
    """Store a notice for each recipient who has not had it. `which` identifies it among the notices of its occasion.

    Return whether any recipient is still below the daily limit.
    """
    subscriptions = workflow.subscriptions.filter(occasion=occasion)
    webhooks = [each for each in Webhook.objects.filter(created_at__lte=at) if occasion in each.occasions]
    recipients: list[dict[str, object]] = [{"email": each.email} for each in subscriptions]
    recipients += [{"webhook_id": each.id} for each in webhooks]
    today = workflow.notices.filter(occasion=occasion, created_at__gt=timezone.now() - timedelta(days=1))
    recipients = [recipient for recipient in recipients if today.filter(**recipient).count() < MOST_PER_DAY]
    keys = {digest(occasion, which, *recipient.values()): recipient for recipient in recipients}
    if new := keys.keys() - set(workflow.notices.filter(key__in=keys).values_list("key", flat=True)):
        subject, lines = write()
        link = ["", settings.SWIF_PUBLIC_URL + workflow.get_absolute_url()] if settings.SWIF_PUBLIC_URL else []
        text = "\n".join([*lines, *link, ""])
        common = {"workflow": workflow, "occasion": occasion, "subject": subject, "text": text}
        Notice.objects.bulk_create([Notice(key=key, **keys[key], **common) for key in new], ignore_conflicts=True)
        wake(Loop.NOTIFY)
    return bool(recipients)


def of_finish(workflow: Workflow) -> None:
    summary = workflow.summary

    def write() -> Message:
        return f"{workflow} is done", [f"Every job of {_title(workflow)} is done or abandoned.", "", _counts(workflow)]

    post(workflow, Occasion.DONE, (summary.jobs, summary.attempts), summary.updated_at, write)


def of_stall(workflow: Workflow) -> None:
    def write() -> Message:
        reasons = [f"  {each.jobs}: {each.reason}" for each in diagnose(workflow)[:20]]
        return f"{workflow} is stalled", [
            *(f"Nothing more can happen in {_title(workflow)} without a person.", "", _counts(workflow), ""),
            *("Jobs that wait, and why:", *reasons, ""),
            f"For the causes and their fixes: swif2 problems {shlex.quote(workflow.name)}",
        ]

    # A stall counts as new only if there has been a new attempt.
    post(workflow, Occasion.STALLED, workflow.summary.attempts, workflow.summary.updated_at, write)


def of_causes(workflow: Workflow, causes: Sequence[str]) -> None:
    """Announce the causes of problems that no rule has handled."""

    def write() -> Message:
        [group] = problems.groups(workflow, cause)
        example = group.example
        return f"{workflow} has a problem with a new cause: {example.problem}, {example.telling_line[:60]}", [
            *(f"In {_title(workflow)}, {group.count} so far, with the cause {cause}:", ""),
            *(f"  {example.problem}: {example.details}", f"  {example.telling_line}", ""),
            f"For example job {example.job_id}, {example.job}.",
            *(f"{group.advice}:", f"  {group.command}"),
        ]

    for cause in causes:
        if not post(workflow, Occasion.PROBLEM, cause, timezone.now(), write):
            return


def of_hold(workflow: Workflow, login: Login, since: datetime, reason: str) -> None:
    def write() -> Message:
        outlook = "Swif keeps trying, and goes on when the site does."
        if login.awaits_connection:
            outlook = f"The work goes on when {login.user} has connected."
        return f"{workflow} is held at {login.site}", [
            *(f"Work of {login} is held, and some of it belongs to {_title(workflow)}:", "", f"  {reason}", ""),
            f"No job fails because of this. {outlook}",
        ]

    post(workflow, Occasion.HELD, (login.id, since), timezone.now(), write)


def of_site_hold(workflow: Workflow, hold: SiteHold) -> None:
    lines = [
        *(f"An operator's hold keeps back jobs of {_title(workflow)}:", "", f"  {hold}", ""),
        "No job fails because of this. Those that are at the site run on, and the rest are submitted when it ends.",
    ]
    subject = f"{workflow} is held at {hold.site}"
    post(workflow, Occasion.HELD, ("site", hold.id), timezone.now(), lambda: (subject, lines))


def of_setting_aside(workflow: Workflow, loop: str, error: str) -> None:
    """Announce that a loop has set the workflow aside. The owner is mailed even without a subscription."""
    subject = f"{workflow} is set aside"
    lines = [
        *(f"The server's {loop} loop has failed on {_title(workflow)}:", "", f"  {error}", ""),
        "This is a fault of the server's, and its operators have been told. No job fails because of it.",
        "The loop passes over that work, and tries it again at least every 5 minutes. To try at once:",
        *("", f"  swif2 run {shlex.quote(workflow.name)}"),
    ]
    which = ("set aside", workflow.id, loop, timezone.now().date())
    post(workflow, Occasion.HELD, which, timezone.now(), lambda: (subject, lines))
    if not workflow.subscriptions.filter(occasion=Occasion.HELD, email=_address(workflow.owner)).exists():
        _mail_user(workflow.owner, which, subject, lines)
        wake(Loop.NOTIFY)


def of_expiry(login: Login) -> str:
    """Mail the user that the login's certificate expires, and return the subject."""
    assert login.expires_at is not None
    verb = "expires" if login.expires_at > timezone.now() else "expired"
    subject = f"the ssh certificate of {login} {verb} at {login.expires_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    if login.key_file:
        remedy = f"Put a new one in {login.key_file}-cert.pub on the server, where Swif will find it."
    else:
        remedy = "Get a new one from the site, and give it to your login in Swif."
    outcome = "Without it the login is held. No job fails, and the work goes on once there is a new certificate."
    _mail_user(login.user, (login.id, login.expires_at), subject, [f"T{subject[1:]}.", "", remedy, outcome])
    return subject


def of_lost_connection(login: Login) -> None:
    lines = [
        *(f"The ssh connection of {login} has ended, and only you can make another:", ""),
        *(f"  swif2 connect {login.flags}", ""),
        "The Connect button of your login does the same. Until then the login is held. No job fails: those at the site",
        "run on, and the rest of your work there waits.",
    ]
    _mail_user(login.user, ("connection", login.id, login.kept_since), f"connect to {login.site} again", lines)


def of_globus_trouble(account: GlobusAccount) -> None:
    lines = [
        *(f"Globus needs {account.user} to sign in again:", "", f"  {account.trouble}", ""),
        "Your Globus transfers wait until then, and no job fails. To sign in: swif2 globus-login",
    ]
    _mail_user(account.user, ("globus", account.linked_at), "Globus needs a new sign-in", lines)


def of_restore(login: Login, which: object, findings: Sequence[str]) -> None:
    lines = [
        f"Swif's database was restored from a backup. It has caught up with what {login} had done since:",
        *("", *(f"  {each}" for each in findings), ""),
        "What you changed after the backup is lost, such as new workflows, jobs and streams, pauses and edits.",
        "A job whose end is not known has the problem SWIF_SYSTEM_ERROR, and runs again only if you retry it.",
    ]
    _mail_user(login.user, ("restore", login.id, which), "the database was restored from a backup", lines)
    wake(Loop.NOTIFY)


def _mail_user(user: User, which: object, subject: str, lines: list[str]) -> None:
    """Mail the user, once for each `which`."""
    key = digest(CREDENTIALS, user.id, which)
    if Notice.objects.filter(workflow=None, key=key).exists():
        return
    text = "\n".join([*lines, *(["", settings.SWIF_PUBLIC_URL] if settings.SWIF_PUBLIC_URL else []), ""])
    Notice.objects.create(occasion=CREDENTIALS, key=key, email=_address(user), subject=subject, text=text)


def _address(user: User) -> str:
    name = user.get_username()
    return user.email or (name if "@" in name else f"{name}@{settings.SWIF_MAIL_DOMAIN}")


def _title(workflow: Workflow) -> str:
    return f"{workflow.owner}'s workflow {workflow}"


def _counts(workflow: Workflow) -> str:
    counts = summaries.count(workflow.id)
    shown = {"Jobs": counts.total(), "succeeded": counts.progress[Progress.DONE]}
    shown |= {"of which skipped": counts.skipped} if counts.skipped else {}
    shown |= {"abandoned": counts.progress[Progress.ABANDONED], "problems": counts.progress[Progress.PROBLEM]}
    return ", ".join(f"{word}: {jobs}" for word, jobs in shown.items())
