"""The tables of workflows, jobs, events and the system, and the columns that all tables are made of."""

from collections.abc import Callable
from typing import Any

import django_tables2 as tables
from django.db.models import DurationField, ExpressionWrapper, F, QuerySet
from django.template import Engine, Template
from django.template.base import render_value_in_context
from django.utils.html import format_html
from django.utils.safestring import SafeString

from workflows.models import Job
from workflows.web.tags import badge, duration, moment, relative, size
from workflows.web.wording import for_pages

Formatter = Callable[[Any], str]


class Unsorted:
    orderable = False


class Stacked:
    """The Meta of a table whose rows become a few lines of text on a phone."""

    attrs = {"class": "stacks"}


class UnsortedStacked(Unsorted, Stacked):
    pass


def styled(classes: str) -> dict[str, dict[str, str]]:
    return {"td": {"class": classes}, "th": {"class": classes}}


class Column(tables.Column):
    """A column with CSS classes, whose values `show` formats. A column of the class `wide` is left out on a phone."""

    def __init__(
        self, header: str, classes: str, accessor: str | None = None, show: Formatter | None = None, **options: object
    ) -> None:
        super().__init__(header, accessor, attrs=styled(classes), **options)
        self.show = show

    def render(self, value: object) -> object:
        return self.show(value) if self.show else value


class Cell(tables.TemplateColumn):
    """A column whose template has the page's context, and the row as `record`."""

    def compile(self, engine: Engine) -> Template:
        return engine.get_template(self.template_name) if self.template_name else engine.from_string(self.template_code)


def cell(template: str, header: str, classes: str = "", **options: object) -> Cell:
    """Return a column of `template`, which is a file's name or, if it is short, the code itself."""
    header = header or format_html('<span class="unseen">{}</span>', "Tick" if "tick" in template else "Actions")
    source = {"template_name" if template.endswith(".html") else "template_code": template}
    return Cell(**source, verbose_name=header, attrs=styled(classes), **options)


class Table(tables.Table):
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, template_name="parts/table.html", default="", **kwargs)

    def body(self) -> SafeString:
        """Render the rows. django-tables2 takes twice as long, since it works out each cell's attributes anew."""
        columns = [(column, column.attrs["td"].as_html()) for column in self.columns]
        engine = self.context.template.engine
        templates = {each.name: each.column.compile(engine) for each in self.columns if isinstance(each.column, Cell)}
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
    active = Column("Last activity", "tight wide", "summary__updated_at", relative)
    finish = Column("Est. finish", "tight wide", show=relative, orderable=False)

    class Meta:
        row_attrs = {"class": lambda record: "needs-me" if record.needs_me else None}


class JobTable(Table):
    tick = cell("cells/tick.html", "", "tight", orderable=False)
    id = Column("Id", "number wide muted")
    workflow = Column("Workflow", "label", linkify=True, orderable=False)
    name = cell("cells/job.html", "Job", "label", order_by=["sort_name", "id"])
    state = cell("{% state_badge record %}", "State", "tight", order_by=["progress", "problem", "id"])
    phase = Column("Phase", "number wide", order_by=["phase", "id"])
    site = Column("Site", "tight wide", order_by=["site__name__natural", "id"])
    attempts = cell("cells/attempts.html", "Attempts", "number wide", order_by=["attempt_count", "id"])
    started = Column("Started", "tight wide", "latest_attempt__started_at", moment)
    wall = Column("Ran for", "number wide", "latest_attempt__wall_time", duration)
    memory = Column("Memory", "number wide", "latest_attempt__max_rss_bytes", size)
    node = cell("cells/node.html", "Node", "tight wide", order_by=["latest_attempt__nodes__natural", "id"])
    why = cell("cells/why.html", "Why", "why wide", orderable=False)
    actions = cell("cells/job_buttons.html", "", "tight wide", orderable=False)

    def order_wall(self, jobs: QuerySet[Job], is_descending: bool) -> tuple[QuerySet[Job], bool]:
        wall = ExpressionWrapper(F("latest_attempt__ended_at") - F("latest_attempt__started_at"), DurationField())
        return jobs.order_by(wall.desc() if is_descending else wall.asc(), "id"), True


class EventTable(Table):
    at = Column("When", "tight", show=moment)
    workflow = Column("Workflow", "label", linkify=True)
    job = Column("Job", "label", linkify=True)
    change = cell("cells/change.html", "What", "tight")
    actor = Column("By", "tight")
    reason = Column("Why", "prose", show=for_pages)
    Meta = UnsortedStacked

    def render_actor(self, value: str) -> str:
        return format_html('<span class="muted">{}</span>', value) if ":" in value else value


class FileTable(Table):
    direction = Column("", "tight muted")
    file = cell("cells/file.html", "File", "prose")
    size = Column("Size", "number", show=size)
    transfer = cell("cells/transfer.html", "Transfer", "tight")
    Meta = UnsortedStacked


class LoopTable(Table):
    loop = tables.Column("Loop")
    login = cell("cells/loop_subject.html", "For", "wrap", order_by=["login__site__name", "scope"])
    state = cell("cells/loop_state.html", "State", "tight", orderable=False)
    finished_at = Column("Last pass", "tight", show=relative, default="never")
    duration = Column("Took", "number", show=duration)
    trouble = Column("Error", "prose", orderable=False)
    Meta = Stacked


class MessageTable(Table):
    at = Column("When", "tight", show=moment)
    level = Column("Level", "tight", show=badge)
    source = Column("Source", "tight")
    about = cell("{% firstof record.login record.site %}", "About", "tight")
    text = Column("Message", "prose")
    times = Column("Times", "number wide")
    Meta = UnsortedStacked


class LoginTable(Table):
    BY_NAMES = ["user__username__natural", "site__name__natural", "name__natural"]

    user = cell("cells/login.html", "Login", "label", order_by=BY_NAMES)
    state = cell("cells/login_state.html", "State", "prose", orderable=False)
    live = cell("cells/live.html", "Live attempts", "number", orderable=False)
    polled_at = Column("Last polled", "tight wide", show=relative, order_by=["polled_at", "id"])
    expires_at = cell("cells/expiry.html", "Certificate", "tight", order_by=["expires_at", "id"])
    globus = cell("cells/globus.html", "Globus", "label", orderable=False)
    Meta = Stacked
