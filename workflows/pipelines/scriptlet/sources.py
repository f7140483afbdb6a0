"""Compiles the user's code: the script, the files that it executes and the modules that it imports."""

from __future__ import annotations

import builtins
import io
import linecache
import os
import sys
import tokenize
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from . import Dynamic
from .objects import Ask, PipelineError

# The user's code gets its own built-in names, so that Python 2's do not affect the standard library.
BUILTINS: dict[str, Dynamic] = {}
LINES: dict[str, list[str]] = {}
# The flag that marks a function's code, whose variables are not kept in a dictionary.
CO_OPTIMIZED = 1

_ask_to_translate: Ask | None = None


def install(ask_to_translate: Ask | None) -> None:
    global _ask_to_translate  # noqa: PLW0603 - a process runs one script.
    _ask_to_translate = ask_to_translate
    BUILTINS.update(vars(builtins), execfile=execfile, PipelineError=PipelineError)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), UserModules())


def translate(source: str, filename: str) -> str:
    if _ask_to_translate is None:
        return source
    try:
        return _ask_to_translate("translate", source, filename)
    except PipelineError as error:
        raise SyntaxError(f"{filename}, {error}") from None


def compile_text(source: str, translated: str, filename: str, first_line: int = 1) -> CodeType:
    padding = "\n" * (first_line - 1)
    lines = LINES[filename] = io.StringIO(padding + source, newline=None).readlines()
    # For the tracebacks that a script prints itself.
    linecache.cache[filename] = (len(source), None, lines, filename)
    return compile(padding + translated, filename, "exec", dont_inherit=True)


def compile_file(path: str) -> CodeType:
    content = Path(path).read_bytes()
    try:
        source = content.decode(tokenize.detect_encoding(io.BytesIO(content).readline)[0])
    except (SyntaxError, UnicodeDecodeError):
        # Jython read files as Latin-1.
        source = content.decode("latin-1")
    return compile_text(source, translate(source, path), path)


def execfile(path: str, globals: dict | None = None, locals: Mapping | None = None) -> None:
    run(compile_file(os.fspath(path)), sys._getframe(1), globals, locals)


def run(code: CodeType | str, caller: FrameType, globals: dict | None, locals: Mapping | None) -> None:
    if globals is not None:
        globals.setdefault("__builtins__", BUILTINS)
        exec(code, globals, locals)
    elif not caller.f_code.co_flags & CO_OPTIMIZED:
        exec(code, caller.f_globals, caller.f_locals)
    else:
        variables = dict(caller.f_locals)
        exec(code, caller.f_globals, variables)
        _assign(caller, variables)


def _assign(function: FrameType, variables: dict) -> None:
    """Write variables back to a function's frame. It cannot gain locals, so new names go to its globals."""
    code, own = function.f_code, function.f_locals
    names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    for name, value in variables.items():
        (own if name in names else function.f_globals)[name] = value
    if sys.version_info < (3, 13):
        import ctypes

        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(function), 0)


class UserModules:
    """Finds the modules that are not Python's own, in the directories that a script adds to sys.path."""

    def __init__(self) -> None:
        self.installed = tuple(f"{entry}/" for entry in sys.path if Path(entry).absolute() != Path.cwd())

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader) and not spec.loader.path.startswith(self.installed):
            spec.loader = UserLoader(name, spec.loader.path)
        return spec


class UserLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = BUILTINS
        exec(compile_file(self.path), vars(module))
