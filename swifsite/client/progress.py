"""Progress bars, if stderr is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
