"""Filters and tags that every template has."""

from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

from workflows.formats.amounts import SIZE_UNITS
from workflows.permissions import Right, may

register = template.Library()

SPANS = [("d", 86400), ("h", 3600), ("min", 60), ("s", 1)]


@register.filter
def number(value: int) -> str:
    return f"{value:,}"


@register.filter
def counted(value: int, noun: str) -> str:
    return f"{value:,} {noun}{'s' * (value != 1)}"


@register.filter
def size(value: float | None) -> str:
    """In the decimal units that swif2 takes."""
    if value is None:
        return ""
    unit = next((unit for unit, scale in SIZE_UNITS.items() if value >= scale * 0.9995), "B")
    scaled = value / SIZE_UNITS[unit]
    return f"{scaled:,.0f} {unit}" if scaled >= 100 else f"{scaled:.3g} {unit}"


@register.filter
def duration(value: float | timedelta | None, parts: int = 2) -> str:
    if value is None:
        return ""
    seconds = max(value.total_seconds() if isinstance(value, timedelta) else value, 0)
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    left, said = round(seconds), []
    for unit, scale in [span for span in SPANS if max(left, 1) >= span[1]][:parts]:
        count, left = divmod(left, scale)
        said += [f"{count} {unit}"] if count or not said else []
    return " ".join(said)


@register.filter
def moment(value: datetime | None) -> str:
    return _time(value, f"{timezone.localtime(value):%Y-%m-%d %H:%M:%S}") if value else ""


@register.filter
def relative(value: datetime | None) -> str:
    """Such as "3 min ago" or "in 2 h"."""
    if not value:
        return ""
    seconds = (value - timezone.now()).total_seconds()
    span = duration(max(abs(seconds), 1), 2 if seconds > 3600 else 1)
    return _time(value, f"in {span}" if seconds > 0 else "just now" if seconds > -10 else f"{span} ago")


def _time(value: datetime, text: str) -> SafeString:
    title = f"{timezone.localtime(value):%a %Y-%m-%d %H:%M:%S %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', value.isoformat(timespec="seconds"), title, text)


@register.simple_tag
def badge(kind: str, label: str = "") -> SafeString:
    """The style sheet gives each kind its colour and its sign."""
    return format_html('<span class="badge {}">{}</span>', kind, label or kind)


@register.simple_tag(takes_context=True)
def allowed(context: Any, right: str, subject: Any = None) -> bool:
    """{% allowed "ACT" workflow as may_act %}"""
    return may(context["request"].user, Right[right], subject)
