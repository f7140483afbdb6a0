"""Prompts and progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def ask_secret(prompt: str) -> str:
    """Ask at the terminal without echo, or else read a line from stdin without showing the prompt."""
    return ask_line(prompt, echo=False, always_prompt=False) or ""


def ask_line(prompt: str, *, echo: bool, always_prompt: bool = True) -> str | None:
    """Show the prompt, even with a pipe as stdin. Return the answer, or None at the end of the input."""
    at_terminal = sys.stdin and sys.stdin.isatty()
    try:
        if at_terminal and not echo:
            from getpass import getpass

            return getpass(prompt)
        if always_prompt:
            print(prompt, end="" if at_terminal else "\n", file=sys.stderr, flush=True)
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
