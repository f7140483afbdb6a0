"""Finds the first datasets that meet a condition, in the order of one field.

To *walk* is to read the field's index in order, testing each dataset: quick if many match. To *gather* is to start from
the narrowest term and sort all that it leads to: quick if few do. To *skip* is to read only the blocks that can matter:
quick if the matches lie together, as late runs or a new folder do, since most values rise with time. Neither database
knows how common a value of metadata is, so the planner tries each way in turn with a budget, and leaves the database
only the one index that it has chosen.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice, takewhile
from typing import Any, NamedTuple

from django.db.models import BooleanField, Case, Exists, F, Max, Min, OuterRef, Q, QuerySet, Value, When
from django.db.models.functions import Coalesce

from transfers.catalog import metadata
from transfers.catalog.index import SPANNED, span_name
from transfers.catalog.models import BLOCK_SIZE, Block, Container, Dataset, Span
from transfers.catalog.search import fields
from transfers.catalog.search.conditions import AllOf, AnyOf, Condition, Term, all_of, equal, terms
from transfers.catalog.search.fields import CONTAINER, ID, MAX_NUMBER, NAME, Field, Hit, MetadataField, Order

# Each step walks the first number of datasets, and then gathers if some term leads to fewer than the second.
STEPS = [(300, 1_000), (2_000, 10_000), (8_000, 0)]
# Skipping reads the first blocks, and then the others that can still matter, unless there are too many of those.
FIRST_BLOCKS, MORE_BLOCKS = 3, 16
# More blocks are worth reading if the only alternative is to read a whole index.
MORE_BLOCKS_THAN_SCAN = 150
# The last resort is to gather, however many match. Terms are counted this far to choose the narrowest.
MOST_COUNTED = 100_000


class Start(NamedTuple):
    """Every match meets one of these terms. `size` rows meet them, or more than were counted if it is None."""

    size: int | None
    terms: list[Term]


def first(condition: AllOf, order: Order, after: Hit | None, limit: int) -> list[Hit]:
    if after and after.value is None:
        return _unset(condition, order, after, limit)
    hits: list[Hit] = []
    walked = after
    for window, few in STEPS:
        rows = list(_walk(condition, order, walked)[: max(window, limit)])
        hits += [Hit(value, id) for value, id, matches in rows if matches]
        if len(hits) >= limit or len(rows) < max(window, limit):
            return hits[:limit] + _unset(condition, order, None, limit - len(hits))
        walked = Hit(*rows[-1][:2])
        if few and (start := _narrowest(condition, few)) and start.size is not None:
            return _gather(condition, start, order, after, limit)
    if (found := _skip(condition, order, after, limit)) is not None:
        return found
    selective = [term for term in terms(condition) if not term.usual]
    if start := _narrowest(condition, MOST_COUNTED if selective[1:] else 0):
        return _gather(condition, start, order, after, limit)
    hits += [Hit(*row[:2]) for row in _walk(condition, order, walked).filter(matches=True)[: limit - len(hits)]]
    return hits + _unset(condition, order, None, limit - len(hits))


def _walk(condition: AllOf, order: Order, after: Hit | None) -> QuerySet:
    """Return rows of a value, a dataset's id and whether that dataset matches, in the field's order."""
    field = order.field
    bounds = [part for part in condition.parts if isinstance(part, Term) and _is_in_order(part, field)]
    rows = field.rows().filter(*(term.q for term in bounds), **{f"{field.column}__isnull": False})
    if after:
        rows = rows.filter(order.past(after, field.column, field.link))
    matches: Case | Exists = _verdict(condition, bounds)
    if field.link != "id" and len(bounds) < len(condition.parts):
        matches = Exists(Dataset.objects.filter(matches, id=OuterRef(field.link)))
    rows = rows.annotate(key=F(field.column), matches=matches).order_by(*order.by(field.column, field.link))
    return rows.values_list("key", field.link, "matches")


def _is_in_order(term: Term, field: Field) -> bool:
    """Return whether one index both finds the term's rows and has them in the field's order."""
    if term.field == field:
        return term.indexed
    match term.q.children:
        case [(str(lookup), list([_]))] if lookup == f"{term.field.column}__in" and term.field.link == "id":
            return field == ID or (field in (NAME, fields.NATURAL_NAME) and term.field == CONTAINER)
    return False


def _narrowest(condition: Condition, few: int) -> Start | None:
    if isinstance(condition, AnyOf):
        return _union(condition, few)
    if isinstance(condition, Term):
        if condition.field == ID:
            return None
        size = condition.field.rows().filter(condition.q)[:few].count() if condition.indexed else few
        if size < few:
            return Start(size, [condition])
        return None if condition.usual else Start(None, [condition])
    best = None
    for part in condition.parts:
        if (start := _narrowest(part, few)) is None:
            continue
        if start.size is not None:
            best, few = start, start.size
        # A term that could not be counted may well be rare, unlike one that was counted and found common.
        elif best is None or (best.size is None and not all(term.indexed for term in start.terms)):
            best = start
    return best


def _union(condition: AnyOf, few: int) -> Start | None:
    size: int | None = 0
    leading = []
    for part in condition.parts:
        if (start := _narrowest(part, 0 if size is None else few - size)) is None:
            return None
        size = None if size is None or start.size is None else size + start.size
        leading += start.terms
    return Start(size, leading)


def _gather(condition: AllOf, start: Start, order: Order, after: Hit | None, limit: int) -> list[Hit]:
    each = (_best(term.field.lead(term.q), _verdict(condition, [term]), order, after, limit) for term in start.terms)
    return order.sorted(hit for hits in each for hit in hits)[:limit]


def _skip(condition: AllOf, order: Order, after: Hit | None, limit: int) -> list[Hit] | None:
    bounds, verdict = _not_emptied(condition, _candidate_blocks(condition, order, after)), _verdict(condition, [])
    hits = _best(_in_blocks(list(islice(bounds, FIRST_BLOCKS))), verdict, order, after, limit)
    if len(hits) == limit:
        last = _as_bound(order.field, hits[-1])
        bounds = takewhile(lambda bound: order.precedes(bound, last), bounds)
    most = MORE_BLOCKS if all(term.indexed for term in terms(condition)) else MORE_BLOCKS_THAN_SCAN
    if len(rest := list(islice(bounds, most + 1))) > most:
        return None
    return order.sorted(hits + _best(_in_blocks(rest), verdict, order, after, limit))[:limit]


def _best(among: Q, verdict: Case, order: Order, after: Hit | None, limit: int) -> list[Hit]:
    field = order.field
    extremes: Sequence[object] = [metadata.AFTER_ALL_KEYS, ""] if isinstance(field, MetadataField) else [MAX_NUMBER, -1]
    unset = extremes[order.descending] if field.is_optional else None
    # Coalesce puts datasets without a value last, and keeps the database from walking an index.
    key = Coalesce(field.value(), Value(unset), output_field=field.rows().model._meta.get_field(field.column))
    rows = Dataset.objects.filter(among, verdict).annotate(key=key)
    if after:
        rows = rows.filter(order.past(after, "key", "id"))
    found = rows.order_by(*order.by("key", "id")).values_list("key", "id")[:limit]
    return [Hit(None if value == unset else value, id) for value, id in found]


def _unset(condition: AllOf, order: Order, after: Hit | None, limit: int) -> list[Hit]:
    field = order.field
    if limit <= 0 or not field.is_optional:
        return []
    if field.link != "id" and any(isinstance(part, Term) and part.field == field for part in condition.parts):
        return []
    unset = all_of(condition, equal(field, None))
    hits = first(unset, Order(ID, order.descending), Hit(after.id, after.id) if after else None, limit)
    return [Hit(None, hit.id) for hit in hits]


def _verdict(condition: AllOf, known: Sequence[Term]) -> Case:
    """Express whether a dataset meets the rest of the condition, in a form for which no index will be chosen."""
    rest = [part for part in condition.parts if not any(part is term for term in known)]
    # The dataset's own columns cost nothing to test.
    rest.sort(key=lambda part: any(term.field.link != "id" or term.field == ID for term in terms(part)))
    cases = [When(AllOf(tuple(rest)).test(), then=True)] if rest else []
    return Case(*cases, default=not cases, output_field=BooleanField())


def _candidate_blocks(condition: AllOf, order: Order, after: Hit | None) -> list[Hit]:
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
        if not after or not order.precedes(Hit(last, ids[block][1]), _as_bound(field, after)):
            bounds.append(Hit(first, ids[block][0]))
        elif field.is_optional:
            # Earlier pages have shown all the block's datasets that have a value.
            bounds.append(Hit(None, ids[block][0]))
    return order.sorted(bounds)


def _not_emptied(condition: AllOf, bounds: Iterable[Hit]) -> Iterator[Hit]:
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


def _as_bound(field: Field, hit: Hit) -> Hit:
    return Hit(None if hit.value is None else _key(field, hit.value), hit.id)


def _in_blocks(bounds: Collection[Hit]) -> Q:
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
