"""Advice for each kind of problem: a sentence, and the subcommand of swif2 that follows it."""

from workflows.models import Problem
from workflows.models.choices import NODE_FAIL, OUT_OF_MEMORY, PREEMPTED, TIMEOUT

RETRY, RESUME, ROLLBACK = "retry-jobs", "resume-jobs", "rollback"
# swif2's rollback cannot change a stream's arguments, so this command is suggested in its place.
WITH_ARGUMENTS = "pipeline rollbackStream --minimum -D NAME=VALUE 'TASK[ID]'"
MEND_STORAGE = "Correct the storage with swif2 modify-storage"
LARGER_SPOOL = ("Ask an administrator to raise the spool's quota, then go on", RESUME)
MORE_MEMORY = ("Ask for more memory", "modify-jobs -ram mult 2")
# The default advice and command for each problem code.
FIXES = {
    OUT_OF_MEMORY: MORE_MEMORY,
    TIMEOUT: ("Ask for more time", "modify-jobs -time mult 2"),
    NODE_FAIL: ("The jobs are not at fault, so try again", RETRY),
    PREEMPTED: ("Try again, or run them where jobs are not preempted", RETRY),
    "SLURM_HELD": ("Mend what the reason names, with modify-jobs if the job asks for too much; or try again", RETRY),
    "SLURM_FAILED": ("Read the example's log and mend the cause, then try again", RETRY),
    Problem.SITE_PREP_FAIL: ("Make the directory writable, then try again", RETRY),
    Problem.SITE_LAUNCH_FAIL: ("Correct what the batch system refused, with modify-jobs; or try again", RETRY),
    Problem.SWIF_INPUT_FAIL: ("Mend what keeps the input from being staged, then go on", RESUME),
    Problem.SWIF_OUTPUT_FAIL: ("Mend the destination, or name another with -redirect OLD NEW, then go on", RESUME),
    Problem.SWIF_MISSING_OUTPUT: ("This may be why its outputs were not made: mend the cause, then try again", RETRY),
    Problem.SWIF_SMALL_OUTPUT: ("Mend the cause and try again, or bless the jobs if the files are right", RETRY),
    Problem.SWIF_CHECK_FAIL: ("Mend the cause and try again, or bless the jobs if the files are right", RETRY),
    Problem.SWIF_SYSTEM_ERROR: ("Tell the server's administrator, then try again", RETRY),
}
# These are tried before FIXES. Each has a code, a pattern for the telling line, and the advice and command.
KNOWN_LINES = [
    (
        Problem.SITE_PREP_FAIL,
        "has no container runtime",
        ("Have the site given a runtime and try again, or send it to a site that has one", "modify-jobs -site SITE"),
    ),
    (Problem.SITE_PREP_FAIL, "exceed the disk request", ("Ask for more disk", "modify-jobs -disk mult 2")),
    (Problem.SITE_PREP_FAIL, "exceed the quota", ("Have the quota raised, or use another site, then try again", RETRY)),
    (Problem.SITE_PREP_FAIL, "no space left|quota exceeded", ("Make room on that disk, then try again", RETRY)),
    (Problem.SITE_PREP_FAIL, "Storage .* cannot be used", (f"{MEND_STORAGE}, then try again", RETRY)),
    (Problem.SWIF_INPUT_FAIL, "Storage .* cannot be used", (f"{MEND_STORAGE}, then go on", RESUME)),
    (Problem.SWIF_INPUT_FAIL, "spool's quota", LARGER_SPOOL),
    (Problem.SWIF_OUTPUT_FAIL, "spool's quota", LARGER_SPOOL),
    (
        Problem.SWIF_OUTPUT_FAIL,
        "has delivered other content there",
        ("Send the file elsewhere, with this or with -output LOCAL REMOTE", "resume-jobs -redirect OLD NEW"),
    ),
    (Problem.SWIF_CHECK_FAIL, "did not run to its end", ("To deliver the files unchecked, bless again", "bless-jobs")),
    (
        Problem.SWIF_INPUT_FAIL,
        "No such file|Permission denied",
        ("Put the input in place and make it readable, then go on", RESUME),
    ),
    (Problem.SWIF_SYSTEM_ERROR, "after the database's backup", ("Unless they are to run again", "bless-jobs")),
    (Problem.SWIF_MISSING_OUTPUT, "^Not made: ", ("If those files do not matter, deliver the others", "bless-jobs")),
    (
        "SLURM_HELD",
        "fits no node class",
        ("Ask for no more than a class has", "modify-jobs -cores N -ram SIZE -time T"),
    ),
    (Problem.SITE_LAUNCH_FAIL, "partition", ("Name a partition of this site", "modify-jobs -partition NAME")),
    (Problem.SITE_LAUNCH_FAIL, "invalid account", ("Name an account of yours", "modify-jobs -account NAME")),
    (Problem.SITE_LAUNCH_FAIL, "feature", ("Name a feature of this site, or none", "modify-jobs -constraint ''")),
    (Problem.SITE_LAUNCH_FAIL, "cores|cpu count", ("Ask for fewer cores", "modify-jobs -cores 1")),
    (Problem.SITE_LAUNCH_FAIL, "memory|node configuration", ("Ask for less", "modify-jobs -ram mult 0.5")),
    (Problem.SITE_LAUNCH_FAIL, "time limit|WallDuration", ("Ask for less time", "modify-jobs -time mult 0.5")),
    ("SLURM_FAILED", r"bad_alloc|MemoryError|out of memory|cannot allocate|\bKilled\b", MORE_MEMORY),
    ("SLURM_FAILED", "no space left|quota exceeded", ("Free some space, or ask for more disk, and try again", RETRY)),
    ("SLURM_FAILED", "command not found", ("A job does not inherit your PATH: give the program's full path", RETRY)),
    ("SLURM_FAILED", "shared librar|No module named", ("Set up the environment inside the job's script", RETRY)),
    ("SLURM_FAILED", "permission denied", ("Correct the file's permissions, then try again", RETRY)),
    ("SLURM_FAILED", "timed out|connection re|stale file|temporar", ("This may have passed, so try again", RETRY)),
]
