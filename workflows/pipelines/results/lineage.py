"""Finds what a process's datasets were made from. A task declares no inputs, so this uses its variables and graph."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice

from django.utils import timezone

from sites.db.chunks import chunks
from workflows.datasets import lineage, products
from workflows.errors import Invalid
from workflows.formats.catalog import file_path
from workflows.models import Attempt, Product
from workflows.models.product import Basis
from workflows.pipelines.launch.context import Context
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.tree import ProcessNode

MOST_PATHS = 10_000
# After this long, patterns and objects in the process's variables are no longer evaluated.
SECONDS = 1
# A value may be a list of files, or options with files in them.
BETWEEN_PATHS = re.compile(r"""[\s,;='"]+|:(?!//|[0-9]+/)""")


def sources(attempt: Attempt, instance: Instance, *, evaluating: bool = True) -> lineage.Sources:
    """Return the versions that the nearest upstream processes registered, and those whose files the variables name.

    In a transaction pass `evaluating=False`, which skips the variables that hold an expression.
    """
    context = Context(attempt.workflow)
    line, process = context.line(instance.stream_id), context.tree.processes[instance.process_id]
    named = _named_paths(context, instance, evaluating)
    submitted_at = Attempt.objects.values_list("submitted_at", flat=True).get(id=attempt.id)
    history = lineage.registered_at(named, submitted_at or timezone.now())
    paths = {registered[0].version_id: path for path, registered in history.items()}
    bases = {id: named[paths[id]] for id in paths.keys() - _outputs(context, process, line[0], paths)}
    bases |= dict.fromkeys(_registered_upstream(process, line), Basis.UPSTREAM)
    return lineage.Sources(line[0].path, [(id, paths.get(id, ""), bases[id].value) for id in sorted(bases)])


def _named_paths(context: Context, instance: Instance, evaluating: bool) -> dict[str, Basis]:
    scope = context.scope(instance, SECONDS)
    if not evaluating:
        scope.budget.steps = 0
    own = context.tree.processes[instance.process_id].row.variables
    arguments = {name for stream in context.line(instance.stream_id) for name in stream.arguments} - own.keys()
    texts, _ = scope.resolve_all()
    # Arguments come first, so a path that a variable also names counts as an argument.
    names = sorted(texts, key=lambda name: name not in arguments)
    found: dict[str, Basis] = {}
    for name in names:
        for path in islice(_paths_in(texts[name]), MOST_PATHS - len(found)):
            found.setdefault(path, Basis.ARGUMENT if name in arguments else Basis.VARIABLE)
    return found


def _paths_in(text: str) -> Iterator[str]:
    for word in dict.fromkeys([text.strip(), *BETWEEN_PATHS.split(text)]):
        # SRS writes a file at a site as PATH@SITE.
        for each in (word, word.rpartition("@")[0]):
            if "/" in each:
                with suppress(Invalid):
                    yield file_path(each)


def _outputs(context: Context, process: ProcessNode, top: Stream, version_ids: Collection[int]) -> set[int]:
    """Return the given versions that the task itself made and that cannot have been inputs of this process."""
    found: set[int] = set()
    makers: dict[int, ProcessNode] = {}
    for ids in chunks(version_ids):
        made = Product.objects.filter(version_id__in=ids, origin__workflow_id=context.workflow.id)
        rows = list(made.values_list("version_id", "version__superseded", "origin__stream", "origin__job_id"))
        found |= {id for id, superseded, _, _ in rows if superseded}
        job_ids = {id: job_id for id, _, stream, job_id in rows if stream == top.path}
        processes = dict(Instance.objects.filter(job_id__in=job_ids.values()).values_list("job_id", "process_id"))
        makers |= {id: context.tree.processes[processes[job]] for id, job in job_ids.items() if job in processes}
    # Often nothing waits for a scriptlet that only registers, so compare what the two processes wait for.
    return found | {id for id, maker in makers.items() if not _all_before(maker) < _all_before(process)}


@lru_cache(maxsize=256)
def _all_before(process: ProcessNode) -> frozenset[ProcessNode]:
    found: set[ProcessNode] = set()
    queue = [process]
    for each in queue:
        new = {*each.task.creators, *(earlier for wait in each.waits for earlier in wait.upstream)} - found
        found |= new
        queue += new
    return frozenset(found)


def _registered_upstream(process: ProcessNode, line: list[Stream]) -> list[int]:
    versions: list[int] = []
    queue = _upstream(process, line[-1], line)
    seen = set(queue)
    for earlier, stream in queue:
        jobs = earlier.task.instances_below(stream.path)
        made = products.made_by(jobs.filter(process_id=earlier.id).values_list("job_id", flat=True))
        versions += (found := list(made.values_list("version_id", flat=True)))
        further = [] if found else [each for each in _upstream(earlier, stream, line) if each not in seen]
        seen.update(further)
        queue += further
    return versions


def _upstream(process: ProcessNode, stream: Stream, line: list[Stream]) -> list[tuple[ProcessNode, Stream]]:
    """Return the processes directly upstream, each with the stream of `line` at or below which its instances lie."""
    if process.waits:
        return list(dict.fromkeys((wait.process, stream) for wait in process.waits))
    above = line[stream.depth - 1] if stream.task_id == process.task.id else stream
    return [(creator, above) for creator in process.task.creators]
