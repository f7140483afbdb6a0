"""Loads some of a run's scopes into memory, each with the scopes that enclose it."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from django.db.models import QuerySet

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from workflows.wdl.graph import outline
from workflows.wdl.graph.outline import END, WORKFLOW, Node
from workflows.wdl.models import Call, Run, Scope, pack
from workflows.wdl.values import Value

State = Call.State


@dataclass(eq=False)
class LoadedScope:
    row: Scope
    node: Node
    parent: "LoadedScope | None"
    # The jobs and states of its calls, by node.
    calls: dict[str, tuple[int, str]] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)

    @property
    def values(self) -> dict[str, Value]:
        return self.row.values

    def holder(self, name: str) -> "LoadedScope":
        scope = self
        while name not in scope.node.holds and scope.parent:
            scope = scope.parent
        return scope

    def has(self, name: str) -> bool:
        return name in self.holder(name).values

    def ready(self) -> list[Node]:
        return [
            node
            for node in self.node.body or ()
            if node.value not in self.values
            and self.calls.get(node.id, (0, State.WAITING))[1] == State.WAITING
            and all(map(self.has, node.needs))
        ]

    def exported(self) -> set[str]:
        """Return the names that the parent may gather now. A sub-workflow exports nothing until it has ended."""
        if self.parent is None or (self.node.kind == WORKFLOW and END not in self.values):
            return set()
        return {name for name, inside in self.node.exports.items() if inside in self.values}

    def put(self, values: dict[str, Value]) -> set[str]:
        """Store values, and return the names that every scope of the section now exports."""
        before = self.exported()
        self.values.update(values)
        self.changed.add("values")
        return self._count(self.exported() - before, 1)

    def drop(self, names: Iterable[str]) -> set[str]:
        """Remove values, and return the names that the parent can no longer gather."""
        before = self.exported()
        for name in names:
            self.values.pop(name, None)
        self.changed.add("values")
        self._count(lost := before - self.exported(), -1)
        return lost

    def _count(self, names: set[str], step: int) -> set[str]:
        if not names or self.parent is None:
            return set()
        section = self.parent.row.sections[self.node.id]
        section["have"] |= {name: section["have"].get(name, 0) + step for name in names}
        self.parent.changed.add("sections")
        return {name for name in names if section["have"][name] == section["size"]}

    def job_name(self, node: Node) -> str:
        return f"{self.row.prefix}{node.name.removeprefix('>')}{self.row.shard}"


class Scopes:
    def __init__(self, run: Run) -> None:
        self.run, self.outline = run, outline.of(run)
        self.by_id: dict[int, LoadedScope] = {}

    def load(self, ids: Collection[int]) -> list[LoadedScope]:
        new = [id for id in dict.fromkeys(ids) if id not in self.by_id]
        rows = [row for chunk in chunks(new) for row in Scope.objects.filter(id__in=chunk)]
        if parents := {row.parent_id for row in rows if row.parent_id}:
            self.load(parents)
        for row in (row for row in rows if row.id not in self.by_id):
            self.by_id[row.id] = LoadedScope(row, self.outline.nodes[row.node], self.by_id.get(row.parent_id or 0))
        calls = Call.objects.values_list("scope_id", "node", "job_id", "state")
        for chunk in chunks(new):
            for scope_id, node, job_id, state in calls.filter(scope_id__in=chunk):
                self.by_id[scope_id].calls[node] = (job_id, state)
        return [self.by_id[id] for id in ids]

    def children(self, parent_ids: Collection[int], node: Node | None = None) -> Iterator[QuerySet[Scope]]:
        for ids in chunks(parent_ids):
            rows = Scope.objects.filter(run=self.run, parent_id__in=ids, current=True)
            yield rows.filter(node=node.id) if node else rows

    def child_ids(self, parent_ids: Collection[int], node: Node | None = None) -> list[int]:
        return [id for rows in self.children(parent_ids, node) for id in rows.values_list("id", flat=True)]

    def save(self) -> None:
        update_rows(Scope, {id: columns(live.row, live.changed) for id, live in self.by_id.items()})


def columns(row: Scope, names: Iterable[str]) -> dict[str, object]:
    return {name: pack(row.values) if name == "values" else getattr(row, name) for name in names}
