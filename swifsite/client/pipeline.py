"""The `pipeline` command, as SRS's scripts call it. docs/pipelines.md is its manual."""

from collections.abc import Sequence

from swifsite.client import Client, gnu, program
from swifsite.client import pipeline_commands as commands
from swifsite.client.gnu import Command, argument, repeated, switch

SHARED = [
    argument(
        "-m --mode",
        "only streams of this mode; default: $PIPELINE_MODE, or else look at all and act on PROD",
        type=str.upper,
        choices=commands.MODES,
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
        commands.load,
        "Load the task of an XML file",
        [
            argument("file", "the file"),
            argument("--site", "for the processes that name none; default: the default site"),
        ],
    ),
    "validate": Command(
        commands.validate,
        "Check XML files, and load nothing",
        [argument("files", "the files", nargs="+", metavar="file")],
    ),
    "createStream": Command(
        commands.create_stream,
        "Create a stream, which starts at once",
        [
            TASK,
            argument("-S --stream", "default: one above the highest", type=int, default=-1, metavar="ID"),
            argument("-n --nStreams", "so many, with rising ids", type=int, default=1, metavar="N"),
            repeated("-D --define", '"a=1,b=2"', "its arguments"),
        ],
    ),
    "rollbackStream": Command(
        commands.roll_back, "Run streams again, with all that lies downstream", [STREAMS, *ROLLBACK]
    ),
    "rollbackProcess": Command(
        commands.roll_back, "Run one process again, in streams and below them", [STREAMS, PROCESS, *ROLLBACK]
    ),
    "find": Command(
        commands.find,
        "List a process's instances, with commas between the fields",
        [
            TASK,
            PROCESS,
            argument("fields", ", ".join(commands.FIELDS), nargs="*", default=[], metavar="field"),
            switch("-c --count", "each different row once, after its count"),
            switch("-a --all", "earlier executions and superseded instances too"),
            argument("-s --stream", "only in this stream, and below it", metavar="PATH"),
            argument("--status", "only with one of these, such as FAILED,TERMINATED", type=str.upper),
        ],
    ),
    "list": Command(commands.list_tasks, "List the tasks, with their streams by status"),
    "status": Command(
        commands.status,
        "Show a task or a stream, with its processes by status",
        [argument("name", "TASK, or TASK[ID]", metavar="task|stream")],
    ),
    "throttle": Command(
        commands.throttle,
        "Limit how many processes are under way at once",
        [
            TASK,
            argument("process", "default: the whole task", nargs="?"),
            argument("most", "or none", type=commands.limit),
        ],
    ),
    "xml": Command(commands.xml, "Print the file from which a task was loaded", [TASK]),
    "info": Command(commands.info, "Say which server answers, and as whom"),
    "ping": Command(commands.ping, "Succeed if the server answers"),
    "restart": Command(commands.restart, "Say what to use in its place", offline=True),
    "shutdown": Command(commands.shut_down, "Likewise", offline=True),
}


def run(arguments: Sequence[str], server: Client | None = None) -> int:
    return gnu.run("pipeline", COMMANDS, arguments, server, SHARED)


def main() -> None:
    program.main(run)
