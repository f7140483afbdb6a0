"""Parses the WDL files that were sent, and builds the outline that ../graph/outline.py describes.

An import can find only one of those files.
"""

import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import WDL
from WDL import Expr, Type

from workflows.wdl import limits
from workflows.wdl.evaluator import runtime
from workflows.wdl.evaluator.errors import Failure, placed
from workflows.wdl.values import JsonDict

VERSIONS = ("draft-2", "1.0", "1.1", "1.2", "development")
# In these, Cromwell lets an optional value stand for a required one, and users' files rely on that.
LAX_VERSIONS = (None, "draft-2", "1.0")
MOST_ERRORS = 5


@dataclass
class Origin:
    node: Any
    workflow: WDL.Workflow | WDL.Task
    # For each identifier in its expressions: the name that its value has in the outline, and its type.
    reads: dict[str, tuple[str, Type.Base]]
    is_output: bool = False


class Program:
    def __init__(self, main: str, files: Mapping[str, str], task: str = "") -> None:
        """`task` chooses among the tasks of a file that has no workflow."""
        self.document, self.warnings = load(main, files)
        self.main, self.origins = main, dict[str, Origin]()
        tasks = self.document.tasks
        chosen = [each for each in tasks if each.name == task or len(tasks) == 1]
        self.top: Any = self.document.workflow or next(iter(chosen), None)
        # For each call, the runtime keys that may give it an image.
        self.images: dict[str, list[str]] = {}
        self.outline = self._outline() if self.top else None
        self.warnings = list(dict.fromkeys(self.warnings))

    def require_top(self) -> Any:
        if not self.top:
            names = ", ".join(each.name for each in self.document.tasks)
            hint = f"; to run one of its tasks ({names}), give an input of that task" if names else ""
            raise placed(self.main, f"there is no workflow in it{hint}")
        return self.top

    def _outline(self) -> JsonDict:
        top = self.top
        if isinstance(top, WDL.Workflow):
            return {"name": top.name, **self._workflow(top, ""), "images": self.images}
        call = WDL.Call(top.pos, [top.name], None, {})
        call.callee = top
        outputs = [[decl.name, f"{top.name}.{decl.name}"] for decl in top.outputs]
        return {"name": top.name, "body": self._body([call], top, ""), "outputs": outputs, "images": self.images}

    def _workflow(self, workflow: WDL.Workflow, prefix: str) -> JsonDict:
        nodes = [*(workflow.inputs or ()), *workflow.body, *(workflow.outputs or ())]
        mark = "" if workflow.outputs is None else ">"
        outputs = [[each.name, mark + each.name] for each in workflow.effective_outputs]
        return {"body": self._body(nodes, workflow, prefix), "outputs": outputs}

    def _body(
        self, nodes: Sequence[WDL.WorkflowNode], workflow: WDL.Workflow | WDL.Task, prefix: str
    ) -> list[JsonDict]:
        return [self._node(node, workflow, prefix) for node in nodes]

    def _node(self, node: Any, workflow: WDL.Workflow | WDL.Task, prefix: str) -> JsonDict:
        if len(self.origins) >= limits.NODES:
            raise Failure(f"it has more than the limit of {limits.NODES:,} declarations, calls and sections")
        outputs = {id(decl) for decl in workflow.outputs or ()}
        expressions = node.inputs.values() if isinstance(node, WDL.Call) else [node.expr]
        used = identifiers(expressions)
        reads = {each.name: (">" * (id(each.referee) in outputs) + each.name, each.type) for each in used}
        found: JsonDict = {"file": node.pos.abspath, "line": node.pos.line}
        needs = [name for name, _ in reads.values()]
        if isinstance(node, WDL.Decl):
            is_input = any(node is each for each in workflow.inputs or ())
            kind = "output" if id(node) in outputs else "input" if is_input else "declaration"
            found |= {"kind": kind, "name": ">" * (kind == "output") + node.name, "text": f"{node.type} {node.name}"}
        elif isinstance(node, WDL.Call):
            found |= self._call(node, prefix)
            needs += node.after
        else:
            variable = node.variable if isinstance(node, WDL.Scatter) else ""
            kind = "scatter" if variable else "if"
            found |= {
                "kind": kind,
                "name": f"{kind}-{node.pos.line}-{node.pos.column}",
                "text": f"{kind} ({f'{variable} in ' if variable else ''}{str(node.expr)[:200]})",
                "variable": variable,
                "body": self._body(node.body, workflow, prefix),
            }
        self.origins[prefix + found["name"]] = Origin(node, workflow, reads, found["kind"] == "output")
        return found | {"id": prefix + found["name"], "needs": list(dict.fromkeys(needs))}

    def _call(self, call: WDL.Call, prefix: str) -> JsonDict:
        callee: Any = call.callee
        if isinstance(call, WDL.CallTry):
            raise placed(call.pos, f"{call.name}: call? is not supported; use returnCodes, or bless the call")
        common = {"name": call.name, "text": ".".join(call.callee_id)}
        if isinstance(callee, WDL.Workflow):
            return common | {"kind": "workflow"} | self._workflow(callee, f"{prefix}{call.name}.")
        if ignored := sorted(callee.runtime.keys() - runtime.KEYS):
            self.warnings.append(str(placed(callee.pos, f"{callee.name}: runtime keys ignored: {', '.join(ignored)}")))
        literals = {key: callee.runtime[key].literal for key in sorted(callee.runtime.keys() & runtime.IMAGE_KEYS)}
        if keys := [key for key, literal in literals.items() if literal is None or literal.json not in ("", "*")]:
            self.images[prefix + call.name] = keys
        return common | {"kind": "call", "outputs": [[decl.name, decl.name] for decl in callee.outputs]}


