"""Commands that make, start and stop workflows."""

import sys

from swifsite.client import Client, Record, UsageError, units
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display, terminal
from swifsite.client.swif2 import shapes
from swifsite.client.swif2.common import (
    DISPLAY,
    DRY_RUN,
    REPLACE,
    USER,
    Options,
    find_workflow,
    printed_as_data,
    renamed,
)

MAX_CONCURRENT = Flag("max-concurrent maxconcurrent", "N", "most active attempts at once; at first 500", units.integer)
MAX_PROBLEMS = Flag(
    "max-problems errorlimit error-limit", "N|none", "start nothing while this many jobs have problems", units.limit
)
BUNDLE = Flag(
    "bundle",
    "TIME|off|site",
    "let each Slurm job run many jobs, for this long; they then share one SLURM_JOB_ID. At first: as the site says",
    units.bundle,
)
LIMITS = {"max_concurrent": "max_concurrent", "max_problems": "max_problems", "bundle_secs": "bundle"}
PLACE = [
    Flag("site-login", "NAME", "which of your logins to use, at each site that has one of this name"),
    Flag("site-storage", "NAME", "which storage to use, by the same rule"),
]
PLACE_KEYS = {"site": "site", "login": "site_login", "storage": "site_storage"}
REPLACING = [REPLACE, Flag("no-replace", "", "outputs keep the files that they replace; the default")]
INLINE_SITE = [
    Flag("site-path", "PATH", "defines the site, if there is none of that name: its $SWIF_DIR"),
    Flag("site-globus-endpoint", "UUID", "its Globus collection; without one, files go by sftp"),
    Flag("site-login-host", "HOST", "its login host"),
    Flag("site-host-key", "LINE", "that host's line of a known_hosts file"),
    Flag("site-login-user", "USER", "your Unix name there; you get a login with a new key pair if need be"),
]


def _replacing(options: Options) -> dict[str, bool]:
    if options.keys() >= {"replace", "no_replace"}:
        raise UsageError("give -replace or -no-replace, not both")
    return {"replace": "replace" in options} if options.keys() & {"replace", "no_replace"} else {}


def create(server: Client, options: Options) -> None:
    settings = renamed(options, user="user", replace="replace", **PLACE_KEYS, **LIMITS)
    if inline := renamed(options, **{flag.key.removeprefix("site_"): flag.key for flag in INLINE_SITE}):
        settings["inline_site"] = inline
    workflow = server.create(options["workflow"], **settings)
    shown = shapes.identity(workflow)
    # The advice goes to stdout, since scripts take anything on stderr for a failure.
    if login := workflow["new_login"]:
        shown |= {"login_public_key": login["public_key"], "login_advice": shapes.key_advice(login)}
    if not printed_as_data(options, "workflow", shown):
        display.print_pairs(shown.items(), display.SUMMARY_COLUMN)


def import_file(server: Client, options: Options) -> None:
    if "file" not in options:
        raise UsageError("import needs -file FILE")
    settings = renamed(options, user="user", name="workflow", dry_run="dry_run", **PLACE_KEYS) | _replacing(options)
    with terminal.bars(of_bytes=False) as show:
        workflow = server.import_file(options["file"], on_progress=show, **settings)
    if "dry_run" in options:
        print(f"Would create {workflow['name']} at {workflow['site']}, with {display.count(workflow['jobs'], 'job')}")
    elif not printed_as_data(options, "workflow", shown := {**shapes.identity(workflow), "jobs": workflow["jobs"]}):
        display.print_pairs(shown.items(), display.SUMMARY_COLUMN)


def export(server: Client, options: Options) -> None:
    server.export(find_workflow(server, options), lambda piece: sys.stdout.write(piece.decode("ascii")))


def run(server: Client, options: Options) -> None:
    limits = renamed(options, job_limit="joblimit", phase_limit="phaselimit", priority="priority", **LIMITS)
    print(f"Running {server.run(find_workflow(server, options), **limits, **_replacing(options))['name']}")


def share(server: Client, options: Options) -> None:
    if "group" in options and "off" in options:
        raise UsageError("share takes -group GROUP or -off, not both")
    workflow = find_workflow(server, options)
    if "group" in options or "off" in options:
        workflow = server.share(workflow, options.get("group"))
    print(f"{workflow['name']} is " + (f"shared with {workflow['group']}" if workflow["group"] else "not shared"))


def pause(server: Client, options: Options) -> None:
    workflow, dry = find_workflow(server, options), "dry_run" in options
    jobs = display.count(server.pause(workflow, cancel_attempts="now" in options, dry_run=dry), "job")
    cancelled = f"; {jobs} {'would be ' * dry}cancelled and pending again" if "now" in options else ""
    print(f"{'Would pause' if dry else 'Paused'} {workflow['name']}{cancelled}")


