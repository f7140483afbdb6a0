import django_tables2 as tables
from django.utils.html import format_html
from django.utils.safestring import SafeString

from workflows.models import Attempt, Job, Progress

TIME = "Y-m-d H:i:s T"
NUMBER = {"td": {"class": "number"}, "th": {"class": "number"}}


def badge(kind: str, label: str) -> SafeString:
    return format_html('<span class="badge {}">{}</span>', kind, label)


class Table(tables.Table):
    class Meta:
        orderable = False
        template_name = "tables/table.html"


class WorkflowTable(Table):
    name = tables.Column("Workflow", linkify=True)
    owner = tables.Column("Owner")
    site = tables.Column("Site")
    progress = tables.TemplateColumn(template_name="workflows/row_progress.html", verbose_name="Progress")
    jobs = tables.Column("Jobs", accessor="summary__jobs", attrs=NUMBER)
    problems = tables.TemplateColumn(
        template_name="workflows/problem_count.html", verbose_name="Problems", attrs=NUMBER
    )
    updated = tables.TemplateColumn("{{ record.summary.updated_at|timesince }} ago", verbose_name="Last change")

    class Meta(Table.Meta):
        empty_text = "No workflows yet. Make one with: swif2 create NAME"


class JobTable(Table):
    id = tables.Column("Id", attrs=NUMBER)
    name = tables.Column("Job", linkify=True)
    phase = tables.Column("Phase", attrs=NUMBER)
    progress = tables.Column("State")
    attempt_count = tables.Column(
        "Attempts",
        attrs=NUMBER,
        linkify=lambda record: record.latest_attempt and record.latest_attempt.get_absolute_url(),
    )
    details = tables.Column("Details", accessor="latest_attempt__details", default="")
    actions = tables.TemplateColumn(template_name="workflows/row_buttons.html", verbose_name="Actions")

    class Meta(Table.Meta):
        empty_text = "No jobs here. Add one with: swif2 add-job WORKFLOW COMMAND"

    def render_progress(self, record: Job) -> SafeString:
        return badge(record.progress, record.problem or (record.outcome == "blessed" and "blessed") or record.progress)

    def render_details(self, record: Job, value: str) -> str:
        return value if record.progress == Progress.PROBLEM else ""


class AttemptTable(Table):
    number = tables.TemplateColumn("Attempt {{ value }}", verbose_name="Attempt", linkify=True)
    state = tables.Column("State")
    details = tables.Column("Details")
    resolution = tables.Column("Resolved")
    site = tables.Column("Site", accessor="login__site")
    batch_id = tables.Column("Batch id")
    started_at = tables.DateTimeColumn(TIME, verbose_name="Started")
    wall_time = tables.Column("Ran for")

    class Meta(Table.Meta):
        empty_text = "No attempt yet."

    def render_state(self, record: Attempt) -> SafeString:
        return badge(record.state, record.problem or record.state)


class EventTable(Table):
    at = tables.DateTimeColumn(TIME, verbose_name="When")
    change = tables.TemplateColumn(
        "{{ record.subject }}{% if record.old_state %} {{ record.old_state }} &rarr;{% endif %} {{ record.new_state }}",
        verbose_name="What",
    )
    actor = tables.Column("By")
    reason = tables.Column("Why", default="")

    class Meta(Table.Meta):
        empty_text = "Nothing has happened yet."
