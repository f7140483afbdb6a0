"""The parser of `pipeline` and `datacat`, which have GNU-style options."""

import argparse
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, NoReturn

from swifsite.client import Client, ClientError, UsageError, cli
from swifsite.client.arguments import suggestion
from swifsite.client.untyped import Any

Argument = tuple[list[str], dict[str, Any]]


class Command(NamedTuple):
    # It is called with a client and the options, or with only the options if it is offline.
    run: Callable[..., int | None]
    summary: str
    takes: Sequence[Argument] = ()
    offline: bool = False


def argument(spellings: str, help: str, **options: object) -> Argument:
    return spellings.split(), {"help": help, **options}


def switch(spellings: str, help: str) -> Argument:
    return argument(spellings, help, action="store_true")


def repeated(spellings: str, metavar: str, help: str) -> Argument:
    return argument(spellings, f"{help}; may be repeated", metavar=metavar, action="append", default=[])


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def run(
    title: str,
    commands: Mapping[str, Command],
    arguments: Sequence[str],
    server: Client | None,
    shared: Sequence[Argument] = (),
) -> int:
    """Run one command line, and return its exit code. Each `shared` option has a value, and may come first."""
    spellings, first = {each for names, _ in shared for each in names}, 0
    while first < len(arguments) and arguments[first].partition("=")[0] in spellings:
        first += 1 if "=" in arguments[first] else 2
    name, *rest = arguments[first:] or ["help"]
    if name.lstrip("-") in ("help", "h"):
        if not rest:
            lines = [f"  {name:17}{command.summary}" for name, command in commands.items()]
            print(f"usage: {title} COMMAND ...", "", *lines, "", f"{title} COMMAND --help says more.", sep="\n")
            return 0
        name, rest = rest[0], ["--help"]
    try:
        if name not in commands:
            raise UsageError(f"{name!r} is not a command{suggestion(name, list(commands)) or f'; see {title} --help'}")
        command = commands[name]
        parser = Parser(f"{title} {name}", description=f"{command.summary}.", allow_abbrev=False)
        for names, options in [*command.takes, *shared]:
            parser.add_argument(*names, **options)
        given = parser.parse_intermixed_args([*arguments[:first], *rest])
        return (command.run(given) if command.offline else command.run(server or Client(), given)) or 0
    except SystemExit as after_help:
        return int(after_help.code or 0)
    except ClientError as error:
        cli.complain(title, error)
        return cli.FAILED
