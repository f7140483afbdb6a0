"""The template tags of the tasks' pages: {% load pipelines %}."""

from django import template
from django.utils.safestring import SafeString

from workflows.pipelines.web.totals import STATUS_CLASSES
from workflows.web.tags import badge

register = template.Library()


@register.simple_tag
def status_badge(status: str) -> SafeString:
    return badge(STATUS_CLASSES[status], status)


@register.filter
def with_status(url: str, status: str) -> str:
    return f"{url}{'&' if '?' in url else '?'}status={status}"
