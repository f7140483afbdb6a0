"""The server's side of the evaluator: starts its processes, sends requests, and answers its questions about files."""

import json
import math
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import workflows
from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.shells.waiting import waiting
from workflows.wdl import limits
from workflows.wdl.models import Run
from workflows.wdl.values import Answers, JsonDict, Question

# The evaluator enforces its own limits. This catches one that fails to, however busy the host is.
PATIENCE_SECONDS = 10 * limits.LOADING_SECONDS
# An idle evaluator exits by itself somewhat later than this.
IDLE_SECONDS = 240
MOST_PROGRAMS = 30
ITEMS_PER_EVALUATOR = 300
MOST_EVALUATORS = min(os.cpu_count() or 1, 3)
# The limit on the file contents that the items of one request read.
ANSWER_BYTES = 100 * 10**6
DIED = "the WDL evaluator died on it twice; the server's log may say why"


@dataclass(frozen=True)
class Program:
    key: str
    # Called only for an evaluator that has yet to read them.
    sources: Callable[[], JsonDict]

    @classmethod
    def of(cls, run: Run) -> "Program":
        return cls(run.program, lambda: run.sources)

    @classmethod
    def new(cls, sources: JsonDict) -> "Program":
        return cls(digest(json.dumps(sources, sort_keys=True)), lambda: sources)


class Evaluator:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-X", "utf8", "-P", "-m", "workflows.wdl.evaluator"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # The evaluator gets none of the server's secrets.
            env={"PYTHONPATH": str(Path(workflows.__file__).parents[1])},
            cwd="/",
            # Ctrl-C is meant for the server. The evaluator exits when its input closes.
            start_new_session=True,
        )
        self.programs: list[str] = []
        self.owner, self.used_at = os.getpid(), time.monotonic()

    @property
    def usable(self) -> bool:
        fresh = time.monotonic() - self.used_at < IDLE_SECONDS and len(self.programs) < MOST_PROGRAMS
        return fresh and self.process.poll() is None

    def ask(self, program: Program, request: JsonDict) -> list[JsonDict] | None:
        """Return the results, or None if the evaluator has died."""
        assert self.process.stdin
        assert self.process.stdout
        sources = {} if program.key in self.programs else {"sources": program.sources()}
        try:
            self.process.stdin.write(json.dumps({"program": program.key, **sources, **request}).encode() + b"\n")
            self.process.stdin.flush()
        except BrokenPipeError:
            return None
        output = select.poll()
        output.register(self.process.stdout, select.POLLIN)
        with waiting():
            line = self.process.stdout.readline() if output.poll(1000 * PATIENCE_SECONDS) else b""
        if not line.endswith(b"\n"):
            return None
        reply = json.loads(line)
        self.programs, self.used_at = reply["programs"], time.monotonic()
        return reply["results"]

    def end(self) -> None:
        self.process.kill()
        self.process.communicate()


_idle: list[Evaluator] = []


def _get_evaluator() -> Evaluator:
    while True:
        try:
            evaluator = _idle.pop()
        except IndexError:
            return Evaluator()
        # An evaluator that was inherited through a fork still belongs to the parent.
        if evaluator.owner == os.getpid():
            if evaluator.usable:
                return evaluator
            evaluator.end()


def _ask(program: Program, request: JsonDict) -> list[JsonDict]:
    """Send a request. If the evaluator dies, try the first item alone, so that only the item at fault fails."""
    first = {**request, "items": request["items"][:1]}
    return _try(program, request) or _try(program, first) or [{"error": DIED, "runaway": True, "missing": ""}]


def _try(program: Program, request: JsonDict) -> list[JsonDict] | None:
    evaluator, results = _get_evaluator(), None
    try:
        results = evaluator.ask(program, request)
    finally:
        if results is None:
            evaluator.end()
        else:
            _idle.append(evaluator)
    return results


def _ask_in_parallel(program: Program, request: JsonDict, items: Mapping[int, JsonDict]) -> list[tuple[int, JsonDict]]:
    def ask(keys: Sequence[int]) -> list[tuple[int, JsonDict]]:
        return list(zip(keys, _ask(program, {**request, "items": [items[key] for key in keys]}), strict=False))

    if (count := min(len(items) // ITEMS_PER_EVALUATOR, MOST_EVALUATORS)) < 2:
        return ask(list(items))
    # Load the sources here, so that no other thread opens a database connection for them.
    program.sources()
    with waiting(), ThreadPoolExecutor(count) as threads:
        return [each for share in threads.map(ask, chunks(items, math.ceil(len(items) / count))) for each in share]


def evaluate(
    program: Program,
    service: str,
    items: Sequence[JsonDict],
    answer: Callable[[Collection[Question]], Answers],
    **context: object,
) -> list[JsonDict | None]:
    """Return each item's result, which has "error" if it failed, or None if it is left for a later call.

    At least one item gets a result. After one has exceeded a limit, no more are tried.
    """
    results: list[JsonDict | None] = [None] * len(items)
    answers: Answers = {}
    left, read = list(range(len(items))), 0
    while left:
        request = {"service": service, "answers": list(answers.items()), **context}
        needs = {}
        for position, result in _ask_in_parallel(program, request, {each: items[each] for each in left}):
            if "needs" in result:
                needs[position] = [tuple(question) for question in result["needs"]]
            else:
                results[position] = result
                if result.get("runaway"):
                    return results
        if read > ANSWER_BYTES and any(results):
            break
        new = answer(dict.fromkeys(question for asked in needs.values() for question in asked)) if needs else {}
        answers, read = answers | new, read + sum(len(each.get("text", "")) for each in new.values())
        left = list(needs)
    return results
