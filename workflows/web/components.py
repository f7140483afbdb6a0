"""Template tags for the markup that many pages share: cards, tables, forms and tiles. Every template has them."""

from django import template
from django.forms import BoundField
from django.forms.utils import flatatt
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

register = template.Library()


def _attributes(values: dict[str, str]) -> str:
    """Return HTML attributes for the values that are not empty."""
    return flatatt({name: value for name, value in values.items() if value})


@register.simple_block_tag
def heading(content: str, title: str) -> SafeString:
    """Show the page's title, with a sentence under it."""
    return format_html('<div class="heading"><div><h1>{}</h1><p>{}</p></div></div>', title, content)


@register.simple_block_tag
def card(content: str, title: str, note: str = "") -> SafeString:
    """Show a card with a plain header. A card with links or buttons in its header has a `card_header` instead."""
    remark = format_html('<span class="muted small">{}</span>', note) if note else ""
    return format_html('<section class="card">{}{}</section>', card_header(remark, title), content)


@register.simple_block_tag
def card_header(content: str, title: str) -> SafeString:
    return format_html("<header><h2>{}</h2>{}</header>", title, content)


@register.simple_block_tag
def fact(content: str, term: str) -> SafeString:
    """Show an entry of a definition list."""
    return format_html("<dt>{}</dt><dd>{}</dd>", term, content)


@register.simple_block_tag
def empty_state(content: str, title: str, kind: str = "") -> SafeString:
    """Say that there is nothing to show, and why."""
    return format_html('<p class="{}"><b>{}</b>{}</p>', f"{kind} empty".lstrip(), title, content)


@register.simple_block_tag
def table(content: str, label: str = "", kind: str = "") -> SafeString:
    """Show a table that scrolls sideways, also by keyboard, where the screen is too narrow for it."""
    region = _attributes({"role": "region", "aria-label": label} if label else {})
    html = '<div class="scroll" tabindex="0"{}><table{}>{}</table></div>'
    return format_html(html, region, _attributes({"class": kind}), content)


@register.simple_tag
def tile(count: int, label: str, url: str, kind: str, title: str = "") -> SafeString:
    """Show a large count that is a link."""
    attributes = _attributes({"class": kind if count else f"{kind} none", "href": url, "title": title})
    return format_html("<a{}><b>{}</b> <span>{}</span></a>", attributes, f"{count:,}", label)


@register.simple_tag
def fields(*given: BoundField | str) -> SafeString:
    """Show fields with their labels, help and errors. One that the form lacks arrives as "", and is left out."""
    return format_html_join(
        "", "<div>{}</div>", ([each.as_field_group()] for each in given if not isinstance(each, str))
    )


@register.simple_tag
def field_row(*given: BoundField | str) -> SafeString:
    """Show fields side by side."""
    return format_html('<div class="pair">{}</div>', fields(*given))


@register.simple_block_tag
def ask_form(content: str, route: str, *args: int, kind: str = "", id: str = "") -> SafeString:
    """Show a form whose buttons open the route's question in the dialog."""
    html = '<form method="get" action="{0}" hx-get="{0}" hx-target="#dialog"{1}>{2}</form>'
    return format_html(html, reverse(route, args=args), _attributes({"class": kind, "id": id}), content)


@register.simple_tag
def ask_button(label: str, route: str, *args: int, kind: str = "") -> SafeString:
    return ask_form(format_html('<button class="{}">{}</button>', kind, label), route, *args)


@register.simple_tag(takes_context=True)
def action_button(context: template.Context, action: str, title: str, kind: str = "") -> SafeString:
    """Show the button of an action on jobs, if it is one of the page's `actions`. The `suggested` one stands out."""
    if action not in context["actions"]:
        return SafeString()
    classes = _attributes({"class": kind or ("primary" if context.get("suggested") == action else "")})
    html = '<button name="action" value="{}"{} title="{}">{}</button>'
    return format_html(html, action, classes, title, action.capitalize())


@register.inclusion_tag("workflow/reached.html")
def reached(some: object, noun: str, fate: str, kind: str, open: bool = False) -> dict[str, object]:
    """List some of the things that a rollback reaches, and say what becomes of them."""
    return {"some": some, "noun": noun, "fate": fate, "kind": kind, "open": open}


@register.filter
def or_muted(value: object, words: str) -> object:
    """Do as `default` does, but show the words in grey."""
    return value or format_html('<span class="muted">{}</span>', words)
