"""Everything that relies on miniwdl's private parts. Review it when miniwdl is upgraded.

It has the hooks through which the standard library reaches files, the limits, some shortcuts for wide scatters, one
type rule, and excerpts of the source.
"""

import io
import os
from collections.abc import Callable
from functools import lru_cache
from tempfile import TemporaryFile
from typing import IO, Any, Protocol

from WDL import Expr, StdLib, Tree, Type
from WDL import Value as V
from WDL._util import byte_size_units

from workflows.wdl import limits, values
from workflows.wdl.evaluator.conversion import encode
from workflows.wdl.evaluator.errors import Failure, LimitExceeded

UNITS: dict[str, int] = byte_size_units

# miniwdl would store the array's expression in every item, so xs[i] would take time in proportion to xs.
V.Base.expr = property(V.Base.expr.fget, lambda value, expr: setattr(value, "_expr", expr))  # type: ignore

# miniwdl would decode escapes and infer types again for each shard.
Expr.String._decode_escapes = staticmethod(lru_cache(10_000)(Expr.String._decode_escapes))  # type: ignore


def _known_type(infer: Callable) -> Callable:
    return lambda function, expr: expr._type or infer(function, expr)


for _operator in (StdLib._ArithmeticOperator, StdLib._AddOperator, StdLib._InterpolationAddOperator):
    _operator.infer_type = _known_type(_operator.infer_type)  # type: ignore


def _check_array(
    array: Type.Array, wanted: Type.Base, check_quant: bool = True, check: Callable = Type.Array.check
) -> None:
    """Refuse an array where a string is wanted. miniwdl allows it, and a command would be given `["a", "b"]`."""
    if check_quant and isinstance(wanted, Type.String):
        raise TypeError("sep() joins an array's items")
    check(array, wanted, check_quant)


Type.Array.check = _check_array  # type: ignore


def outputs_source(task: Any) -> str:
    lines = [line for decl in task.outputs for line in (str(decl), *Tree._source_excerpt(task.parent, decl.pos))]
    return "\n".join([*lines, *sorted(Tree._describe_struct_types(task).values())])


class Surroundings(Protocol):
    """Where an expression is evaluated: in a workflow, before a task's command, or after it."""

    # What a relative path in join_paths() starts from.
    directory: str

    def resolve(self, kind: str, path: str) -> str: ...

    def read(self, path: str) -> str: ...

    def size(self, paths: list[tuple[str, str]]) -> int: ...

    def write(self, text: str) -> str: ...


class Library(StdLib.Base):
    def __init__(self, version: str, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        super().__init__(version)
        self.size, self.range, self.cross = _Size(self), _Range(), _Cross()
        self._at = _At(self)

    def add(self, name: str, takes: list[Type.Base], returns: Type.Base, function: Callable[..., V.Base]) -> None:
        setattr(self, name, StdLib.StaticFunction(name, takes, returns, function))

    def _devirtualize_filename(self, filename: str) -> Any:
        # miniwdl only passes it to open(), which takes a descriptor too, and closes it.
        with TemporaryFile() as copy:
            copy.write(self.surroundings.read(filename).encode())
            copy.seek(0)
            return os.dup(copy.fileno())

    def _resolve_source_relative_path(self, filename: str) -> str:
        return self.surroundings.resolve(values.DIRECTORY if filename.endswith("/") else values.FILE, filename)

    def _join_paths_default_directory(self) -> str:
        return self.surroundings.directory

    def _write(self, serialize: Callable[[V.Base, IO[bytes]], None]) -> Callable[[V.Base], V.File]:
        def write(value: V.Base) -> V.File:
            serialize(value, content := io.BytesIO())
            return V.File(self.surroundings.write(content.getvalue().decode()))

        return write


class _Size(StdLib._Size):
    stdlib: Library

    def _call_eager(self, expr: Expr.Apply, arguments: list[V.Base]) -> V.Base:
        files = encode(self._coerce_paths_argument(arguments[0], expr.arguments[0].type))
        unit = arguments[1].coerce(Type.String()).value if arguments[1:] else "B"
        if unit not in UNITS:
            raise Failure(f"size() knows no unit {unit}")
        return V.Float(self.stdlib.surroundings.size(list(values.paths(files))) / UNITS[unit])


class _At(StdLib._At):
    """Finds a key of a large map by an index, which is made once for all the shards of a request."""

    def _call_eager(self, expr: Expr.Apply, arguments: list[V.Base]) -> V.Base:
        map, key = arguments
        if isinstance(map, V.Map) and len(map.value) > 100 and type(key) in (V.String, V.Int):
            if "index" not in vars(map):
                vars(map)["index"] = {(type(k), k.value): v for k, v in map.value}
            if found := vars(map)["index"].get((type(key), key.value)):
                return found
        return super()._call_eager(expr, arguments)


class _Range(StdLib._Range):
    def _call_eager(self, expr: Expr.Apply, arguments: list[V.Base]) -> V.Base:
        _check_length("range", arguments[0].coerce(Type.Int()).value)
        return super()._call_eager(expr, arguments)


class _Cross(StdLib._Cross):
    def _call_eager(self, expr: Expr.Apply, arguments: list[V.Base]) -> V.Array:
        _, left, right = self._coerce_args(expr, arguments)
        _check_length("cross", len(left.value) * len(right.value))
        return super()._call_eager(expr, arguments)


def _check_length(function: str, items: int) -> None:
    if items > limits.ARRAY_ITEMS:
        raise LimitExceeded(f"{function}() would make {items:,} items; the limit is {limits.ARRAY_ITEMS:,}")
