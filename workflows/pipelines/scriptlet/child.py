"""The child process, which runs the user's code and reports to the supervisor over pipes.

Its tracebacks show only the user's frames, with the lines as the user wrote them.
"""

from __future__ import annotations

import atexit
import builtins
import gc
import io
import json
import os
import resource
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterable
from contextlib import suppress
from types import FrameType, ModuleType
from typing import NoReturn

from . import Dynamic, java, sources, spelling
from .datacatalog import DataCatalog, NewDataset
from .objects import Pipeline, PipelineError

FAILED, OUT_OF_MEMORY, OUT_OF_TIME = 1, 123, 124
TIMEOUT_SIGNAL = signal.SIGVTALRM
# This much memory is kept back from the script, so that its failure can still be reported.
SPARE_BYTES = 200_000_000
MAX_CAUSE_CHARACTERS = 1000


class Channel:
    def __init__(self, answers: int, messages: int) -> None:
        self.answers = os.fdopen(answers, "rb")
        self.messages = os.fdopen(messages, "wb")
        self.lock = threading.RLock()
        self.pid = os.getpid()

    def ask(self, question: str, *arguments: object) -> Dynamic:
        if os.getpid() != self.pid:
            raise PipelineError("only the script's first process can ask the server")
        with self.lock:
            self.send(b"ask", {"question": question, "arguments": arguments})
            answer = json.loads(self.answers.read(int(self.answers.readline())))
        if "error" in answer:
            raise PipelineError(answer["error"])
        return answer["result"]

    def send(self, kind: bytes, content: object) -> None:
        text = json.dumps(content, separators=(",", ":"), allow_nan=False)
        self.messages.write(b"%s %s\n" % (kind, text.encode()))
        self.messages.flush()

    def finish(self, kind: bytes, content: object) -> NoReturn:
        # A process that the script forked also gets here, but must not report the script's result.
        if os.getpid() == self.pid:
            self.send(kind, content)
        os._exit(0 if kind == b"done" else FAILED)


def run(script: dict, channel: Channel) -> int:
    effects: dict = {"variables": {}, "substreams": [], "catalog": []}
    # The first exit function runs last, after the script's threads and its own exit functions.
    atexit.register(succeed, script, channel, effects)
    try:
        prepare_process()
        namespace = prepare_globals(script, channel, effects)
        limit_memory(script["memory_bytes"])
        label, first_line = script["filename"] or "script", script["first_line"]
        exec(sources.compile_text(script["source"], script["translated"], label, first_line), namespace)
    except BaseException as error:
        if not (isinstance(error, SystemExit) and error.code == 0):
            fail(script, channel, error)
    return 0


def prepare_process() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(TIMEOUT_SIGNAL, print_stack_and_exit)
    # The old streams were made for the logs, which are now pipes. Whole lines are written at once, to survive a kill.
    sys.stdout, sys.stderr = (os.fdopen(number, "w", 1, "utf-8", "surrogateescape", closefd=False) for number in (1, 2))
    warnings.simplefilter("ignore", SyntaxWarning)
    sys.exit = builtins.exit = builtins.quit = exit_script  # type: ignore[assignment]


def prepare_globals(script: dict, channel: Channel, effects: dict) -> dict:
    main = sys.modules["__main__"] = ModuleType("__main__")
    sys.argv = [script["filename"]]
    # The importer goes last, so that a user's own package of the same name wins.
    sys.meta_path.append(java.Importer({"NewDataset": NewDataset}))
    sources.install(None if script["language"] == "python3" else channel.ask)
    if script["language"] != "python3":
        from . import jython

        jython.install()
    namespace, variables = vars(main), spelling.unpack_all(script["variables"])
    namespace.update(variables)
    namespace.update(
        __name__="__main__",
        __builtins__=sources.BUILTINS,
        pipeline=Pipeline(channel.ask, script["context"], effects, variables),
        datacatalog=DataCatalog(channel.ask, effects["catalog"]),
        NewDataset=NewDataset,
    )
    return namespace


def limit_memory(limit: int) -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    most = sys.maxsize if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_AS, (min(limit, most), min(limit + SPARE_BYTES, most)))


def use_spare_memory() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (hard, hard))


def exit_script(status: object = None) -> NoReturn:
    """Replace sys.exit(), to tell it from a bare `raise SystemExit`, by which scripts mean to fail."""
    raise SystemExit(0 if status is None else status)


def flush_files() -> None:
    """Flush all open files, since scripts often leave closing them to the interpreter."""
    for thing in gc.get_objects():
        if type(thing) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with suppress(ValueError):
                thing.flush()


def succeed(script: dict, channel: Channel, effects: dict) -> None:
    try:
        use_spare_memory()
        flush_files()
        channel.finish(b"done", effects)
    except BaseException as error:
        fail(script, channel, error)


def fail(script: dict, channel: Channel, error: BaseException) -> NoReturn:
    # Should reporting itself fail, the script must still not succeed.
    atexit.unregister(succeed)
    use_spare_memory()
    with suppress(Exception):
        flush_files()
    with suppress(OSError):
        os.write(2, describe(error).encode(errors="backslashreplace"))
    if isinstance(error, MemoryError):
        limit = script["memory_bytes"] / 1e6
        channel.finish(b"fail", [f"swif: the script ran past its memory limit of {limit:,.0f} MB", OUT_OF_MEMORY])
    channel.finish(b"fail", [last_line(error), FAILED])


def print_stack_and_exit(number: int, frame: FrameType | None) -> None:
    try:
        use_spare_memory()
        with suppress(Exception):
            flush_files()
        frames = reversed(list(traceback.walk_stack(frame)))
        os.write(2, _format(frames).encode(errors="backslashreplace"))
    finally:
        os._exit(OUT_OF_TIME)


def describe(error: BaseException) -> str:
    """Return the traceback without its last line, preceded by those of the errors that led to this one."""
    text = _format(traceback.walk_tb(error.__traceback__))
    if "\n" in _message(error) or len(_message(error)) > MAX_CAUSE_CHARACTERS:
        text += f"{_message(error)}\n"
    seen = [error]
    while (earlier := _earlier(seen[-1])) is not None and earlier not in seen:
        seen.append(earlier)
        if frames := _format(traceback.walk_tb(earlier.__traceback__)):
            text = f"{frames}{_message(earlier)}\n\nThat led to this error:\n\n{text}"
    return text


def last_line(error: BaseException) -> str:
    message = " ".join(_message(error).split())[:MAX_CAUSE_CHARACTERS]
    places = _places(traceback.walk_tb(error.__traceback__))
    return f"{places[-1][0]}, line {places[-1][1]}: {message}" if places else message


def _earlier(error: BaseException) -> BaseException | None:
    return error.__cause__ if error.__suppress_context__ else error.__context__


def _message(error: BaseException) -> str:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return f"the script exited with status {error.code}"
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _places(frames: Iterable[tuple[FrameType, int]]) -> list[tuple[str, int, str, str]]:
    places = []
    for frame, number in frames:
        code = frame.f_code
        if (lines := sources.LINES.get(code.co_filename)) is not None:
            # Some of the interpreter's own instructions belong to no line.
            line = number or code.co_firstlineno
            places.append((code.co_filename, line, code.co_name, "".join(lines[line - 1 : line])))
    return places


def _format(frames: Iterable[tuple[FrameType, int]]) -> str:
    lines = traceback.format_list(_places(frames))
    return "".join(["Traceback (most recent call last):\n", *lines]) if lines else ""
