"""The flags and helpers that swif2's commands share."""

from collections.abc import Iterable

from swifsite.client import Client, NotFound, Record, UsageError, units
from swifsite.client.arguments import Flag
from swifsite.client.cli import display

Options = Record


def _display(name: str) -> str:
    if name.lower() not in ("json", "xml", "simple", "text"):
        raise ValueError(f"{name!r} is not simple, json or xml")
    return name.lower()


def pair(first: str, second: str) -> tuple[str, str]:
    return first, second


def least_size(local: str, size: str) -> tuple[str, int]:
    return local, units.size(size)


def tag(name: str, value: str) -> Record:
    return {"name": name, "value": value}


DISPLAY = Flag("display", "FORMAT", "simple (the default), json or xml", _display)
USER = Flag("user", "USER", "whose workflow it is; default: yours")
SITE = Flag("site", "SITE", "the site")
# This replaces -user in commands where that could mean a Unix name.
FOR = Flag("for", "ACCOUNT", "whose it is; default: yours")
REPLACE = Flag("replace", "", "the workflow's outputs overwrite other files, and keep none of them")
DRY_RUN = Flag("dry-run", "", "say what would be done, and do nothing")


def find_workflow(server: Client, options: Options) -> Record:
    return server.workflow(options["workflow"], options.get("user"))


def is_id(word: str) -> bool:
    return word.isascii() and word.isdecimal() and len(word) <= 18


def find_jobs(server: Client, workflow: Record, word: str, *, is_name: bool = False) -> list[Record]:
    """Return the job with this id if the word is a number, or else every job of this name."""
    by_id = is_id(word) and not is_name
    ids = [int(word)] if by_id else [row["id"] for row in server.jobs(workflow, name=word)] if word else []
    if jobs := [job for job in map(server.job, ids) if job["workflow"] == workflow["id"]]:
        return jobs
    raise NotFound(f"workflow {workflow['name']} has no job {'with id' if by_id else 'named'} {word}")


def renamed(options: Options, **keys: str) -> Record:
    """Return the options that were given, under the API's names: api_name="option_key"."""
    return {name: options[key] for name, key in keys.items() if key in options}


def required(options: Options, *flags: Flag) -> None:
    if missing := [flag.usage for flag in flags if not options.get(flag.key)]:
        raise UsageError(f"this needs {' and '.join(missing)}")


def printed_as_data(options: Options, name: str, value: Record | Iterable[Record]) -> bool:
    """Print the value if -display asks for JSON or XML, and return whether it did. `name` is XML's root."""
    if options.get("display") == "xml":
        display.print_xml(name, value)
    elif options.get("display") == "json":
        display.print_json(value)
    return options.get("display") in ("json", "xml")
