"""The tables of transfers, mover tasks, storage, staged copies and tape volumes."""

import django_tables2 as tables
from django.template.loader import render_to_string

from workflows.web.tables import Column, Stacked, Table, UnsortedStacked, cell, styled
from workflows.web.tags import rate, relative, size


class TransferTable(Table):
    state = cell("{% transfer_badge record record.blocked %}", "State", "tight", orderable=False)
    size = Column("Size", "number", "known_size", size, order_by=["size", "id"])
    when = Column("When", "tight muted", show=relative, order_by=["finished_at", "queued_at", "id"])
    file = cell("cells/moved_file.html", "File", "prose", orderable=False)
    job = cell("cells/transfer_job.html", "Job", "label", orderable=False)
    place = cell("cells/place.html", "Site and user", "tight wide", orderable=False)
    actions = cell("cells/resume.html", "", "tight", orderable=False)
    Meta = Stacked


class MoverTaskTable(Table):
    task = cell("cells/mover_task.html", "Mover", "prose")
    bytes_moved = Column("Moved", "number", show=size)
    rate = Column("Rate", "number", show=rate)
    started_at = Column("Started", "tight muted", show=relative)
    Meta = UnsortedStacked


class StorageTable(Table):
    name = cell("cells/storage.html", "Storage", "prose")
    use = cell('{% include "parts/use.html" with used=record.used quota=record.quota %}', "Use", "use")
    Meta = UnsortedStacked


class CopyTable(Table):
    BY_LOGIN = ["login__site__name__natural", "login__user__username__natural", "id"]

    number = Column("Catalog no.", "number muted", "file_id", order_by=["file_id", "id"])
    state = cell("cells/copy_state.html", "State", "tight", order_by=["state", "id"])
    size = Column("Size", "number", "file__size", size, order_by=["file__size", "id"])
    source = cell("cells/source.html", "Source", "prose", order_by=["file__uri__natural", "id"])
    place = cell("cells/place.html", "Site and user", "tight", order_by=BY_LOGIN)
    storage = Column("Storage", "tight wide", "storage__name", order_by=["storage__name__natural", "id"])
    used_at = Column("Last use", "tight muted", show=relative, order_by=["used_at", "id"])
    Meta = Stacked


class Amount(tables.Column):
    """A number of files and their size, which the record has as STATE_files and STATE_bytes."""

    def __init__(self, header: str, state: str) -> None:
        super().__init__(header, f"{state}_files", attrs=styled("number"), order_by=[f"{state}_bytes", "volume"])
        self.state = state

    def render(self, value: object, record: dict[str, object]) -> str:
        context = {"header": self.verbose_name, "files": value, "size": record[f"{self.state}_bytes"]}
        return render_to_string("cells/amount.html", context) if value else ""


class VolumeTable(Table):
    volume = cell("cells/volume.html", "Volume", "prose", order_by=["volume__natural", "volume"])
    wanted = Amount("Waiting for room or a drive", "wanted")
    granted = Amount("Next to read", "granted")
    reading = Amount("Being read", "reading")
    present = Amount("In the spool", "present")
    oldest = Column("Oldest request", "tight muted", show=relative, order_by=["oldest", "volume"])

    class Meta:
        attrs = {"class": "stacks volumes"}
