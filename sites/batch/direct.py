"""A batch system for brief jobs that must not wait in a queue. Each runs at once, detached, on the login's host."""

from collections.abc import Sequence

from sites import batch
from sites.batch import Accepted, Answer, BatchSystem, Deferred, Handle, Refused, Report, Request
from sites.shells import call, detached, last_line, library

# A direct job enforces its own limits, and its exit code says which one it has reached.
ENDS = {0: batch.COMPLETED, 123: "OUT_OF_MEMORY", 124: "TIMEOUT"}


class Direct(BatchSystem):
    id_variable = "SWIF_DIRECT_ID"

    def submit(self, requests: Sequence[Request]) -> dict[str, Answer]:
        calls = [
            call("submit", request.name, request.directory, _id(request.name), request.script, request.log)
            for request in requests
        ]
        replies = self._ask(calls, self.site.submit_timeout)
        return {name: _answer(name, *rest) for name, *rest in replies}

    def poll(self, handles: Sequence[Handle]) -> list[Report]:
        return [
            _report(*reply) for reply in self._ask([call("look", handle.name, handle.directory) for handle in handles])
        ]

    def cancel(self, handles: Sequence[Handle]) -> None:
        self._ask([call("cancel", handle.directory) for handle in handles])

    def _ask(self, calls: list[str], timeout: float = 60) -> list[list[str]]:
        return self.shell.ask(detached.functions(library("sites.batch", "direct.sh")), calls, timeout)


def _id(name: str) -> str:
    return f"direct.{name[-8:]}"


def _answer(name: str, error: str, is_host_fault: str) -> Answer:
    if not error:
        return Accepted(_id(name))
    return Deferred(last_line(error)) if is_host_fault else Refused(last_line(error))


def _report(name: str, status: str, cancelled: str) -> Report:
    if status.isdecimal():
        state = "CANCELLED" if cancelled and int(status) else ENDS.get(int(status), "FAILED")
        return Report(name, _id(name), state, exit_code=int(status))
    # A job is lost if its host went down, or killed it together with its supervisor.
    return Report(name, _id(name), batch.RUNNING if status == "running" else "NODE_FAIL")
