"""Read Auger's jsub files. This module tells the text form from the XML form, and has what their readers share."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal

from workflows.errors import Invalid
from workflows.formats import values
from workflows.formats.values import Json

MAX_BYTES = 50_000_000
MAX_LINES = 500_000
MAX_JOBS = 100_000
MAX_FILES = 1_000_000
MAX_TEXT = 200_000_000
MAX_STEPS = 10_000_000
MAX_EMAILS = 50

DEFAULT_TIME_SECS = 1440 * 60
SIZE_UNITS = {prefix + end: 1000**power for power, prefix in enumerate("kmgt", 1) for end in ("", "b")}
TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("", "m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}

OUTPUT_NAME = "@OUTPUT_DATA@"
AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})\s*+([A-Za-z]*+)")
FIRST_WORD = re.compile(r"[^\s;&|<>()]*")
REMARK = re.compile(r"(?<!\S)#.*")
WILDCARD = re.compile(r"[*?[]")
# A byte-order mark, then blank space, before the first tag: in UTF-8 or any 8-bit encoding, and in UTF-16.
XML_START = re.compile(rb"(\xef\xbb\xbf)?\s*+<|\xff\xfe(\s\0)*+<\0|\xfe\xff(\0\s)*+\0<")


@dataclass
class Request:
    # Each job's place in the file (for messages, maybe empty), and its keys as an import file has them.
    jobs: list[tuple[str, dict[str, Json]]]
    emails: list[str]


def read(content: bytes) -> Request:
    # These are imported here because both import this module.
    from workflows.formats import jsub_text, jsub_xml

    if not content or content.isspace():
        raise Invalid("the file is empty")
    if len(content) > MAX_BYTES:
        raise Invalid(f"the file is larger than {MAX_BYTES // 10**6} MB")
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise Invalid(f"the file has more than {MAX_LINES} lines")
    return jsub_xml.read(content) if XML_START.match(content) else jsub_text.read(content)


@dataclass(slots=True)
class Budget:
    """The size to which a file has expanded. It is charged beforehand, so that a small file cannot fill the memory."""

    jobs: int = 0
    files: int = 0
    text: int = 0
    steps: int = 0

    def spend(self, jobs: int = 0, files: int = 0, text: int = 0, steps: int = 0) -> None:
        self.jobs += jobs
        self.files += files
        self.text += text
        self.steps += steps
        if self.jobs > MAX_JOBS:
            raise Invalid(f"the file makes more than {MAX_JOBS} jobs")
        if self.files > MAX_FILES:
            raise Invalid(f"the jobs have more than {MAX_FILES} inputs and outputs in all")
        if self.text > MAX_TEXT:
            raise Invalid(f"the file expands to more than {MAX_TEXT} characters")
        if self.steps > MAX_STEPS:
            raise Invalid(f"the file takes more than {MAX_STEPS} steps to expand")


def make_job(
    settings: Mapping[str, Json], inputs: list[dict[str, str]], outputs: list[dict[str, Json]]
) -> dict[str, Json]:
    """Return a job with the keys of an import file. `settings` has those keys too, and may have node_tag."""
    job = {"time_secs": DEFAULT_TIME_SECS, **settings, "inputs": inputs, "outputs": outputs}
    if tag := job.pop("node_tag", ""):
        job["os"] = f"{job['os']},{tag}" if "os" in job else tag
    # Auger had the job's directory on the PATH.
    if inputs and "/" not in (program := first_word(job["command"])) and is_staged(program, inputs):
        job["command"] = "./" + job["command"]
    return job


def first_word(command: str) -> str:
    found = FIRST_WORD.match(command)
    return found[0] if found else ""


def is_staged(name: str, inputs: Iterable[Mapping[str, str]]) -> bool:
    return any(each["local"].removeprefix("./") == name for each in inputs)


def base_name(remote: str) -> str:
    return posixpath.basename(remote.removeprefix("file:"))


def make_input(remote: str, local: str = "") -> dict[str, str]:
    if "*" in remote or "?" in remote:
        raise Invalid(f"{values.show(remote)}: wildcards are not expanded in inputs; list the files")
    if remote.endswith("/"):
        raise Invalid(f"{values.show(remote)} must name a file")
    return {"local": local + base_name(remote) if local[-1:] in ("", "/") else local, "remote": remote}


def make_output(local: str, remote: str) -> dict[str, Json]:
    if not WILDCARD.search(local):
        if remote.count(OUTPUT_NAME) * len(local) > values.MAX_PATH:
            raise Invalid(f"the destination of {values.show(local)} is longer than {values.MAX_PATH} characters")
        return {"local": local, "remote": remote.replace(OUTPUT_NAME, local)}
    directory = "./" if remote == OUTPUT_NAME else remote.removesuffix(OUTPUT_NAME)
    if not directory.endswith("/") or OUTPUT_NAME in directory:
        raise Invalid(
            f"the files that match {values.show(local)} cannot be renamed to {values.show(remote)}; "
            "give a directory, ending in /, or name each file"
        )
    return {"local": local, "remote": directory, "wildcard": True}


def size(text: str) -> int:
    return _amount(text, SIZE_UNITS, values.MAX_BIG_INT, "a number with MB or GB, such as 2.5 GB")


def seconds(text: str) -> int:
    return _amount(text, TIME_UNITS, values.MAX_INT, "a number of minutes or hours, such as 90 or 2 hours")


def cores(text: str) -> int:
    return values.integer(text, least=1)


def _amount(text: str, units: Mapping[str, int], most: int, expected: str) -> int:
    found = AMOUNT.fullmatch(text)
    if not found or found[2].lower() not in units:
        raise Invalid(f"must be {expected}, not {values.show(text)}")
    if (amount := round(Decimal(found[1]) * units[found[2].lower()])) > most:
        raise Invalid(f"{values.show(text)} is too large")
    return amount


def words(text: str) -> list[str]:
    if len(found := text.split(maxsplit=MAX_FILES)) > MAX_FILES:
        raise Invalid(f"has more than {MAX_FILES} items")
    return found


def add_emails(emails: list[str], text: str) -> None:
    for address in dict.fromkeys(words(text.replace(",", " ").replace(";", " "))):
        if address not in emails:
            emails.append(address)
        if len(emails) > MAX_EMAILS:
            raise Invalid(f"there are more than {MAX_EMAILS} addresses")
