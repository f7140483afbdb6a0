"""Advice for the problems that only WDL calls can have."""

from workflows.models import Problem
from workflows.problems.advice import RESUME, RETRY

ADVICE = [
    (
        Problem.SITE_PREP_FAIL,
        "^It cannot be evaluated",
        ("If a file is at fault, mend it and try again. If the WDL is, add the corrected one as a new workflow", RETRY),
    ),
    (
        Problem.SITE_PREP_FAIL,
        "is reference data",
        ("Send it to a site that has that data", "modify-jobs -site SITE"),
    ),
    (
        Problem.SWIF_OUTPUT_FAIL,
        "^Its outputs cannot be evaluated",
        ("Mend the file in execution/, in the attempt's directory, and go on; or else correct the WDL", RESUME),
    ),
    (
        Problem.SWIF_INPUT_FAIL,
        "No such file",
        ("If another call made that file, roll that call back. Otherwise put the file in place, then go on", RESUME),
    ),
    (
        Problem.SWIF_MISSING_OUTPUT,
        "^Not made: ",
        ("See in its log why the command did not make it. If it need not, declare the output as optional", RETRY),
    ),
]
