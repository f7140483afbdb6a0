"""Expands a run by one step: reads finished calls, evaluates the nodes that are ready, gathers, and opens sections.

The step is worked out in memory with no lock, and then committed as a whole.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.db.models import F, Max

from sites.db import sqlite_write_lock
from sites.db.bulk import insert_rows
from sites.db.chunks import CHUNK, chunks
from sites.db.planner import unindexed
from sites.loops.leases import PassContext
from workflows.loops import writing
from workflows.state.states import Change
from workflows.wdl import evaluation, limits
from workflows.wdl.calls import jobs
from workflows.wdl.evaluation import Program
from workflows.wdl.files import final_outputs, site_files, store
from workflows.wdl.graph.outline import CALL, END, IF, SCATTER, WORKFLOW, Node
from workflows.wdl.graph.scopes import LoadedScope, Scopes, State, columns
from workflows.wdl.models import Call, Run, Scope
from workflows.wdl.values import JsonDict, Value

# A step begins nothing more after this long, or with this many new scopes.
STEP_SECONDS = 3
MOST_SCOPES = CHUNK
MARKS_PER_SLICE = 5000
# The first step is smaller, because the user waits for it.
MOST_FIRST_SCOPES = 200
NEW_COLUMNS = ("run_id", "parent_id", "node", "index", "prefix", "shard", "due", "values", "given", "sections")


class Expansion:
    def __init__(self, run: Run) -> None:
        self.run, self.scopes = run, Scopes(run)
        self.files = site_files.RunFiles(run.login, run.site)
        # The scopes that may have a node ready, and those that still may when this step ends.
        self.active: dict[LoadedScope, None] = {}
        self.unfinished: set[LoadedScope] = set()
        self.new: list[LoadedScope] = []
        self.read_calls: list[int] = []
        self.evaluated: list[jobs.Evaluated] = []
        # For each stored scope and section, the names that have just got values and that the section's scopes may need.
        self.new_names: dict[tuple[LoadedScope, Node], set[str]] = defaultdict(set)
        self.shards, self.halted = 0, False
        self.most_scopes = MOST_SCOPES if run.id else min(MOST_SCOPES, MOST_FIRST_SCOPES)

    def begin(self) -> None:
        self._open(Scope(), self.scopes.outline.top, None, self.run.inputs.get("", {}))

    def resume(self) -> None:
        ended = self.run.calls.filter(state=State.RECORDED).values_list("id", "scope_id", "node", "outputs")[:CHUNK]
        rows = list(ended)
        for (call_id, _, node_id, outputs), scope in zip(rows, self.scopes.load([row[1] for row in rows]), strict=True):
            name = self.scopes.outline.nodes[node_id].name
            self._put(scope, {name: None} | {f"{name}.{key}": value for key, value in outputs["values"].items()})
            self.read_calls.append(call_id)
        for scope in self.scopes.load(list(self.run.scopes.filter(due=True).values_list("id", flat=True)[:CHUNK])):
            self.active[scope] = None

    def expand(self) -> None:
        stop_at, examined = time.monotonic() + STEP_SECONDS, set[LoadedScope]()
        while self.active and not self.halted and not (examined and time.monotonic() > stop_at):
            scopes, self.active = list(self.active), {}
            examined.update(scopes)
            self._evaluate([(scope, node) for scope in scopes for node in self._examine(scope)])
        for scope in examined | self.active.keys():
            if scope.row.due != (due := scope in self.active or scope in self.unfinished or self.halted):
                scope.row.due = due
                scope.changed.add("due")

    def _examine(self, scope: LoadedScope) -> list[Node]:
        """Gather and open the scope's sections, and return the nodes that are ready to be evaluated."""
        body = scope.node.body or ()
        for node in (node for node in body if node.id in scope.row.sections):
            self._gather(scope, node)
        ready = scope.ready()
        # Sections open only when nothing else is ready, or their new scopes would have to be examined again at once.
        for node in () if ready else (node for node in body if node.id in scope.row.sections):
            self._open_section(scope, node)
        if END not in scope.values and scope.node.ends_with <= scope.values.keys():
            self._put(scope, {END: None})
        return ready

    def _put(self, scope: LoadedScope, values: dict[str, Value]) -> None:
        if scope.put(values) and scope.parent:
            self.active[scope.parent] = None
        self.active[scope] = None
        for node in (node for node in scope.node.body or () if node.uses and node.id in scope.row.sections):
            if scope.row.sections[node.id]["opened"] and (names := node.uses.intersection(values)):
                self.new_names[scope, node] |= names

    def _evaluate(self, ready: Sequence[tuple[LoadedScope, Node]]) -> None:
        if not ready:
            return
        numbers: dict[tuple[LoadedScope, str], int] = {}
        attempts = jobs.attempts_so_far(scope.calls[node.id][0] for scope, node in ready if node.id in scope.calls)
        items = [
            {
                "node": node.id,
                "name": scope.job_name(node),
                "attempt": attempts.get(scope.calls.get(node.id, (0,))[0], 0),
                "values": {name: numbers.setdefault((scope.holder(name), name), len(numbers)) for name in node.needs},
            }
            for scope, node in ready
        ]
        results = evaluation.evaluate(
            Program.of(self.run),
            "nodes",
            items,
            self.files,
            values=[holder.values[name] for holder, name in numbers],
            overrides={node.id: self.run.inputs[node.id] for _, node in ready if node.id in self.run.inputs},
            bases=self.run.bases,
            store=self.run.store,
            references=self.run.site.references,
        )
        written = (result.get("written", {}) for result in results if result)
        store.write(self.run, {path: text for texts in written for path, text in texts.items()})
        for (scope, node), result in zip(ready, results, strict=True):
            self.active[scope] = None
            if result and not self.halted:
                self._apply(scope, node, self._within_limit(node, result))

    def _within_limit(self, node: Node, result: JsonDict) -> JsonDict:
        if node.kind != SCATTER or "error" in result:
            return result
        if self.run.shards + self.shards + len(result["value"]) <= limits.SHARDS_PER_RUN:
            self.shards += len(result["value"])
            return result
        text = f"the run would have more than the limit of {limits.SHARDS_PER_RUN:,} shards"
        return {"error": f"{node.file}:{node.line}: scatter: {text}", "runaway": True}

    def _apply(self, scope: LoadedScope, node: Node, result: JsonDict) -> None:
        self.halted = result.get("runaway", False)
        if node.kind == CALL or "error" in result or node.id in scope.calls:
            job_id = scope.calls.get(node.id, (0,))[0]
            self.evaluated.append(jobs.Evaluated(scope, node, result, job_id))
            scope.calls[node.id] = (job_id, State.RELEASED)
        if "value" in result:
            if node.body is not None:
                scope.row.sections[node.id] = {"size": len(result["value"]), "opened": 0, "have": {}}
                scope.changed.add("sections")
            self._put(scope, {node.value: result["value"]})

    def _open_section(self, scope: LoadedScope, node: Node) -> None:
        section = scope.row.sections[node.id]
        first = section["opened"]
        last = min(section["size"], first + max(self.most_scopes - len(self.new), 0))
        for index in range(first, last):
            item, row = scope.values[node.value][index], Scope(index=index, prefix=scope.row.prefix)
            if node.kind == WORKFLOW:
                row.prefix = f"{scope.job_name(node)}."
            else:
                row.shard = scope.row.shard + (f"[{index}]" if node.kind == SCATTER else "")
            self._open(row, node, scope, {SCATTER: {node.variable: item}, IF: {}, WORKFLOW: item}[node.kind])
        if last > first:
            section["opened"] = last
            scope.changed.add("sections")
        if last < section["size"]:
            self.unfinished.add(scope)
        elif scope.values[node.value]:
            # The section's scopes hold the items now, so the array is dropped.
            scope.put({node.value: None})

    def _open(self, row: Scope, node: Node, parent: LoadedScope | None, given: dict[str, Value]) -> None:
        row.node, row.given = node.id, list(given)
        self.new.append(scope := LoadedScope(row, node, parent))
        self._put(scope, given)

    def _gather(self, scope: LoadedScope, node: Node) -> None:
        section = scope.row.sections[node.id]
        whole = (name for name in node.exports if section["have"].get(name, 0) == section["size"])
        if not (names := [name for name in whole if name not in scope.values]):
            return
        valued = [name for name in names if node.exports[name] != END]
        gathered: dict[str, list[Value]] = {name: [None] * section["size"] for name in valued}
        for index, values in self._children(scope, node) if valued else ():
            for name in valued:
                gathered[name][index] = values[node.exports[name]]
        single = {name: next(iter(items), None) for name, items in gathered.items()}
        self._put(scope, dict.fromkeys(names) | (gathered if node.kind == SCATTER else single))

    def _children(self, scope: LoadedScope, node: Node) -> Iterator[tuple[int, dict[str, Value]]]:
        yield from ((each.row.index, each.values) for each in self.new if each.parent is scope and each.node is node)
        for rows in self.scopes.children([scope.row.id] if scope.row.id else [], node):
            for id, index, values in rows.values_list("id", "index", "values").iterator():
                yield index, self.scopes.by_id[id].values if id in self.scopes.by_id else values

    def mark_ahead(self, ctx: PassContext) -> None:
        """Mark as due the stored scopes that need the new values, in chunks before the commit.

        There may be any number of them, and a mark does no harm if the commit never comes.
        """
        waiting: list[int] = []
        for (scope, node), names in self.new_names.items():
            waiting += self._waiting_scopes([scope.row.id], node, names)
        for ids in chunks(waiting, MARKS_PER_SLICE):
            with writing(ctx, self.run.workflow_id):
                Scope.objects.filter(unindexed(current=True), id__in=ids).update(due=True)
                sqlite_write_lock.give_way_after()

    def _final_outputs(self) -> list[Value] | None:
        top = next((each for each in [*self.new[:1], *self.scopes.by_id.values()] if each.parent is None), None)
        if top and END in top.values and not self.run.ended_at:
            return [top.values[name] for name in top.node.outputs.values()]
        return None

    def commit(self, change: Change) -> None:
        for scope in filter(self._needs_new_names, [*self.scopes.by_id.values(), *self.new]):
            scope.row.due = True
            scope.changed.add("due")
        self.scopes.save()
        self._insert_scopes()
        for ids in chunks(self.read_calls):
            Call.objects.filter(id__in=ids).update(state=State.TAKEN)
        jobs.commit(change, self.run, self.evaluated)
        Run.objects.filter(id=self.run.id).update(shards=F("shards") + self.shards, halted=self.halted)
        if (outputs := self._final_outputs()) is not None:
            finished_at = None if final_outputs.is_needed(self.run, outputs) else change.now
            ended = {"ended_at": change.now, "references": self.run.site.references}
            Run.objects.filter(id=self.run.id).update(**ended, finished_at=finished_at)
            if finished_at:
                change.record(f"{self.run} has its outputs")

    def _insert_scopes(self) -> None:
        """Insert parents first, since their children need the ids."""
        left = self.new
        while level := [each for each in left if each.parent is None or each.parent.row.id]:
            for scope in level:
                scope.row.run_id, scope.row.parent_id = self.run.id, scope.parent.row.id if scope.parent else None
            last_id = Scope.objects.aggregate(last=Max("id"))["last"] or 0
            insert_rows(Scope, [columns(scope.row, NEW_COLUMNS) for scope in level])
            # MySQL does not return the ids. Under the workflow's lock, its newest scopes are these, in order.
            made = Scope.objects.filter(id__gt=last_id).order_by("id").values_list("id", "run_id")
            for scope, id in zip(level, [id for id, run_id in made if run_id == self.run.id], strict=True):
                scope.row.id = id
            left = [each for each in left if not each.row.id]

    def _needs_new_names(self, scope: LoadedScope) -> bool:
        inner = scope
        while inner.parent:
            if _needs_any(scope.node, self.new_names.get((inner.parent, inner.node), set())):
                return True
            inner = inner.parent
        return False

    def _waiting_scopes(self, parent_ids: Sequence[int], node: Node, names: set[str]) -> Iterator[int]:
        deeper = [each for each in node.body or () if each.uses & names]
        ids = self.scopes.child_ids([id for id in parent_ids if id], node)
        yield from ids if _needs_any(node, names) else ()
        for each in deeper:
            yield from self._waiting_scopes(ids, each, names)


def _needs_any(node: Node, names: set[str]) -> bool:
    return any(names.intersection(each.needs) for each in node.body or ())
