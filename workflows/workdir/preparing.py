"""Making attempts' directories, with their inputs linked in and their wrappers."""

import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sites.batch import Request
from sites.database import chunks
from sites.models import Login, slug
from sites.shells import DEFAULT_PATH, call, last_line, library
from transfers.models import Copy
from workflows.models import Attempt
from workflows.workdir import ask, news_directory
from workflows.workdir.collecting import output_arguments


@dataclass
class Prepared:
    errors: dict[int, str] = field(default_factory=dict)
    # Staged copies that are not as they were left.
    lost: set[Copy] = field(default_factory=set)


def paths(attempt: Attempt, login: Login) -> dict[str, str]:
    """The attempt's directory and logs."""
    name = attempt.job.name
    default_log = f"{login.log_root}/{slug(attempt.workflow.name)}/{slug(name)}-{attempt.id}"
    # A name is one part of a path, whatever it holds.
    part = name.replace("/", "_").replace("%j", "_j") if name.strip(".") else slug(name)

    def expand(path: str) -> str:
        return path.replace("@attempt_id@", str(attempt.id)).replace("@job_name@", part)

    return {
        "root": login.root,
        "directory": f"{login.root}/jobs/{slug(login.user.get_username())}/{slug(name)}/{attempt.id}",
        "stdout_path": expand(attempt.stdout) or f"{default_log}.out",
        "stderr_path": expand(attempt.stderr) or f"{default_log}.err",
    }


def prepare(login: Login, attempts: Sequence[Attempt], links: Mapping[int, Mapping[str, Copy]]) -> Prepared:
    """`links` gives each attempt's staged inputs, by their names in its directory."""
    id_variable = login.batch_system().id_variable
    wrapper = library("workflows.workdir", "outputs.sh") + library("workflows.workdir", "wrapper.sh")
    copies = {copy.path: copy for inputs in links.values() for copy in inputs.values()}
    needed = {attempt.id: _directories(attempt, links.get(attempt.id, {})) for attempt in attempts}
    calls = [f"wrapper={shlex.quote(wrapper)}"]
    calls += [call("stamp", *chunk) for chunk in chunks(copies, 100)]
    calls += [call("make_directories", *chunk) for chunk in chunks(set().union(*needed.values()), 100)]
    for attempt in attempts:
        pairs = [word for name, copy in links.get(attempt.id, {}).items() for word in (copy.path, name)]
        contents = [attempt.batch_name, _variables(attempt, login, id_variable), attempt.command]
        directories = needed[attempt.id]
        calls.append(call("prepare", attempt.id, attempt.directory, *contents, len(directories), *directories, *pairs))
    prepared = Prepared(lost=set(copies.values()))
    for kind, subject, text in ask(login.shell(), calls):
        if kind == "failed":
            prepared.errors[int(subject)] = last_line(text)
        elif copies[subject].stamp == text:
            prepared.lost.discard(copies[subject])
    return prepared


def batch_request(attempt: Attempt) -> Request:
    return Request(
        name=attempt.batch_name,
        directory=attempt.directory,
        script=f"{attempt.directory}/.swif/run",
        log=f"{attempt.directory}/.swif/batch.log",
        account=attempt.account,
        partition=attempt.partition,
        constraint=attempt.constraint,
        cores=attempt.cores,
        ram_bytes=attempt.ram_bytes or None,
        disk_bytes=attempt.disk_bytes or None,
        time_secs=attempt.time_secs or None,
        exclusive=attempt.exclusive,
        flags=attempt.batch_flags,
    )


def _directories(attempt: Attempt, inputs: Mapping[str, Copy]) -> list[str]:
    files = [attempt.stdout_path, attempt.stderr_path, *(f"{attempt.directory}/{name}" for name in inputs)]
    # The wrapper makes a directory that is named after the batch id.
    parents = [parent for parent in map(posixpath.dirname, files) if "%j" not in parent]
    own = [f"{attempt.directory}/.swif", news_directory(attempt.root, attempt.login_id)]
    return list(dict.fromkeys(own + parents))


def _variables(attempt: Attempt, login: Login, id_variable: str) -> str:
    private = {
        "directory": attempt.directory,
        "batch_name": attempt.batch_name,
        "news": f"{news_directory(attempt.root, attempt.login_id)}/{attempt.id}",
        "shell": attempt.shell,
        "stdout": attempt.stdout_path,
        "stderr": attempt.stderr_path,
    }
    exported = {
        "PATH": DEFAULT_PATH,
        **login.site.env,
        "SWIF_DIR": attempt.root,
        "SWIF_WORKFLOW_NAME": attempt.workflow.name,
        "SWIF_JOB_ID": str(attempt.job_id),
        "SWIF_JOB_NAME": attempt.job.name,
        "SWIF_JOB_ATTEMPT_ID": str(attempt.id),
        "SWIF_JOB_WORK_DIR": attempt.directory,
        "SWIF_JOB_STAGE_DIR": attempt.directory,
        "SLURM_JOB_NAME": attempt.job.name,
    }
    return "\n".join(
        [
            # It was set for Swif's own commands.
            "unset LC_ALL",
            *(f"{name}={shlex.quote(value)}" for name, value in private.items()),
            *(f"export {name}={shlex.quote(value)}" for name, value in exported.items()),
            f"batch_id=${id_variable}",
            f"outputs=({shlex.join(output_arguments(attempt.job.outputs))})",
        ]
    )
