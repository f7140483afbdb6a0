"""Answer the catalog queries of scriptlets and expressions. The arguments come from users' code, and are checked."""

from collections.abc import Callable, Sequence
from functools import partial

from sites.models import Site
from transfers.catalog import metadata, tree
from transfers.catalog.models import Container, Version
from transfers.catalog.search import LARGEST_PAGE, Search, query
from workflows.errors import Invalid
from workflows.formats import catalog as formats
from workflows.formats import values
from workflows.formats.values import Json

MAX_CHILDREN = 20_000
LOCATION_FIELDS = ("site", "path", "master", "scan_status", "size", "checksum", "event_count", "run_min", "run_max")


def answer(question: str, arguments: Sequence[object]) -> Json:
    if question not in QUESTIONS or len(arguments) != len(QUESTIONS[question][1]):
        raise Invalid(f"{values.show(question)} with {len(arguments)} arguments is not a question")
    reply, readers = QUESTIONS[question]
    return reply(*(read(argument) for read, argument in zip(readers, arguments, strict=True)))


def _search(
    paths: list[str], filter: str, sort: list[str], sites: list[str], cursor: str, superseded: bool = False
) -> dict[str, object]:
    page = Search(paths, filter, sort, sites, superseded).page(LARGEST_PAGE // 2, cursor)
    return {"datasets": [_described(each) for each in page.versions], "next": page.next}


def _dataset(label: str) -> dict[str, object] | None:
    version = tree.versions([label]).get(label)
    return _described(version) if version else None


def _container(path: str) -> dict[str, object] | None:
    found = tree.container(path) if path == "/" else tree.containers([path]).get(path)
    return _described_container(found) if found else None


def _children(path: str, kind: str) -> list[dict[str, object]]:
    children = tree.children(tree.container(path)).filter(kind=kind)[: MAX_CHILDREN + 1]
    if len(children) > MAX_CHILDREN:
        raise Invalid(f"{path} has more than {MAX_CHILDREN} {kind}s")
    return [_described_container(child) for child in children]


def _described(version: Version) -> dict[str, object]:
    dataset = version.dataset
    return {
        "path": dataset.path,
        "name": dataset.name,
        "in_group": dataset.container.kind == tree.GROUP,
        "data_type": dataset.data_type,
        "file_format": dataset.file_format,
        "version": version.number,
        "superseded": version.superseded,
        "created": metadata.to_json(version.created_at),
        "metadata": version.metadata,
        "locations": [{name: getattr(each, name) for name in LOCATION_FIELDS} for each in version.locations.all()],
    }


def _described_container(container: Container) -> dict[str, object]:
    return {name: getattr(container, name) for name in ("path", "name", "description", "metadata")}


def _few(read: Callable[[object], str], value: object) -> list[str]:
    if isinstance(value, list) and len(value) > 100:
        raise Invalid("a search can name at most 100 of anything")
    return values.list_of(read, value)


_text = partial(values.text, limit=query.MAX_LENGTH)
_texts = partial(_few, _text)
_OF_SEARCH: list[Callable[[object], object]] = [_texts, _text, _texts, partial(_few, formats.site), _text]
# Each query's function, and the readers of its arguments.
QUESTIONS: dict[str, tuple[Callable[..., object], list[Callable[[object], object]]]] = {
    "catalog.search": (_search, _OF_SEARCH),
    "catalog.search_all": (partial(_search, superseded=True), _OF_SEARCH),
    "catalog.dataset": (_dataset, [formats.label]),
    "catalog.container": (_container, [formats.label]),
    "catalog.children": (_children, [formats.label, formats.word]),
    "catalog.sites": (lambda: list(Site.by_any_name()), []),
}
