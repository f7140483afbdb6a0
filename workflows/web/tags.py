"""The template tags and filters for values and addresses. Every template has them, and those of components.py."""

import shlex
from collections.abc import Collection
from datetime import MAXYEAR, MINYEAR, datetime, timedelta
from urllib.parse import urlencode

from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString
from django_tables2 import Table
from django_tables2.columns import BoundColumn

from sites import units
from sites.limits import holds
from sites.users import User
from transfers.models import Transfer
from workflows.models import Attempt, Job, Product, Progress, SiteJob, Workflow
from workflows.models.choices import FINISHED_JOB
from workflows.permissions import Right, may
from workflows.problems.causes import TERMINAL_CODES
from workflows.state.summaries import Counts
from workflows.web import badges, pages, wording

register = template.Library()
register.filter("for_pages", wording.for_pages)
register.filter("shell_words", shlex.join)
register.filter("quoted", shlex.quote)
register.filter("meaning", lambda state: badges.MEANINGS[state])
register.simple_tag(pages.of_all_kinds, name="plugins")

PRODUCTS_SHOWN = 50
# The parameters that say which page of a list is shown.
PAGING = ("page", "past", "up_to")
SPANS = [("d", 86400), ("h", 3600), ("min", 60), ("s", 1)]


@register.inclusion_tag("parts/holds.html")
def holds_on(workflow: Workflow) -> dict[str, object]:
    """Show the present and future holds at the sites where the workflow has jobs to submit."""
    waiting = workflow.job_counts.filter(progress__in=[Progress.PENDING, Progress.PREPARING])
    return {"holds": holds.not_over().filter(site__in=waiting.values("site_id")).select_related("site")}


@register.filter
def number(value: int) -> str:
    return f"{value:,}"


@register.filter
def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'s' * (value != 1)}"


@register.filter
def size(value: float | None) -> str:
    return "" if value is None else units.rounded(value)


@register.filter
def rate(bytes_per_second: float) -> str:
    return f"{size(round(bytes_per_second))}/s"


