"""The `pipeline` command, as SRS's scripts call it. docs/pipelines.md is its manual."""

import csv
import os
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from swifsite.client import Client, ClientError, Record, Unreachable, UsageError, cli
from swifsite.client.cli import display, gnu
from swifsite.client.cli.gnu import Command, argument, repeated, switch
from swifsite.client.swif2.rollback import print_preview

MODES = ["PROD", "DEV", "TEST"]
STATUSES = "WAITING READY QUEUED SUBMITTED RUNNING TERMINATING CANCELING SUCCESS FAILED TERMINATED CANCELED SKIPPED"


def _of_attempt(key: str) -> Callable[[Record], object]:
    return lambda row: (row["attempt"] or {}).get(key)


def _date(read: Callable[[Record], object]) -> Callable[[Record], object]:
    return lambda row: read(row) and f"{datetime.fromisoformat(str(read(row))):%Y-%m-%d %H:%M:%S}"


FIELDS: dict[str, Callable[[Record], object]] = {
    "status": lambda row: row["status"],
    "stream": lambda row: row["path"],
    "streamPath": lambda row: row["path"],
    "streamId": lambda row: row["path"].rpartition(".")[2],
    "mode": lambda row: row["mode"],
    "task": lambda row: row["task_name"],
    "process": lambda row: row["process_name"],
    "processInstance": lambda row: row["job"],
    "executionNumber": lambda row: row["execution"],
    "isLatest": lambda row: int(row["latest"]),
    "createDate": _date(lambda row: row["created_at"]),
    "submitDate": _date(_of_attempt("submitted_at")),
    "startDate": _date(_of_attempt("started_at")),
    "endDate": _date(_of_attempt("ended_at")),
    "site": _of_attempt("site"),
    "host": _of_attempt("nodes"),
    "jobId": _of_attempt("batch_id"),
    "exitCode": _of_attempt("exit_code"),
    "problem": _of_attempt("problem"),
    "cpuSecondsUsed": _of_attempt("cpu_secs"),
    "workingDir": _of_attempt("directory"),
    "logFile": _of_attempt("stdout"),
}


def _title(task: Record) -> str:
    return f"{task['name']}({task['version']})"


def _chosen_mode(options: Namespace) -> str | None:
    """Return the mode. A job that calls this command defaults to the mode of its own stream."""
    mode = options.mode or os.environ.get("PIPELINE_MODE", "").upper() or None
    if mode not in (None, *MODES):
        raise UsageError(f"PIPELINE_MODE must be one of {', '.join(MODES)}, not {mode!r}")
    return mode


def _acting_mode(options: Namespace) -> str:
    return _chosen_mode(options) or "PROD"


def load(server: Client, options: Namespace) -> None:
    try:
        tasks = server.load_task(options.file, user=options.user, site=options.site)
    except ClientError as error:
        raise _about(options.file, error) from None
    for task in tasks:
        print(f"Loaded task {_title(task)}; swif2 knows it as the workflow {task['workflow_name']}")


def validate(server: Client, options: Namespace) -> int:
    failed = False
    for path in options.files:
        try:
            for task in server.validate_task(path):
                processes = f"{task['processes']} process{'' if task['processes'] == 1 else 'es'}"
                sizes = f"{display.count(task['subtasks'], 'subtask')} and {processes}"
                display.print_line(f"{path}: task {_title(task)} is valid, with {sizes}")
        except Unreachable:
            raise
        except ClientError as error:
            failed = True
            cli.complain("pipeline", _about(path, error))
    return int(failed)


def _about(path: str, error: ClientError) -> ClientError:
    return error if isinstance(error, Unreachable) or str(error).startswith(path) else ClientError(f"{path}: {error}")


def _arguments(options: Namespace) -> str:
    return ",".join(filter(str.strip, options.define))


def create_stream(server: Client, options: Namespace) -> None:
    task = server.task(options.task, options.user)
    wanted = {"id": options.stream, "count": options.nStreams, "arguments": _arguments(options)}
    for number in server.create_streams(task, **wanted, mode=_acting_mode(options)):
        print(f"Created stream {number} of task {_title(task)}")
    if task["suspended"]:
        print(f"The task is paused; swif2 run {task['workflow_name']} starts it")


def roll_back(server: Client, options: Namespace) -> None:
    given = {key: value for key in ("user", "process", "minimum", "dry_run") if (value := vars(options).get(key))}
    given |= {"arguments": _arguments(options), "mode": _acting_mode(options)}
    print_preview(server.roll_back_streams(options.streams, **given), options.dry_run)


