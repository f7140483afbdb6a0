"""Makes attempts' directories, with their wrappers and the links to their inputs."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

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
HELPERS = [".swif/swif2", ".swif/bin/swif2"]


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
    id_variables = {direct: login.batch_system(direct).id_variable for direct in {each.direct for each in attempts}}
    wrapper = _wrapper(with_scratch=bool(login.scratch))
    copies = {copy.path: copy for inputs in links.values() for copy in inputs.values()}
    needed = {each.id: _directories(each, [*links.get(each.id, {}), *files[each.id]]) for each in attempts}
    calls = [f"wrapper={shlex.quote(wrapper)}", f"helper={shlex.quote(library('workflows.workdir', 'swif2.sh'))}"]
    calls += [call("stamp", *chunk) for chunk in chunks(copies, 100)]
    calls += [call("make_directories", *chunk) for chunk in chunks(set().union(*needed.values()), 100)]
    for attempt in attempts:
        pairs = [word for name, copy in links.get(attempt.id, {}).items() for word in (copy.path, name)]
        contents = [attempt.batch_name, _variables(attempt, login, id_variables[attempt.direct]), attempt.command]
        directories = needed[attempt.id]
        texts = ((posixpath.join(attempt.directory, name), text) for name, text in files[attempt.id].items())
        calls.append(f"files=({shlex.join(word for pair in texts for word in pair)})")
        calls.append(call("prepare", attempt.id, attempt.directory, *contents, len(directories), *directories, *pairs))
        if attempt.put_off_until:
            calls.append(call("try_writing", attempt.id, attempt.stdout_path, attempt.stderr_path))
    programs = {id: [*HELPERS, *(name for name in files[id] if name.startswith(".swif/bin/"))] for id in files}
    helpers = [f"{each.directory}/{name}" for each in attempts for name in programs[each.id]]
    calls += [call("make_executable", *chunk) for chunk in chunks(helpers, 100)]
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


def _wrapper(*, with_scratch: bool) -> str:
    """Return the wrapper without comments or unused parts, since every job's bash reads all of it."""
    names = ["outputs.sh", *(["scratch.sh"] if with_scratch else []), "watcher.sh", "clean_end.sh", "wrapper.sh"]
    return re.sub(r"(?m)^ *(# .*\n)?", "", "".join(library("workflows.workdir", name) for name in names))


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


def _directories(attempt: Attempt, names: Sequence[str]) -> list[str]:
    files = [attempt.stdout_path, attempt.stderr_path, *(posixpath.join(attempt.directory, name) for name in names)]
    # The wrapper makes a directory that is named after the batch id.
    parents = [parent for parent in map(posixpath.dirname, files) if "%j" not in parent]
    own = [f"{attempt.directory}/.swif/bin", marker_directory(attempt.root, attempt.login_id)]
    return list(dict.fromkeys(own + parents))


def _variables(attempt: Attempt, login: Login, id_variable: str) -> str:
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
            # LC_ALL was set for Swif's own commands.
            "unset LC_ALL",
            *(f"{name}={shlex.quote(value)}" for name, value in private.items()),
            *(f"export {name}={shlex.quote(value)}" for name, value in exported.items()),
            job_environment.export_path(login, f"{attempt.directory}/.swif/bin"),
            f"batch_id=${id_variable}",
            f"outputs=({shlex.join(output_arguments(attempt.job.outputs))})",
            f"log_links=({shlex.join(log_links)})",
            *([_scratch(login.scratch)] if login.scratch and not attempt.direct else []),
        ]
    )


def _scratch(path: str) -> str:
    """Return shell code that sets $scratch, or leaves it empty if one of its variables is unset on the node."""
    pieces = re.split(SCRATCH_VARIABLE, path)
    names = [plain or braced for plain, braced in zip(pieces[1::3], pieces[2::3], strict=True)]
    texts = [shlex.quote(text) for text in pieces[::3]]
    value = texts[0] + "".join(f"${{{name}}}{text}" for name, text in zip(names, texts[1:], strict=True))
    return "scratch=; " + "".join(f"[[ ${name} ]] && " for name in names) + f"scratch={value}"
