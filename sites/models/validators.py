"""Validators for the settings of sites, logins and storage."""

import re
import shlex
from datetime import timedelta
from functools import lru_cache
from pathlib import PurePosixPath

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator

from sites.batch import batch_system_names, sbatch_flags
from sites.movers import site_mover_names

# Left in a site's scratch directory for the compute node to fill in.
SCRATCH_VARIABLE = r"\$(?:([A-Za-z_][A-Za-z0-9_]*)|\{([A-Za-z_][A-Za-z0-9_]*)\})"


@lru_cache(maxsize=1024)
def slug(name: str) -> str:
    """Return the name in a form that is safe for a directory and for a batch system."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).lstrip(".-")[:60] or "_"


def validate_directory(path: str) -> None:
    if not path.startswith("/") or path.strip("/") == "" or ".." in PurePosixPath(path).parts:
        raise ValidationError("must be an absolute path other than /, without ..")
    if not path.isprintable():
        raise ValidationError("must not hold control characters")
    if "{" in path.replace("{user}", ""):
        raise ValidationError("may hold no placeholder but {user}")


def validate_shared_directory(path: str) -> None:
    if "{" in path:
        raise ValidationError("is the same for all users, so it may hold no placeholder")
    validate_directory(path)


def validate_scratch(path: str) -> None:
    validate_directory(re.sub(SCRATCH_VARIABLE, "/variable", path))


def validate_disk_flag(flag: str) -> None:
    if not re.fullmatch(r"-[^\s{}]+\{mb\}[^\s{}]*", flag):
        raise ValidationError("must be one flag that holds {mb}, such as --tmp={mb}")


def validate_setup(lines: str) -> None:
    if "\0" in lines or len(lines) > 10_000:
        raise ValidationError("must be at most 10,000 characters of bash")


def validate_batch(name: str) -> None:
    if name not in batch_system_names():
        raise ValidationError(f"unknown batch system {name!r}; there are: {', '.join(batch_system_names())}")


def validate_mover(name: str) -> None:
    if name not in site_mover_names():
        raise ValidationError(f"unknown mover {name!r}; there are: {', '.join(site_mover_names())}")


def validate_file(path: str) -> None:
    if not path.startswith("/") or not path.isprintable():
        raise ValidationError("must be an absolute path")


def validate_globus_path(path: str) -> None:
    if path != "/":
        validate_directory(path)


def validate_tape_command(line: str) -> None:
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise ValidationError(f"is not a command line: {error}") from None
    if sorted(word for word in words[1:] if "{" in word) not in (["{pairs}"], ["{directory}", "{sources}"]):
        raise ValidationError("must be a program, then either {pairs}, or {sources} and {directory}, each as a word")
    if (program := PurePosixPath(words[0]).name) not in ("jget", "jput"):
        return
    if "-n" in words:
        raise ValidationError(f"must not pass -n, with which {program} returns before the files have moved")
    # In any other form, jput would take a file for a directory, and write to tape under the wrong name.
    files = ["{pairs}"] if "-m" in words else ["{sources}", "{directory}"]
    if [word for word in words[1:] if "{" in word] != files:
        raise ValidationError(f"must be {program} -m {{pairs}}, or {program} {{sources}} {{directory}}")


_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:.]+\])"
_UNIX_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.@-]*"
_HOP = rf"(?:{_UNIX_NAME}@)?{_HOST}(?::[0-9]{{1,5}})?"

validate_name = RegexValidator(r"^\w[\w.:@/-]*\Z", "may hold only letters, digits and _ . : @ / -")
validate_host = RegexValidator(
    rf"^(?:{_HOST}|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*)\Z",
    "must be a host's name or address, with no user or port",
)
validate_host_and_port = RegexValidator(rf"^{_HOST}(?::[0-9]{{1,5}})?\Z", "must be HOST or HOST:PORT")
validate_jump_hosts = RegexValidator(rf"^{_HOP}(?:, ?{_HOP})*\Z", "must be [USER@]HOST[:PORT], or several with commas")
validate_unix_name = RegexValidator(rf"^{_UNIX_NAME}\Z", "is not a Unix user's name")
validate_sudo_rule = RegexValidator(
    r"^[A-Za-z0-9_.-]*\{user\}[A-Za-z0-9_.@-]*\Z", "must hold {user}, such as {user} or x-{user}"
)
validate_collection = RegexValidator(
    r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\Z", "must be a collection's UUID"
)
validate_cluster = RegexValidator(r"^(?!all\Z)[A-Za-z0-9][A-Za-z0-9_.-]*\Z", "must be the name of one cluster")


def validate_bundle(length: timedelta) -> None:
    if length.total_seconds() > sbatch_flags.MAX_SECONDS:
        raise ValidationError("is longer than any batch job can be")
