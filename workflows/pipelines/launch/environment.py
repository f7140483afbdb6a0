"""What dispatch needs for an instance: the files that its attempt starts with, and its identity in the ledger."""

import json
import posixpath
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from sys import executable

from django.conf import settings

from sites.db.fields import digest
from sites.shells import call, exports, library
from workflows.errors import Invalid
from workflows.models import Attempt, Job, Problem
from workflows.pipelines.formats import python2
from workflows.pipelines.formats.variables import Scope
from workflows.pipelines.launch.admission import ARCHIVE, expand
from workflows.pipelines.launch.context import Context
from workflows.pipelines.models import Instance, Stream
from workflows.pipelines.scriptlet import Dynamic
from workflows.pipelines.scriptlet.spelling import packed
from workflows.pipelines.tree import ProcessNode
from workflows.plugins import Launch

SECONDS_PER_PASS = 0.5
PROGRAMS = ["pipelineSet", "pipelineCreateStream"]
LAUNCH = ".swif/launch"
SUMMARY = "pipeline_summary"
SHELL_VARIABLE = re.compile(r"\$\{?(\w+)")


def launches(attempts: Sequence[Attempt]) -> dict[int, Launch]:
    context, retries = Context(attempts[0].workflow), retries_so_far(attempts)
    rows = Instance.objects.filter(job_id__in=[each.job_id for each in attempts]).defer("earlier", "evaluated")
    instances = {instance.job_id: instance for instance in rows}
    context.load(instance.stream_id for instance in instances.values())
    found: dict[int, Launch] = {}
    stop = time.monotonic() + SECONDS_PER_PASS
    for attempt in attempts:
        if found and time.monotonic() > stop:
            found[attempt.id] = Launch(postponed=True)
            continue
        try:
            found[attempt.id] = Launch(_files(context, instances[attempt.job_id], attempt, retries[attempt.id]))
        except Invalid as error:
            found[attempt.id] = Launch(error=str(error))
    return found


def retries_so_far(attempts: Sequence[Attempt]) -> dict[int, int]:
    earlier = Attempt.objects.filter(job_id__in=[each.job_id for each in attempts if each.number > 1])
    earlier = earlier.exclude(resolution="").exclude(problem=Problem.USER_CANCEL)
    failed = defaultdict(list)
    for job_id, execution, number in earlier.values_list("job_id", "execution", "number"):
        failed[job_id, execution].append(number)
    return {each.id: sum(number < each.number for number in failed[each.job_id, each.execution]) for each in attempts}


def _files(context: Context, instance: Instance, attempt: Attempt, retries: int) -> dict[str, str]:
    if instance.error:
        raise Invalid(instance.error)
    process, scope = context.tree.processes[instance.process_id], context.scope(instance)
    texts, errors = scope.resolve_all()
    # The shell would silently treat a variable that could not be evaluated as empty.
    used = [*process.row.variables, *(SHELL_VARIABLE.findall(attempt.command) if errors else ())]
    if missing := [name for name in used if name in errors]:
        raise Invalid(errors[missing[0]])
    own = _own_variables(context, process, instance, attempt, retries)
    if process.is_script:
        variables = {name: packed(scope.value(name)) for name in texts}
        given = {"variables": variables, "context": context.of_script(instance)}
        files = _scriptlet_files(process, attempt, own, given)
    else:
        added = {name: expand(scope, f"environment {name}", text) for name, text in process.row.environment.items()}
        files = _job_files(process, attempt, scope, texts | added | own)
    # Programs that the command runs may read the other variables, so the log warns of those.
    warnings = "".join(f"{call('echo', f'warning: not set: {error}')} >&2\n" for error in errors.values())
    return files | {LAUNCH: warnings + files[LAUNCH]}


