"""retry-jobs, modify-jobs, abandon-jobs, bless-jobs, resume-jobs and cancel-jobs."""

from collections.abc import Callable

from swifsite.client import Client, Record, UsageError, units
from swifsite.client.arguments import Adjustment, Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2.common import DRY_RUN, USER, Options, find_workflow, is_id, least_size, pair, renamed, tag

PAST_TENSE = {"retry": "Retried", "modify": "Modified", "cancel": "Cancelled"}
PAST_TENSE |= {"abandon": "Abandoned", "bless": "Blessed", "resume": "Resumed"}
KEYS = {
    **{key: key for key in ("force", "resurrect", "dry_run", "stdout", "stderr")},
    **{key: key for key in ("account", "partition", "constraint", "cores", "command", "shell", "site", "check")},
    "refresh_inputs": "refresh_input",
    "ram_bytes": "ram",
    "disk_bytes": "disk",
    "time_secs": "time",
    "batch_flags": "sbatch",
    "more_batch_flags": "add_sbatch",
}


def problem_codes(options: Options) -> list[str]:
    return [code for word in options["problems"] for code in word.upper().split(",")]


def selector_from(options: Options) -> Record:
    words = options["words"]
    # An empty variable in a script must not turn "these jobs" into "every problem".
    if not words and ("names" in options or "regexp" in options):
        raise UsageError("-names and -regexp need at least one name")
    selector = renamed(options, causes="cause", tags="tag", phases="phase", all="all")
    if "problems" in options:
        selector["problems"] = problem_codes(options)
    if "regexp" in options:
        return selector | {"patterns": words}
    ids = [] if "names" in options else list(filter(is_id, words))
    return selector | {"ids": [int(word) for word in ids], "names": sorted(set(words) - set(ids))}


def _act(action: str) -> Callable[[Client, Options], None]:
    def run(server: Client, options: Options) -> None:
        moves = renamed(options, outputs="output", redirect="redirect", min_bytes="min_size")
        request = selector_from(options) | renamed(options, **KEYS) | {key: dict(pairs) for key, pairs in moves.items()}
        result = server.act(action, find_workflow(server, options), **request)
        dry = "dry_run" in options
        discards, lacking = action == "abandon" and result["changed"], result["unmultiplied"]
        print_result(
            options,
            result,
            f"Would {action}" if dry else PAST_TENSE[action],
            f"to which {action} does not apply",
            *([f"undelivered files {'would be' if dry else 'are'} discarded"] if discards else []),
            *([f"nothing to multiply for {display.count(lacking, 'job')}: use set"] if lacking else []),
        )

    return run


def print_result(options: Options, result: Record, did: str, which_not: str, *more: str) -> None:
    dry = "dry_run" in options
    said = [f"{did} {display.count(result['changed'], 'job')}"]
    if result["passed_over"]:
        said.append(f"{'would pass' if dry else 'passed'} over {result['passed_over']} {which_not}")
    display.print_line("; ".join([*said, *more]))
    if dry:
        display.print_some(result["names"], result["changed"])


def cause(word: str) -> str:
    if len(word) != 8 or word.lower().strip("0123456789abcdef"):
        raise ValueError(f"{word!r} is not the id of a cause; swif2 problems lists them")
    return word.lower()


PROBLEMS = Flag("problems problem", "CODE...", "only jobs with these problems, or with any")
SELECTORS = [
    PROBLEMS,
    Flag("cause", "ID", "only problems with this cause, from swif2 problems", cause, repeat=True),
    Flag("tag", "NAME VALUE", "only jobs with this tag", tag, repeat=True),
    Flag("phase", "N", "only jobs of this phase", units.integer, repeat=True),
    Flag("all", "", "every job, with or without a problem"),
    Flag("names", "", "the JOBs are names, even those that look like ids"),
    Flag("regexp", "", "the JOBs are regular expressions, each for a whole name"),
    DRY_RUN,
]
SELECT = [*SELECTORS, Flag("force", "", "do not wait for the old batch job to be confirmed gone"), USER]
AGAIN = [
    Flag("resurrect", "", "take done and abandoned jobs too"),
    Flag("refresh-input", "PATH", "stage this input afresh", repeat=True),
]
RESOURCES = [
    Adjustment("ram", units.size, "memory, such as: add 2GB"),
    Adjustment("disk", units.size, "disk space, such as: mult 1.5"),
    Adjustment("time", units.seconds, "wall time, such as: set 8h"),
]
OUTPUTS = [
    Flag("output", "LOCAL REMOTE", "a new destination for that output", pair, repeat=True),
    Flag("redirect", "OLD NEW", "outputs that go below the directory OLD go below NEW", pair, repeat=True),
]
SETTINGS = [
    Adjustment("cores", units.integer, "CPU cores"),
    Flag("account", "ACCOUNT", "Slurm account; '' for none"),
    Flag("partition", "PARTITION", "Slurm partition"),
    Flag("constraint os", "FEATURE", "Slurm feature"),
    Flag("sbatch", "ARG... ::", "arguments for sbatch, in place of those that the jobs have"),
    Flag("add-sbatch", "ARG... ::", "more arguments for sbatch"),
    Flag("command", "COMMAND", "a new command, as one word"),
    Flag("check", "COMMAND", "a new check, as one word; '' for none"),
    Flag("min-size min-bytes", "LOCAL SIZE", "a new least size for that output; 0 for none", least_size, repeat=True),
    Flag("shell", "PATH", "what reads the command"),
    Flag("site", "SITE", "where they run, and nowhere else"),
    Flag("stdout", "PATH", "a new path for stdout"),
    Flag("stderr", "PATH", "a new path for stderr"),
]


def _command(action: str, summary: str, flags: list[Flag], *examples: str) -> Command:
    default = "" if action == "cancel" else " With no JOB, tag or phase, it takes every job that has a problem."
    summary += f"\nJOB is an id or a name.{default}"
    lines = [f"calibration {example}" for example in examples]
    return Command(f"{action}-jobs", "WORKFLOW [JOB...]", summary, _act(action), flags, *lines)


COMMANDS = [
    _command(
        "retry",
        "Send jobs that have a problem back to pending.",
        SELECT + AGAIN,
        "-problems SLURM_NODE_FAIL",
        "-resurrect -tag run 7",
    ),
    _command(
        "modify",
        "Change jobs' settings and send them back to pending. A live job is cancelled first.",
        [*RESOURCES, *SETTINGS, *OUTPUTS, *SELECT, *AGAIN],
        "-ram mult 2 -problems SLURM_OUT_OF_MEMORY",
        "-partition priority -cores 4 -phase 2 -dry-run",
    ),
    _command("abandon", "Give jobs up, and discard their undelivered files.", SELECT, "-names -regexp 'test_.*'"),
    _command(
        "bless",
        "Deliver the outputs of attempts that ran, as if they had succeeded.",
        SELECT + OUTPUTS,
        "-names fit_7",
        "-cause 3fa85f64",
    ),
    _command(
        "resume",
        "Move jobs' files again, without running them again.",
        SELECT + OUTPUTS,
        "-problems SWIF_OUTPUT_FAIL -redirect /work/full /work/spare",
    ),
    _command(
        "cancel",
        "Stop jobs' live attempts, which get the problem USER_CANCEL.\nA pending job has none: abandon it.",
        SELECT,
        "-tag run 7",
        "-all",
    ),
]
