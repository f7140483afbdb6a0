"""Runs a batch system's commands through a login's shell, with the functions of commands.sh."""

from sites.batch import Request
from sites.errors import SiteFault
from sites.shells import Shell, call, last_line, library

# Longer than the deadline that commands.sh gives a query.
QUERY_TIMEOUT = 35
TIMED_OUT = (124, 137)
CANNOT_BE_RUN = (125, 126, 127)


def ask(shell: Shell, calls: list[str], timeout: float = QUERY_TIMEOUT, own: str = "") -> list[list[str]]:
    """Run the calls, and return their replies. `own` is the text of further shell functions that they need."""
    functions = library("sites.batch", "commands.sh") + own
    return shell.ask(functions, calls, timeout) if calls else []


def query(shell: Shell, program: str, *arguments: str) -> str:
    """Run the program, and return what it printed. Raises SiteFault if it failed."""
    [reply] = ask(shell, [call("query", program, *arguments)])
    return printed(program, reply)


def printed(program: str, reply: list[str]) -> str:
    """Return the output in a reply of commands.sh's `query`. Raises SiteFault if the program failed."""
    status, listing, errors = reply
    if status != "0":
        # HTCondor follows an error with paragraphs of advice, whose first sentence may be all that it says.
        error, _, advice = errors.partition("Extra Info:")
        message = " ".join([last_line(error), *advice.partition(". ")[0].split()])[:500]
        raise SiteFault(f"{program} failed: {'it timed out' if status == '124' else message}")
    return listing


def leave_paperwork(request: Request, script: str, stdout: str = "", stderr: str = "") -> list[str]:
    """Return the calls that write a request's paperwork, for a submission whose outcome is already known."""
    texts = ["script.submit", f"#!/bin/bash\n{script}", "stdout.submit", stdout, "stderr.submit", stderr]
    return [call("leave", request.paperwork, *texts)] if request.paperwork else []


def leave_refusal(request: Request, reason: str) -> list[str]:
    return leave_paperwork(request, "# Nothing was submitted.", stderr=reason)