def find(server: Client, options: Namespace) -> None:
    known = {name.lower(): read for name, read in FIELDS.items()}
    names = [name for word in options.fields for name in word.split(",") if name]
    if unknown := [name for name in names if name.lower() not in known]:
        raise UsageError(f"unknown field {unknown[0]!r}; there are: {', '.join(FIELDS)}")
    if unknown := [name for name in (options.status or "").split(",") if name and name not in STATUSES.split()]:
        raise UsageError(f"unknown status {unknown[0]!r}; there are: {STATUSES}")
    readers = [known[name.lower()] for name in names or ([] if options.count else ["stream", "status"])]
    task, output = server.task(options.task, options.user), csv.writer(sys.stdout, lineterminator="\n")
    filters = {key: getattr(options, key) for key in ("process", "stream", "status")} | {"mode": _chosen_mode(options)}
    filters |= {} if options.all else {"latest": True}
    instances = _every_execution(server, task, filters) if options.all else server.instances(task, **filters)
    rows = (tuple(read(instance) for read in readers) for instance in instances)
    if not options.count:
        output.writerows(rows)
    elif options.all or readers not in ([], [FIELDS["status"]]):
        output.writerows([[count, *row] for row, count in Counter(rows).items()] or ([] if readers else [[0]]))
    else:
        # Scripts poll these counts, so the server does the counting.
        counts = server.get("instances/count/", task=task["id"], **filters)
        by_status = [[counts[status], status] for status in STATUSES.split() if status in counts]
        output.writerows(by_status if readers else [[sum(counts.values())]])


def _every_execution(server: Client, task: Record, filters: Record) -> Iterator[Record]:
    wanted = (filters["status"] or STATUSES.replace(" ", ",")).split(",")
    for instance in server.instances(task, **filters | {"status": None}):
        executions = [*(instance | earlier | {"latest": False} for earlier in instance["earlier"]), instance]
        yield from (execution for execution in executions if execution["status"] in wanted)


def _print_counts(heading: list[object], rows: list[list[object]], counts: list[Record]) -> None:
    columns = [status for status in STATUSES.split() if any(status in each for each in counts)]
    table = [[*row, *(each.get(status, 0) for status in columns)] for row, each in zip(rows, counts, strict=True)]
    display.print_table([[*heading, *columns], *table])


def list_tasks(server: Client, options: Namespace) -> None:
    tasks = sorted(server.tasks(user=options.user, mode=_chosen_mode(options)), key=lambda task: task["name"])
    heading: list[object] = ["name", "version", "type", "workflow_name"]
    _print_counts(heading, [[task[str(key)] for key in heading] for task in tasks], [task["streams"] for task in tasks])


def status(server: Client, options: Namespace) -> None:
    if options.name.rstrip().endswith("]"):
        found = server.stream(options.name, options.user, _chosen_mode(options))
        pairs = [
            ("stream", f"{found['task_name']}[{found['path']}]"),
            *((each, found[each]) for each in ("status", "execution", "mode")),
        ]
        pairs += [(f"argument {name}", value) for name, value in found["arguments"].items()]
    else:
        found = server.get(f"tasks/{server.task(options.name, options.user)['id']}/", mode=_chosen_mode(options))
        pairs = [("task", _title(found)), ("workflow", found["workflow_name"]), ("throttle", found["throttle"])]
        pairs += [("paused", "yes")] if found["suspended"] else []
        pairs += [(f"streams {status}", count) for status, count in found["streams"].items()]
    display.print_pairs([pair for pair in pairs if pair[1] is not None], display.ADD_JOB_COLUMN + 2)
    print()
    processes = found["processes"]
    rows = [[each["name"], each["kind"], "-" if each["throttle"] is None else each["throttle"]] for each in processes]
    _print_counts(["process", "kind", "throttle"], rows, [each["instances"] for each in processes])


def limit(word: str) -> int | None:
    return None if word.lower() == "none" else int(word)


def throttle(server: Client, options: Namespace) -> None:
    task = server.throttle(
        server.task(options.task, options.user), options.most, options.process, _acting_mode(options)
    )
    most = options.most if options.process else task["throttle"]
    what = f"process {options.process}" if options.process else f"task {_title(task)}"
    print(f"The throttle of {what} is {'lifted' if most is None else most}")


