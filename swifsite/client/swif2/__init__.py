"""The `swif2` command. Each module in MODULES has a list of COMMANDS."""

from collections.abc import Iterator, Sequence
from importlib import import_module

from swifsite.client import Client, ClientError, UsageError, cli
from swifsite.client.arguments import Command, suggestion

MODULES = [
    "add_job",
    "output",
    "workflows",
    "wdl",
    "reports",
    "explanations",
    "logs",
    "wait",
    "job_actions",
    "rollback",
    "site_jobs",
    "rules",
    "logins",
    "storage",
    "globus",
    "account",
    "cromwell",
]
# `wait` uses the exit codes 1 and 2 for the workflow's state.
WAIT_FAILED = 3


def commands() -> Iterator[Command]:
    """Yield the commands, importing them lazily. add-job is first, since scripts call it by the thousand."""
    for module in MODULES:
        yield from import_module(f"swifsite.client.swif2.{module}").COMMANDS


def find_command(name: str) -> Command:
    for command in commands():
        if command.name == name:
            return command
    hint = suggestion(name, [command.name for command in commands()]) or "; see swif2 -help"
    raise UsageError(f"{name!r} is not a valid swif command{hint}")


def run(arguments: Sequence[str], server: Client | None = None) -> int:
    """Run one command line, and return its exit code."""
    name, *rest = arguments or ["-help"]
    if name.lstrip("-") in ("help", "h"):
        if not rest:
            print(_overview())
            return 0
        name, rest = rest[0], ["-help"]
    try:
        command = find_command(name)
        options = command.parse(rest)
        if "help" in options:
            print(command.help())
            return 0
        return (command.run(options) if command.offline else command.run(server or Client(), options)) or 0
    except ClientError as error:
        cli.complain("swif2", error)
        return WAIT_FAILED if name == "wait" else cli.FAILED


def _overview() -> str:
    lines = [f"  {command.name:17}{command.summary.splitlines()[0]}" for command in commands()]
    return "\n".join(["usage: swif2 COMMAND [WORKFLOW] [-flag ...]", "", *lines, "", "swif2 COMMAND -help says more."])


def main() -> None:
    cli.main(run)
