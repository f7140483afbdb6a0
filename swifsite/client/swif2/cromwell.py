"""What Cromwell runs, by the configuration in cromwell.conf, to have its calls run as jobs.

Cromwell takes a call to have ended when the file `rc` appears in its execution directory.
"""

import os
import re
import shlex
import sys
import time
from contextlib import suppress

from swifsite.client import Client, ClientError, NotFound, Record, Unreachable, UsageError, units
from swifsite.client.api import OUTAGE_SECONDS
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2.add_job import KEYS, SITE_JOB
from swifsite.client.swif2.common import Options, renamed, required
from swifsite.client.text_files import read_text

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
EXECUTION = rf".*?/(?P<workflow>[^/]+)/(?P<id>{UUID})/(?P<call>call-.+)/execution"
TAG = "cromwell_directory"
LONGEST_NAME = 255
# Cromwell's own code for a call that was killed from outside, which maxRetries covers.
KILLED = 79
ALIVE, GONE = 0, 1

DIRECTORY = Flag("directory", "DIR", "the call's execution directory", os.path.abspath)
ID = Flag("id", "ID", "what cromwell-submit printed", units.integer)


def config(options: Options) -> None:
    print(read_text(os.path.join(os.path.dirname(__file__), "cromwell.conf")), end="")


def submit(server: Client, options: Options) -> None:
    required(options, DIRECTORY)
    if not (found := re.fullmatch(EXECUTION, options["directory"], re.DOTALL)):
        raise UsageError(f"{options['directory']!r} is not the execution directory of a call of Cromwell's")
    if "on_host" in options:
        options = {key: value for key, value in options.items() if key != "image"}
    workflow = f"{found['workflow'][:200]}-{found['id']}"
    job = {key: value for key, value in renamed(options, **KEYS).items() if value} | {
        "name": _name(found["call"]),
        "command": _command(options["directory"], "image" in options),
        "shell": "/bin/bash",
        "tags": {TAG: options["directory"]},
    }
    # Cromwell never repeats a failed submission, so wait for the server to restart.
    deadline = time.monotonic() + OUTAGE_SECONDS
    while True:
        try:
            print(_add(server, workflow, job))
            return
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(2)


def _name(call: str) -> str:
    """Return a job name for each try of each shard, such as align/shard-3/attempt-2."""
    name = re.sub(UUID, lambda found: found[0][:8], re.sub(r"(^|/)call-", r"\1", call))
    if len(name) <= LONGEST_NAME:
        return name
    from hashlib import sha256

    return f"{sha256(name.encode()).hexdigest()[:16]}/{name[-200:]}"


def _command(directory: str, in_container: bool) -> str:
    call_root, script = shlex.quote(os.path.dirname(directory)), shlex.quote(f"{directory}/script")
    rc = shlex.quote(f"{directory}/rc")
    run = f"exec swif-container {call_root} {script}" if in_container else f"cd {call_root} && exec bash {script}"
    return f"# Cromwell may have given the call up meanwhile.\n[[ ! -e {rc} ]] || exit 0\n{run}"


def _add(server: Client, name: str, job: Record) -> int:
    # A Cromwell that was restarted before it had noted the id submits the call again.
    [added] = server.add_jobs(name, [job], create=True, unique=True)
    # A workflow that has run and was then paused stays paused.
    if (workflow := server.workflow(name))["suspended"] and not workflow["attempts"]:
        server.run(workflow)
    return added["id"]


def check(server: Client, options: Options) -> int:
    required(options, DIRECTORY, ID)
    try:
        if (job := _find(server, options)) and _may_yet_end(job):
            return ALIVE
        if job and job["progress"] == "problem":
            # Cromwell does any further retries.
            _abandon(server, job)
    except ClientError as error:
        print(f"swif2: the call counts as alive, since nothing is known of it: {error}", file=sys.stderr)
        return ALIVE
    # The rc of a job that is done may only be slow to appear on this host.
    if not job or job["state"] != "done":
        _end_call(options["directory"], f"job {options['id']} {_fate(job)}")
    return GONE


def _may_yet_end(job: Record) -> bool:
    latest = job["attempts"][-1] if job["attempts"] else {}
    if latest.get("may_be_running"):
        return True
    # A rule may be about to retry it.
    return bool(latest["rules_due_at"]) if job["progress"] == "problem" else job["state"] not in ("done", "abandoned")


def _fate(job: Record | None) -> str:
    if job is None:
        return "is no longer known"
    if job["state"] == "abandoned":
        return "was abandoned"
    return f"ended with {job['problem']}: {job['attempts'][-1]['details']}"


def _end_call(directory: str, reason: str) -> None:
    """Fail the call. The reason goes to its stderr, which Cromwell's log quotes."""
    if os.path.exists(f"{directory}/rc"):
        return
    try:
        with open(f"{directory}/stderr", "a", encoding="utf-8") as file:
            print(display.one_line(f"swif: {reason}"), file=file)
        with open(f"{directory}/rc.swif", "w", encoding="utf-8") as file:
            print(KILLED, file=file)
        os.replace(f"{directory}/rc.swif", f"{directory}/rc")
    except OSError as error:
        raise ClientError(f"{error.filename}: {error.strerror}") from None


def kill(server: Client, options: Options) -> None:
    required(options, DIRECTORY, ID)
    if job := _find(server, options):
        _abandon(server, job)


def _abandon(server: Client, job: Record) -> None:
    server.act("abandon", {"id": job["workflow"]}, ids=[job["id"]])


def _find(server: Client, options: Options) -> Record | None:
    """Return the call's job. Its tag is checked, since in another database the id may be another job's."""
    with suppress(NotFound):
        job = server.job(options["id"])
        if {"name": TAG, "value": options["directory"]} in job["tags"]:
            return job
    return None


EXAMPLE = "-directory /scratch/cromwell-executions/qc/0f8fad5b-d9cb-469f-a165-70867728950e/call-trim/execution"
SETTINGS = [flag for flag in SITE_JOB if flag.key in ("account", "partition", "constraint", "cores", "ram", "time")]
COMMANDS = [
    Command("cromwell-config", "", "Print a configuration for Cromwell.", config, [], "", offline=True),
    Command(
        "cromwell-submit",
        "",
        "For Cromwell: run a call as a job, and print its id.",
        submit,
        [
            DIRECTORY,
            Flag("site", "SITE", "default: the workflow's"),
            Flag("image", "IMAGE", "run it in this container image"),
            Flag("on-host", "", "run it on the host all the same"),
            *SETTINGS,
        ],
        f"{EXAMPLE} -cores 4 -ram 8GB",
    ),
    Command(
        "cromwell-check",
        "",
        "For Cromwell: exit 0 while a call may yet end by itself.\nOtherwise, tell Cromwell why it will not.",
        check,
        [DIRECTORY, ID],
        f"{EXAMPLE} -id 12",
    ),
    Command("cromwell-kill", "", "For Cromwell: abandon a call's job.", kill, [DIRECTORY, ID], f"{EXAMPLE} -id 12"),
]
