"""add-job and add-jsub."""

import posixpath

from swifsite.client import Client, Record, UsageError, units
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2.common import (
    DISPLAY,
    DRY_RUN,
    REPLACE,
    USER,
    Options,
    least_size,
    printed_as_data,
    renamed,
    tag,
)
from swifsite.client.text_files import read_text

UNIT_WORDS = {"kb", "mb", "gb", "tb", "mib", "gib", "seconds", "min", "minutes", "hrs", "hour", "hours", "day", "days"}
# The keys of an import file, by the flags that give them.
KEYS = {
    **{key: key for key in ("name", "site", "account", "partition", "constraint", "shell", "phase", "exclusive")},
    **{key: key for key in ("project", "track", "os", "catalog", "image", "check")},
    "cpu_cores": "cores",
    "ram_bytes": "ram",
    "disk_bytes": "disk",
    "time_secs": "time",
    "batch_flags": "sbatch",
    "antecedents": "antecedent",
    "conditions": "condition",
    "tags": "tag",
    "inputs": "input",
    "outputs": "output",
    "stdout": "stdout",
    "stderr": "stderr",
}


def job_from(options: Options) -> Record:
    if bool(options["words"]) == ("script" in options):
        raise UsageError("add-job needs a command or -script FILE, and not both")
    return keys_from(options)


def keys_from(options: Options) -> Record:
    """Return the job with the keys of an import file. The "words" are its command."""
    _check_command(options)
    job = renamed(options, **KEYS)
    if options["words"] or "script" in options:
        job["command"] = options["words"] or read_text(options["script"])
    if "disk_scratch" in options:
        job |= {"disk_bytes": options["disk_scratch"], "disk_bytes_type": "scratch"}
    if "script" in options and "shell" not in options and job["command"].startswith("#!"):
        job["shell"] = job["command"].partition("\n")[0].removeprefix("#!").strip()
    for local, size in options.get("min_size", ()):
        if not (named := [each for each in job.get("outputs", ()) if _name(each["local"]) == _name(local)]):
            raise UsageError(f"-min-size: the job has no -output named {local}")
        for output in named:
            output["min_bytes"] = size
    return job


def _name(local: str) -> str:
    return posixpath.normpath(local.removeprefix("match:"))


def _check_command(options: Options) -> None:
    """Catch a mistyped flag that would be taken for the command, along with the flags after it."""
    first = next(iter(options["words"]), "")
    if first.startswith(("\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}")):
        raise UsageError(f"{first} does not begin with a plain dash")
    if first.lower() in UNIT_WORDS and options.keys() & {"ram", "disk", "disk_scratch", "time"}:
        raise UsageError(f"the command would be {first}; write a number and its unit as one word, such as 2{first}")


def add_job(server: Client, options: Options) -> None:
    job, switches = job_from(options), renamed(options, create="create", unique="unique", dry_run="dry_run")
    added = server.add_jobs(options["workflow"], [job], **switches, **renamed(options, user="user", replace="replace"))
    if not printed_as_data(options, "job", _shown(added[0])):
        _print_added(added, options)


def add_jsub(server: Client, options: Options) -> None:
    if "script" not in options:
        raise UsageError("add-jsub needs -script FILE")
    added = server.add_jsub(
        options["workflow"], options["script"], **renamed(options, user="user", unique="unique", dry_run="dry_run")
    )
    if not printed_as_data(options, "jobs", [_shown(job) for job in added]):
        _print_added(added, options)


def _shown(job: Record) -> Record:
    skipped = {"skipped": "a job of this name exists"} if job["skipped"] else {}
    return {"id": job["id"], "name": job["name"], **skipped}


def _print_added(added: list[Record], options: Options) -> None:
    if "dry_run" in options:
        names = [job["name"] for job in added if not job["skipped"]]
        print(f"Would add {display.count(len(names), 'job')}")
        display.print_some(names[:20], len(names))
    else:
        display.print_records((_shown(job).items() for job in added), display.ADD_JOB_COLUMN)


