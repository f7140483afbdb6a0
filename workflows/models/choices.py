"""The states of jobs and attempts, the problem codes, and the named sets of them."""

from django.db import models

from sites import batch


class JobState(models.TextChoices):
    PENDING = "pending"
    ATTEMPTING = "attempting"
    DONE = "done"
    ABANDONED = "abandoned"


class Outcome(models.TextChoices):
    """How a job came to be done."""

    SUCCEEDED = "succeeded"
    BLESSED = "blessed"
    CACHED = "cached"
    SKIPPED = "skipped"


class AttemptState(models.TextChoices):
    PREPARING = "preparing"
    READY = "ready"
    DISPATCHED = "dispatched"
    REAPING = "reaping"
    DONE = "done"
    PROBLEM = "problem"


class Resolution(models.TextChoices):
    """What was done about a problem that ended an attempt for good."""

    RETRIED = "retried"
    MODIFIED = "modified"
    ABANDONED = "abandoned"
    PAUSED = "paused"
    ROLLBACK = "rollback", "rolled back"


class Progress(models.TextChoices):
    """Where a job stands, from its own state and its latest attempt's. Summaries count these."""

    PENDING = "pending"
    PREPARING = "preparing"
    QUEUED = "queued"
    RUNNING = "running"
    # In the batch system, but neither pending nor running.
    OTHER = "other"
    REAPING = "reaping"
    PROBLEM = "problem"
    DONE = "done"
    ABANDONED = "abandoned"


class Problem(models.TextChoices):
    """Besides these there is SLURM_<state>, for each way in which a batch job can end badly."""

    SITE_PREP_FAIL = "SITE_PREP_FAIL"
    SITE_LAUNCH_FAIL = "SITE_LAUNCH_FAIL"
    SWIF_INPUT_FAIL = "SWIF_INPUT_FAIL"
    SWIF_OUTPUT_FAIL = "SWIF_OUTPUT_FAIL"
    SWIF_MISSING_OUTPUT = "SWIF_MISSING_OUTPUT"
    SWIF_SMALL_OUTPUT = "SWIF_SMALL_OUTPUT"
    SWIF_CHECK_FAIL = "SWIF_CHECK_FAIL"
    SWIF_EXPIRATION = "SWIF_EXPIRATION"
    SWIF_SYSTEM_ERROR = "SWIF_SYSTEM_ERROR"
    USER_CANCEL = "USER_CANCEL"


OUT_OF_MEMORY, TIMEOUT = "SLURM_OUT_OF_MEMORY", "SLURM_TIMEOUT"
NODE_FAIL, BOOT_FAIL, PREEMPTED = "SLURM_NODE_FAIL", "SLURM_BOOT_FAIL", "SLURM_PREEMPTED"
PROBLEM_CODES = [*Problem.values, *sorted(f"SLURM_{state}" for state in batch.FINAL_STATES - {batch.COMPLETED})]

FINISHED_JOB = [JobState.DONE, JobState.ABANDONED]
LIVE_ATTEMPT = [AttemptState.PREPARING, AttemptState.READY, AttemptState.DISPATCHED, AttemptState.REAPING]
IN_BATCH_SYSTEM = [Progress.QUEUED, Progress.RUNNING, Progress.OTHER]
# A job that has finished running is left to deliver its outputs.
STOPPABLE = [Progress.PREPARING, *IN_BATCH_SYSTEM]
ACTIVE = [*STOPPABLE, Progress.REAPING]
UNFINISHED = [Progress.PENDING, *ACTIVE, Progress.PROBLEM]
RESUMABLE = [Problem.SWIF_INPUT_FAIL, Problem.SWIF_OUTPUT_FAIL, Problem.SWIF_MISSING_OUTPUT, Problem.SWIF_SMALL_OUTPUT]
# The field of an attempt that blessing each of these problems sets.
WAIVERS: dict[str, str] = {
    Problem.SWIF_MISSING_OUTPUT: "waive_missing_outputs",
    Problem.SWIF_SMALL_OUTPUT: "waive_checks",
    Problem.SWIF_CHECK_FAIL: "waive_checks",
}
# How a SWIF_OUTPUT_FAIL's details begin if the plug-in cannot use the results. Blessing does not help then.
RESULTS_REFUSED, NOT_EVALUATED = "Its results cannot be used", "Its outputs cannot be evaluated"
UNUSABLE_RESULTS = (RESULTS_REFUSED, NOT_EVALUATED)
