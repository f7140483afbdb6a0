"""Finds and undoes everything that follows from a call, for a rollback and for its preview.

A section may have any number of scopes, so the work in those is stored as Undo rows and done in slices.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from django.db.models import F, QuerySet

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks
from workflows.models import Workflow
from workflows.plugins import Downstream, set_waiting
from workflows.state import rollbacks
from workflows.state.states import Change
from workflows.wdl.cache import call_cache
from workflows.wdl.files import final_outputs
from workflows.wdl.graph.outline import END, SCATTER, Node
from workflows.wdl.graph.scopes import LoadedScope, Scopes, State
from workflows.wdl.models import Call, Run, Scope, Undo

SCOPES_PER_SLICE = 200


class Rollback:
    """Removes calls' values from the scopes in memory, with everything that was evaluated from them."""

    def __init__(self, run: Run) -> None:
        self.run, self.scopes = run, Scopes(run)
        self.shards = 0
        # Work that is left: parent scopes, by section and the names that its scopes lose. With no names it is closed.
        self.left: dict[tuple[Node, tuple[str, ...]], list[int]] = defaultdict(list)
        self._followers: dict[int, LoadedScope] = {}
        self._lost: dict[LoadedScope, set[str]] = defaultdict(set)
        self._seen: dict[LoadedScope, set[str]] = defaultdict(set)

    @property
    def followers(self) -> list[int]:
        return [job_id for job_id, scope in self._followers.items() if self._is_open(scope)]

    def undo_calls(self, calls: Collection[tuple[int, str]]) -> None:
        """Undo calls, each given as its scope's id and its node's id."""
        for scope, (_, node_id) in zip(self.scopes.load([id for id, _ in calls]), calls, strict=True):
            self._undo(scope, self.scopes.outline.nodes[node_id])
        self._spread()

    def remove_values(self, scope_ids: Collection[int], names: Iterable[str]) -> None:
        for scope in self.scopes.load(scope_ids):
            self._lost[scope].update(names)
        self._spread()

    def finish(self) -> list[int]:
        """Do the remaining work in memory, for a preview, and return the jobs that would be superseded."""
        gone: dict[int, None] = {}
        while self.left:
            (node, names), parent_ids = self.left.popitem()
            level = self.scopes.child_ids(parent_ids, node)
            if names:
                self.remove_values(level, names)
            while level and not names:
                gone |= dict.fromkeys(level)
                level = self.scopes.child_ids(level)
        return [id for ids in chunks(gone) for id in _jobs_in(ids)]

    def _spread(self) -> None:
        while lost := self._lost:
            self._lost = defaultdict(set)
            for scope, names in lost.items():
                self._follow(scope, names)

    def _undo(self, scope: LoadedScope, node: Node) -> None:
        if node.id in scope.row.sections:
            self._close(scope, node)
        self._drop(scope, node.gives)

    def _drop(self, scope: LoadedScope, names: Iterable[str]) -> None:
        if (present := {name for name in names if name in scope.values}) and self._is_open(scope):
            self._lost[scope] |= present
            if (ungathered := scope.drop([*present, END])) and scope.parent:
                self._drop(scope.parent, ungathered)

    def _is_open(self, scope: LoadedScope) -> bool:
        parent = scope.parent
        return parent is None or (scope.node.id in parent.row.sections and self._is_open(parent))

    def _follow(self, scope: LoadedScope, names: set[str]) -> None:
        if not (names := names - self._seen[scope]) or not self._is_open(scope):
            return
        self._seen[scope] |= names
        for node in scope.node.body or ():
            if names.intersection(node.needs) and node.name not in scope.row.given:
                if node.id in scope.calls:
                    self._followers[scope.calls[node.id][0]] = scope
                self._undo(scope, node)
            elif node.id in scope.row.sections and (used := names & node.uses):
                self.left[node, tuple(sorted(used))].append(scope.row.id)

    def _close(self, scope: LoadedScope, node: Node) -> None:
        """Close a section. It may have other items next time, so its scopes are not used again."""
        if not self._is_open(scope):
            return
        section = scope.row.sections.pop(node.id)
        scope.changed.add("sections")
        self.left[node, ()].append(scope.row.id)
        self.shards += section["size"] if node.kind == SCATTER else 0

    def commit(self, change: Change, causes: Collection[int] = ()) -> None:
        followers = self.followers
        call_cache.withdraw([*causes, *followers])
        self.scopes.save()
        rows = [{"parent_ids": ids, "node": node.id, "names": list(names)} for (node, names), ids in self.left.items()]
        insert_rows(Undo, [{"run_id": self.run.id, **row} for row in rows])
        rollbacks.reset(change, [id for id in followers if id not in causes], "rolled back, with what it waits for")
        evaluate_again(followers)
        Run.objects.filter(id=self.run.id).update(shards=F("shards") - self.shards)
        if any(scope.parent is None and END not in scope.values for scope in self.scopes.by_id.values()):
            ended = Run.objects.filter(id=self.run.id, ended_at__isnull=False)
            final_outputs.cancel(ended)
            ended.update(ended_at=None, finished_at=None, delivered_to="", delivery_error="", retry_at=None)
        if self.left:
            change.require_analysis()


