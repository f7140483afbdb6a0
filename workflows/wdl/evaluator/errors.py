"""The exceptions that end an evaluation. They are BaseExceptions, because miniwdl catches every Exception."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import WDL

from workflows.wdl import limits
from workflows.wdl.values import Question

LONGEST_MESSAGE = 600


class NeedsAnswers(BaseException):
    """The evaluation can go on once these questions about files are answered."""

    def __init__(self, questions: Iterable[Question]) -> None:
        self.questions = list(questions)


class Failure(BaseException):
    """An error of one line, for the user. `about` puts the file and line in front."""

    # A limit was exceeded, as it may be by every other shard.
    runaway = False
    missing = ""
    placed = False


class LimitExceeded(Failure):
    runaway = True


def placed(place: WDL.SourcePosition | str, text: str, kind: type[Failure] = Failure) -> Failure:
    where = f"{place.abspath}:{place.line}" if isinstance(place, WDL.SourcePosition) else place
    failure = kind(f"{where}: {' '.join(text.split())[:LONGEST_MESSAGE]}")
    failure.placed = True
    return failure


@contextmanager
def about(place: WDL.SourcePosition | str, name: str) -> Iterator[None]:
    """Turn any error into a Failure that gives the file, the line and the name."""
    try:
        yield
    except Failure as failure:
        if failure.placed:
            raise
        outer = placed(place, f"{name}: {failure}", type(failure))
        outer.missing = failure.missing
        raise outer from None
    except Exception as error:
        if isinstance(error.__cause__ or error, MemoryError):
            raise placed(place, f"{name}: {out_of_memory()}", LimitExceeded) from None
        within = getattr(error, "pos", None) if isinstance(place, WDL.SourcePosition) else None
        member = "".join(getattr(error, "value_path", None) or ())
        raise placed(within or place, f"{name}{member}: {_words(error)}") from None


def out_of_memory() -> str:
    return f"it needs more than the limit of {limits.MEMORY_BYTES // 10**9} GB of memory"


def _words(error: Exception) -> str:
    if isinstance(error.__cause__ or error, RecursionError):
        return "it is nested too deeply"
    # miniwdl raises a bare FileNotFoundError for a File that is null.
    if isinstance(error, FileNotFoundError) and not error.args:
        return "a file is required, and there is none"
    return str(error) or type(error).__name__