@register.filter
def percent_of(part: int, whole: int) -> int:
    return min(100 * part // whole, 100)


@register.filter
def duration(value: float | timedelta | None, parts: int = 2) -> str:
    if value is None:
        return ""
    seconds = max(value.total_seconds() if isinstance(value, timedelta) else value, 0)
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    left = round(seconds)
    shown: list[str] = []
    for unit, scale in [span for span in SPANS if max(left, 1) >= span[1]][:parts]:
        count, left = divmod(left, scale)
        shown += [f"{count} {unit}"] if count or not shown else []
    return " ".join(shown)


@register.filter
def moment(value: datetime | None) -> str:
    return _time(value, f"{_local(value):%Y-%m-%d %H:%M:%S}") if value else ""


@register.filter
def relative(value: datetime | None) -> str:
    """Format a time as "3 min ago" or "in 2 h"."""
    if not value:
        return ""
    seconds = (value - timezone.now()).total_seconds()
    span = duration(max(abs(seconds), 1), 2 if seconds > 3600 else 1)
    return _time(value, f"in {span}" if seconds > 0 else "just now" if seconds > -10 else f"{span} ago")


def _local(value: datetime) -> datetime:
    """Convert to the viewer's zone. The first and last years, which people give for "no limit", would overflow."""
    return value if value.year in (MINYEAR, MAXYEAR) else timezone.localtime(value)


def _time(value: datetime, text: str) -> SafeString:
    title = f"{_local(value):%a %Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', value.isoformat(timespec="seconds"), title, text)


@register.filter
def current(name: str, link_name: str) -> SafeString:
    """Mark the link to the present tab or section."""
    return SafeString(' aria-current="page"' if name == link_name else "")


@register.simple_tag
def badge(kind: str, label: str = "") -> SafeString:
    return format_html('<span class="badge {}">{}</span>', kind, label or kind)


@register.simple_tag(takes_context=True)
def allowed(context: template.Context, right: str, subject: Workflow | User | None = None) -> bool:
    """{% allowed "ACT" workflow as may_act %}"""
    return may(context["request"].user, Right[right], subject)


@register.simple_tag(takes_context=True)
def with_controls(context: template.Context, text: object) -> SafeString:
    """Reword as `for_pages` does, with links. Only those who may act on the workflow get links to its controls."""
    workflow = context.get("workflow")

    def linked(words: str, route: str) -> str:
        if route in ("logins", "submit"):
            return format_html('<a href="{}">{}</a>', reverse(route), words)
        if not (route and workflow and may(context["request"].user, Right.ACT, workflow)):
            return words
        opens = ' hx-get="{0}" hx-target="#dialog"' if route == "limits" else ""
        return format_html(f'<a href="{{0}}"{opens}>{{1}}</a>', reverse(route, args=[workflow.id]), words)

    return format_html_join("", "{}", ([linked(*piece)] for piece in wording.pieces(str(text))))


@register.simple_tag
def state_badge(subject: Job | Attempt) -> SafeString:
    return badge(*(badges.of_job(subject) if isinstance(subject, Job) else badges.of_attempt(subject)))


@register.simple_tag
def transfer_badge(transfer: Transfer, blocked: bool = False) -> SafeString:
    return badge(*badges.of_transfer(transfer, blocked))


@register.simple_tag
def registered_by(attempt: Attempt) -> dict[str, object]:
    products = Product.objects.filter(origin_id=attempt.id).select_related("version__dataset__container")
    return {"count": products.count(), "shown": products.order_by("id")[:PRODUCTS_SHOWN]}


@register.filter
def in_bar_order(counts: Counts) -> list[tuple[str, str, int]]:
    """Return the label, the CSS class and the number of jobs of each part of a progress bar."""
    parts = [(state.value, state.value, counts.progress[state]) for state in badges.BAR_ORDER]
    if skipped := counts.skipped:
        parts[:1] = [("succeeded", "done", counts.progress[Progress.DONE] - skipped), ("skipped", "bypassed", skipped)]
    return [part for part in parts if part[2]]


@register.filter
def percent_finished(counts: Counts) -> int:
    """Round down, so that 100 means all."""
    return 100 * counts.total(FINISHED_JOB) // max(counts.total(), 1)


@register.filter
def lines(text: str) -> list[str]:
    """Split text as an editor does. `splitlines` would break at form feeds too."""
    return text.removesuffix("\n").split("\n")


@register.filter
def pairs(mapping: dict[str, object]) -> list[tuple[str, object]]:
    """Return the items. In a template, `mapping.items` would give the value of a user's key named "items"."""
    return list(mapping.items())


@register.filter
def log_text(text: str) -> str:
    """Remove the codes that colour text on a terminal."""
    return TERMINAL_CODES.sub("", text)


@register.simple_tag
def log_path(settings: SiteJob | Attempt, stream: str, job: Job, attempt: Attempt | None) -> str:
    """Return the path of the attempt's log. If no attempt has used these settings, the ids are placeholders."""
    path = getattr(settings, stream)
    if attempt and attempt.stdout_path and getattr(attempt, stream) == path:
        path = attempt.log_path(stream)
    return path.replace("@attempt_id@", "<attempt id>").replace("%j", "<batch id>").replace("@job_name@", job.name)


@register.simple_tag
def jobs_url(workflow: Workflow | None = None, filters: dict[str, object] | None = None, **more: object) -> str:
    """Return the address of the list of jobs with these filters."""
    path = reverse("workflow-jobs", args=[workflow.id]) if workflow else reverse("jobs")
    return f"{path}?{urlencode((filters or {}) | more)}".removesuffix("?")


@register.simple_tag
def narrowed_url(route: str, filters: dict[str, object] | None = None, **more: object) -> str:
    return f"{reverse(route)}?{urlencode((filters or {}) | more)}".removesuffix("?")


@register.simple_tag(takes_context=True)
def without(context: template.Context, name: str) -> str:
    """Return this page's query string without one filter."""
    return f"?{urlencode(_parameters(context, [name]))}"


@register.simple_tag(takes_context=True)
def sorted_by(context: template.Context, table: Table, column: BoundColumn) -> str:
    """Return the query string of the first page in the column's next order. A page's key holds for one order only."""
    name = table.prefixed_order_by_field
    return f"?{urlencode([*_parameters(context, [name]), (name, column.order_by_alias.next)])}"


@register.simple_tag(takes_context=True)
def beside_filters(context: template.Context) -> list[tuple[str, str]]:
    """Return the parameters that a change of filters keeps, such as the order and the page size."""
    return _parameters(context, context["filters"].filters)


@register.simple_tag(takes_context=True)
def unfiltered(context: template.Context) -> str:
    return f"{context['request'].path}?{urlencode(beside_filters(context))}".removesuffix("?")


def _parameters(context: template.Context, left_out: Collection[str]) -> list[tuple[str, str]]:
    given = ((name, value) for name, values in context["request"].GET.lists() for value in values)
    # A second table on the page has a prefix.
    return [(name, value) for name, value in given if name not in left_out and name.split("-")[-1] not in PAGING]


@register.simple_tag
def count_link(jobs: int, url: str, state: str) -> SafeString:
    """Show a count as a link to `url`, a list of jobs, filtered by one state."""
    if not jobs:
        return format_html('<span class="zero">{}</span>', 0)
    separator = "&" if "?" in url else "?"
    return format_html('<a class="count {}" href="{}{}state={}">{}</a>', state, url, separator, state, number(jobs))
