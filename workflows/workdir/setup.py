"""Makes attempts' directories, with their wrappers and the links to their inputs."""

import hashlib
import posixpath
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

from sites import containers
from sites.batch import Request, sbatch_flags
from sites.db.chunks import chunks
from sites.logins import job_environment
from sites.models import SCRATCH_VARIABLE, Login, slug
from sites.shells import call, last_line, library
from sites.storage.disks import is_full
from transfers.models import StagedCopy
from workflows import plugins
from workflows.models import Attempt
from workflows.plugins import Launch
from workflows.workdir import ask, ledger, marker_directory, records
from workflows.workdir.output_files import check_launcher, output_arguments

# Each link takes a process, and a gather may have a hundred thousand.
SECONDS_PER_LINK = 0.05
BIN = ".swif/bin/"


@dataclass
class Prepared:
    errors: dict[int, str] = field(default_factory=dict)
    # The errors from a full disk, for which no attempt fails.
    no_room: dict[int, str] = field(default_factory=dict)
    # The staged copies that have gone or changed.
    lost: set[StagedCopy] = field(default_factory=set)


def own_directories(attempt: Attempt, login: Login) -> tuple[str, str]:
    """Return the attempt's $SWIF_DIR, and its default directory for logs."""
    root = attempt.root or attempt.storage.root_of(login)
    return root, f"{login.logs_under(root)}/{slug(attempt.workflow.name)}"


def directory(login: Login, root: str, job_slug: str, attempt_id: int) -> str:
    return f"{root}/jobs/{slug(login.user.get_username())}/{job_slug}/{attempt_id}"


def paths(attempt: Attempt, login: Login) -> dict[str, str]:
    name = attempt.job.name
    root, logs = own_directories(attempt, login)
    stem = f"{logs}/{slug(name)}-{attempt.id}"
    paperwork = stem if plugins.of(attempt.workflow).keeps_paperwork else ""
    default_log = f"{stem}/std" if paperwork else f"{stem}."

    def expand(path: str) -> str:
        return path.replace("@attempt_id@", str(attempt.id)).replace("@job_name@", _path_part(name))

    flagged = _flagged_logs(attempt, login)
    absolute = {stream: path for stream, path in flagged.items() if path.startswith("/")}
    stdout = expand(attempt.stdout) or absolute.get("stdout") or f"{default_log}out"
    # As in Slurm, -o without -e takes both streams.
    both = not attempt.stdout and flagged.keys() == {"stdout"}
    return {
        "root": root,
        "directory": directory(login, root, slug(name), attempt.id),
        "stdout_path": stdout,
        "stderr_path": expand(attempt.stderr) or absolute.get("stderr") or (stdout if both else f"{default_log}err"),
        "paperwork": paperwork,
    }


def separate_logs(attempt: Attempt) -> dict[str, str]:
    """Add the attempt's id to each %j in its logs' paths, since a bundle's attempts share that. Return the paths."""
    own = f"%j_{attempt.id}"
    for name in ("stdout_path", "stderr_path"):
        setattr(attempt, name, getattr(attempt, name).replace(own, "%j").replace("%j", own))
    return {"stdout_path": attempt.stdout_path, "stderr_path": attempt.stderr_path}


def _path_part(name: str) -> str:
    """Make any name a single component of a path."""
    return name.replace("/", "_").replace("%j", "_j") if name.strip(".") else slug(name)


def _flagged_logs(attempt: Attempt, login: Login) -> dict[str, str]:
    """Return the log paths that the job's own sbatch flags give. Only %j is left to be filled in."""
    if not attempt.batch_flags or not login.batch_system().takes_sbatch_flags:
        return {}
    fields = {"%": "%", "j": "%j", "J": "%j", "A": "%j", "x": _path_part(attempt.job.name)}
    fields["u"] = slug(login.user.get_username())
    return {
        stream: re.sub(r"%\d*([%jJAxu])", lambda found: fields[found[1]], path)
        for stream, flag in (("stdout", "output"), ("stderr", "error"))
        if (path := sbatch_flags.value(attempt.batch_flags, flag))
    }


