"""Commands that make, start and stop workflows."""

import os
import stat

from swifsite.client import display, shapes, units
from swifsite.client.arguments import Command, Flag
from swifsite.client.commands import USER, find_workflow, renamed, working_directory
from swifsite.client.connection import Connection
from swifsite.client.errors import ClientError, UsageError
from swifsite.client.untyped import Any

MAX_CONCURRENT = Flag("max-concurrent maxconcurrent", "N", "most active attempts at once; at first 500", units.integer)
MAX_PROBLEMS = Flag(
    "max-problems errorlimit error-limit", "N|none", "start nothing while this many jobs have problems", units.limit
)
LIMITS = {"max_concurrent": "max_concurrent", "max_problems": "max_problems"}


def create(server: Connection, options: dict[str, Any]) -> None:
    workflow = server.post("workflows/", **renamed(options, name="workflow", site="site", **LIMITS))
    display.print_pairs(shapes.identity(workflow).items(), display.SUMMARY_COLUMN)


def import_file(server: Connection, options: dict[str, Any]) -> None:
    if "file" not in options:
        raise UsageError("import needs -file FILE")
    try:
        with open(options["file"], "rb") as file:
            # A pipe has no size to announce.
            body = file if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else file.read()
            workflow = server.request("POST", "workflows/import/", {"cwd": working_directory()}, body)
    except OSError as error:
        raise ClientError(f"{options['file']}: {error.strerror}") from None
    display.print_pairs({**shapes.identity(workflow), "jobs": workflow["jobs"]}.items(), display.SUMMARY_COLUMN)


def run(server: Connection, options: dict[str, Any]) -> None:
    limits = renamed(options, job_limit="joblimit", phase_limit="phaselimit", **LIMITS)
    workflow = server.post(f"workflows/{find_workflow(server, options)['id']}/run/", **limits)
    print(f"Running {workflow['name']}")


def pause(server: Connection, options: dict[str, Any]) -> None:
    workflow = find_workflow(server, options)
    reply = server.post(f"workflows/{workflow['id']}/pause/", cancel_attempts="now" in options)
    cancelled = f"; {display.count(reply['cancelled'], 'job')} cancelled and pending again" if "now" in options else ""
    print(f"Paused {workflow['name']}{cancelled}")


def cancel(server: Connection, options: dict[str, Any]) -> None:
    workflow = find_workflow(server, options)
    if "delete" in options:
        server.request("DELETE", f"workflows/{workflow['id']}/", {})
        print(f"Deleted {workflow['name']}; undelivered outputs are discarded")
    else:
        reply = server.post(f"workflows/{workflow['id']}/cancel/")
        print(f"Cancelled {workflow['name']}; {display.count(reply['cancelled'], 'attempt')} stopped")


COMMANDS = [
    Command(
        "create",
        "WORKFLOW",
        "Create a workflow. It is suspended until you run it.",
        create,
        [Flag("site site-name", "SITE", "where its jobs run; default: the default site"), MAX_CONCURRENT, MAX_PROBLEMS],
        "calibration -max-concurrent 200",
    ),
    Command(
        "import",
        "",
        "Create the workflow that a JSON file describes, whole or not at all.",
        import_file,
        [Flag("file", "FILE", "the file")],
        "-file calibration.json",
    ),
    Command(
        "run",
        "WORKFLOW",
        "Start a workflow, or change its limits. Jobs that are added later start by themselves.",
        run,
        [
            MAX_CONCURRENT,
            MAX_PROBLEMS,
            Flag("joblimit job-limit", "N|none", "let only this many jobs start", units.limit),
            Flag("phaselimit phase-limit", "N|none", "start no job of a later phase", units.limit),
            USER,
        ],
        "calibration -joblimit 10",
    ),
    Command(
        "pause",
        "WORKFLOW",
        "Start nothing more. Jobs that are in the batch system go on.",
        pause,
        [Flag("now cancel", "", "cancel those too; they go back to pending"), USER],
        "calibration -now",
    ),
    Command(
        "cancel",
        "WORKFLOW",
        "Pause a workflow and cancel its attempts, which get the problem USER_CANCEL.",
        cancel,
        [Flag("delete", "", "remove the workflow too, and free its name"), USER],
        "calibration -delete",
    ),
]