def _own_variables(
    context: Context, process: ProcessNode, instance: Instance, attempt: Attempt, retries: int
) -> dict[str, str]:
    stream = context.line(instance.stream_id)[-1]
    variables = {
        "TASK": process.task.name,
        "TASKPATH": ".".join(task.name for task in process.task.line),
        "TASKVERSION": process.task.row.version,
        "TASKVERSIONPATH": process.task.version_path,
        "PROCESS": process.name,
        "PROCESSINSTANCE": attempt.job_id,
        "STREAM": stream.number,
        "STREAMPATH": stream.path,
        "EXECUTIONNUMBER": attempt.execution,
        "AUTORETRYNUMBER": retries,
        "MODE": stream.mode,
        "SUMMARY": f"{attempt.directory}/{SUMMARY}",
        # A job's own text may be longer than a variable can be.
        "COMMAND": attempt.command[:10_000],
        # Nothing is mailed, but scripts may read these under `set -u`.
        "FROMADDRESS": settings.DEFAULT_FROM_EMAIL,
        "TOADDRESS": settings.DEFAULT_FROM_EMAIL,
    }
    environment = {f"PIPELINE_{name}": str(value) for name, value in variables.items()}
    return environment | {"JOBCONTROL_LOGFILE": attempt.stdout_path}


def _job_files(process: ProcessNode, attempt: Attempt, scope: Scope, variables: dict[str, str]) -> dict[str, str]:
    programs = f"{attempt.directory}/.swif/bin"
    if "PATH" in variables:
        variables["PATH"] = f"{programs}:{variables['PATH']}"
    archive = f"/{ARCHIVE.replace('@attempt_id@', str(attempt.id))}/"
    above, is_archived, name = attempt.stdout_path.rpartition(archive)
    settings = {
        "programs": programs,
        "summary": variables["PIPELINE_SUMMARY"],
        "working_directory": expand(scope, "workingDir", process.row.job.get("workingDir", "")).strip(),
        "log": posixpath.join(archive[1:], name),
        "log_link": f"{above}/{name}" if is_archived else "",
    }
    return {
        LAUNCH: _script("job.sh", settings, variables),
        SUMMARY: "",
        "pipeline_env": exports({key: text for key, text in variables.items() if key.isascii() and key.isidentifier()}),
        **{f".swif/bin/{name}": library("workflows.pipelines.launch", f"programs/{name}.sh") for name in PROGRAMS},
    }


def _scriptlet_files(
    process: ProcessNode, attempt: Attempt, environment: dict[str, str], given: dict[str, Dynamic]
) -> dict[str, str]:
    row, filename = process.row, process.task.line[0].row.filename
    scriptlet = given | {
        "source": row.text,
        "translated": python2.translate(row.text, row.language, row.first_line),
        "language": row.language,
        "filename": filename,
        "first_line": row.first_line,
        "seconds": attempt.time_secs or settings.SWIF_SCRIPT_SECONDS,
        "memory_bytes": attempt.ram_bytes or settings.SWIF_SCRIPT_BYTES,
    }
    return {
        LAUNCH: _script("scriptlet.sh", {"servers_python": str(Path(executable).parent)}, environment),
        ".swif/scriptlet.json": json.dumps(scriptlet),
        **_runtime(),
    }


def _script(name: str, settings: Mapping[str, str], variables: Mapping[str, str]) -> str:
    """Return a launch script. The variables go through env, because their names may clash with the shell's own."""
    lines = [f"{key}={shlex.quote(text)}" for key, text in settings.items()]
    lines.append(f"variables=({shlex.join(f'{key}={text}' for key, text in variables.items())})")
    return "\n".join([*lines, library("workflows.pipelines.launch", f"programs/{name}")])


@cache
def _runtime() -> dict[str, str]:
    files = resources.files("workflows.pipelines.scriptlet").iterdir()
    return {f".swif/scriptlet/{each.name}": each.read_text("utf-8") for each in files if each.name.endswith(".py")}


def identities(jobs: Sequence[Job]) -> dict[int, tuple[str, str]]:
    """Identify jobs in the ledger by digests of their streams and process, since a stream's id can be reused."""
    instances = list(Instance.objects.filter(job__in=jobs).values_list("job_id", "stream_id", "process__name"))
    streams: dict[int, tuple[int | None, str]] = {}
    wanted = {stream_id for _, stream_id, _ in instances}
    while wanted:
        rows = Stream.objects.filter(id__in=wanted).values_list("id", "parent_id", "task__name", "number", "arguments")
        streams |= {id: (parent_id, digest(json.dumps(own, sort_keys=True))) for id, parent_id, *own in rows}
        wanted = {parent_id for parent_id, _ in streams.values() if parent_id} - streams.keys()

    def line(stream_id: int | None) -> list[str]:
        return [*line(streams[stream_id][0]), streams[stream_id][1]] if stream_id else []

    return {job_id: ((above := line(stream_id))[0][:16], digest(*above, name)) for job_id, stream_id, name in instances}
