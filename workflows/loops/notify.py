"""The notify loop: announce finished, stalled and blocked workflows and expiring credentials, and send notices."""

import hashlib
import hmac
import json
import logging
from datetime import timedelta
from urllib import request

from django.core.mail import EmailMessage
from django.db.models import Exists, Min, OuterRef, Q, QuerySet
from django.utils import timezone

from sites.db.chunks import chunks
from sites.limits import holds
from sites.logins import expiry
from sites.loops import message_log
from sites.loops.leases import PassContext, patience, soonest, until
from sites.models import Login, SubmitLimit
from sites.shells.waiting import waiting
from transfers.models import GlobusAccount
from workflows import plugins
from workflows.loops import writing
from workflows.models import Attempt, JobCount, Notice, Occasion, Subscription, Webhook, Workflow
from workflows.models.choices import LIVE_ATTEMPT, UNFINISHED, AttemptState, Progress
from workflows.reports import notices
from workflows.reports.pending_reasons import PendingReasons
from workflows.reports.status import Outlook, judge

log = logging.getLogger(__name__)

LOOK_EVERY_SECONDS = 2.0
LONGEST_BETWEEN_LOOKS_SECONDS = 60.0
# A shorter block is not worth a message.
BLOCKED_FOR = timedelta(seconds=10)
# A submit limit is reached again and again.
QUIET_AFTER_BLOCK = timedelta(hours=1)
SENDS_PER_PASS = 20
WEBHOOK_SECONDS = 10
LONGEST_PAUSE = timedelta(hours=1)
GIVE_UP_AFTER = timedelta(days=2)
HELD_NOTICES = Q(workflow=OuterRef("id"), occasion=Occasion.HELD)


def run(ctx: PassContext) -> float | None:
    _warn_of_credentials(ctx)
    return soonest(_announce_rest(ctx), _announce_blocks(ctx), _announce_site_holds(ctx), _send_due(ctx))


def _watched(*occasions: Occasion) -> QuerySet[Workflow]:
    """Return the workflows that have a subscriber or a webhook for one of these occasions."""
    watched = Q(Exists(Subscription.objects.filter(workflow=OuterRef("id"), occasion__in=occasions)))
    if since := [each.created_at for each in Webhook.objects.all() if set(each.occasions) & set(occasions)]:
        watched |= Q(summary__updated_at__gte=min(since))
    return Workflow.objects.listed().filter(watched).select_related("summary", "owner")


def _announce_rest(ctx: PassContext) -> float | None:
    """Announce finished and stalled workflows. An unwatched one stays unannounced, so it wakes this loop no more."""
    changed = _watched(Occasion.DONE, Occasion.STALLED).filter(summary__unannounced=True)
    delays = []
    for workflow in changed.exclude(id__in=ctx.set_aside.ids("workflow")):
        with ctx.isolating("workflow", workflow.id):
            delays.append(_check_rest(ctx, workflow))
    return soonest(*delays)


def _check_rest(ctx: PassContext, workflow: Workflow) -> float | None:
    """Check a workflow repeatedly while it keeps changing. After that, its next change wakes this loop."""
    waits = PendingReasons(workflow)
    if _resting(waits) is None:
        # These waits can end with no change that wakes this loop.
        if (
            waits.outstanding
            or (workflow.summary.needs_analysis and not workflow.demands.exists())
            or (waits.counts.progress[Progress.PREPARING] and waits.lacks_room)
        ):
            return patience(workflow.summary.updated_at, LOOK_EVERY_SECONDS, LONGEST_BETWEEN_LOOKS_SECONDS)
        if (timezone.now() - workflow.summary.updated_at).total_seconds() < LOOK_EVERY_SECONDS:
            return LOOK_EVERY_SECONDS
    with writing(ctx, workflow.id) as change:
        change.workflow.summary = change.summary
        rest = _resting(PendingReasons(change.workflow))
        change.summary.unannounced = rest is None and change.summary.updated_at != workflow.summary.updated_at
        if rest is Outlook.FINISHED and change.summary.jobs:
            notices.of_finish(change.workflow)
        # A suspended workflow stands still because its user said so.
        elif rest is Outlook.STUCK and not change.workflow.suspended:
            notices.of_stall(change.workflow)
    return LOOK_EVERY_SECONDS if change.summary.unannounced else None