def downstream(workflow: Workflow, job_ids: Sequence[int]) -> Downstream:
    by_run: dict[int, dict[int, tuple[int, str]]] = defaultdict(dict)
    current = Call.objects.exclude(state__in=[State.RETIRING, State.RETIRED])
    for ids in chunks(job_ids):
        for call in current.filter(job_id__in=ids).only("run_id", "job_id", "scope_id", "node"):
            by_run[call.run_id][call.job_id] = (call.scope_id, call.node)
    found = Downstream([])
    for run in Run.objects.filter(id__in=list(by_run)).slim():
        (undone := Rollback(run)).undo_calls(list(by_run[run.id].values()))
        superseded = dict.fromkeys(undone.finish())
        found.reset += [id for id in dict.fromkeys([*by_run[run.id], *undone.followers]) if id not in superseded]
        found.superseded += superseded
    return found


def undo_slice(change: Change, undos: QuerySet[Undo]) -> int | None:
    """Do one slice of these Undo rows, and return the run's id, or None if there was none."""
    if (undo := undos.order_by("id").first()) is None:
        return None
    run = Run.objects.slim().get(id=undo.run_id)
    inside = Scope.objects.filter(run=run, parent_id__in=undo.parent_ids, current=True, id__gt=undo.after)
    inside = inside.filter(node=undo.node) if undo.node else inside
    ids = list(inside.order_by("id").values_list("id", flat=True)[:SCOPES_PER_SLICE])
    if undo.names:
        (undoing := Rollback(run)).remove_values(ids, undo.names)
        undoing.commit(change)
    else:
        _remove(run, ids)
    if len(ids) == SCOPES_PER_SLICE:
        Undo.objects.filter(id=undo.id).update(after=ids[-1])
    else:
        undo.delete()
    return run.id


def _remove(run: Run, scope_ids: Collection[int]) -> None:
    scopes, nodes = Scope.objects.filter(id__in=scope_ids), Scopes(run).outline.nodes
    call_cache.withdraw(_jobs_in(scope_ids))
    scopes.update(current=False, due=False)
    Call.objects.filter(scope_id__in=scope_ids).update(state=State.RETIRING)
    if parents := {id: sections for id, sections in scopes.values_list("id", "sections") if sections}:
        Undo.objects.create(run=run, parent_ids=list(parents))
        shards = sum(each[id]["size"] for each in parents.values() for id in each if nodes[id].kind == SCATTER)
        Run.objects.filter(id=run.id).update(shards=F("shards") - shards)


def _jobs_in(scope_ids: Collection[int]) -> list[int]:
    return list(Call.objects.filter(scope_id__in=scope_ids).values_list("job_id", flat=True))


def evaluate_again(job_ids: Collection[int]) -> None:
    """Keep these pending jobs waiting until their inputs exist and they have been evaluated again."""
    set_waiting(job_ids)
    for ids in chunks(job_ids):
        calls = Call.objects.filter(job_id__in=ids)
        Scope.objects.filter(id__in=set(calls.values_list("scope_id", flat=True))).update(due=True)
        calls.update(state=State.WAITING)
