"""A task as its file describes it. Texts that may hold ${...} are kept as they were written."""

from dataclasses import dataclass, field

Value = int | float | str


@dataclass(frozen=True)
class Condition:
    # The names of the subtasks from the waiting task down to the awaited process, and then that process's name.
    path: tuple[str, ...]
    status: str = "SUCCESS"


@dataclass
class ProcessSpec:
    name: str
    notation: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    # Empty for a job; "python" or "python3" for a script.
    language: str = ""
    # A script's text, or a job's own. It is dedented, and has no blank lines before it.
    text: str = ""
    # The line of the file on which that text begins.
    first_line: int = 1
    # The attributes of <job>, under their own names, and its <environment>.
    job: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    site: str = ""
    retries: int = 0
    # Exit codes, statuses and problem codes. If empty, any failure is retried.
    retry_on: list[int | str] = field(default_factory=list)
    # A <before> is stored as a condition of the process that it names.
    after: list[Condition] = field(default_factory=list)
    creates: list[str] = field(default_factory=list)


@dataclass
class TaskSpec:
    name: str
    type: str = ""
    # As VERSION.REVISION, such as "1.0" or "0.200".
    version: str = "1.0"
    notation: str = ""
    priority: int = 0
    # A top-level task's variables include those of the file.
    variables: dict[str, str] = field(default_factory=dict)
    # By name: "integer", "float", "string", or "" for any type.
    prerequisites: dict[str, str] = field(default_factory=dict)
    processes: list[ProcessSpec] = field(default_factory=list)
    subtasks: list["TaskSpec"] = field(default_factory=list)
