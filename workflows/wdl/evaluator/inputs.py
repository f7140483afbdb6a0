"""Reads and checks an inputs file, and makes a template for one."""

import difflib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

import WDL
from WDL import Type
from WDL import Value as V

from workflows.formats.values import Json, odd_character
from workflows.wdl.evaluator import runtime
from workflows.wdl.evaluator.conversion import Settle, encode
from workflows.wdl.evaluator.errors import Failure, NeedsAnswers, about, placed
from workflows.wdl.evaluator.program import LAX_VERSIONS, Program
from workflows.wdl.evaluator.tasks import RUNTIME
from workflows.wdl.values import JsonDict, Question, Value

MOST_NAMES = 10
MOST_WARNINGS = 100


def template(program: Program, *, optional: bool) -> JsonDict:
    top, found = program.require_top(), {}
    for name, decl in sorted(_available(top).items(), key=lambda each: not _is_required(each[1])):
        if _is_required(decl):
            found[f"{top.name}.{name}"] = _skeleton(decl.type)
        elif optional:
            default = f", default = {decl.expr}" if decl.expr else ""
            found[f"{top.name}.{name}"] = f"{decl.type} (optional{default})"
    return found


def _skeleton(type: Type.Base) -> object:
    if isinstance(type, Type.StructInstance):
        return {name: _skeleton(member) for name, member in (type.members or {}).items()}
    if isinstance(type, Type.Array) and not isinstance(item := _skeleton(type.item_type), str):
        return [item]
    return str(type)


def _available(top: WDL.Workflow | WDL.Task) -> dict[str, WDL.Decl]:
    return {each.name: each.value for each in top.available_inputs if not each.name.rpartition(".")[2].startswith("_")}


def _is_required(decl: WDL.Decl) -> bool:
    return decl.expr is None and not decl.type.optional


def parse(text: str, file: str) -> JsonDict:
    def once_each(pairs: list[tuple[str, Json]]) -> JsonDict:
        found: JsonDict = {}
        for key, value in pairs:
            if key in found and not key.startswith("#"):
                raise placed(_place(text, file, key, last=True), f"{key} is given twice")
            found[key] = value
        return found

    try:
        given = json.loads(text.removeprefix("\ufeff").rstrip() or "{}", object_pairs_hook=once_each)
    except json.JSONDecodeError as error:
        odd = odd_character(error.doc, error.lineno, error.colno)
        raise placed(f"{file}:{error.lineno}", f"not valid JSON: {error.msg}{odd}") from None
    except (ValueError, RecursionError):
        raise placed(file, "it is nested too deeply, or has too long a number") from None
    if not isinstance(given, dict):
        raise placed(f"{file}:1", 'expected an object, such as {"workflow.input": "value"}')
    return {key: value for key, value in given.items() if not key.startswith("#")}


def _place(text: str, file: str, key: str, *, last: bool = False) -> str:
    starts = [each.start() for each in re.finditer(rf"{re.escape(json.dumps(key, ensure_ascii=False))}\s*:", text)]
    line = text.count("\n", 0, starts[-1 if last else 0]) + 1 if starts else 1
    return f"{file}:{line}"


def read(program: Program, text: str, file: str, settle: Settle, warnings: list[str]) -> dict[str, dict[str, Value]]:
    """Return the values by name, for the workflow itself (under "") and for each call (under its id)."""
    top = program.require_top()
    available, lone_task = _available(top), isinstance(top, WDL.Task)
    found: dict[str, dict[str, Value]] = {}
    questions: list[Question] = []
    named, lax = set(), program.document.wdl_version in LAX_VERSIONS
    for key, value in parse(text, file).items():
        name = key.removeprefix(f"{top.name}.")
        call, _, member = (f"{top.name}.{name}" if lone_task else name).rpartition(".")
        ignored = []
        try:
            with about(key, key):
                if name in available:
                    if not (value is None and available[name].expr and not available[name].type.optional):
                        converted = V.from_json(type := available[name].type, _as_meant(value, type, lax))
                        ignored = sorted(set(_unused_members(converted)))
                        found.setdefault(call, {})[member] = encode(converted, type, settle)
                elif overridden := _overridden(program, call):
                    if member in runtime.KEYS:
                        runtime.read(member, value)
                        found.setdefault(overridden, {})[RUNTIME + member] = value
                    else:
                        ignored = [member]
                else:
                    raise Failure(_unknown(top.name, name, available))
        except NeedsAnswers as needs:
            questions += needs.questions
        except Failure as failure:
            # Finding the line reads the whole text, so it is not done for every key.
            raise placed(_place(text, file, key), str(failure).removeprefix(f"{key}: ")) from None
        named.add(name)
        if ignored and len(warnings) < MOST_WARNINGS:
            warnings.append(str(placed(_place(text, file, key), f"{key}: unknown, and ignored: {', '.join(ignored)}")))
    if missing := [name for name, decl in available.items() if _is_required(decl) and name not in named]:
        names = ", ".join(f"{top.name}.{name}" for name in missing[:MOST_NAMES]) + ", ..." * bool(missing[MOST_NAMES:])
        raise placed(available[missing[0]].pos, f"required, and not in the inputs: {names}")
    if questions:
        raise NeedsAnswers(questions)
    return found


def _overridden(program: Program, path: str) -> str:
    call, _, section = path.rpartition(".")
    callee = getattr(program.origins[call].node, "callee", None) if call in program.origins else None
    return call if section in ("runtime", "requirements") and isinstance(callee, WDL.Task) else ""


def _unknown(workflow: str, name: str, available: Mapping[str, WDL.Decl]) -> str:
    close = difflib.get_close_matches(name[:100], available, n=1)
    return f"{workflow} has no such input" + (f"; did you mean {workflow}.{close[0]}?" if close else "")


def _as_meant(given: Json, type: Type.Base, lax: bool) -> Json:
    """Convert 3.0 to an Int. With `lax`, also convert "3" and "true", as Cromwell does."""
    if isinstance(given, list) and isinstance(type, Type.Array):
        return [_as_meant(item, type.item_type, lax) for item in given]
    if isinstance(given, dict) and isinstance(type, Type.Map):
        return {key: _as_meant(item, type.item_type[1], lax) for key, item in given.items()}
    if isinstance(given, dict) and isinstance(type, Type.StructInstance):
        return {key: _as_meant(item, (type.members or {}).get(key, Type.Any()), lax) for key, item in given.items()}
    if lax and isinstance(given, str) and isinstance(type, Type.Int | Type.Float | Type.Boolean) and given != "null":
        with suppress(ValueError):
            given = json.loads(given)
    return int(given) if isinstance(given, float) and isinstance(type, Type.Int) and given.is_integer() else given


def _unused_members(value: V.Base) -> Iterator[str]:
    """Yield the unknown members of structs, and refuse values that miniwdl accepts but that are surely mistakes."""
    yield from value.extra if isinstance(value, V.Struct) else ()
    if isinstance(value, V.Int | V.Boolean) and isinstance(value, V.Boolean) != isinstance(value.value, bool):
        raise Failure(f"expected a value of type {value.type}, not {json.dumps(value.value)}")
    if isinstance(value, V.String) and re.search(r"[\0\ud800-\udfff]", value.value):
        raise Failure(f"{value.value[:60]!a} is not valid text")
    for child in value.children:
        yield from _unused_members(child)
