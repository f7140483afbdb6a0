import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def ask_secret(prompt: str) -> str:
    """At a terminal, without echo. Otherwise the first line of the standard input."""
    try:
        if sys.stdin and sys.stdin.isatty():
            from getpass import getpass

            return getpass(prompt)
        return sys.stdin.readline().rstrip("\r\n") if sys.stdin else ""
    except (EOFError, UnicodeDecodeError):
        return ""


def ask_line(prompt: str, *, echo: bool) -> str | None:
    """Shows the prompt even if the answer comes from a pipe. None if there is no more input."""
    try:
        if not echo and sys.stdin and sys.stdin.isatty():
            from getpass import getpass

            return getpass(prompt)
        print(prompt, end="" if sys.stdin and sys.stdin.isatty() else "\n", file=sys.stderr, flush=True)
        line = sys.stdin.readline() if sys.stdin else ""
    except (EOFError, UnicodeDecodeError):
        return None
    return line.rstrip("\r\n") if line else None


@contextmanager
def bars(*, of_bytes: bool = True) -> Iterator[Callable[[str, int, int], None] | None]:
    """Yields what takes a step's name, and how much of how much is done. Each step gets a bar."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    amounts = (
        [progress.DownloadColumn(), progress.TransferSpeedColumn()] if of_bytes else [progress.TaskProgressColumn()]
    )
    columns = [progress.BarColumn(), *amounts, progress.TimeRemainingColumn()]
    terminal = console.Console(stderr=True)
    with progress.Progress("{task.description}", *columns, console=terminal, transient=True) as shown:
        tasks: dict[str, progress.TaskID] = {}

        def show(step: str, done: int, total: int) -> None:
            if step not in tasks:
                tasks[step] = shown.add_task(step, total=total, completed=done)
            shown.update(tasks[step], completed=done)

        yield show
