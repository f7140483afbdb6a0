"""The parser of swif2. argparse cannot read its single-dash words, its lists or a job's own command."""

import re
from collections.abc import Callable, Container, Sequence

from swifsite.client import units
from swifsite.client.errors import UsageError
from swifsite.client.untyped import Record

# Scripts pass obsolete codes too, so they are told from job names by their shape.
PROBLEM_CODES = r"[A-Z][A-Z_,-]*|(?i:(slurm|swif|site|user|auger)[_-][a-z_,-]+)"


class Flag:
    """`spellings` are separated by blanks, and so are the names in `values`, one for each word that it takes.

    "ARG... ::" takes every word up to "::", and "CODE..." takes words for as long as they look like problem codes.
    """

    def __init__(
        self, spellings: str, values: str, help: str, read: Callable[..., object] | None = None, *, repeat: bool = False
    ) -> None:
        self.spellings = spellings.split()
        self.key = self.spellings[0].replace("-", "_")
        self.values = values.split()
        self.help = help
        self.read = read
        self.repeat = repeat

    @property
    def usage(self) -> str:
        return " ".join([f"-{self.spellings[0]}", *self.values])

    @property
    def needs_value(self) -> bool:
        return bool(self.values) and not self.values[0].endswith("...")

    def check_none_forgotten(self, words: list[str], known: Container[str]) -> None:
        for name, word in zip(self.values if self.needs_value else (), words, strict=False):
            # A tag's value may be anything.
            if name != "VALUE" and is_flag(word) and word.lstrip("-") in known:
                raise UsageError(f"-{self.spellings[0]} needs {' '.join(self.values)}, not {word}")

    def take(self, words: list[str], options: Record) -> None:
        """Move this flag's values from the front of `words` into `options`."""
        if self.values and not self.needs_value:
            options.setdefault(self.key, []).extend(self._take_list(words))
            return
        if len(words) < len(self.values):
            raise UsageError(f"-{self.spellings[0]} needs {' '.join(self.values)}")
        taken = [words.pop(0) for _ in self.values]
        try:
            value = self.read(*taken) if self.read else taken[0] if taken else True
        except ValueError as error:
            raise UsageError(f"-{self.spellings[0]}: {error}") from None
        options[self.key] = [*options.get(self.key, []), value] if self.repeat else value

    def _take_list(self, words: list[str]) -> list[str]:
        if self.values[-1] != "::":
            end = next((index for index, word in enumerate(words) if not re.fullmatch(PROBLEM_CODES, word)), len(words))
        elif "::" in words:
            del words[(end := words.index("::"))]
        else:
            raise UsageError(f"-{self.spellings[0]} must end with ::")
        return [words.pop(0) for _ in range(end)]


class Adjustment(Flag):
    """A flag that changes an amount. A VALUE without an operation means "set"."""

    OPERATIONS = ("add", "mult", "set")

    def __init__(self, name: str, read_amount: Callable[[str], int], help: str) -> None:
        def read(operation: str, value: str) -> dict[str, object]:
            if operation not in self.OPERATIONS:
                raise ValueError(f"expected add, mult or set, not {operation!r}")
            return {"operation": operation, "value": units.factor(value) if operation == "mult" else read_amount(value)}

        super().__init__(name, "add|mult|set VALUE", help, read)

    def take(self, words: list[str], options: Record) -> None:
        if words and words[0][:1].isdecimal():
            words.insert(0, "set")
        super().take(words, options)


WORKFLOW = Flag("workflow", "NAME", "the workflow; or give it as the first word")


class Command:
    """`takes` is what may stand beside the flags: "", "WORKFLOW", "[WORKFLOW]", or "WORKFLOW" and then
    "[JOB...]" or "COMMAND...". The first word of a COMMAND ends the flags. One that is `offline` needs no server.

    With "WORKFLOW [JOB...] -site SITE [COMMAND...]", the words after that flag are the "command".
    A last "FILE" or "DIR" is one word that must be given, and is an option of that name.
    """

    def __init__(
        self,
        name: str,
        takes: str,
        summary: str,
        run: Callable[..., int | None],
        flags: Sequence[Flag],
        *examples: str,
        offline: bool = False,
    ) -> None:
        self.name = name
        self.takes = takes
        self.summary = summary
        self.run = run
        self.flags = [WORKFLOW, *flags] if "WORKFLOW" in takes else list(flags)
        self.examples = examples
        self.offline = offline

    def parse(self, arguments: Sequence[str]) -> Record:
        """Return the flags' values by key, with "workflow", the other "words", and "help" if it was asked for."""
        flags = {spelling: flag for flag in self.flags for spelling in flag.spellings}
        options: Record = {}
        words = list(arguments)
        rest: list[str] = []
        while words:
            word = words.pop(0)
            may_begin_command = word == "--" or (not is_flag(word) and "site" in options)
            if self.takes.endswith("[COMMAND...]") and may_begin_command and (rest or "workflow" in options):
                options["command"] = words if word == "--" else [word, *words]
                break
            if word == "--":
                rest += words
                break
            if not is_flag(word) or (self.offline and word.lstrip("-") not in ("help", "h")):
                rest.append(word)
                if self.takes.endswith("COMMAND...") and len(rest) > ("workflow" not in options):
                    rest += words
                    break
            elif (spelling := word.removeprefix("-").removeprefix("-")) in ("help", "h"):
                return {"help": True}
            elif spelling in flags:
                flags[spelling].check_none_forgotten(words, flags)
                flags[spelling].take(words, options)
            else:
                raise UsageError(f"unknown flag {word} for {self.name}{suggestion(spelling, list(flags), '-')}")
        if WORKFLOW in self.flags and rest and "workflow" not in options:
            options["workflow"] = rest.pop(0)
        if self.takes.startswith("WORKFLOW") and not options.get("workflow"):
            raise UsageError(f"{self.name} needs a workflow")
        if (last := self.takes.rpartition(" ")[2]) in ("FILE", "DIR", "IMAGE"):
            if not (rest and rest[0]):
                article = "an" if last == "IMAGE" else "a"
                raise UsageError(f"{self.name} needs {article} {last}; try: swif2 {self.name} {self.examples[0]}")
            options[last.lower()] = rest.pop(0)
        if rest and "..." not in self.takes:
            raise UsageError(f"unexpected word {rest[0]!r} for {self.name}; try: swif2 {self.name} {self.examples[0]}")
        return options | {"words": rest}

    def help(self) -> str:
        width = max((len(flag.usage) for flag in self.flags), default=0)
        lines = [f"usage: swif2 {self.name} {self.takes}".rstrip(), "", self.summary, ""]
        for flag in self.flags:
            others = f" (also -{', -'.join(flag.spellings[1:])})" if flag.spellings[1:] else ""
            lines.append(f"  {flag.usage:{width}}  {flag.help}{others}")
        return "\n".join([*lines, "", *(f"example: swif2 {self.name} {each}".rstrip() for each in self.examples)])


def is_flag(word: str) -> bool:
    return word.startswith("-") and len(word) > 1


def suggestion(word: str, known: list[str], prefix: str = "") -> str:
    from difflib import get_close_matches

    return "".join(f"; did you mean {prefix}{match}?" for match in get_close_matches(word, known, 1, 0.75))