def identifiers(expressions: Iterable[Any]) -> Iterator[Expr.Ident]:
    for expression in expressions:
        if isinstance(expression, Expr.Ident):
            yield expression
        elif expression is not None:
            yield from identifiers(expression.children)


class Unreadable(Exception):
    pass


def load(main: str, files: Mapping[str, str]) -> tuple[WDL.Document, list[str]]:
    try:
        return _load(main, files, strict=True), []
    except Exception as error:
        failure = _explain(error, main)
        if getattr(_cause(error), "declared_wdl_version", "") not in LAX_VERSIONS:
            raise failure from None
    try:
        return _load(main, files, strict=False), [f"{failure}; before WDL 1.1 that is let pass, but the run may fail"]
    except Exception as error:
        raise _explain(error, main) from None


def _load(main: str, files: Mapping[str, str], *, strict: bool) -> WDL.Document:
    async def read(uri: str, _: list[str], importer: WDL.Document | None) -> WDL.ReadSourceResult:
        if importer and re.match(r"[A-Za-z][\w+.-]*://", uri):
            raise Unreadable("an import is never fetched from a URL; save the file beside this one")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(importer.pos.abspath), uri)) if importer else uri
        if path not in files or not path.endswith(posixpath.basename(uri)):
            raise Unreadable(f"{path} was not found, or not sent")
        text = files[path].removeprefix("\ufeff").replace("\r\n", "\n")
        _check_version(path, text)
        return WDL.ReadSourceResult(text, path)

    return WDL.load(main, read_source=read, check_quant=strict)


def _check_version(path: str, text: str) -> None:
    for number, line in enumerate(text.split("\n"), 1):
        if words := line.partition("#")[0].split():
            if words[0] == "version" and (version := " ".join(words[1:2])) not in VERSIONS:
                raise placed(f"{path}:{number}", f"version {version} is not supported; 1.0, 1.1 and 1.2 are")
            return


def _cause(error: BaseException) -> BaseException:
    while isinstance(error, WDL.Error.ImportError) and error.__cause__ and not isinstance(error.__cause__, Unreadable):
        error = error.__cause__
    return error


def _explain(error: Exception, main: str) -> Failure:
    cause = _cause(error)
    if isinstance(cause, WDL.Error.MultipleValidationErrors):
        first, *others = cause.exceptions[:MOST_ERRORS]
        return placed(first.pos, "; ".join([str(first), *(f"line {each.pos.line}: {each}" for each in others)]))
    if isinstance(cause, WDL.Error.SyntaxError):
        return placed(cause.pos, _syntax(cause))
    if isinstance(cause, WDL.Error.ImportError) and cause.__cause__:
        return placed(cause.pos, f"{cause}: {cause.__cause__}")
    if isinstance(cause, RecursionError):
        return placed(main, "it is nested too deeply")
    return placed(getattr(cause, "pos", main), str(cause) or type(cause).__name__)


def _named(token: str) -> str:
    """Quote a token, or name it if it is an unusual character, since text pasted from a web page looks normal."""
    character = chr(int(token[2:], 16)) if token.startswith(("\\x", "\\u")) else token
    unusual = len(character) == 1 and not character.isascii()
    return f"a {unicodedata.name(character, token).lower()}" if unusual else f"'{token}'"


def _syntax(error: WDL.Error.SyntaxError) -> str:
    """Reword a syntax error. The parser's own message lists the internal names of its tokens."""
    words = str(error).strip().partition("\n")[0]
    # After an error, the token may be all the rest of the file.
    if token := re.match(r"""Unexpected token Token\('([^']*)', ['"](\w{1,60}|\\x..|\\u....|.?)""", words):
        words = "the file ends too early" if token[1] == "$END" else f"syntax error at {_named(token[2])}"
    elif character := re.match(r"No terminal matches ('.') in", words):
        words = f"syntax error at {character[1]}"
    lines = getattr(error, "source_text", "").split("\n")
    if 0 < error.pos.line <= len(lines) and (line := lines[error.pos.line - 1].strip()):
        words += f", in: {line[:100]}"
    hint = "" if error.declared_wdl_version else "; the file has no version line, so it is read as draft-2"
    return words + hint
