"""How to reach a host as a user: every command and file operation of a job's owner goes through a Shell."""

import re
import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from functools import cache
from importlib import resources

from sites.errors import SiteFault
from sites.shells.waiting import waiting

REPLY_LIMIT = 64 * 2**20
# What bash and coreutils say at a login host's limit on processes.
NO_PROCESS = re.compile(r"\bfork[^/:\n]*: (Resource temporarily unavailable|Cannot allocate memory)$", re.MULTILINE)
# How Python holds a byte of a file name that is not UTF-8.
RAW_BYTE = re.compile("[\udc80-\udcff]")
DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"

# `reply A B C` is how a script answers. Its fields may hold any character that a path can.
PRELUDE = r"""export LC_ALL=C
reply() { printf '%s\0' "$#" "$@"; }"""

# Called before each script. It raises if the calling pass has lost its lease.
guard: ContextVar[Callable[[], None]] = ContextVar("guard", default=lambda: None)


class Shell(ABC):
    def ask(
        self, library: str, calls: Iterable[str], timeout: float = 60, data: bytes = b"", *, exact: bool = False
    ) -> list[list[str]]:
        """Run `calls` in bash, with the functions of `library`, and return their replies. `data` is their stdin.

        Raises SiteFault unless the script is seen to reach its end. `exact` replies keep the bytes that are not
        UTF-8, as `os.fsdecode` does.
        """
        marker = secrets.token_hex(16)
        # The braces make a script that was cut short a syntax error, rather than half a command.
        frame = f"printf %s {marker}"
        script = "\n".join(["{", PRELUDE, library, frame, *calls, frame, "}"])
        guard.get()()
        with waiting():
            output, errors = self.execute(script.encode(), timeout, data)
        parts = output.decode(errors="surrogateescape" if exact else "replace").split(marker)
        stderr = errors.decode(errors="replace")
        # After a failed fork, the script may have gone on with a part of its reply missing.
        if failure := NO_PROCESS.search(stderr):
            raise SiteFault(f"the host has no process to spare: {failure[0]}")
        if len(parts) != 3:
            raise SiteFault(f"the shell's reply was incomplete: {last_line(stderr)}")
        fields = iter(parts[1].split("\0")[:-1])
        try:
            return [[next(fields) for _ in range(int(count))] for count in fields]
        except (ValueError, StopIteration):
            raise SiteFault("the shell's reply was garbled") from None

    @abstractmethod
    def execute(self, script: bytes, timeout: float, data: bytes = b"") -> tuple[bytes, bytes]:
        """Return the script's stdout and stderr, each cut at REPLY_LIMIT. Raises SiteFault on a time-out."""


def call(function: str, *arguments: object) -> str:
    """Return a quoted line of bash that calls the function."""
    line = shlex.join([function, *map(str, arguments)])
    # A byte that is not UTF-8 always stands inside single quotes here.
    return line if line.isascii() else RAW_BYTE.sub(lambda byte: f"'$'\\x{ord(byte[0]) & 0xFF:x}''", line)


def exports(variables: Mapping[str, str]) -> str:
    """Return lines of bash that export the variables."""
    return "".join(call("export", f"{name}={value}") + "\n" for name, value in variables.items())


@cache
def library(package: str, name: str) -> str:
    """Return the text of a shell file in the package."""
    return resources.files(package).joinpath(name).read_text(encoding="utf-8")


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:500] or "no message"
