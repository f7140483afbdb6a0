"""Writes docs/reference/ from the code. `make docs` runs this, and a test fails if the pages are out of date."""

import argparse
import json
import os
import pkgutil
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path

import django
from django.core.management import load_command_class
from django.db.models import Field, Model

DIRECTORY = Path(__file__).with_name("reference")
NOTE = "<!-- Made by docs/generate_reference.py. Change the code's help texts, and run `make docs`. -->"


def pages() -> dict[str, str]:
    """Return the text of each page by its file's name."""
    from swifsite.client import datacat, pipeline

    parts = {
        "swif2": swif2_commands(),
        "pipeline": gnu_commands("pipeline", pipeline.COMMANDS, pipeline.SHARED),
        "datacat": gnu_commands("datacat", datacat.COMMANDS, ()),
        "swifsite": server_commands(),
        "environment": variables(),
        "sites-file": sites_file(),
    }
    return {f"{name}.md": "\n\n".join(filter(None, [NOTE, *blocks])) + "\n" for name, blocks in parts.items()}


def plain(text: str) -> str:
    """Keep a help text from being read as Markdown or HTML."""
    return "".join(f"\\{each}" if each in "\\*|[]" else each for each in text).replace("<", "&lt;")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *lines]) if lines else ""


def code(text: object) -> str:
    """In a table, a bar would end the cell even between backticks."""
    if "|" in str(text):
        return f"<code>{str(text).replace('|', '&#124;')}</code>"
    return f"`{text}`" if text else ""


def swif2_commands() -> Iterable[str]:
    from swifsite.client import swif2

    yield "# swif2"
    yield "These are the commands and flags that `-help` gives. [The swif2 command](../swif2.md) explains them."
    for command in swif2.commands():
        yield from [f"## {command.name}", code(f"swif2 {command.name} {command.takes}".strip()), plain(command.summary)]
        rows = (
            [", ".join(map(code, [flag.usage, *(f"-{each}" for each in flag.spellings[1:])])), plain(flag.help)]
            for flag in command.flags
        )
        yield table(["Flag", "Meaning"], rows)
        yield "\n".join(["```sh", *(f"swif2 {command.name} {each}".strip() for each in command.examples), "```"])


def arguments(actions: Iterable[argparse.Action]) -> str:
    def usage(action: argparse.Action) -> str:
        value = action.metavar or (", ".join(map(str, action.choices)) if action.choices else action.dest.upper())
        names = ", ".join(map(code, action.option_strings))
        return f"{names} {code(value)}".strip() if action.nargs != 0 else names

    def meaning(action: argparse.Action) -> str:
        return plain((action.help or "") % vars(action))

    return table(["Argument", "Meaning"], ([usage(each), meaning(each)] for each in actions))


def gnu_commands(program: str, commands: dict, shared: Sequence) -> Iterable[str]:
    def described(takes: Sequence) -> str:
        parser = argparse.ArgumentParser(add_help=False)
        return arguments([parser.add_argument(*names, **options) for names, options in takes])

    yield from [f"# {program}", "These are the commands and their arguments, as `--help` gives them."]
    yield from ["Every command also takes these:", described(shared)] if shared else ()
    for name, command in commands.items():
        yield from [f"## {name}", f"{plain(command.summary)}.", described(command.takes)]


def server_commands() -> Iterable[str]:
    from swifsite.management import commands

    yield "# swifsite"
    yield "These are Swif's own commands. Django's, such as `changepassword`, `check` and `sendtestemail`, work too."
    for module in pkgutil.iter_modules(commands.__path__):
        if module.name != "migrate":
            command, parser = load_command_class("swifsite", module.name), argparse.ArgumentParser(add_help=False)
            command.add_arguments(parser)
            yield from [f"## {module.name}", plain(command.help), arguments(parser._actions)]


def variables() -> Iterable[str]:
    from swifsite import environment

    yield "# Environment variables"
    for title, declared in [("The server", environment.SERVER), ("The clients", environment.CLIENTS)]:
        rows = ([code(name), each.meaning, code(each.default)] for name, each in declared.items())
        yield from [f"## {title}", table(["Variable", "Meaning", "Default"], rows)]


def sites_file() -> Iterable[str]:
    from sites.models import Login, Site, Storage
    from sites.pools.models import NodeClass, Pool
    from swifsite.config.sites import LOGIN_KEYS
    from swifsite.config.tables import own_fields
    from workflows.models import Webhook

    def row(key: str, field: Field) -> list[str]:
        if not field.has_default():
            default = "" if field.blank else "required"
        elif isinstance(value := field.get_default(), timedelta):
            default = code(f'"{value.total_seconds():.0f}s"')
        else:
            default = code(json.dumps(value)) if value not in ("", [], {}, None) else ""
        choices = f" One of {', '.join(code(each) for each, _ in field.choices if each)}." if field.choices else ""
        return [code(key), plain(str(field.help_text)) + choices, default]

    def keys(model: type[Model], fields: dict[str, str]) -> list[list[str]]:
        return [row(key, model._meta.get_field(name)) for key, name in fields.items()]

    yield "# The sites file"
    yield "These are the keys that `swifsite configure` takes. [Sites](../sites.md) explains the file."
    parts = [
        ["`rules`", "The site's default [rules](../healing.md).", ""],
        ["`sudo`", "A table of accounts, each with [its Unix name](../isolation.md).", ""],
    ]
    tables = {
        "sites.NAME": [*keys(Site, own_fields(Site())), *keys(Login, LOGIN_KEYS), *parts],
        "sites.NAME.storage.STORAGE": keys(Storage, own_fields(Storage())),
        "pools.NAME": keys(Pool, {"site": "site", "slurm": "slurm"} | own_fields(Pool())),
        "pools.NAME.classes.CLASS": keys(NodeClass, own_fields(NodeClass())),
        "webhooks.NAME": keys(Webhook, own_fields(Webhook())),
    }
    for name, rows in tables.items():
        yield from [f"## `[{name}]`", table(["Key", "Meaning", "Default"], rows)]


if __name__ == "__main__":
    os.environ["DJANGO_SETTINGS_MODULE"] = "swifsite.settings"
    django.setup()
    DIRECTORY.mkdir(exist_ok=True)
    for file_name, page in pages().items():
        (DIRECTORY / file_name).write_text(page)