def _file(local: str, remote: str) -> dict[str, str]:
    return {"local": local, "remote": remote}


UNIQUE = Flag("unique", "", "add no job whose name the workflow already has")
# How a job runs at one site.
SITE_JOB = [
    Flag("account", "ACCOUNT", "Slurm account"),
    Flag("partition", "PARTITION", "Slurm partition"),
    Flag("constraint", "FEATURE", "Slurm feature"),
    Flag("project", "NAME", "swif1's -account, which the site may map to another"),
    Flag("track", "NAME", "swif1's -partition, which the site may map"),
    Flag("os", "NAME", "swif1's -constraint, which the site may map"),
    Flag("cores", "N", "CPU cores", units.integer),
    Flag("ram", "SIZE", "memory, such as 1500MB or 4GB", units.size),
    Flag("time", "TIME", "wall time, such as 90s, 30min or 4h", units.seconds),
    Flag("disk", "SIZE", "disk space", units.size),
    Flag("disk-scratch", "SIZE", "scratch space", units.size),
    Flag("exclusive", "", "a whole node"),
    Flag("sbatch", "ARG... ::", "more arguments for sbatch"),
    Flag("shell", "PATH", "what reads the command; default: your login shell"),
    Flag("script", "FILE", "run this file's text instead of a command"),
    Flag("stdout", "PATH", "may hold @job_name@, @attempt_id@ and %j"),
    Flag("stderr", "PATH", "the same for stderr"),
]

COMMANDS = [
    Command(
        "add-job",
        "WORKFLOW COMMAND...",
        "Add a job. The command's words are joined with blanks and read by a shell, as with ssh.",
        add_job,
        [
            Flag("create", "", "create the workflow if there is none"),
            REPLACE,
            Flag("name", "NAME", "may repeat; default: WORKFLOW-NUMBER"),
            UNIQUE,
            Flag("site", "SITE", "default: the workflow's"),
            *SITE_JOB,
            Flag("phase", "N", "wait for every job of a lower phase; default: 0", units.integer),
            Flag("antecedent", "NAME", "wait for every job of this name to succeed", repeat=True),
            Flag("condition", "file:///PATH", "wait for this file to exist", repeat=True),
            Flag("tag", "NAME VALUE", "a label", tag, repeat=True),
            Flag("input", "LOCAL REMOTE", "stage REMOTE, and link it as LOCAL", _file, repeat=True),
            Flag("output", "LOCAL REMOTE", "deliver LOCAL to REMOTE, or match:GLOB to a directory", _file, repeat=True),
            Flag("min-size min-bytes", "LOCAL SIZE", "the least size of that output", least_size, repeat=True),
            Flag("check", "COMMAND", "one word, which bash runs after the command; if it fails, nothing is delivered"),
            Flag("catalog", "FOLDER", "register the outputs in this folder of the data catalog"),
            Flag("image", "IMAGE", "pull this container image first; the command may then use swif-container"),
            USER,
            DRY_RUN,
            DISPLAY,
        ],
        "calibration -ram 2GB -input in.dat /data/run7.dat -output fit.txt /results/run7.txt 'fit in.dat > fit.txt'",
        "calibration -output h.root /results/h.root -min-size h.root 1MB -check 'rootls h.root' ./fill.sh",
        "calibration -create -name merge -antecedent fit -sbatch --qos=debug :: /home/me/merge.sh",
    ),
    Command(
        "add-jsub",
        "WORKFLOW",
        "Add the jobs of an Auger file, text or XML, all or none. The workflow is created if there is none.",
        add_jsub,
        [
            Flag("script file", "FILE", "the file"),
            Flag("create", "", "changes nothing"),
            UNIQUE,
            USER,
            DRY_RUN,
            DISPLAY,
        ],
        "calibration -script replay.xml",
    ),
]
