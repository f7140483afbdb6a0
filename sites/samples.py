"""Adding, reading and expiring samples, for the trends and for pools.

A figure is added to its minute, its ten minutes, its hour and its day at once. So a plot reads one row for each of
its points, and the short steps can be deleted as they age. Figures add up, except those whose names begin "most:".
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from django.db.models import FloatField, Func, Q, QuerySet, Sum, Value

from sites.db.bulk import insert_rows, update_rows
from sites.models import Sample

MINUTE, HOUR, DAY = 60, 3600, 86400
# The seconds for which the rows of each step are kept. The rows of days stay.
KEPT_FOR = {MINUTE: 7 * HOUR, 10 * MINUTE: 2 * DAY, HOUR: 32 * DAY}
STEPS = [*KEPT_FOR, DAY]

# A scope, and the id of its subject.
Key = tuple[str, int]
Figures = dict[str, float]


def merge(figures: Figures, more: Mapping[str, float]) -> Figures:
    for name, value in more.items():
        figures[name] = max(figures.get(name, 0), value) if name.startswith("most:") else figures.get(name, 0) + value
    return figures


class Writer:
    """Collects figures, and adds them to the stored samples."""

    def __init__(self, user_id: int = 0) -> None:
        self.user_id = user_id
        self._by_time: dict[tuple[int, int], dict[Key, Figures]] = defaultdict(lambda: defaultdict(dict))

    def add(self, key: Key, at: datetime, figures: Mapping[str, float]) -> None:
        for step in STEPS:
            merge(self._by_time[step, int(at.timestamp()) // step * step][key], figures)

    def add_change(self, key: Key, at: datetime, name: str, change: int) -> None:
        """Record that a level changed, and how early in each step, from which its mean can be worked out."""
        for step in STEPS:
            start = int(at.timestamp()) // step * step
            left = 1 - (at.timestamp() - start) / step
            merge(self._by_time[step, start][key], {f"change:{name}": change, f"early:{name}": change * left})

    def add_levels(self, key: Key, begin: datetime, end: datetime, levels: Mapping[str, float]) -> None:
        """Add each level times the seconds for which it lasted. Steps that would expire at once are left out."""
        last = end.timestamp()
        for step in STEPS if any(levels.values()) else ():
            first = max(begin.timestamp(), last - KEPT_FOR.get(step, last))
            for start in range(int(first // step * step), int(last) + 1, step):
                if (seconds := min(last, start + step) - max(first, start)) > 0:
                    merge(self._by_time[step, start][key], {name: level * seconds for name, level in levels.items()})

    def store(self) -> None:
        """Write the figures. The caller must hold a lock that keeps out other writers of the same subjects."""
        new, changed = [], {}
        for (step, start), by_key in self._by_time.items():
            common = {"step": step, "start": start, "user_id": self.user_id}
            scopes, ids = map(set, zip(*by_key, strict=True))
            rows = Sample.objects.filter(scope__in=scopes, subject_id__in=ids, **common)
            stored = {(row.scope, row.subject_id): row for row in rows}
            for key, figures in by_key.items():
                if row := stored.get(key):
                    changed[row.id] = {"figures": merge(row.figures, figures)}
                else:
                    new.append({"scope": key[0], "subject_id": key[1], "figures": figures, **common})
        insert_rows(Sample, new)
        update_rows(Sample, changed)


def of(key: Key) -> QuerySet[Sample]:
    return Sample.objects.filter(scope=key[0], subject_id=key[1])


def totals(rows: QuerySet[Sample], by: str, names: Sequence[str]) -> dict[int, Figures]:
    """Add up the named figures for each "start", or for each "user_id". The database is much quicker at it."""
    values = {name: Func("figures", Value(f"$.{name}"), function="JSON_EXTRACT") for name in names}
    sums = {name: Sum(value, output_field=FloatField()) for name, value in values.items()}
    grouped = rows.values(by).annotate(**sums)
    return {row[by]: {name: row[name] or 0 for name in names} for row in grouped}


def expired(now: datetime) -> QuerySet[Sample]:
    old = (Q(step=step, start__lt=now.timestamp() - seconds - step) for step, seconds in KEPT_FOR.items())
    return Sample.objects.filter(Q(*old, _connector=Q.OR))
