"""The evaluator's main loop: answers requests, one line of JSON each, until its input closes or it is long idle."""

import gc
import json
import resource
import select
import signal
import sys
import time
from collections.abc import Callable
from functools import partial

from workflows.wdl import limits
from workflows.wdl.evaluator import inputs
from workflows.wdl.evaluator.errors import Failure, LimitExceeded, NeedsAnswers, about, out_of_memory
from workflows.wdl.evaluator.files import Files, Home
from workflows.wdl.evaluator.nodes import Nodes
from workflows.wdl.evaluator.outputs import Outputs
from workflows.wdl.evaluator.program import Program
from workflows.wdl.values import JsonDict

IDLE_SECONDS = 300
# After this long, or this many bytes, the remaining items are left for another request.
REQUEST_SECONDS = 3
REPLY_BYTES = 20 * 10**6

programs: dict[str, Program] = {}


class Checks:
    """Answers the requests that come before a run exists."""

    def __init__(self, program: Program, request: JsonDict) -> None:
        self.program, self.request = program, request
        self.warnings = list(program.warnings)

    def evaluate(self, item: JsonDict) -> JsonDict:
        with about(self.program.main, item["ask"]):
            return {"warnings": self.warnings, "result": getattr(self, item["ask"])(item)}

    def outline(self, item: JsonDict) -> object:
        return self.program.outline

    def template(self, item: JsonDict) -> object:
        return inputs.template(self.program, optional=item["optional"])

    def paths(self, item: JsonDict) -> object:
        return inputs.read(self.program, item["text"], item["file"], lambda kind, path, optional: path, self.warnings)

    def inputs(self, item: JsonDict) -> object:
        home = Home(Files(self.request["answers"]), item["bases"], "")

        def settle(kind: str, path: str, optional: bool) -> str | None:
            return None if optional and not path else home.require(kind, item["uploaded"].get(path, path), False)

        return inputs.read(self.program, item["text"], item["file"], settle, self.warnings)


SERVICES: dict[str, tuple[type[Checks | Nodes | Outputs], int]] = {
    "checks": (Checks, limits.LOADING_SECONDS),
    "nodes": (Nodes, limits.SECONDS),
    "outputs": (Outputs, limits.SECONDS),
}


def stop(*_: object) -> None:
    raise LimitExceeded(f"it takes longer than the limit of {signal.getitimer(signal.ITIMER_PROF)[1]:.0f} s")


def run_limited(function: Callable[[], object], seconds: int, place: Callable[[], str]) -> str:
    try:
        # The timer counts processor time, so a busy host fails nobody's workflow. The interval tells `stop` the limit.
        signal.setitimer(signal.ITIMER_PROF, seconds, seconds)
        try:
            result = json.dumps(function())
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        if len(result) > limits.VALUE_BYTES:
            raise LimitExceeded(f"its value is larger than the limit of {limits.VALUE_BYTES // 10**6} MB")
        return result
    except NeedsAnswers as needs:
        return json.dumps({"needs": needs.questions})
    except (Failure, MemoryError) as error:
        failure = error if isinstance(error, Failure) else LimitExceeded(out_of_memory())
        text = str(failure) if failure.placed else f"{place()}: {failure}"
        return json.dumps({"error": text, "runaway": failure.runaway, "missing": failure.missing})


def serve(request: JsonDict) -> list[str]:
    key = request["program"]
    if key not in programs:
        load = lambda: programs.update({key: Program(**request["sources"])})  # noqa: E731
        failed = run_limited(load, limits.LOADING_SECONDS, lambda: request["sources"]["main"])
        if key not in programs:
            return [failed] * len(request["items"])
    kind, seconds = SERVICES[request["service"]]
    service, results = kind(programs[key], request), []
    size, stop_at = 0, time.monotonic() + REQUEST_SECONDS
    for item in request["items"]:
        results.append(run_limited(partial(service.evaluate, item), seconds, partial(_place, programs[key], item)))
        if (size := size + len(results[-1])) > REPLY_BYTES or time.monotonic() > stop_at:
            break
    return results


def _place(program: Program, item: JsonDict) -> str:
    if (origin := program.origins.get(item.get("node", ""))) is None:
        return item.get("file", program.main)
    return f"{origin.node.pos.abspath}:{origin.node.pos.line}: {item['node']}"


def main() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (limits.MEMORY_BYTES, limits.MEMORY_BYTES))
    # miniwdl goes some frames deeper for each term of a sum.
    sys.setrecursionlimit(5000)
    # A request makes many values that live as long as it does, and few cycles.
    gc.set_threshold(50_000)
    signal.signal(signal.SIGPROF, stop)
    # If the worker that asked has been killed, there is nothing to say.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    while select.select([sys.stdin], [], [], IDLE_SECONDS)[0] and (line := sys.stdin.readline()):
        results = serve(json.loads(line))
        print(f'{{"programs": {json.dumps(list(programs))}, "results": [{", ".join(results)}]}}', flush=True)


main()