def xml(server: Client, options: Namespace) -> None:
    sys.stdout.write(server.get(f"tasks/{server.task(options.task, options.user)['id']}/xml/")["xml"])


def info(server: Client, options: Namespace) -> None:
    pairs = [("server", server.url), ("user", server.get("me/")["name"]), ("mode", _acting_mode(options))]
    pairs += [("sites", ", ".join(site["name"] for site in server.sites()))]
    display.print_pairs([*pairs, ("tasks", sum(1 for _ in server.tasks(user=options.user)))], display.ADD_JOB_COLUMN)


def ping(server: Client, options: Namespace) -> None:
    server.get("me/")
    print(f"The server at {server.url} is alive")


def restart(options: Namespace) -> None:
    raise ClientError("there is no restart command: restart `swifsite serve` on the server's host, which loses no job")


def shut_down(options: Namespace) -> None:
    raise ClientError(
        "there is no shutdown command: `swif2 pause TASK` stops one task, and ending `swifsite serve` stops the server"
    )


SHARED = [
    argument(
        "-m --mode",
        "only streams of this mode; default: $PIPELINE_MODE, or else look at all and act on PROD",
        type=str.upper,
        choices=MODES,
    ),
    argument("--user", "whose task it is; default: yours"),
]
TASK = argument("task", "NAME for its newest version, NAME(VERSION), or NAME/SUBTASK")
STREAMS = argument("streams", "TASK[ID], or TASK[ID.SUBID] for a substream", nargs="+", metavar="stream")
PROCESS = argument("process", "its name, after those of subtasks if need be")
ROLLBACK = [
    switch("--minimum", "only what is FAILED, TERMINATED or CANCELED, in the streams and below them"),
    switch("--force", "changes nothing: what is running downstream is always cancelled"),
    switch("--dry-run --preview", "say what would be done, and do nothing"),
    repeated("-D --define", '"a=1,b=2"', "arguments to add to the streams, or to replace"),
]

COMMANDS = {
    "load": Command(
        load,
        "Load the task of an XML file",
        [
            argument("file", "the file"),
            argument("--site", "for the processes that name none; default: the default site"),
        ],
    ),
    "validate": Command(
        validate,
        "Check XML files, and load nothing",
        [argument("files", "the files", nargs="+", metavar="file")],
    ),
    "createStream": Command(
        create_stream,
        "Create a stream, which starts at once",
        [
            TASK,
            argument("-S --stream", "default: one above the highest", type=int, default=-1, metavar="ID"),
            argument("-n --nStreams", "so many, with rising ids", type=int, default=1, metavar="N"),
            repeated("-D --define", '"a=1,b=2"', "its arguments"),
        ],
    ),
    "rollbackStream": Command(roll_back, "Run streams again, with all that lies downstream", [STREAMS, *ROLLBACK]),
    "rollbackProcess": Command(
        roll_back, "Run one process again, in streams and below them", [STREAMS, PROCESS, *ROLLBACK]
    ),
    "find": Command(
        find,
        "List a process's instances, with commas between the fields",
        [
            TASK,
            PROCESS,
            argument("fields", ", ".join(FIELDS), nargs="*", default=[], metavar="field"),
            switch("-c --count", "each different row once, after its count"),
            switch("-a --all", "earlier executions and superseded instances too"),
            argument("-s --stream", "only in this stream, and below it", metavar="PATH"),
            argument("--status", "only with one of these, such as FAILED,TERMINATED", type=str.upper),
        ],
    ),
    "list": Command(list_tasks, "List the tasks, with their streams by status"),
    "status": Command(
        status,
        "Show a task or a stream, with its processes by status",
        [argument("name", "TASK, or TASK[ID]", metavar="task|stream")],
    ),
    "throttle": Command(
        throttle,
        "Limit how many processes are under way at once",
        [
            TASK,
            argument("process", "default: the whole task", nargs="?"),
            argument("most", "or none", type=limit),
        ],
    ),
    "xml": Command(xml, "Print the file from which a task was loaded", [TASK]),
    "info": Command(info, "Say which server answers, and as whom"),
    "ping": Command(ping, "Succeed if the server answers"),
    "restart": Command(restart, "Say how to restart the server", offline=True),
    "shutdown": Command(shut_down, "Say how to stop the server", offline=True),
}


def run(arguments: Sequence[str], server: Client | None = None) -> int:
    return gnu.run("pipeline", COMMANDS, arguments, server, SHARED)


def main() -> None:
    cli.main(run)
