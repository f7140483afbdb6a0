"""Searches among the latest versions of datasets, a page at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, cast

from django.core import signing
from django.db.models import Q, QuerySet

from sites.db.chunks import chunks
from transfers.catalog import metadata
from transfers.catalog.errors import Refused
from transfers.catalog.models import Dataset, Version
from transfers.catalog.search import fields, planner, query, scope
from transfers.catalog.search.conditions import AllOf, Term, all_of, equal, terms
from transfers.catalog.search.fields import Hit, Order

MAX_SORTS = 4
LARGEST_PAGE = 1000
NOT_SUPERSEDED = Term(fields.SUPERSEDED, Q(superseded=False), usual=True)
# A dataset's value for each sort, and then its id.
Position = list[Any]


@dataclass(frozen=True)
class Page:
    datasets: list[Dataset]
    # The cursor of the next page, if there is one.
    next: str

    @property
    def versions(self) -> list[Version]:
        for dataset in self.datasets:
            cast(Version, dataset.latest).dataset = dataset
        return [cast(Version, dataset.latest) for dataset in self.datasets]


class Search:
    def __init__(
        self,
        paths: Sequence[str] = (),
        filter: str = "",
        sort: Sequence[str] = (),
        sites: Sequence[str] = (),
        superseded: bool = False,
        natural: bool = False,
    ) -> None:
        """`sites` asks for a location at any of them. Without a sort, datasets come in the order of their creation.

        Superseded versions are left out, unless `superseded` is set or the filter names that field. With `natural`, a
        sort by name compares the numbers in names as numbers.
        """
        if len(sort) > MAX_SORTS:
            raise Refused(f"a search can be sorted by at most {MAX_SORTS} fields")
        at_sites = [Term(fields.ANY_SITE, Q(site__in=sites))] if sites else []
        asked = query.parse(filter)
        superseded |= any(term.field == fields.SUPERSEDED for term in terms(asked))
        self.condition = all_of(asked, scope.within(paths), *at_sites, *([] if superseded else [NOT_SUPERSEDED]))
        self.orders = [_order(each, natural=natural) for each in sort] or [Order(fields.ID)]
        self.signer = signing.Signer(salt=f"catalog search by {self.orders}")

    @property
    def metadata_names(self) -> list[str]:
        named = [*(term.field for term in terms(self.condition)), *(order.field for order in self.orders)]
        return list(dict.fromkeys(field.name for field in named if isinstance(field, fields.MetadataField)))

    def page(self, size: int, cursor: str = "") -> Page:
        try:
            after = [metadata.from_json(each) for each in self.signer.unsign_object(cursor)] if cursor else None
        except signing.BadSignature:
            raise Refused("the cursor is not one of this search") from None
        found = _ordered(self.condition, self.orders, after, size + 1)
        ids = [position[-1] for position in found[:size]]
        datasets = {each.id: each for chunk in chunks(ids) for each in described(Dataset.objects.filter(id__in=chunk))}
        more = self.signer.sign_object([metadata.to_json(each) for each in found[size - 1]]) if found[size:] else ""
        return Page([datasets[id] for id in ids if id in datasets], more)

    def __iter__(self) -> Iterator[Dataset]:
        page = self.page(LARGEST_PAGE)
        yield from page.datasets
        while page.next:
            page = self.page(LARGEST_PAGE, page.next)
            yield from page.datasets


def described(datasets: QuerySet[Dataset]) -> QuerySet[Dataset]:
    return datasets.select_related("container", "owner", "latest").prefetch_related("latest__locations")


def _order(text: str, *, natural: bool) -> Order:
    text = text.strip()
    field = fields.named(text.strip("+-"))
    if field not in fields.SORTABLE and not isinstance(field, fields.MetadataField):
        raise Refused(f"a search cannot be sorted by {field.name}")
    field = fields.NATURAL_NAME if natural and field == fields.NAME else field
    return Order(field, text.startswith("-") or text.endswith("-"))


def _ordered(condition: AllOf, orders: Sequence[Order], after: Position | None, limit: int) -> list[Position]:
    """Return the next positions. An index has only the first sort, so ties at the page's ends need another search."""
    order, *others = orders
    if not others:
        return [list(hit) for hit in planner.first(condition, order, Hit(*after) if after else None, limit)]

    def tied(value: object, after: Position | None, limit: int) -> list[Position]:
        same = all_of(condition, equal(order.field, value))
        return [[value, *rest] for rest in _ordered(same, others, after, limit)]

    found = tied(after[0], after[1:], limit) if after else []
    if len(found) == limit or (after and after[0] is None):
        return found
    past_ties = Hit(after[0], order.sign * fields.MAX_NUMBER) if after else None
    hits = planner.first(condition, order, past_ties, limit - len(found))
    if len(found) + len(hits) < limit:
        return found + _positions([hit.id for hit in hits], orders)
    found += _positions([hit.id for hit in hits if hit.value != hits[-1].value], orders)
    return found + tied(hits[-1].value, None, limit - len(found))


def _positions(ids: Sequence[int], orders: Sequence[Order]) -> list[Position]:
    values = Dataset.objects.annotate(**{f"key{at}": order.field.value() for at, order in enumerate(orders)})
    rows = values.values_list(*(f"key{at}" for at in range(len(orders))), "id")
    found = sorted((list(row) for row in rows.filter(id__in=ids)), key=lambda row: row[-1] * orders[-1].sign)
    for at, order in reversed(list(enumerate(orders))):
        valued = sorted((row for row in found if row[at] is not None), key=itemgetter(at), reverse=order.descending)
        found = valued + [row for row in found if row[at] is None]
    return found
