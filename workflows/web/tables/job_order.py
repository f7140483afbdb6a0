"""Reads a large list of jobs from any place in it, in an order that an index gives.

JobCount tells how many jobs each part of an index holds, and how many of those match. So the parts that have no match
are never read, and the database's planner, which knows none of that, is told which index to use.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from django.db.models import F, Q, QuerySet, Sum

from sites.db.chunks import all_ids
from sites.db.planner import in_id_order, through_index
from workflows.models import Job, JobCount
from workflows.web.tables.paging import Key, Span

# The indexes that have the jobs in id order once these fields are fixed.
BY_ID = {
    "job_workflow": ["workflow_id"],
    "job_progress": ["workflow_id", "progress"],
    "job_phase": ["workflow_id", "phase"],
}
# The most parts of an index that are read for one page, and what a part's query costs, in rows read.
MAX_PARTS = 30
QUERY_COST = 1000
# The most ids that are fetched only to be skipped.
MAX_MERGED = 60_000
# How many names are tested for a filter that few jobs pass.
WALKED = 5000


@dataclass(frozen=True)
class Matches:
    """The jobs that pass a list's filters."""

    rows: QuerySet[Job]
    # The counts of all jobs, and of those that match. The latter is None if JobCount cannot tell.
    all_counts: QuerySet[JobCount]
    counts: QuerySet[JobCount] | None

    def read(self, field: str, span: Span) -> list[Key]:
        """Return the keys of a span of the jobs, in the order of the field and then of their ids."""
        if field == "id":
            return [Key(id, id) for id in self._ids(span)]
        if self.counts is None or field == "sort_name":
            return self._seek(field, span)
        return list(self._by_groups(self.counts, field, span))

    def _where(self, **values: object) -> "Matches":
        counts = None if self.counts is None else self.counts.filter(**values)
        return Matches(self.rows.filter(**values), self.all_counts, counts)

    def _seek(self, field: str, span: Span) -> list[Key]:
        """Read the rest of the key's value and then the later values. For one query an index would not serve."""
        rows, found, later = self.rows, [], {}
        if span.after:
            rest = _beyond(in_id_order(rows.filter(**{field: span.after.value})), span)
            found = [Key(span.after.value, id) for id in _ids(rest, span)]
            rows = rows.filter(**(later := {span.beyond(field): span.after.value}))
        if len(found) >= span.size:
            return found
        if self.counts is None or 10 * _sum(self.counts) > _sum(self.all_counts):
            return (found + _keys(rows, field, span))[: span.size]
        # If the few jobs that match are not near in the field's index, they are sorted faster than they are found.
        workflow_ids = set(self.counts.values_list("workflow_id", flat=True).distinct())
        every = Job.objects.filter(workflow_id__in=workflow_ids, **later)
        edge = _keys(every, field, replace(span, skip=WALKED, size=1))
        near = rows.filter(**{f"{field}__{'gte' if span.backwards else 'lte'}": edge[0].value}) if edge else rows
        if len(keys := _keys(through_index(near, "job_sort_name"), field, span)) < span.size and edge:
            keys = _keys(in_id_order(rows), field, span)
        return (found + keys)[: span.size]

    def _by_groups(self, counts: QuerySet[JobCount], field: str, span: Span) -> Iterator[Key]:
        """Take the jobs of one value at a time. The values between the first and the last share a query."""
        sizes = counts.values_list(field).annotate(Sum("count")).order_by(span.ordering(field))
        if span.after:
            rest = self._where(**{field: span.after.value})._ids(span)
            yield from (Key(span.after.value, id) for id in rest)
            sizes = sizes.filter(**{span.beyond(field): span.after.value})
            span = replace(span, after=None, size=span.size - len(rest))
        # For each value in the span: how many of its jobs come before the span, and how many lie in it.
        taken, start = {}, -span.skip
        for value, jobs in sizes[: span.skip + span.size]:
            if (inside := min(start + jobs, span.size) - max(start, 0)) > 0:
                taken[value] = (max(-start, 0), inside)
            start += jobs
        ids: dict[Any, list[int]] = defaultdict(list)
        values = list(taken)
        for value in {*values[:1], *values[-1:]}:
            ids[value] = self._where(**{field: value})._ids(replace(span, skip=taken[value][0], size=taken[value][1]))
        if between := values[1:-1]:
            for value, id in _keys(self._where(**{f"{field}__in": between})._narrowed(), field, replace(span, skip=0)):
                ids[value].append(id)
        yield from (Key(value, id) for value in values for id in ids[value])

    def _ids(self, span: Span) -> list[int]:
        if self.counts is None:
            return _ids(_beyond(in_id_order(self._bounded()), span), span)
        parts = self._cheapest(self.counts)
        if len(parts) > 1 and span.skip * len(parts) > MAX_MERGED:
            span = _skipped(parts, span)
        if len(parts) == 1:
            return _ids(_beyond(parts[0], span), span)
        if span.skip * len(parts) > MAX_MERGED:
            return _ids(_beyond(self._sorted(), span), span)
        from_start = replace(span, skip=0, size=span.skip + span.size)
        ids = sorted((id for part in parts for id in _ids(_beyond(part, span), from_start)), reverse=span.backwards)
        return ids[span.skip : span.skip + span.size]

    def _cheapest(self, counts: QuerySet[JobCount]) -> Sequence[QuerySet[Job]]:
        """Return queries that together have the jobs, each in id order, and that read the fewest rows in vain."""
        total, ways = _sum(counts), []
        for index, fields in BY_ID.items():
            parts: list[Any] = list(counts.values(*fields).distinct()[: MAX_PARTS + 1])
            if len(parts) <= MAX_PARTS:
                held = _sum(self.all_counts.filter(Q(*(Q(**part) for part in parts), _connector=Q.OR)))
                # If all of the parts' jobs match, no filter need be tested, and so the index alone is read.
                rows = Job.objects.all() if held == total else self.rows
                queries = [through_index(rows.filter(**part), index).order_by("id") for part in parts]
                if not parts or (held, len(parts)) == (total, 1):
                    return queries
                ways.append((held - total + QUERY_COST * len(parts), queries))
        ways.append((_sum(self.all_counts.filter(_same_part(counts))), [self._sorted()]))
        if len(ways) == 1:
            # The jobs belong to very many workflows, so it may be quicker to test everyone's.
            ways.append((_sum(self.all_counts) - total, [through_index(self.rows, None).order_by("id")]))
        return min(ways, key=lambda way: way[0])[1]

    def _bounded(self) -> QuerySet[Job]:
        """Bound the ids of one workflow's jobs, or MySQL may test those of all the workflows before it."""
        if len(workflow_ids := self.all_counts.values_list("workflow_id", flat=True).distinct()[:2]) != 1:
            return self.rows
        jobs = in_id_order(Job.objects.filter(workflow_id=workflow_ids[0]))
        ends = [*all_ids(jobs[:1]), *all_ids(jobs.reverse()[:1])]
        return self.rows.filter(id__range=(min(ends, default=0), max(ends, default=0)))

    def _narrowed(self) -> QuerySet[Job]:
        """Return the jobs from the index on states and phases, of which only the parts with matches are read."""
        if self.counts is None:
            return self.rows
        return through_index(self.rows.filter(_same_part(self.counts)), "job_next")

    def _sorted(self) -> QuerySet[Job]:
        # The `+ 0` makes the database sort the jobs that match, and not walk past all the others.
        return self._narrowed().order_by((F("id") + 0).asc())


