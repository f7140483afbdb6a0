"""Runs a job's check command, and turns a failed check or an output that is too small into a problem."""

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
    """Return the text of .swif/launch."""
    variables = {"check": job.check_command, "contained": "yes" * bool(job.image), "begins": BEGINS, "fails": FAILS}
    lines = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
    return "\n".join([*lines, without_comments(library("workflows.workdir", "check.sh"))])


def problem(attempt: Attempt, found: FoundOutputs, stderr: str) -> Failure | None:
    """Return the problem, if any. One blessing waives both kinds, so a failed check also names the small files."""
    if attempt.waive_checks:
        return None
    small = f"Too small: {some_of(found.small)}" if found.small else ""
    if not attempt.job.check_command or found.check_code == 0:
        # The cause is the same however many files are too small.
        code = Problem.SWIF_SMALL_OUTPUT.value
        return (code, small, causes.of_problem(code, f"Too small: {found.small[0]}")) if small else None
    details = NOT_RUN
    if found.check_code is not None:
        output = stderr.rpartition(f"{BEGINS}\n")[2].partition(FAILS)[0]
        line = causes.telling_line(output, "") or output.strip().rpartition("\n")[2][: causes.LONGEST_LINE]
        details = f"Its check failed with code {found.check_code}{line and f': {line}'}"
    code = Problem.SWIF_CHECK_FAIL.value
    return code, details + (small and f". {small}"), causes.of_problem(code, details)