def _resting(waits: PendingReasons) -> Outlook | None:
    if not (waits.counts.total(UNFINISHED) or waits.outstanding):
        return Outlook.STUCK if plugins.of(waits.workflow).lacks_outputs(waits.workflow) else Outlook.FINISHED
    return Outlook.STUCK if judge(waits) is Outlook.STUCK else None


def _announce_blocks(ctx: PassContext) -> float | None:
    """Announce blocked logins and queues. An outage may block thousands, so each query covers them all."""
    cutoff = (now := timezone.now()) - BLOCKED_FOR
    logins, limits = Login.objects.filter(blocked_since__isnull=False), SubmitLimit.objects.all()
    if not (logins.exists() or limits.exists()):
        return None
    sent = Notice.objects.filter(HELD_NOTICES, created_at__gt=now - QUIET_AFTER_BLOCK)
    unsent = _watched(Occasion.HELD).filter(~Exists(sent)).exclude(id__in=ctx.set_aside.ids("workflow"))
    blocked = Attempt.objects.filter(state__in=LIVE_ATTEMPT, login__in=logins.filter(blocked_since__lte=cutoff))
    limit = limits.filter(login=OuterRef("login"), queue=OuterRef("queue"), since__lte=cutoff)
    refused = Attempt.objects.filter(Exists(limit), state=AttemptState.READY)
    for attempts in (blocked, refused):
        places = {row[0]: row[1:] for row in attempts.values_list("workflow_id", "login_id", "queue").distinct()}
        for workflow in (each for ids in chunks(places) for each in unsent.filter(id__in=ids)):
            login_id, queue = places[workflow.id]
            with ctx.isolating("workflow", workflow.id), ctx.write():
                _announce_block(workflow, login_id, queue if attempts is refused else None)
    first = [
        logins.filter(blocked_since__gt=cutoff).aggregate(at=Min("blocked_since"))["at"],
        limits.filter(since__gt=cutoff).aggregate(at=Min("since"))["at"],
    ]
    return soonest(BLOCKED_FOR.total_seconds(), *(until(at + BLOCKED_FOR) for at in first if at))


def _announce_site_holds(ctx: PassContext) -> float | None:
    """Announce operators' holds. Work that reaches a held site does not wake this loop, so it checks again."""
    delays = []
    for hold in holds.not_over().select_related("site"):
        delays.append(BLOCKED_FOR.total_seconds() if hold.begun else until(hold.starts_at))
        if not hold.begun:
            continue
        kept_back = JobCount.objects.filter(site=hold.site, progress__in=[Progress.PENDING, Progress.PREPARING])
        sent = Notice.objects.filter(HELD_NOTICES, created_at__gte=hold.starts_at)
        unsent = _watched(Occasion.HELD).filter(~Exists(sent), id__in=kept_back.values("workflow_id"), suspended=False)
        for workflow in unsent.exclude(id__in=ctx.set_aside.ids("workflow")):
            with ctx.isolating("workflow", workflow.id), ctx.write():
                notices.of_site_hold(workflow, hold)
    return soonest(*delays)


def _announce_block(workflow: Workflow, login_id: int, queue: str | None) -> None:
    login = Login.objects.select_related("site", "user").get(id=login_id)
    if queue is None:
        if login.blocked_since and (lease := login.blocked_lease()):
            notices.of_hold(workflow, login, login.blocked_since, lease.block_reason)
    elif limit := login.submit_limits.filter(queue=queue).first():
        notices.of_hold(workflow, login, limit.since, str(limit))


