from typing import Any

import django_tables2 as tables
from django.db.models import DurationField, ExpressionWrapper, F, QuerySet
from django.template import Engine, Template
from django.template.base import render_value_in_context
from django.utils.html import format_html
from django.utils.safestring import SafeString

from sites.models import Message
from workflows.models import Event, Job
from workflows.web import tags
from workflows.web.wording import for_pages

# On a phone each row becomes a few lines of text.
STACKS = {"class": "stacks"}


def styled(classes: str) -> dict[str, Any]:
    """`wide` columns are left out on a phone."""
    return {"td": {"class": classes}, "th": {"class": classes}}


class Cell(tables.TemplateColumn):
    """A column whose template has the page's context, and the row as `record`."""

    def compile(self, engine: Engine) -> Template:
        return engine.get_template(self.template_name) if self.template_name else engine.from_string(self.template_code)


def cell(template: str, header: str, classes: str = "", **options: Any) -> Cell:
    """Return a column of `template`, which is a file's name or, if it is short, the code itself."""
    header = header or format_html('<span class="unseen">{}</span>', "Tick" if "tick" in template else "Actions")
    source = {"template_name" if template.endswith(".html") else "template_code": template}
    return Cell(**source, verbose_name=header, attrs=styled(classes), **options)


class Moment(tables.Column):
    def render(self, value: Any) -> str:
        return tags.moment(value)


class Table(tables.Table):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, template_name="parts/table.html", default="", **kwargs)

    def body(self) -> SafeString:
        """The rows. django-tables2 would work out each cell's attributes and context anew, in twice the time."""
        columns = [(column, column.attrs["td"].as_html()) for column in self.columns]
        templates = {
            column.name: column.column.compile(self.context.template.engine)
            for column, _ in columns
            if isinstance(column.column, Cell)
        }
        parts = []
        for row in self.paginated_rows:
            parts.append(f"<tr {row.attrs.as_html()}>\n")
            with self.context.push(record=row.record):
                for column, attrs in columns:
                    if column.name in templates:
                        with self.context.push(column.column.extra_context):
                            content = templates[column.name].render(self.context).strip()
                    else:
                        content = render_value_in_context(row.get_cell(column.name), self.context)
                    parts.append(f"<td {attrs}>{content}</td>\n")
            parts.append("</tr>\n")
        return SafeString("".join(parts))


class WorkflowTable(Table):
    name = cell("cells/workflow.html", "Workflow", "wrap", order_by=["name__natural", "id"])
    owner = cell("cells/owner.html", "Owner", "wide", order_by=["owner__username__natural", "id"])
    progress = cell("cells/progress.html", "Progress", "progress", orderable=False)
    jobs = cell("cells/jobs.html", "Jobs", "number wide", order_by=["summary__jobs", "id"])
    running = cell("cells/running.html", "Running", "number wide", orderable=False)
    problems = cell("cells/problems.html", "Problems", "number", order_by=["problem_count", "id"])
    active = tables.Column("Last activity", "summary__updated_at", attrs=styled("tight wide"))
    finish = tables.Column("Est. finish", attrs=styled("tight wide"), orderable=False)

    class Meta:
        row_attrs = {"class": lambda record: "needs-me" if record.needs_me else None}

    def render_active(self, value: Any) -> str:
        return tags.relative(value)

    render_finish = render_active


