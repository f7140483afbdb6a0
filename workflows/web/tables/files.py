from typing import Any

import django_tables2 as tables

from workflows.web import tags
from workflows.web.tables import STACKS, Table, cell, styled


class Size(tables.Column):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, attrs=styled("number"), **options)

    def render(self, value: int) -> str:
        return tags.size(value)


class Ago(tables.Column):
    def render(self, value: Any) -> str:
        return tags.relative(value)


class TransferTable(Table):
    state = cell("{% transfer_badge record record.held %}", "State", "tight", orderable=False)
    size = Size("Size", "known_size", order_by=["size", "id"])
    when = Ago("When", attrs=styled("tight muted"), order_by=["finished_at", "queued_at", "id"])
    file = cell("cells/moved_file.html", "File", "prose", orderable=False)
    job = cell("cells/transfer_job.html", "Job", "label", orderable=False)
    place = cell("cells/place.html", "Site and user", "tight wide", orderable=False)
    actions = cell("cells/resume.html", "", "tight", orderable=False)

    class Meta:
        attrs = STACKS


class TaskTable(Table):
    task = cell("cells/task.html", "Mover", "prose")
    bytes_moved = Size("Moved")
    rate = tables.Column("Rate", attrs=styled("number"))
    started_at = Ago("Started", attrs=styled("tight muted"))

    class Meta:
        orderable = False
        attrs = STACKS
        prefix = "tasks-"

    def render_rate(self, value: float) -> str:
        return tags.rate(value)


class StorageTable(Table):
    name = cell("cells/storage.html", "Storage", "prose")
    use = cell("cells/use.html", "Use", "use")

    class Meta:
        orderable = False
        attrs = STACKS
        prefix = "storage-"


class CopyTable(Table):
    number = tables.Column("Catalog no.", "file_id", attrs=styled("number muted"), order_by=["file_id", "id"])
    state = cell("cells/copy_state.html", "State", "tight", order_by=["state", "id"])
    size = Size("Size", "file__size", order_by=["file__size", "id"])
    source = cell("cells/source.html", "Source", "prose", order_by=["file__uri__natural", "id"])
    place = cell(
        "cells/place.html",
        "Site and user",
        "tight",
        order_by=["login__site__name__natural", "login__user__username__natural", "id"],
    )
    storage = tables.Column(
        "Storage", "storage__name", attrs=styled("tight wide"), order_by=["storage__name__natural", "id"]
    )
    used_at = Ago("Last use", attrs=styled("tight muted"), order_by=["used_at", "id"])

    class Meta:
        attrs = STACKS


class Amount(tables.TemplateColumn):
    """A number of files and their size. The record has them as STATE_files and STATE_bytes."""

    def __init__(self, header: str, state: str) -> None:
        super().__init__(
            template_name="cells/amount.html",
            verbose_name=header,
            accessor=f"{state}_files",
            extra_context={"header": header},
            attrs=styled("number"),
            order_by=[f"{state}_bytes", "volume"],
        )
        self.state = state

    def render(self, record: Any, table: Any, value: int, bound_column: Any, **kwargs: Any) -> str:
        amount = {"files": value, "size": record[f"{self.state}_bytes"]}
        return super().render(amount, table, value, bound_column, **kwargs) if value else ""


class VolumeTable(Table):
    volume = cell("cells/volume.html", "Volume", "prose", order_by=["volume__natural", "volume"])
    wanted = Amount("Waiting for room or a drive", "wanted")
    granted = Amount("Next to read", "granted")
    reading = Amount("Being read", "reading")
    present = Amount("In the spool", "present")
    oldest = Ago("Oldest request", attrs=styled("tight muted"), order_by=["oldest", "volume"])

    class Meta:
        attrs = {"class": "stacks volumes"}
