"""The tape queue by volume, the spool, and the files that come from the cache or wait to be written."""

from collections import defaultdict
from collections.abc import Mapping

from django.db.models import Aggregate, Count, F, Min, Q, QuerySet, Sum
from django.http import HttpResponse, HttpResponseBase

from sites.models import Site
from transfers.models import TAPE_WRITE, Spooled, Transfer
from workflows.web.decorators import PageRequest, page
from workflows.web.filters.files import TapeFilter, TransferFilter
from workflows.web.tables import csv_export
from workflows.web.tables.files import VolumeTable
from workflows.web.tables.paging import paged
from workflows.web.views.files import AMOUNT, render_files, task_table

State = Spooled.State

WAITING = [State.WANTED, State.GRANTED, State.READING]


@page
def queue(request: PageRequest) -> HttpResponse:
    filterset = TapeFilter(request.GET, request.user)
    on_tape = filterset.rows.exclude(volume="")
    shown = paged(request, table := VolumeTable(_by_volume(on_tape)))
    users = defaultdict(list)
    asking = on_tape.filter(volume__in=[row["volume"] for row in shown]).values_list("volume", "login__user__username")
    for volume, user in asking.distinct().order_by("login__user__username"):
        users[volume].append(user)
    for row in shown:
        row["users"] = users[row["volume"]]
    outputs = TransferFilter(filterset.in_use | {"direction": Transfer.Direction.OUTPUT}, request.user)
    writes = outputs.not_done([Transfer.State.TAPE])
    written = Q(kind=TAPE_WRITE, id__in=outputs.not_done().values("task_id"))
    home = Site.find_home()
    context = {
        "table": table,
        "total": on_tape.aggregate(**AMOUNT, volumes=Count("volume", distinct=True)),
        "cached": filterset.rows.filter(volume="").aggregate(**AMOUNT),
        "writes": writes.aggregate(**AMOUNT, oldest=Min("queued_at")),
        "tasks": task_table(request, Q(id__in=filterset.rows.values("task_id")) | written),
        "home": home,
        "has_library": home and (home.jget or home.jput),
        "spool": Spooled.objects.exclude(state=State.WANTED).aggregate(**AMOUNT),
    }
    return render_files(request, "tape", filterset, context)


def _by_volume(files: QuerySet[Spooled]) -> QuerySet[Spooled, Mapping[str, object]]:
    figures: dict[str, Aggregate] = {"oldest": Min("wanted_at", filter=Q(state__in=WAITING))}
    for state in [*WAITING, State.PRESENT]:
        figures[f"{state}_files"] = Count("id", filter=Q(state=state))
        figures[f"{state}_bytes"] = Sum("size", filter=Q(state=state), default=0)
    return files.values("volume").annotate(**figures).order_by(F("oldest").asc(nulls_last=True), "volume")


@page
def as_csv(request: PageRequest) -> HttpResponseBase:
    """List each file, in the order in which the tapes have them."""
    files = csv_export.checked(TapeFilter(request.GET, request.user)).order_by("volume", "file__position", "id")
    whole = Spooled.objects.select_related("file", "login__site", "login__user")
    return csv_export.of_rows("tape", files, csv_export.SPOOLED, whole.in_bulk)
