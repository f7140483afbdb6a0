"""Finds the paths that a call names in its command and strings. Such files are not staged, but it may read them."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from workflows.wdl import limits
from workflows.wdl.evaluator.files import LONGEST_PATH
from workflows.wdl.values import HERE, is_under

_TOP = r"(?:/(?!/)|~/|\$HOME/|\$\{HOME\}/)"
# Where a path may begin: in a word of its own, after an option, or in a list.
_START = re.compile(
    rf"""(?:^|(?<=[\s=:,;(<>|&\[{{@`])|(?<=\s-[A-Za-z])|(?<=:-))\\?(?P<quote>["']?)(?:file://)?(?={_TOP})(?!{HERE}/)"""
)
# A path ends where the shell would expand or split it. The program decides whether a comma or a colon ends it too.
_WORDS = [
    re.compile(rf"""({_TOP})((?:\\[ ()&']|[^\s"'`;|&<>()$*?\[{{\\{more}]){{0,{LONGEST_PATH}}})""")
    for more in ("", r",:=\]}")
]
_QUOTED = {quote: re.compile(rf"({_TOP})([^{quote}$`\\\n]{{0,{LONGEST_PATH}}})") for quote in "\"'"}
_REDIRECTION = re.compile(rf"""(?<![^\s;])[0-9&]?>>?[ \t]*(?:"{_TOP}[^"`(\n]*"|'/[^'\n]*'|{_TOP}[^\s;|&<>()`]*)""")
# These change all the time, and are nobody's data.
_TEMPORARY = {"/", "~", "/tmp", "/var/tmp", "/dev/shm"}
_NOT_FILES = (HERE, "/dev", "/proc", "/sys")


def find(command: str, strings: Iterable[str], references: Iterable[str]) -> list[str] | None:
    """Return the paths, which begin with / or ~/, or None if there are too many. Targets of > are left out."""
    targets, rest = " ".join(_REDIRECTION.findall(command)), _REDIRECTION.sub(" ", command)
    unstaged = (each for each in strings if "/" in each and not each.startswith(f"{HERE}/"))
    read = [each for each in unstaged if each not in targets or each in rest]
    whole = (each for each in read if each.startswith(("/", "~/")))
    found = list(islice(chain(references, whole, *map(_paths_in, [rest, *read])), 5 * limits.NAMED_PATHS))
    paths = sorted(set(filter(_may_be_data, found)))
    return paths if len(found) < 5 * limits.NAMED_PATHS and len(paths) <= limits.NAMED_PATHS else None


def _paths_in(text: str) -> Iterator[str]:
    for start in _START.finditer(text):
        for pattern in [*_WORDS, _QUOTED[start["quote"]]] if start["quote"] else _WORDS:
            if found := pattern.match(text, start.end()):
                yield ("/" if found[1] == "/" else "~/") + found[2].replace("\\", "")


def _may_be_data(path: str) -> bool:
    if len(path) > LONGEST_PATH or re.search(r"[\0\n\ud800-\udfff]", path):
        return False
    plain = re.sub("^/+", "/", posixpath.normpath(path))
    is_special = any(is_under(plain, each) for each in _NOT_FILES) and not is_under(plain, "/dev/shm")
    return plain not in _TEMPORARY and not is_special
