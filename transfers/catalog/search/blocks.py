"""Finds the blocks of datasets that may hold a search's first matches.

Datasets are registered in order of time, and most of their values rise with it. A search for late runs, or in a new
folder, has its first matches in a few blocks, though any index would lead to very many others.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce
from typing import Any

from django.db.models import Exists, Max, Min, OuterRef, Q

from transfers.catalog import metadata
from transfers.catalog.index import SPANNED, span_name
from transfers.catalog.models import BLOCK_SIZE, Block, Container, Dataset, Span
from transfers.catalog.search.conditions import AllOf, Condition, Term
from transfers.catalog.search.fields import CONTAINER, ID, MAX_NUMBER, NAME, Field, Hit, MetadataField, Order


def candidates(condition: AllOf, order: Order, after: Hit | None) -> list[Hit]:
    """Return, in order, a bound for each block that may hold a match. None of the block's hits comes before it.

    A bound's value is a sort key, and its id lies in the block.
    """
    field, blocks = order.field, _possible(condition, set(Block.objects.values_list("number", flat=True)))
    ids = {block: (block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE - 1)[:: order.sign] for block in blocks}
    if field == ID:
        spans = {block: [metadata.sort_key(id) for id in ends] for block, ends in ids.items()}
    elif name := _span_name(field):
        rows = Span.objects.filter(field=name).values_list("block", "low", "high")
        spans = {block: ends[:: order.sign] for block, *ends in rows}
    else:
        spans = {block: ["", metadata.AFTER_ALL_KEYS][:: order.sign] for block in blocks}
    bounds = []
    for block in blocks:
        first, last = spans.get(block, [None, None])
        if not after or not order.precedes(Hit(last, ids[block][1]), as_bound(field, after)):
            bounds.append(Hit(first, ids[block][0]))
        elif field.is_optional:
            # Earlier pages have shown all the block's datasets that have a value.
            bounds.append(Hit(None, ids[block][0]))
    return order.sorted(bounds)


def not_emptied(condition: AllOf, bounds: Iterable[Hit]) -> Iterator[Hit]:
    """Drop the blocks in which nothing meets the usual terms, as after a large rollback. Spans cannot show that."""
    usual = [part.q for part in condition.parts if isinstance(part, Term) and part.usual]
    ids = Dataset.objects.filter(*usual).order_by("id").values_list("id", flat=True)
    gaps: list[range] = []
    for bound in bounds:
        block = bound.id // BLOCK_SIZE
        if any(block in gap for gap in gaps):
            continue
        following = (ids.filter(id__gte=block * BLOCK_SIZE).first() or MAX_NUMBER) // BLOCK_SIZE if usual else block
        if following == block:
            yield bound
        else:
            gaps.append(range((ids.filter(id__lt=block * BLOCK_SIZE).last() or -1) // BLOCK_SIZE + 1, following))


def as_bound(field: Field, hit: Hit) -> Hit:
    return Hit(None if hit.value is None else _key(field, hit.value), hit.id)


def within(bounds: Collection[Hit]) -> Q:
    starts = [bound.id // BLOCK_SIZE * BLOCK_SIZE for bound in bounds]
    return reduce(operator.or_, (Q(id__range=(start, start + BLOCK_SIZE - 1)) for start in starts), Q(id__in=[]))


def _possible(condition: Condition, blocks: set[int]) -> set[int]:
    if isinstance(condition, AllOf):
        for part in condition.parts:
            blocks = _possible(part, blocks)
        return blocks
    if not isinstance(condition, Term):
        return set().union(*(_possible(part, blocks) for part in condition.parts))
    field, name = condition.field, _span_name(condition.field)
    if name and (overlapping := _loosened(field, condition.q, _overlapping)):
        blocks = blocks & set(Span.objects.filter(overlapping, field=name).values_list("block", flat=True))
    if field == NAME and blocks and (containing := _loosened(field, condition.q, _containing)):
        blocks = blocks & set(Block.objects.filter(containing).values_list("number", flat=True))
    return blocks


def _loosened(field: Field, q: Any, loosen: Callable[[Field, str, Any], Q]) -> Q:
    """Return a condition that a block meets if any of its datasets meets `q`. It is empty if none can be given."""
    if not isinstance(q, Q):
        return loosen(field, q[0].partition("__")[2], q[1])
    parts = [] if q.negated else [_loosened(field, child, loosen) for child in q.children]
    if q.connector == Q.OR:
        return reduce(operator.or_, parts, Q()) if all(parts) else Q()
    return Q(*filter(None, parts))


def _overlapping(field: Field, lookup: str, value: Any) -> Q:
    if lookup in ("gt", "gte"):
        return Q(high__gte=_key(field, value))
    if lookup in ("lt", "lte"):
        return Q(low__lte=_key(field, value))
    if lookup != "in":
        return Q()
    if field == CONTAINER:
        # Containers that hold only folders are older, and would stretch the range.
        holding = Container.objects.filter(Exists(Dataset.objects.filter(container=OuterRef("id"))), id__in=value)
        value = holding.aggregate(Min("id"), Max("id")).values()
    keys = [_key(field, each) for each in value if each is not None]
    return Q(high__gte=min(keys), low__lte=max(keys)) if keys else Q()


def _containing(field: Field, lookup: str, value: Any) -> Q:
    piece = max(re.split("[*?]", value), key=len) if lookup == "wildcards" else ""
    return Q(names__contains=piece) if piece else Q()


def _span_name(field: Field) -> str:
    if isinstance(field, MetadataField):
        return span_name(field.name)
    return field.column if field.link == "id" and field.column in SPANNED else ""


def _key(field: Field, value: Any) -> str:
    return value if isinstance(field, MetadataField) else metadata.sort_key(value)
