"""A job's check command and its outputs' least sizes: running the one, and the problems that both give."""

import shlex

from sites.shells import library
from sites.shells.detached import without_comments
from workflows.models import Attempt, Job, Problem
from workflows.problems import causes
from workflows.state.states import Failure
from workflows.workdir.output_files import FoundOutputs, some_of

BEGINS, FAILS = "swif: running the check", "swif: the check ended with code"
NOT_RUN = "Its check did not run to its end"


def launcher(job: Job) -> str:
    """The text of .swif/launch."""
    variables = {"check": job.check_command, "contained": "yes" * bool(job.image), "begins": BEGINS, "fails": FAILS}
    lines = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return "\n".join([*lines, without_comments(library("workflows.workdir", "check.sh"))])


def problem(attempt: Attempt, harvest: FoundOutputs, stderr: str) -> Failure | None:
    """One blessing waives both, so a failed check's problem names the small files too."""
    if attempt.waive_checks:
        return None
    small = f"Too small: {some_of(harvest.small)}" if harvest.small else ""
    if not attempt.job.check_command or harvest.check_code == 0:
        # Their cause is the same, however many there are.
        code = Problem.SWIF_SMALL_OUTPUT.value
        return (code, small, causes.of_problem(code, f"Too small: {harvest.small[0]}")) if small else None
    details = NOT_RUN
    if harvest.check_code is not None:
        words = stderr.rpartition(f"{BEGINS}\n")[2].partition(FAILS)[0]
        line = causes.telling_line(words, "") or words.strip().rpartition("\n")[2][: causes.LONGEST_LINE]
        details = f"Its check failed with code {harvest.check_code}{line and f': {line}'}"
    code = Problem.SWIF_CHECK_FAIL.value
    return code, details + (small and f". {small}"), causes.of_problem(code, details)
