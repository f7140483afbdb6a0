"""Sites and their holds, and the message log."""

from collections import defaultdict
from typing import Any

from django.contrib import messages
from django.db.models import Q
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse

from sites.limits.holds import in_force, not_over
from sites.models import Lease, Message, Site, SiteHold
from workflows.actions.sites import holds
from workflows.models import JobCount
from workflows.permissions import Right, may, require
from workflows.state import summaries
from workflows.web import filters, tables
from workflows.web.decorators import PageRequest, button, form_page, page, posted
from workflows.web.forms.workflows import NewHold
from workflows.web.questions import Answer, Question, ask
from workflows.web.tables.paging import paged
from workflows.web.views import render_system


@page
def sites(request: PageRequest) -> HttpResponse:
    counts = summaries.count_by("site_id", JobCount.objects.filter(workflow__listed=True))
    placed, faults = defaultdict(list), defaultdict(list)
    for hold in not_over():
        placed[hold.site_id].append(hold)
    blocked: Any = Lease.objects.exclude(block_reason="").filter(login__isnull=False).select_related("login__user")
    for lease in blocked:
        # The reason for which a login is blocked may name its user's files.
        faults[lease.login.site_id].append((lease, may(request.user, Right.SEE_DETAILS, lease.login.user)))
    rows = []
    for site in Site.objects.all():
        jobs, own_holds = counts.get(site.id, summaries.Counts()), placed[site.id]
        is_held = any(hold.begun for hold in own_holds)
        rows.append({"site": site, "counts": jobs, "holds": own_holds, "held": is_held, "faults": faults[site.id]})
    return render_system(request, "sites", {"sites": rows})


@form_page
def hold_site(request: PageRequest, site_id: int) -> HttpResponse:
    require(request.user, Right.OPERATE)
    site = get_object_or_404(Site, id=site_id)

    def act(answer: Answer) -> str:
        return f"{site} {'is' if holds.place(request.user, site, **answer).begun else 'will be'} held."

    explanation = "Nothing is submitted there while it is held. Jobs that are in its batch system go on."
    question = Question(f"Hold {site}", "Hold the site", explanation)
    return ask(request, NewHold(posted(request)), act, reverse("sites"), question)


@button
def release_hold(request: PageRequest, hold_id: int) -> HttpResponse:
    require(request.user, Right.OPERATE)
    hold = get_object_or_404(SiteHold, id=hold_id)
    was_over, was_in_force = not not_over().filter(id=hold.id).exists(), hold.begun
    holds.release(request.user, hold)
    done = "That hold had already ended" if was_over else "Ended that hold" if was_in_force else "Called off the hold"
    if others := list(in_force().filter(site=hold.site).values_list("reason", flat=True)):
        messages.warning(request, f"{done}. {hold.site} is still held, for: {'; '.join(others)}")
    elif was_over:
        messages.info(request, f"{done}.")
    else:
        messages.success(request, f"Released {hold.site}." if was_in_force else f"{done} on {hold.site}.")
    return redirect("sites")


@page
def message_log(request: PageRequest) -> HttpResponse:
    lines = Message.objects.select_related("site", "login__user", "login__site").order_by("-at", "-id")
    if not may(request.user, Right.OPERATE):
        lines = lines.filter(Q(login__user_id__in=request.user.account_ids) | Q(login=None, site__isnull=False))
    filterset = filters.MessageFilter(request.GET, lines)
    paged(request, table := tables.MessageTable(filterset.rows))
    return render_system(request, "messages", {"filters": filterset, "table": table})