class JobTable(Table):
    tick = cell("cells/tick.html", "", "tight", orderable=False)
    id = tables.Column("Id", attrs=styled("number wide muted"))
    workflow = tables.Column("Workflow", linkify=True, orderable=False, attrs=styled("label"))
    name = cell("cells/job.html", "Job", "label", order_by=["sort_name", "id"])
    state = cell("{% state_badge record %}", "State", "tight", order_by=["progress", "problem", "id"])
    phase = tables.Column("Phase", attrs=styled("number wide"), order_by=["phase", "id"])
    site = tables.Column("Site", attrs=styled("tight wide"), order_by=["site__name__natural", "id"])
    attempts = cell("cells/attempts.html", "Attempts", "number wide", order_by=["attempt_count", "id"])
    started = Moment("Started", "latest_attempt__started_at", attrs=styled("tight wide"))
    wall = tables.Column("Ran for", "latest_attempt__wall_time", attrs=styled("number wide"))
    memory = tables.Column("Memory", "latest_attempt__max_rss_bytes", attrs=styled("number wide"))
    node = cell("cells/node.html", "Node", "tight wide", order_by=["latest_attempt__nodes__natural", "id"])
    why = cell("cells/why.html", "Why", "why wide", orderable=False)
    actions = cell("cells/job_buttons.html", "", "tight wide", orderable=False)

    def render_wall(self, value: Any) -> str:
        return tags.duration(value)

    def render_memory(self, value: int) -> str:
        return tags.size(value)

    def order_wall(self, jobs: QuerySet[Job], is_descending: bool) -> tuple[QuerySet[Job], bool]:
        wall = ExpressionWrapper(F("latest_attempt__ended_at") - F("latest_attempt__started_at"), DurationField())
        return jobs.order_by(wall.desc() if is_descending else wall.asc(), "id"), True


class EventTable(Table):
    at = Moment("When", attrs=styled("tight"))
    workflow = tables.Column("Workflow", linkify=True, attrs=styled("label"))
    job = tables.Column("Job", linkify=True, attrs=styled("label"))
    change = cell("cells/change.html", "What", "tight")
    actor = tables.Column("By", attrs=styled("tight"))
    reason = tables.Column("Why", attrs=styled("prose"))

    def render_reason(self, value: str) -> str:
        return for_pages(value)

    class Meta:
        orderable = False
        attrs = STACKS

    def render_actor(self, record: Event) -> str:
        return format_html('<span class="muted">{}</span>', record.actor) if ":" in record.actor else record.actor


class FileTable(Table):
    direction = tables.Column("", attrs=styled("tight muted"))
    file = cell("cells/file.html", "File", "prose")
    size = tables.Column("Size", attrs=styled("number"))
    transfer = cell("cells/transfer.html", "Transfer", "tight")

    class Meta:
        orderable = False
        attrs = STACKS
        prefix = "files-"

    def render_size(self, value: int) -> str:
        return tags.size(value)


class LoopTable(Table):
    loop = tables.Column("Loop")
    login = cell("cells/loop_subject.html", "For", "wrap", order_by=["login__site__name", "scope"])
    state = cell("cells/loop_state.html", "State", "tight", orderable=False)
    finished_at = tables.Column("Last pass", attrs=styled("tight"), default="never")
    duration = tables.Column("Took", attrs=styled("number"))
    trouble = tables.Column("Error", attrs=styled("prose"), orderable=False)

    class Meta:
        attrs = STACKS

    def render_finished_at(self, value: Any) -> str:
        return tags.relative(value)

    def render_duration(self, value: float) -> str:
        return tags.duration(value)


class MessageTable(Table):
    at = Moment("When", attrs=styled("tight"))
    level = tables.Column("Level", attrs=styled("tight"))
    source = tables.Column("Source", attrs=styled("tight"))
    about = tables.TemplateColumn("{% firstof record.login record.site %}", verbose_name="About", attrs=styled("tight"))
    text = tables.Column("Message", attrs=styled("prose"))
    times = tables.Column("Times", attrs=styled("number wide"))

    class Meta:
        orderable = False
        attrs = STACKS

    def render_level(self, record: Message) -> str:
        return tags.badge(record.get_level_display())


class LoginTable(Table):
    user = cell(
        "cells/login.html",
        "Login",
        "label",
        order_by=["user__username__natural", "site__name__natural", "name__natural"],
    )
    state = cell("cells/login_state.html", "State", "prose", orderable=False)
    live = cell("cells/live.html", "Live attempts", "number", orderable=False)
    polled_at = tables.Column("Last polled", attrs=styled("tight wide"), order_by=["polled_at", "id"])
    expires_at = cell("cells/expiry.html", "Certificate", "tight", order_by=["expires_at", "id"])
    globus = cell("cells/globus.html", "Globus", "label", orderable=False)

    class Meta:
        attrs = STACKS

    def render_polled_at(self, value: Any) -> str:
        return tags.relative(value)
