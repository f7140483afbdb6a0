"""The variables that a stream or a process instance sees, and where each is defined."""

from typing import NamedTuple

from workflows.pipelines.formats.expressions import Budget
from workflows.pipelines.formats.variables import Scope
from workflows.pipelines.launch.context import Context
from workflows.pipelines.models import Instance, Stream

# After this long, a page stops evaluating expressions with patterns or objects.
PAGE_SECONDS = 1


class Variable(NamedTuple):
    name: str
    written: str
    origin: str
    # Both are None if the variable can be evaluated only for a process.
    value: str | None
    error: str | None


def of_stream(context: Context, stream: Stream) -> list[Variable]:
    texts, _ = Scope(context.layers(stream.id), {}, Budget(most_seconds=PAGE_SECONDS)).resolve_all()
    return _listed(_definitions(context, stream), texts, {})


def of_instance(context: Context, instance: Instance) -> list[Variable]:
    texts, errors = context.scope(instance, PAGE_SECONDS).resolve_all()
    own = context.tree.processes[instance.process_id].row.variables
    found = _definitions(context, instance.stream) | {name: (text, "this process") for name, text in own.items()}
    return _listed(found, texts, errors)


def _listed(definitions: dict[str, tuple[str, str]], texts: dict[str, str], errors: dict[str, str]) -> list[Variable]:
    return [
        Variable(name, written, origin, texts.get(name), errors.get(name))
        for name, (written, origin) in sorted(definitions.items())
    ]


def _definitions(context: Context, stream: Stream) -> dict[str, tuple[str, str]]:
    """Return, by name, the text and the origin of the definition that overrides all others."""
    line = context.line(stream.id)
    origins = [f"task {context.tree.tasks[each.task_id].name}" for each in line]
    origins += [f"stream {each.path}" for each in line]
    layers = zip(context.layers(stream.id), origins, strict=True)
    return {name: (str(written), origin) for layer, origin in layers for name, written in layer.values.items()}