def _warn_of_credentials(ctx: PassContext) -> None:
    """Warn of expiring and lost credentials. Nothing wakes the loop for these: its sweep is frequent enough."""
    for login, expires_at in expiry.changed_on_disk().items():
        with ctx.write():
            Login.objects.filter(id=login.id, key_file=login.key_file).update(expires_at=expires_at)
    for login in expiry.due_for_warning():
        with ctx.isolating("login", login.id), ctx.write():
            if Login.objects.filter(id=login.id, expires_at=login.expires_at).update(warned_of=login.expires_at):
                message_log.post(message_log.Level.WARNING, ctx.lease.loop, notices.of_expiry(login), login=login)
    lost = Login.objects.filter(kept_on="", kept_since__isnull=False)
    for login in lost.select_related("site", "user"):
        with ctx.isolating("login", login.id), ctx.write():
            if lost.filter(id=login.id, kept_since=login.kept_since).update(kept_since=None) and login.user.is_active:
                notices.of_lost_connection(login)
    for account in GlobusAccount.objects.filter(user__is_active=True).exclude(trouble="").select_related("user"):
        with ctx.isolating("user", account.user_id), ctx.write():
            notices.of_globus_trouble(account)


def _send_due(ctx: PassContext) -> float | None:
    due = Notice.objects.filter(due_at__lte=timezone.now()).select_related("workflow__owner", "webhook")
    failed: dict[int | None, str] = {}
    for notice in due.order_by("due_at", "id")[:SENDS_PER_PASS]:
        row, now = Notice.objects.filter(id=notice.id), timezone.now()
        again = now + min(timedelta(seconds=5 * 2 ** min(notice.tries, 20)), LONGEST_PAUSE)
        with ctx.write():
            row.update(tries=notice.tries + 1, due_at=again if again < notice.created_at + GIVE_UP_AFTER else None)
        try:
            # A recipient that has timed out is not tried again in this pass.
            if not (error := failed.get(notice.webhook_id, "")):
                with waiting():
                    _post(notice, notice.webhook) if notice.webhook else _mail(notice)
        # Whatever goes wrong with one notice, the others are sent.
        except Exception as fault:
            error = f"{type(fault).__name__}: {fault}"
            log.warning("%r could not be sent to %s: %s", notice.subject, notice.webhook or notice.email, error)
            text = f"nothing could be sent to {notice.webhook or notice.email}: {error}"
            message_log.post(message_log.Level.WARNING, ctx.lease.loop, text)
            if timezone.now() - now > timedelta(seconds=WEBHOOK_SECONDS / 2):
                failed[notice.webhook_id] = error
        with ctx.write():
            row.update(error=error, **({} if error else {"due_at": None, "sent_at": timezone.now()}))
    return until(Notice.objects.aggregate(at=Min("due_at"))["at"])


def _mail(notice: Notice) -> None:
    # If a crash makes us send it again, the same id lets mail programs show it once.
    headers = {"Message-ID": f"<{notice.key[:32]}.{notice.created_at:%s}.{notice.id}@swif>"}
    headers["Auto-Submitted"] = "auto-generated"
    EmailMessage(" ".join(f"[Swif] {notice.subject}".split()), notice.text, to=[notice.email], headers=headers).send()


class _NoRedirects(request.HTTPRedirectHandler):
    """Following a redirect would turn the POST into a GET, and count that as delivered."""

    def redirect_request(self, *args: object, **kwargs: object) -> None:
        return None


def _post(notice: Notice, webhook: Webhook) -> None:
    workflow = notice.workflow
    message = {
        "id": notice.id,
        "occasion": notice.occasion,
        "at": notice.created_at.isoformat(),
        "workflow": workflow and {"id": workflow.id, "name": workflow.name, "user": workflow.owner.get_username()},
        "subject": notice.subject,
        "text": notice.text,
    }
    body, headers = json.dumps(message).encode(), {"Content-Type": "application/json"}
    if webhook.secret:
        headers["X-Swif-Signature"] = "sha256=" + hmac.new(webhook.secret.encode(), body, hashlib.sha256).hexdigest()
    opener = request.build_opener(_NoRedirects)
    opener.open(request.Request(webhook.url, body, headers), timeout=WEBHOOK_SECONDS).close()
