"""What one pass of the trends loop finds, and adding it to the samples."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from sites.db.bulk import insert_rows, update_rows
from sites.db.samples import STEPS
from workflows.models import Sample, Workflow
from workflows.reports.trends import Figures, Key, merge


class Findings:
    def __init__(self) -> None:
        self.found: dict[tuple[int, int], dict[Key, Figures]] = defaultdict(lambda: defaultdict(dict))
        # How things stood when each scope was last seen, which the next pass compares with.
        self.seen: dict[Key, dict[str, Any]] = defaultdict(dict)
        self._stored: dict[Key, tuple[int, dict[str, Any]]] = {}

    def recall(self, workflows: QuerySet[Workflow], deleted: Collection[int]) -> None:
        rows = Sample.objects.filter(step=0)
        theirs = rows.filter(scope=Sample.Scope.WORKFLOW, subject_id__in=workflows.values("id"))
        others = rows.filter(scope__in=[Sample.Scope.ALL, Sample.Scope.SITE, Sample.Scope.USER])
        for part in (others, theirs, rows.filter(scope=Sample.Scope.WORKFLOW, subject_id__in=list(deleted))):
            for id, scope, subject_id, figures in part.values_list("id", "scope", "subject_id", "figures"):
                self._stored[scope, subject_id] = (id, figures)
                self.seen[scope, subject_id] = dict(figures)

    def add(self, key: Key, at: datetime, figures: Mapping[str, float]) -> None:
        for step in STEPS:
            merge(self.found[step, int(at.timestamp()) // step * step][key], figures)

    def change_jobs(self, key: Key, at: datetime, state: str, change: int) -> None:
        for step in STEPS:
            start = int(at.timestamp()) // step * step
            left = 1 - (at.timestamp() - start) / step
            merge(self.found[step, start][key], {f"change:{state}": change, f"early:{state}": change * left})

    def store(self) -> None:
        """In one transaction, so that what was seen is counted once."""
        new, changed = [], {}
        for (step, start), by_key in self.found.items():
            rows = Sample.objects.filter(step=step, start=start, subject_id__in={subject for _, subject in by_key})
            stored = {(row.scope, row.subject_id): row for row in rows}
            for key, figures in by_key.items():
                if row := stored.get(key):
                    changed[row.id] = {"figures": merge(row.figures, figures)}
                else:
                    new.append(_row(key, step, start, figures))
        for key, seen in self.seen.items():
            if key not in self._stored:
                new += [_row(key, 0, 0, seen)] if seen else []
            elif seen != self._stored[key][1]:
                changed[self._stored[key][0]] = {"figures": seen}
        insert_rows(Sample, new)
        update_rows(Sample, changed)


def _row(key: Key, step: int, start: int, figures: Mapping[str, Any]) -> dict[str, Any]:
    return {"scope": key[0], "subject_id": key[1], "step": step, "start": start, "figures": figures}
