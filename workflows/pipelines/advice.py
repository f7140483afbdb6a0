"""Advice for the problems that only process instances can have."""

from workflows.models import Problem
from workflows.models.choices import TIMEOUT
from workflows.problems.advice import RETRY, ROLLBACK

ADVICE = [
    (
        Problem.SITE_PREP_FAIL,
        "is neither a site nor an alias",
        ("Roll back with an argument that names a site, or have an administrator give a site that alias", ROLLBACK),
    ),
    (
        Problem.SITE_PREP_FAIL,
        "unknown variable",
        ("Roll back with that variable as an argument, or load a mended version of the task", ROLLBACK),
    ),
    (
        Problem.SITE_PREP_FAIL,
        r"^(?:variable \S+|environment \S+|the path of its log|executable|prolog|site|batchOptions|max[A-Z]\w+|queue"
        r"|allocationGroup|jobName|priority|workingDir|logFile)(?:[:,]| is circular)",
        ("Roll back with an argument that mends the value, or load a mended version of the task", ROLLBACK),
    ),
    (
        Problem.SWIF_OUTPUT_FAIL,
        "^Its results cannot be used",
        ("Mend the variables, substreams or datasets that the process asks for, then run it again", RETRY),
    ),
    (
        TIMEOUT,
        "script ran past its time limit",
        ("If the scriptlet is not stuck in a loop, give it more time", "modify-jobs -time mult 2"),
    ),
    (
        "SLURM_FAILED",
        "script (?:wrote|made .* of) more than",
        ("This limit on scriptlets is fixed: have it do less, or move the work to a job, then try again", RETRY),
    ),
]
