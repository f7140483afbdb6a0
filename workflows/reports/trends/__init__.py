"""Figures over time, kept so that a plot reads one row for each of its points.

A figure's name is a word, and perhaps ":" and what it is of. All but the "most" add up, so a finding goes straight into
its minute, its ten minutes, its hour and its day, and the short steps can be dropped as they age.

    done, failed:CODE, node:NAME   attempts that succeeded, and that failed
    sum:M, count:M, most:M         of a measure: wait, wall, cpu, held (core seconds), asked and used (memory), timings
    bytes:DIRECTION                bytes moved
    held:WORKFLOW_ID               core seconds
    change:STATE                   by how much the number of jobs changed
    early:STATE                    each change times the share of the step that was left, from which the mean follows

Since only changes are kept, a scope in which nothing happens costs no rows.
"""

from collections.abc import Mapping

from workflows.models import Sample

# A scope, and the id of its subject.
Key = tuple[str, int]
Figures = dict[str, float]

EVERYTHING: Key = (Sample.Scope.ALL.value, 0)


def merge(figures: Figures, more: Mapping[str, float]) -> Figures:
    for name, value in more.items():
        figures[name] = max(figures.get(name, 0), value) if name.startswith("most:") else figures.get(name, 0) + value
    return figures


def measured(measure: str, value: float) -> Figures:
    return {f"sum:{measure}": value, f"count:{measure}": 1, f"most:{measure}": value}
