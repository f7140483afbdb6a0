"""The data catalog: browsing, searching, and one dataset with its versions and lineage."""

from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from django.contrib import messages
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render

from transfers.catalog import metadata, tree
from transfers.catalog.errors import Refused
from transfers.catalog.models import Container, Dataset
from transfers.catalog.search import Search, fields
from transfers.catalog.search.query import BadQuery
from transfers.catalog.search.scope import EVERYWHERE
from workflows.datasets import actions, relatives
from workflows.models import Attempt, Origin
from workflows.permissions import Right, may
from workflows.web.decorators import Context, PageRequest, button, page
from workflows.web.questions import return_url
from workflows.web.tables import Column, Table, Unsorted, cell, csv_export
from workflows.web.tables.paging import ROWS, paged
from workflows.web.tags import counted

VERSIONS_SHOWN = 50
RELATIVES_SHOWN = 100
INPUTS_SHOWN = 20
MAX_METADATA_COLUMNS = 4
LOCATION_COLUMNS = ("site", "scan_status", "size", "checksum", "event_count", "run_min", "run_max")
# How many characters of a bad query are shown on either side of the error.
EXCERPT = 40
# Each column's label, field and CSS classes.
HEADINGS = [
    ("Dataset", "name", ""),
    ("Type", "dataType", "tight wide"),
    ("Version", "versionId", "number wide"),
    ("Size", "size", "number"),
    ("File", "scanStatus", "tight"),
    ("Registered", "created", "tight wide"),
]


class ContainerTable(Table):
    name = cell("cells/container.html", "Folder or group", "label")
    description = cell("cells/description.html", "Description", "wide")
    owner = Column("Owner", "tight wide")
    Meta = Unsorted


def _trail(path: str) -> list[Container]:
    """Return the containers above the path, from the top."""
    above = tree.containers(map(str, PurePosixPath(path).parents))
    return [above[each] for each in sorted(above)]


def _typed(items: metadata.Metadata) -> list[tuple[str, metadata.Value]]:
    return [(name, metadata.from_json(value)) for name, value in sorted(items.items())]


@page
def browse(request: PageRequest, container_id: int | None = None) -> HttpResponse:
    with actions.reading(request.user):
        container = get_object_or_404(Container, id=container_id) if container_id else tree.container("/")
        below = tree.children(container).select_related("owner").order_by("name__natural", "id")
        paged(request, children := ContainerTable(below, prefix="folders-"))
        superseded = _asked(request)["superseded"]
        context = {
            "section": "catalog",
            "container": container,
            "trail": _trail(container.path),
            "items": _typed(container.metadata),
            "children": children,
            "asked": {"path": container.path.rstrip("/") + "/**", "superseded": superseded},
            "has_superseded": bool(Search([container.path], "superseded == true").page(1).datasets),
            **_results(request, container.path, "", request.GET.get("sort") or "name", superseded),
        }
    return render(request, "catalog/folder.html", context)


@page
def search(request: PageRequest) -> HttpResponse:
    asked = _asked(request)
    with actions.reading(request.user):
        try:
            context = _results(request, *asked.values())
        except BadQuery as error:
            at, text = error.position, asked["q"]
            context = {"error": error, "before": text[:at][-EXCERPT:], "after": text[at:][:EXCERPT]}
        except Refused as error:
            context = {"error": error}
    context |= {"section": "catalog", "asked": asked, "built_in": fields.BUILT_IN.values()}
    return render(request, "catalog/search.html", context)


@page
def as_csv(request: PageRequest) -> HttpResponseBase:
    with actions.reading(request.user):
        found = _search(*_asked(request).values())

    def master(field: str) -> Callable[..., object]:
        return lambda dataset: getattr(next(each for each in dataset.latest.locations.all() if each.master), field)

    def item(name: str) -> Callable[..., object]:
        return lambda dataset: metadata.from_json(dataset.latest.metadata.get(name))

    columns: csv_export.Columns = {
        **csv_export.attributes("path", "data_type", "file_format", "superseded", "registered_at"),
        **csv_export.attributes(version="version_number", owner="owner.username"),
        "resource": master("path"),
        **{name: master(name) for name in LOCATION_COLUMNS},
        **{f"metadata.{name}": item(name) for name in found.metadata_names},
        "metadata": lambda dataset: "; ".join(f"{name}={value}" for name, value in _typed(dataset.latest.metadata)),
    }
    return csv_export.of_records("datasets", found, columns)


