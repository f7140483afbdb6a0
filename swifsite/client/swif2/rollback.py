"""rollback and stale."""

from swifsite.client import Client, Record, UsageError
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2.common import DISPLAY, USER, Options, find_workflow, printed_as_data, renamed
from swifsite.client.swif2.job_actions import SELECTORS, selector_from

# For each part of a preview: the verb, its past tense, the noun and a remark.
PARTS = {
    "reset": ("reset", "Reset", "job", ""),
    "streams": ("supersede", "Superseded", "substream", ""),
    "superseded": ("supersede", "Superseded", "job", ""),
    "cancelled": ("cancel", "Cancelled", "live attempt", ", of these jobs"),
    "datasets": ("mark", "Marked", "dataset version", " as superseded"),
    "collisions": ("collide with", "Will collide with", "file", " on tape, which is never overwritten"),
    "caveats": ("", "Note", "point", " on arguments and modified settings"),
}


def rollback(server: Client, options: Options) -> None:
    request = selector_from(options) | renamed(options, dry_run="dry_run")
    workflow = find_workflow(server, options)
    if "stale" in options:
        if options["words"]:
            raise UsageError("-stale takes no JOB; narrow it with -tag or -phase")
        request["ids"] = [job["id"] for job in server.stale(workflow)]
    if "stale" in options and not request["ids"]:
        preview = {key: {"count": 0, "shown": []} for key in PARTS}
    else:
        preview = server.rollback(workflow, **request)
    if not printed_as_data(options, "rollback", preview):
        print_preview(preview, "dry_run" in options)


def stale(server: Client, options: Options) -> None:
    jobs, any_found = display.started(server.stale(find_workflow(server, options))), False
    if printed_as_data(options, "jobs", jobs):
        return
    for job in jobs:
        any_found = True
        display.print_line(f"{job['id']} {job['name']}: {'; '.join(job['reasons'])}")
    if not any_found:
        print("No job is out of date")


def print_preview(preview: Record, dry_run: bool) -> None:
    for key, (verb, done, noun, remark) in PARTS.items():
        if (count := preview[key]["count"]) or key == "reset":
            print(f"{f'Would {verb}' if dry_run and verb else done} {display.count(count, noun)}{remark}")
            shown = preview[key]["shown"]
            display.print_some([each["name"] if isinstance(each, dict) else each for each in shown], count)


COMMANDS = [
    Command(
        "rollback",
        "WORKFLOW [JOB...]",
        "Run jobs again, with all that comes after them by antecedent, file or phase.\n"
        "JOB is an id or a name. What is running among them is cancelled first.",
        rollback,
        [*SELECTORS, Flag("stale", "", "the done jobs that swif2 stale lists"), USER, DISPLAY],
        "calibration fit_7 -dry-run",
        "calibration -tag run 7",
        "calibration -stale",
    ),
    Command(
        "stale",
        "WORKFLOW",
        "List the done jobs whose results are out of date, and why.\n"
        "An input has changed since it was read, an antecedent ran again, or an output is gone or altered.",
        stale,
        [USER, DISPLAY],
        "calibration",
    ),
]
