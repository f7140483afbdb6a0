"""The warnings in a rollback's preview, about its new arguments and about settings that users have modified."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from sites.db.chunks import chunks
from workflows.errors import Invalid
from workflows.formats.spec import UNSET
from workflows.models import SiteJob, Workflow
from workflows.pipelines.launch import modified
from workflows.pipelines.launch.admission import Evaluator
from workflows.pipelines.launch.context import Context
from workflows.pipelines.launch.modified import Settings
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.rollback.renewal import NewArguments
from workflows.plugins import Downstream

# The preview evaluates a fixed number of jobs, since a deadline would give a different preview each time.
MOST_EVALUATED = 25
SECONDS = 0.2
EVALUATED = "job__instance__evaluated"


def of_rollback(workflow: Workflow, named: NewArguments, below: NewArguments, reached: Downstream) -> Iterator[str]:
    """Yield the warnings. `named` has the chosen streams, and `below` those that `renewal.overridden` found."""
    context, names = Context(workflow), {name for arguments in named.values() for name in arguments}
    if names:
        yield from _of_substreams(context, reached, below, names)
        yield from _of_processes(context, reached.reset, names)
    yield from _of_edits(context, reached.reset, {**named, **below} if names else {})
    for row, _, keys in _edited(reached.superseded, list(context.tree.processes)):
        yield f"{row['job__name']} loses its modified {modified.labels(keys)}, since its substream is created anew"


def _of_substreams(context: Context, reached: Downstream, below: NewArguments, names: set[str]) -> Iterator[str]:
    instances = Instance.objects.values_list("stream_id", flat=True)
    gone = {stream_id for ids in chunks(reached.superseded) for stream_id in instances.filter(job_id__in=ids)}
    rows = Stream.objects.order_by("id").values_list("id", "task_id", "path", "arguments")
    for ids in chunks(sorted({*gone, *below})):
        for stream_id, task_id, path, own in rows.filter(id__in=ids):
            stream, shared = f"{context.tree.tasks[task_id].name}[{path}]", sorted(names & own.keys())
            if shared and stream_id in gone:
                yield f"{stream} is created anew, and keeps any {' and '.join(shared)} that its creator gives it again"
            elif shared:
                yield f"{stream} takes the new {' and '.join(shared)} in place of its own"


def _of_processes(context: Context, job_ids: Sequence[int], names: set[str]) -> Iterator[str]:
    rows = Instance.objects.values_list("process_id", flat=True).distinct()
    for process_id in sorted({each for ids in chunks(job_ids) for each in rows.filter(job_id__in=ids)}):
        process = context.tree.processes[process_id]
        # A variable that refers to itself is made from the argument.
        own = [name for name, text in process.row.variables.items() if name in names and f"${{{name}" not in text]
        if own:
            yield f"the process {process.path} keeps its own {' and '.join(own)}, which no argument overrides"


def _of_edits(context: Context, job_ids: Sequence[int], new: NewArguments) -> Iterator[str]:
    varying = [id for id, node in context.tree.processes.items() if "${" in f"{node.row.job}{node.row.site}"]
    for position, (row, old, keys) in enumerate(_edited(job_ids, varying)):
        warning = f"keeps its modified {modified.labels(keys)}"
        if new and position >= MOST_EVALUATED:
            warning = f"has a modified {modified.labels(keys)}; new values replace all modifications but a command's"
        elif new:
            # A process that cannot be evaluated keeps what it has.
            with suppress(Invalid):
                settings = _evaluated(context, Instance.objects.get(job_id=row["job_id"]), new)
                changes = modified.merged(row, old, settings, first=False, only=True)
                warning = modified.outcome(row, old, settings, changes) or warning
        if new or "command" in keys:
            yield f"{row['job__name']} {warning}"


def _edited(job_ids: Sequence[int], process_ids: Sequence[int]) -> Iterator[tuple[Settings, Settings, list[str]]]:
    rows = SiteJob.objects.order_by("job_id").values("job_id", "job__name", "site_id", EVALUATED, *UNSET)
    for ids in chunks(job_ids if process_ids else ()):
        for row in rows.filter(job_id__in=ids, job__instance__process_id__in=process_ids):
            if keys := modified.edited(row, old := row[EVALUATED] or {}):
                yield row, old, keys


def _evaluated(context: Context, instance: Instance, new: NewArguments) -> Settings:
    for stream in context.line(instance.stream_id):
        stream.arguments |= new.get(stream.id, {})
    process = context.tree.processes[instance.process_id]
    return Evaluator(context).settings_of(process, instance, context.scope(instance, SECONDS))[0]
