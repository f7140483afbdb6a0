from workflows.models.attempt import Attempt, Event
from workflows.models.choices import AttemptState, JobState, Outcome, Problem, Progress, Resolution
from workflows.models.job import SETTINGS, Barrier, Dependency, Input, Job, SiteJob, Tag
from workflows.models.workflow import Summary, Tally, Workflow

__all__ = [
    "SETTINGS",
    "Attempt",
    "AttemptState",
    "Barrier",
    "Dependency",
    "Event",
    "Input",
    "Job",
    "JobState",
    "Outcome",
    "Problem",
    "Progress",
    "Resolution",
    "SiteJob",
    "Summary",
    "Tag",
    "Tally",
    "Workflow",
]