def prepare(
    login: Login,
    attempts: Sequence[Attempt],
    links: Mapping[int, Mapping[str, StagedCopy]],
    launches: Mapping[int, Launch],
) -> Prepared:
    """Make the attempts' directories. `links` gives each attempt's staged inputs, by their names in its directory."""
    errors = {attempt_id: launch.error for attempt_id, launch in launches.items() if launch.error}
    attempts = [attempt for attempt in attempts if attempt.id not in errors]
    files = {attempt.id: (launches.get(attempt.id) or _plain_launch(attempt, login)).files for attempt in attempts}
    if setup := job_environment.setup_script(login.site):
        files |= {each.id: {**files[each.id], ".swif/setup": setup} for each in attempts if not each.direct}
    for attempt_id in files.keys() & {id for id, inputs in links.items() if inputs}:
        paths = {f"{copy.path}\n" for copy in links[attempt_id].values()}
        files[attempt_id] = {**files[attempt_id], ".swif/inputs": "".join(sorted(paths))}
    helper = _helper()
    programs = {id: [name for name in texts if name.startswith(BIN)] for id, texts in files.items()}
    # A container may see nothing but the attempt's directory, so swif2 goes beside the programs that it has there.
    for attempt_id in filter(programs.get, programs):
        files[attempt_id] = {**files[attempt_id], f"{BIN}swif2": helper}
        programs[attempt_id].append(f"{BIN}swif2")
    id_variables = {direct: login.batch_system(direct).id_variable for direct in {each.direct for each in attempts}}
    wrapper, version = wrapper_text(with_scratch=bool(login.scratch))
    copies = {copy.path: copy for inputs in links.values() for copy in inputs.values()}
    inner = {each.id: _inner_directories(each, [*links.get(each.id, {}), *files[each.id]]) for each in attempts}
    outer = {each.id: _outer_directories(each, files[each.id]) for each in attempts}
    calls = [f"wrapper={shlex.quote(wrapper)}", f"helper={shlex.quote(helper)}"]
    calls += [call("stamp", *chunk) for chunk in chunks(copies, 100)]
    calls += [call("make_directories", "-p", *chunk) for chunk in chunks(set().union(*outer.values()), 100)]
    calls += [call("make_directories", "--", *chunk) for chunk in chunks(chain(*inner.values()), 300)]
    for attempt in attempts:
        shared = f"{attempt.root}/.swif/programs-{version}"
        on_path = f"{attempt.directory}/.swif/bin" if programs[attempt.id] else f"{shared}/bin"
        script = _script(attempt, login, id_variables[attempt.direct], on_path, shared)
        pairs = [word for name, copy in links.get(attempt.id, {}).items() for word in (copy.path, name)]
        directories = outer[attempt.id] + inner[attempt.id][2:]
        texts = ((posixpath.join(attempt.directory, name), text) for name, text in files[attempt.id].items())
        calls += [
            f"directories=({shlex.join(directories)}) links=({shlex.join(pairs)}) files=({shlex.join(chain(*texts))})",
            f"batch_script={shlex.quote(script)} command={shlex.quote(attempt.command)}",
            call("prepare", attempt.id, attempt.directory, attempt.batch_name, shared),
        ]
        if attempt.put_off_until:
            calls.append(call("try_writing", attempt.id, attempt.stdout_path, attempt.stderr_path))
    executable = [f"{each.directory}/{name}" for each in attempts for name in (".swif/swif2", *programs[each.id])]
    calls += [call("make_executable", *chunk) for chunk in chunks(executable, 300)]
    calls += ledger.calls_to_note(login, attempts)
    prepared = Prepared(errors, lost=set(copies.values()))
    for kind, subject, text in ask(login.shell(), calls, 60 + SECONDS_PER_LINK * sum(map(len, links.values()))):
        if kind in ("failed", "unwritable") and is_full(text):
            prepared.no_room[int(subject)] = text.strip().rpartition("\n")[2]
        elif kind == "failed":
            prepared.errors[int(subject)] = last_line(text)
        elif kind == "stamp" and copies[subject].stamp == text:
            prepared.lost.discard(copies[subject])
    return prepared


