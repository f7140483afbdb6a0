"""Parses the WDL files that were sent. An import can find only one of those files."""

import posixpath
import re
import unicodedata
from collections.abc import Mapping

import WDL

from workflows.wdl.evaluator.errors import Failure, placed

VERSIONS = ("draft-2", "1.0", "1.1", "1.2", "development")
# In these, Cromwell lets an optional value stand for a required one, and users' files rely on that.
LAX_VERSIONS = (None, "draft-2", "1.0")
MOST_ERRORS = 5


class Unreadable(Exception):
    pass


def load(main: str, files: Mapping[str, str]) -> tuple[WDL.Document, list[str]]:
    """Return the document and any warnings."""
    try:
        return _load(main, files, strict=True), []
    except Exception as error:
        failure = _explain(error, main)
        if getattr(_cause(error), "declared_wdl_version", "") not in LAX_VERSIONS:
            raise failure from None
    try:
        return _load(main, files, strict=False), [f"{failure}; before WDL 1.1 that is let pass, but the run may fail"]
    except Exception as error:
        raise _explain(error, main) from None


def _load(main: str, files: Mapping[str, str], *, strict: bool) -> WDL.Document:
    async def read(uri: str, _: list[str], importer: WDL.Document | None) -> WDL.ReadSourceResult:
        if importer and re.match(r"[A-Za-z][\w+.-]*://", uri):
            raise Unreadable("an import is never fetched from a URL; save the file beside this one")
        path = posixpath.normpath(posixpath.join(posixpath.dirname(importer.pos.abspath), uri)) if importer else uri
        if path not in files or not path.endswith(posixpath.basename(uri)):
            raise Unreadable(f"{path} was not found, or not sent")
        text = files[path].removeprefix("\ufeff").replace("\r\n", "\n")
        _check_version(path, text)
        return WDL.ReadSourceResult(text, path)

    return WDL.load(main, read_source=read, check_quant=strict)


def _check_version(path: str, text: str) -> None:
    for number, line in enumerate(text.split("\n"), 1):
        if words := line.partition("#")[0].split():
            if words[0] == "version" and (version := " ".join(words[1:2])) not in VERSIONS:
                raise placed(f"{path}:{number}", f"version {version} is not supported; 1.0, 1.1 and 1.2 are")
            return


def _cause(error: BaseException) -> BaseException:
    """For an import that failed, return the error in the imported file."""
    while isinstance(error, WDL.Error.ImportError) and error.__cause__ and not isinstance(error.__cause__, Unreadable):
        error = error.__cause__
    return error


def _explain(error: Exception, main: str) -> Failure:
    cause = _cause(error)
    if isinstance(cause, WDL.Error.MultipleValidationErrors):
        first, *others = cause.exceptions[:MOST_ERRORS]
        return placed(first.pos, "; ".join([str(first), *(f"line {each.pos.line}: {each}" for each in others)]))
    if isinstance(cause, WDL.Error.SyntaxError):
        return placed(cause.pos, _syntax(cause))
    if isinstance(cause, WDL.Error.ImportError) and cause.__cause__:
        return placed(cause.pos, f"{cause}: {cause.__cause__}")
    if isinstance(cause, RecursionError):
        return placed(main, "it is nested too deeply")
    return placed(getattr(cause, "pos", main), str(cause) or type(cause).__name__)


def _named(token: str) -> str:
    """Quote a token, or name it if it is an unusual character, since text pasted from a web page looks normal."""
    character = chr(int(token[2:], 16)) if token.startswith(("\\x", "\\u")) else token
    unusual = len(character) == 1 and not character.isascii()
    return f"a {unicodedata.name(character, token).lower()}" if unusual else f"'{token}'"


def _syntax(error: WDL.Error.SyntaxError) -> str:
    """Reword a syntax error. The parser's own message lists the internal names of its tokens."""
    words = str(error).strip().partition("\n")[0]
    # After an error, the token may be all the rest of the file.
    if token := re.match(r"""Unexpected token Token\('([^']*)', ['"](\w{1,60}|\\x..|\\u....|.?)""", words):
        words = "the file ends too early" if token[1] == "$END" else f"syntax error at {_named(token[2])}"
    elif character := re.match(r"No terminal matches ('.') in", words):
        words = f"syntax error at {character[1]}"
    lines = getattr(error, "source_text", "").split("\n")
    if 0 < error.pos.line <= len(lines) and (line := lines[error.pos.line - 1].strip()):
        words += f", in: {line[:100]}"
    hint = "" if error.declared_wdl_version else "; the file has no version line, so it is read as draft-2"
    return words + hint
