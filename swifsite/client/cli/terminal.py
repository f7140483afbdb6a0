"""Prompts and progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def ask_secret(prompt: str) -> str:
    """Ask at the terminal without echo, or else read a line from stdin."""
    try:
        if sys.stdin and sys.stdin.isatty():
            from getpass import getpass

            return getpass(prompt)
        return sys.stdin.readline().rstrip("\r\n") if sys.stdin else ""
    except (EOFError, UnicodeDecodeError):
        return ""


def ask_line(prompt: str, *, echo: bool) -> str | None:
    """Show the prompt, even with a pipe as stdin. Return the answer, or None at the end of the input."""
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
    """Yield a callback (step, done, total) that draws a bar for each step, or None without a terminal."""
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
