from swifsite.client import display, units
from swifsite.client.arguments import Command, Flag
from swifsite.client.commands import renamed, working_directory
from swifsite.client.connection import Connection
from swifsite.client.errors import ClientError, UsageError
from swifsite.client.untyped import Any

# The keys of an import file, by the flags that give them.
KEYS = {
    **{key: key for key in ("name", "site", "account", "partition", "constraint", "shell", "phase", "exclusive")},
    "cpu_cores": "cores",
    "ram_bytes": "ram",
    "disk_bytes": "disk",
    "time_secs": "time",
    "batch_flags": "sbatch",
    "antecedents": "antecedent",
    "conditions": "condition",
    "tags": "tag",
    "inputs": "input",
    "outputs": "output",
    "stdout": "stdout",
    "stderr": "stderr",
}


def job_from(options: dict[str, Any]) -> dict[str, Any]:
    if bool(options["words"]) == ("script" in options):
        raise UsageError("add-job needs a command or -script FILE, and not both")
    job = renamed(options, **KEYS) | {"command": options["words"] or _read_script(options["script"])}
    if "disk_scratch" in options:
        job |= {"disk_bytes": options["disk_scratch"], "disk_bytes_type": "scratch"}
    if "script" in options and "shell" not in options and job["command"].startswith("#!"):
        job["shell"] = job["command"].partition("\n")[0].removeprefix("#!").strip()
    return job


def _read_script(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except OSError as error:
        raise ClientError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise ClientError(f"{path} is not UTF-8 text") from None


def add_job(server: Connection, options: dict[str, Any]) -> None:
    reply = server.post(
        "jobs/",
        workflow=options["workflow"],
        create_workflow="create" in options,
        cwd=working_directory(),
        jobs=[job_from(options)],
    )
    display.print_pairs(reply["jobs"][0].items(), display.ADD_JOB_COLUMN)


def _file(local: str, remote: str) -> dict[str, str]:
    return {"local": local, "remote": remote}


COMMANDS = [
    Command(
        "add-job",
        "WORKFLOW COMMAND...",
        "Add a job. The command's words are joined with blanks and read by a shell, as with ssh.",
        add_job,
        [
            Flag("create", "", "create the workflow if there is none"),
            Flag("name", "NAME", "may repeat; default: WORKFLOW-NUMBER"),
            Flag("site", "SITE", "default: the workflow's"),
            Flag("account project", "ACCOUNT", "Slurm account"),
            Flag("partition track", "PARTITION", "Slurm partition"),
            Flag("constraint os", "FEATURE", "Slurm feature"),
            Flag("cores", "N", "CPU cores", units.integer),
            Flag("ram", "SIZE", "memory, such as 1500MB or 4GB", units.size),
            Flag("time", "TIME", "wall time, such as 90s, 30min or 4h", units.seconds),
            Flag("disk", "SIZE", "disk space", units.size),
            Flag("disk-scratch", "SIZE", "scratch space", units.size),
            Flag("exclusive", "", "a whole node"),
            Flag("sbatch", "ARG... ::", "more arguments for sbatch"),
            Flag("shell", "PATH", "what reads the command; default: your login shell"),
            Flag("script", "FILE", "run this file's text instead of a command"),
            Flag("phase", "N", "wait for every job of a lower phase; default: 0", units.integer),
            Flag("antecedent", "NAME", "wait for every job of this name to succeed", repeat=True),
            Flag("condition", "file:///PATH", "wait for this file to exist", repeat=True),
            Flag("tag", "NAME VALUE", "a label", lambda name, value: {"name": name, "value": value}, repeat=True),
            Flag("input", "LOCAL REMOTE", "stage REMOTE, and link it as LOCAL", _file, repeat=True),
            Flag("output", "LOCAL REMOTE", "deliver LOCAL to REMOTE, or match:GLOB to a directory", _file, repeat=True),
            Flag("stdout", "PATH", "may hold @job_name@, @attempt_id@ and %j"),
            Flag("stderr", "PATH", "likewise"),
        ],
        "calibration -ram 2GB -input in.dat /data/run7.dat -output fit.txt /results/run7.txt 'fit in.dat > fit.txt'",
    )
]