def cancel(server: Client, options: Options) -> None:
    workflow = find_workflow(server, options)
    name = workflow["name"]
    if "dry_run" in options:
        jobs = display.count(workflow["jobs"], "job")
        what = f"delete {name} and its {jobs}" if "delete" in options else f"cancel {name}"
        print(f"Would {what}; {display.count(server.cancel(workflow, dry_run=True), 'attempt')} would be stopped")
    elif "delete" in options:
        kept = server.free_kept(workflow, dry_run=True)
        server.delete(workflow)
        print(f"Deleted {name}; undelivered outputs are discarded")
        if kept["files"]:
            print(f"Left {_amount(kept)} in the .swif-kept directories beside its outputs")
    else:
        print(f"Cancelled {name}; {display.count(server.cancel(workflow), 'attempt')} stopped")


def free_kept(server: Client, options: Options) -> int:
    workflow, dry = find_workflow(server, options), "dry_run" in options
    freed = server.free_kept(workflow, dry_run=dry)
    print(f"{'Would remove' if dry else 'Removed'} {_amount(freed)}")
    for file in server.kept_files(workflow) if dry else ():
        print(f"  {display.one_line(file['path'])}")
    if freed["left"]:
        print(f"Left {display.count(freed['left'], 'file')}")
        display.print_some(freed["reasons"], freed["left"])
    return int(bool(freed["left"]))


def _amount(freed: Record) -> str:
    return f"{display.count(freed['files'], 'kept file')} ({display.size(freed['bytes'])})"


COMMANDS = [
    Command(
        "create",
        "WORKFLOW",
        "Create a workflow. It is suspended until you run it.",
        create,
        [
            Flag("site site-name", "SITE", "where its jobs run; default: the default site"),
            MAX_CONCURRENT,
            MAX_PROBLEMS,
            BUNDLE,
            REPLACE,
            *PLACE,
            *INLINE_SITE,
            USER,
            DISPLAY,
        ],
        "calibration -max-concurrent 200",
        "calibration -site-name far -site-path /scratch/swif -site-login-host far.example.org -site-login-user me",
    ),
    Command(
        "import",
        "",
        "Create the workflow that a JSON file describes, whole or not at all.",
        import_file,
        [
            Flag("file", "FILE", "the file"),
            Flag("workflow", "NAME", "in place of the name in the file"),
            Flag("site", "SITE", "in place of the site at the top of the file"),
            *REPLACING,
            *PLACE,
            USER,
            DRY_RUN,
            DISPLAY,
        ],
        "-file calibration.json",
        "-file calibration.json -workflow second_pass -dry-run",
    ),
    Command(
        "export",
        "WORKFLOW",
        "Print a workflow's jobs, limits and rules as a file for import.",
        export,
        [USER],
        "calibration",
    ),
    Command(
        "run",
        "WORKFLOW",
        "Start a workflow, or change its limits. Jobs that are added later start by themselves.",
        run,
        [
            MAX_CONCURRENT,
            MAX_PROBLEMS,
            BUNDLE,
            Flag("joblimit job-limit", "N|none", "let only this many jobs start", units.limit),
            Flag("phaselimit phase-limit", "N|none", "start no job of a later phase", units.limit),
            Flag("priority", "N", "from -5 to 5; only operators raise it above 0", units.integer),
            *REPLACING,
            USER,
        ],
        "calibration -joblimit 10",
        "calibration -bundle 30min",
    ),
    Command(
        "share",
        "WORKFLOW",
        "Let a group's members see a workflow's jobs and act on them.\nWith no flag, it says with whom it is shared.",
        share,
        [Flag("group", "GROUP", "the group"), Flag("off", "", "share it with none"), USER],
        "calibration -group hallb",
    ),
    Command(
        "pause",
        "WORKFLOW",
        "Start nothing more. Jobs that are in the batch system go on.",
        pause,
        [Flag("now cancel", "", "cancel those too; they go back to pending"), DRY_RUN, USER],
        "calibration -now",
    ),
    Command(
        "cancel",
        "WORKFLOW",
        "Pause a workflow and cancel its attempts, which get the problem USER_CANCEL.",
        cancel,
        [Flag("delete", "", "remove the workflow too, and free its name"), DRY_RUN, USER],
        "calibration -delete",
    ),
    Command(
        "free-kept",
        "WORKFLOW",
        "Remove the files that were moved aside to make way for a workflow's outputs.\n"
        "They lie in .swif-kept, beside the outputs. This cannot be undone; -dry-run lists them.",
        free_kept,
        [DRY_RUN, USER],
        "calibration -dry-run",
    ),
]
