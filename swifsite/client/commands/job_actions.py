"""retry-jobs, modify-jobs, abandon-jobs, bless-jobs and resume-jobs."""

from collections.abc import Callable

from swifsite.client import display, units
from swifsite.client.arguments import Command, Flag
from swifsite.client.commands import USER, find_workflow, renamed, working_directory
from swifsite.client.connection import Connection
from swifsite.client.errors import UsageError
from swifsite.client.untyped import Any

PAST_TENSE = {"retry": "Retried", "modify": "Modified", "abandon": "Abandoned", "bless": "Blessed", "resume": "Resumed"}
KEYS = {
    **{key: key for key in ("force", "resurrect", "stdout", "stderr")},
    "refresh_inputs": "refresh_input",
    "ram_bytes": "ram",
    "disk_bytes": "disk",
    "time_secs": "time",
}


def selector_from(options: dict[str, Any]) -> dict[str, Any]:
    words = options["words"]
    # An empty variable in a script must not turn "these jobs" into "every problem".
    if not words and ("names" in options or "regexp" in options):
        raise UsageError("-names and -regexp need at least one name")
    selector: dict[str, Any] = {}
    if "problems" in options:
        selector["problems"] = [code for word in options["problems"] for code in word.upper().split(",")]
    if "regexp" in options:
        return selector | {"patterns": words}
    ids = [] if "names" in options else [word for word in words if word.isascii() and word.isdecimal()]
    return selector | {"ids": [int(word) for word in ids], "names": sorted(set(words) - set(ids))}


def _act(action: str) -> Callable[[Connection, dict[str, Any]], None]:
    def run(server: Connection, options: dict[str, Any]) -> None:
        body = selector_from(options) | renamed(options, **KEYS)
        if action in ("retry", "modify"):
            body["cwd"] = working_directory()
        result = server.post(f"workflows/{find_workflow(server, options)['id']}/{action}-jobs/", **body)
        said = [f"{PAST_TENSE[action]} {display.count(result['changed'], 'job')}"]
        if result["passed_over"]:
            said.append(f"passed over {result['passed_over']} to which {action} does not apply")
        if action == "abandon" and result["changed"]:
            said.append("undelivered files are discarded")
        print("; ".join(said))

    return run


def _adjustment(name: str, read: Callable[[str], int], example: str) -> Flag:
    def adjust(operation: str, value: str) -> dict[str, object]:
        if operation not in ("add", "mult", "set"):
            raise ValueError(f"expected add, mult or set, not {operation!r}")
        return {"operation": operation, "value": units.factor(value) if operation == "mult" else read(value)}

    return Flag(name, "add|mult|set VALUE", f"such as: {example}", adjust)


SELECT = [
    Flag("problems problem", "CODE...", "only jobs with these problems, or with any"),
    Flag("names", "", "the JOBs are names, even those that look like ids"),
    Flag("regexp", "", "the JOBs are regular expressions, each for a whole name"),
    Flag("force", "", "do not wait for the old batch job to be confirmed gone"),
    USER,
]
AGAIN = [
    Flag("resurrect", "", "take done and abandoned jobs too"),
    Flag("refresh-input", "PATH", "stage this input afresh", repeat=True),
]
CHANGES = [
    _adjustment("ram", units.size, "add 2GB"),
    _adjustment("disk", units.size, "mult 1.5"),
    _adjustment("time", units.seconds, "set 8h"),
    Flag("stdout", "PATH", "a new path for the log"),
    Flag("stderr", "PATH", "likewise"),
]


def _command(action: str, summary: str, flags: list[Flag], example: str) -> Command:
    summary += "\nJOB is an id or a name. With no JOB, it takes every job that has a problem."
    return Command(f"{action}-jobs", "WORKFLOW [JOB...]", summary, _act(action), flags, f"calibration {example}")


COMMANDS = [
    _command("retry", "Send jobs that have a problem back to pending.", SELECT + AGAIN, "-problems SLURM_NODE_FAIL"),
    _command(
        "modify",
        "Change jobs' settings and send them back to pending. A live job is cancelled first.",
        CHANGES + SELECT + AGAIN,
        "-ram mult 2 -problems SLURM_OUT_OF_MEMORY",
    ),
    _command("abandon", "Give jobs up, and discard their undelivered files.", SELECT, "-names -regexp 'test_.*'"),
    _command("bless", "Deliver the outputs of attempts that ran, as if they had succeeded.", SELECT, "-names fit_7"),
    _command("resume", "Move jobs' files again, without running them again.", SELECT, "-problems SWIF_OUTPUT_FAIL"),
]