@cache
def wrapper_text(*, with_scratch: bool) -> tuple[str, str]:
    """Return the wrapper, and a digest of it and of swif2.sh."""
    names = ["outputs.sh", *(["scratch.sh"] if with_scratch else []), "watcher.sh", "clean_end.sh", "wrapper.sh"]
    wrapper = condensed("".join(library("workflows.workdir", name) for name in names))
    return wrapper, hashlib.sha256((wrapper + _helper()).encode()).hexdigest()[:16]


@cache
def _helper() -> str:
    return condensed(library("workflows.workdir", "swif2.sh"))


def condensed(script: str) -> str:
    """Drop comments and indentation, which bash would read or write for every job."""
    return re.sub(r"(?m)^ *(# .*\n)?", "", script)


def _plain_launch(attempt: Attempt, login: Login) -> Launch:
    job = attempt.job
    files = {".swif/bin/swif-container": containers.program(login, job.image)} if job.image else {}
    return Launch(files | ({".swif/launch": check_launcher(job)} if job.check_command else {}))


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
        paperwork=attempt.paperwork,
    )


def _inner_directories(attempt: Attempt, names: Iterable[str]) -> list[str]:
    """Return the job's directory, the attempt's, and those in it that the names need, each after its parent."""
    below = {".swif"}
    for name in names:
        while not name.startswith("/") and (name := posixpath.dirname(name)):
            below.add(name)
    top = attempt.directory
    return [top.rpartition("/")[0], top, *(f"{top}/{name}" for name in sorted(below))]


def _outer_directories(attempt: Attempt, names: Iterable[str]) -> list[str]:
    """Return the other directories that the attempt needs. Many attempts share most of them."""
    files = [attempt.stdout_path, attempt.stderr_path, *(name for name in names if name.startswith("/"))]
    # The wrapper makes a directory that is named after the batch id.
    parents = [parent for parent in map(posixpath.dirname, files) if "%j" not in parent]
    own = [attempt.directory.rsplit("/", 2)[0], marker_directory(attempt.root, attempt.login_id)]
    return list(dict.fromkeys(own + parents))


def _script(attempt: Attempt, login: Login, id_variable: str, on_path: str, shared: str) -> str:
    """Return .swif/run, which sets the attempt's variables and runs the wrapper."""
    private = {
        "directory": attempt.directory,
        "batch_name": attempt.batch_name,
        "news": f"{marker_directory(attempt.root, attempt.login_id)}/{attempt.id}",
        "heartbeat_secs": str(records.HEARTBEAT_SECONDS),
        "shell": attempt.shell,
        "stdout": attempt.stdout_path,
        "stderr": attempt.stderr_path,
    }
    exported = {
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
    relative = {stream: path for stream, path in _flagged_logs(attempt, login).items() if not path.startswith("/")}
    log_links = [word for stream, path in relative.items() for word in (private[stream], path)]
    return "\n".join(
        [
            "#!/bin/bash",
            # LC_ALL was set for Swif's own commands.
            "unset LC_ALL",
            *(f"{name}={shlex.quote(value)}" for name, value in private.items()),
            *(f"export {name}={shlex.quote(value)}" for name, value in exported.items()),
            job_environment.export_path(login, on_path),
            f"batch_id=${id_variable}",
            f"outputs=({shlex.join(output_arguments(attempt.job.outputs))})",
            f"log_links=({shlex.join(log_links)})",
            *([_scratch(login.scratch)] if login.scratch and not attempt.direct else []),
            # A bundle has read the wrapper already.
            f'[[ $1 ]] || {call(".", f"{shared}/wrapper")} && run_wrapper "$1"',
            # The wrapper ends with an exit, so this line is reached only if it could not be read.
            "echo 'swif: the wrapper is gone, so nothing was run' >&2; exit 13\n",
        ]
    )


def _scratch(path: str) -> str:
    """Return shell code that sets $scratch, or leaves it empty if one of its variables is unset on the node."""
    pieces = re.split(SCRATCH_VARIABLE, path)
    names = [plain or braced for plain, braced in zip(pieces[1::3], pieces[2::3], strict=True)]
    texts = [shlex.quote(text) for text in pieces[::3]]
    value = texts[0] + "".join(f"${{{name}}}{text}" for name, text in zip(names, texts[1:], strict=True))
    return "scratch=; " + "".join(f"[[ ${name} ]] && " for name in names) + f"scratch={value}"