def _asked(request: PageRequest) -> dict[str, str]:
    given = {name: request.GET.get(name, "") for name in ("path", "q", "sort", "superseded")}
    return given | {"path": given["path"].strip() or EVERYWHERE}


def _search(path: str, query: str, sort: str, superseded: str) -> Search:
    sorts = [each for each in sort.split(",") if each.strip()]
    return Search([path], query, sorts, superseded=superseded == "yes", natural=True)


def _results(request: PageRequest, path: str, query: str, sort: str, superseded: str) -> Context:
    found = _search(path, query, sort, superseded)
    shown = found.page(ROWS, request.GET.get("cursor", ""))
    names = found.metadata_names[:MAX_METADATA_COLUMNS]
    rows = [(each.dataset, [metadata.from_json(each.metadata.get(name)) for name in names]) for each in shown.versions]
    headings = [*HEADINGS[:1], *((name, _sort_name(name), "tight wide") for name in names), *HEADINGS[1:]]
    listed = {"path": path, "q": query, "sort": sort, "superseded": superseded}
    return {"rows": rows, "headings": list(_sortable(headings, sort)), "next": shown.next, "listed": listed}


def _sort_name(name: str) -> str:
    return name if isinstance(fields.named(name), fields.MetadataField) else fields.METADATA_PREFIX + name


def _sortable(headings: list[tuple[str, str, str]], sort: str) -> Iterator[tuple[str, str, str]]:
    """Yield each heading with the sort that a click on it asks for."""
    for label, field, classes in headings:
        direction = {field: " asc", f"-{field}": " desc"}.get(sort, "")
        yield label, f"-{field}" if sort == field else field, classes + direction


@page
def dataset_page(request: PageRequest, dataset_id: int) -> HttpResponse:
    with actions.reading(request.user):
        dataset = get_object_or_404(Dataset.objects.select_related("container", "owner"), id=dataset_id)
        number = request.GET.get("version", "")
        version = tree.version(f"{dataset.path};v={number}" if number else dataset.path)
    origin = Origin.objects.filter(products__version=version).select_related("owner").first()
    context = {
        "section": "catalog",
        "dataset": dataset,
        "version": version,
        "trail": _trail(dataset.path),
        "items": _typed(version.metadata),
        "locations": version.locations.order_by("-master", "site"),
        "versions": dataset.versions.select_related("product__origin").order_by("-number")[:VERSIONS_SHOWN],
        "version_count": dataset.versions.count(),
        "ancestors": relatives.ancestors(version, most=RELATIVES_SHOWN),
        "descendants": relatives.descendants(version, most=RELATIVES_SHOWN),
        **(_made_by(request, origin) if origin else {}),
    }
    return render(request, "catalog/dataset.html", context)


def _made_by(request: PageRequest, origin: Origin) -> Context:
    attempt = Attempt.objects.filter(id=origin.attempt_id, workflow__listed=True).select_related("workflow").first()
    details = bool(attempt and may(request.user, Right.SEE_DETAILS, attempt.workflow))
    inputs = origin.ingredients.exclude(path="").order_by("id")
    if not details and not may(request.user, Right.SEE_FILES, origin.owner):
        inputs = inputs.none()
    shown, more = inputs[:INPUTS_SHOWN], max(inputs.count() - INPUTS_SHOWN, 0)
    return {"origin": origin, "attempt": attempt, "details": details, "inputs": shown, "more_inputs": more}


@button
def rescan(request: PageRequest, dataset_id: int) -> HttpResponse:
    dataset = get_object_or_404(Dataset, id=dataset_id)
    files = actions.rescan(request.user, dataset.path)
    messages.success(request, f"The crawler will look at {counted(files, 'file')}.")
    return redirect(return_url(request, dataset.get_absolute_url()))
