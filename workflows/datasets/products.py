"""Apply the catalog operations of jobs and scriptlets. The engine and pipelines call this in their own transactions."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet

from sites.db.chunks import chunks
from sites.users import User
from transfers import queue
from transfers.catalog import tree, updates
from transfers.catalog.locations import Place
from transfers.catalog.metadata import Metadata
from transfers.catalog.registration import Registration
from workflows.datasets import actions, scriptlet_queries
from workflows.datasets.lineage import NO_SOURCES, Sources
from workflows.errors import Invalid
from workflows.formats import catalog as formats
from workflows.formats import values
from workflows.formats.values import Json
from workflows.models import Product

if TYPE_CHECKING:
    from workflows.state.states import Change

MAX_OPERATIONS = 20_000


@dataclass
class Round:
    """Operations that can be applied in batches by kind, with the same result as one by one."""

    folders: list[str] = field(default_factory=list)
    registrations: list[Registration] = field(default_factory=list)
    places: list[tuple[str, Place]] = field(default_factory=list)
    metadata: list[tuple[str, Metadata]] = field(default_factory=list)
    # The paths of the datasets that `places` and `metadata` change.
    changed: set[str] = field(default_factory=set)


def apply(change: "Change", attempt_id: int, operations: list[dict[str, Json]], sources: Sources = NO_SOURCES) -> None:
    """Apply a scriptlet's operations as the workflow's owner. After Invalid, the caller rolls back to a savepoint."""
    if operations == []:
        return
    owner, rounds = change.workflow.owner, _read(operations)
    # The caller may need this lock later, and it must be taken before the catalog's.
    queue.lock(owner.id)
    with _as_invalid():
        for each in rounds:
            if each.folders:
                actions.make_folders(owner, each.folders)
            if each.registrations:
                actions.register(owner, owner, each.registrations, attempt_id, sources)
            if each.places:
                actions.add_locations(owner, owner, each.places)
            if each.metadata:
                actions.add_metadata(owner, each.metadata)


def answer(owner: User, question: str, *arguments: Json) -> Json:
    """Return the reply, as JSON data, to a query from a scriptlet's `datacatalog`."""
    with _as_invalid(), actions.reading(owner):
        return scriptlet_queries.answer(question, arguments)


def supersede(job_ids: Iterable[int]) -> None:
    made = [row for ids in chunks(job_ids) for row in made_by(ids).values_list("version_id", "origin__owner_id")]
    if made:
        for owner_id in sorted({owner_id for _, owner_id in made}):
            queue.lock(owner_id)
        updates.supersede([version_id for version_id, _ in made])


def made_by(job_ids: Iterable[int]) -> QuerySet[Product]:
    """Return the jobs' products that are not yet superseded."""
    products = Product.objects.filter(origin__job_id__in=job_ids, version__superseded=False)
    return products.select_related("version__dataset__container").order_by("id")


@contextmanager
def _as_invalid() -> Iterator[None]:
    try:
        yield
    except (Invalid, PermissionDenied) as error:
        raise Invalid(f"data catalog: {error}") from None


def _read(operations: Json) -> list[Round]:
    if not isinstance(operations, list) or len(operations) > MAX_OPERATIONS:
        raise Invalid(f"data catalog: the operations must be a list of at most {MAX_OPERATIONS}")
    rounds, site = [Round()], actions.default_site()
    for number, operation in enumerate(operations, 1):
        with values.prefixed(f"data catalog: operation {number}"):
            _add(rounds, operation, site)
    return rounds


def _add(rounds: list[Round], operation: Json, site: str) -> None:
    keys = dict(operation) if isinstance(operation, dict) else {}
    match keys.pop("do", None):
        case "register":
            if (registration := formats.registration(keys, site)).path in rounds[-1].changed:
                rounds.append(Round())
            rounds[-1].registrations.append(registration)
        case "add_location":
            rounds[-1].places.append(formats.further_location(keys, site))
            rounds[-1].changed.add(tree.VERSION_SUFFIX.sub("", rounds[-1].places[-1][0]))
        case "add_metadata":
            rounds[-1].metadata.append(formats.further_metadata(keys))
            rounds[-1].changed.add(tree.VERSION_SUFFIX.sub("", rounds[-1].metadata[-1][0]))
        case "make_folder":
            rounds[-1].folders.append(values.fields(keys, {"path": formats.folder}, "path")["path"])
        case _:
            raise Invalid(f"{values.show(operation)} is not an operation")
