"""`swif2 wait`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from swifsite.client import Client, ClientError, Record, units
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2.common import USER, Options, find_workflow
from swifsite.client.swif2.explanations import reason_lines

# The exit code and the words for each outlook.
VERDICTS = {"finished": (0, "finished"), "stuck": (1, "needs attention"), "moving": (2, "is still going")}


def wait(server: Client, options: Options) -> int:
    workflow = find_workflow(server, options)
    with _progress_bar(workflow["name"]) as show:

        def on_progress(latest: Record) -> None:
            workflow.update(latest)
            show(workflow)

        outlook = server.wait(workflow, options.get("timeout"), on_progress)
    exit_code, verdict = VERDICTS[outlook]
    print(f"{workflow['name']} {verdict}: {_counts(workflow)}")
    if outlook != "finished":
        # Someone who may see only its counts gets no reasons.
        with suppress(ClientError):
            for line in reason_lines(server.diagnose(workflow))[:10]:
                print(f"  {line}")
    return exit_code


def _counts(workflow: Record) -> str:
    counts = workflow["progress"]
    said = [f"{counts['done']} of {display.count(workflow['jobs'], 'job')} done"]
    said += [f"{workflow['skipped']} of them skipped"] if workflow["skipped"] else []
    said += [f"{counts[name]} {name}" for name in ("running", "queued", "abandoned") if counts[name]]
    return ", ".join(said + ([display.count(counts["problem"], "problem")] if counts["problem"] else []))


@contextmanager
def _progress_bar(name: str) -> Iterator[Callable[[Record], None]]:
    if not sys.stdout.isatty():
        yield lambda workflow: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = [TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[counts]}")]
    with Progress(*columns, TimeElapsedColumn(), transient=True) as bar:
        task = bar.add_task(name, counts="")

        def show(workflow: Record) -> None:
            finished = workflow["progress"]["done"] + workflow["progress"]["abandoned"]
            bar.update(task, total=workflow["jobs"], completed=finished, counts=_counts(workflow))

        yield show


COMMANDS = [
    Command(
        "wait",
        "WORKFLOW",
        "Wait for a workflow.\nExits 0 once every job is done or abandoned, 1 if it needs a person, 2 on timeout.\n"
        "A WDL run that cannot have its outputs needs a person.",
        wait,
        [Flag("timeout", "TIME", "such as 90s or 4h; default: none", units.seconds), USER],
        "calibration -timeout 2h",
    )
]