def _skipped(parts: Sequence[QuerySet[Job]], span: Span) -> Span:
    """Move the span's start toward its first job by counting. N ids in a row cannot hold more than N jobs."""
    firsts = [id for part in parts for id in _ids(part, replace(span, skip=0, size=1))]
    step = -1 if span.backwards else 1
    edge, skip = (max if span.backwards else min)(firsts, default=0) - step, span.skip
    while skip > QUERY_COST:
        ends = sorted([edge + step, edge := edge + step * skip])
        passed = sum(part.filter(id__range=ends).count() for part in parts)
        skip -= passed
        # Where few of the ids match, counting would take too many steps.
        if passed < skip:
            break
    return replace(span, after=Key(edge, edge), skip=skip)


def _same_part(counts: QuerySet[JobCount]) -> Q:
    fields = ("workflow_id", "progress", "phase")
    return Q(*((f"{field}__in", set(counts.values_list(field, flat=True).distinct())) for field in fields))


def _sum(counts: QuerySet[JobCount]) -> int:
    return counts.aggregate(jobs=Sum("count", default=0))["jobs"]


def _beyond(rows: QuerySet[Job], span: Span) -> QuerySet[Job]:
    return rows.filter(**{span.beyond("id"): span.after.id}) if span.after else rows


def _ids(ascending: QuerySet[Job], span: Span) -> list[int]:
    return list(all_ids(span.of(ascending)))


def _keys(rows: QuerySet[Job], field: str, span: Span) -> list[Key]:
    return list(map(Key._make, span.of(rows.order_by(field, "id").values_list(field, "id"))))
