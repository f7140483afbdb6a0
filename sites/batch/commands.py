"""What the batch systems that are driven through a shell have in common. commands.sh is its other half."""

from sites.batch import Request
from sites.errors import SiteFault
from sites.shells import Shell, call, last_line, library

# Longer than the deadline that commands.sh gives a query.
QUERY_TIMEOUT = 35
TIMED_OUT = (124, 137)
CANNOT_BE_RUN = (125, 126, 127)


def ask(shell: Shell, calls: list[str], timeout: float = QUERY_TIMEOUT, own: str = "") -> list[list[str]]:
    """`own` is the text of more shell functions that the calls need."""
    functions = library("sites.batch", "commands.sh") + own
    return shell.ask(functions, calls, timeout) if calls else []


def query(shell: Shell, program: str, *arguments: str) -> str:
    """What it printed. Raises SiteFault if it failed."""
    [reply] = ask(shell, [call("query", program, *arguments)])
    return printed(program, reply)


def printed(program: str, reply: list[str]) -> str:
    """The same, from the reply of `query` in commands.sh."""
    status, listing, errors = reply
    if status != "0":
        # HTCondor follows an error with paragraphs of advice, whose first sentence may be all that it says.
        error, _, advice = errors.partition("Extra Info:")
        message = " ".join([last_line(error), *advice.partition(". ")[0].split()])[:500]
        raise SiteFault(f"{program} failed: {'it timed out' if status == '124' else message}")
    return listing


def leave_paperwork(request: Request, script: str, stdout: str = "", stderr: str = "") -> list[str]:
    """The calls that do so, for a submission whose outcome is known already."""
    texts = ["script.submit", f"#!/bin/bash\n{script}", "stdout.submit", stdout, "stderr.submit", stderr]
    return [call("leave", request.paperwork, *texts)] if request.paperwork else []


def leave_refusal(request: Request, reason: str) -> list[str]:
    return leave_paperwork(request, "# Nothing was submitted.", stderr=reason)
