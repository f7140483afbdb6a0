"""Read SWIF's JSON import file as a stream, so that its size does not matter."""

import codecs
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO

import ijson

from workflows.errors import Invalid
from workflows.formats import rules, values
from workflows.formats.spec import JobReader, JobSpec
from workflows.formats.values import Json

MAX_DEPTH = 16
NESTING = {"start_map": 1, "start_array": 1, "end_map": -1, "end_array": -1}
JOBS_PER_STEP = 20_000
# A file up to this size is parsed again whole after a syntax error, to find the line.
LOCATE_BYTES = 20 * 10**6
HEADER_READERS: values.Readers = {
    "name": values.name,
    "site": values.name,
    "site_name": values.name,
    "site_login": values.line,
    "site_storage": values.line,
    "max_dispatched": values.integer,
    "max_problems": values.integer,
    "job_limit": values.integer,
    "phase_limit": partial(values.integer, least=-values.MAX_INT),
    "bundle_secs": values.integer,
    "replace": values.boolean,
    "rules": rules.read_all,
    "jobs": lambda jobs: values.list_of(str, jobs),
}
FIELDS = {"site_name": "site", "site_login": "login", "site_storage": "storage", "max_dispatched": "max_concurrent"}


@dataclass(frozen=True)
class WorkflowSpec:
    name: str
    site: str = ""
    login: str = ""
    storage: str = ""
    max_concurrent: int | None = None
    max_problems: int | None = None
    job_limit: int | None = None
    phase_limit: int | None = None
    rules: Sequence[Mapping[str, Json]] = ()
    replace: bool = False
    bundle_secs: int | None = None


def scan(file: IO[bytes]) -> Iterator[tuple[WorkflowSpec | None, int]]:
    """Check the whole file's syntax, yielding the job count so far. The last item also has the workflow's spec."""
    header: dict[str, Json] = {}
    depth, key, jobs = 0, None, 0
    try:
        for event, value in ijson.basic_parse(_rewind(file), use_float=True):
            if depth < 2:
                if depth == 0 and event != "start_map":
                    raise Invalid('the file must hold one object, with "name" and "jobs"')
                if depth == 1 and event == "map_key":
                    if (key := value) in header or key not in HEADER_READERS:
                        raise Invalid(f"{'repeated' if key in header else 'unknown'} key {values.show(key)}")
                elif depth == 1 and key is not None and event != "end_map":
                    header[key] = {"start_map": {}, "start_array": []}.get(event, value)
            if event in NESTING:
                if (depth := depth + NESTING[event]) > MAX_DEPTH:
                    raise Invalid(f"the file is nested more than {MAX_DEPTH} deep")
                if depth == 2 and event == "end_map" and key == "jobs" and (jobs := jobs + 1) % JOBS_PER_STEP == 0:
                    yield None, jobs
    except (ijson.JSONError, UnicodeError) as error:
        raise Invalid(f"the file is not valid JSON in UTF-8: {_locate(file, _describe(error))}") from None
    if header.get("rules") == []:
        header["rules"] = next(ijson.items(_rewind(file), "rules", use_float=True))
    found = values.fields(header, HEADER_READERS, "name")
    yield WorkflowSpec(**{FIELDS.get(key, key): value for key, value in found.items() if key != "jobs"}), jobs


def read_jobs(file: IO[bytes], base: str) -> Iterator[JobSpec]:
    reader = JobReader(base)
    for position, job in enumerate(ijson.items(_rewind(file), "jobs.item", use_float=True), 1):
        yield reader.read(job, f"job {position}")


def _rewind(file: IO[bytes]) -> IO[bytes]:
    file.seek(0)
    if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        file.seek(0)
    return file


def _locate(file: IO[bytes], complaint: str) -> str:
    if len(content := _rewind(file).read(LOCATE_BYTES)) < LOCATE_BYTES:
        try:
            json.loads(content.decode())
        except json.JSONDecodeError as error:
            return f"line {error.lineno}: {complaint}{values.odd_character(error.doc, error.lineno, error.colno)}"
        except UnicodeDecodeError as error:
            return f"line {len(content[: error.start + 1].splitlines())}: {complaint}"
        except (RecursionError, ValueError):
            pass
    return complaint


def _describe(error: Exception) -> str:
    """Return the parser's complaint and the text around the error, on one line."""
    message = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
    complaint, _, rest = message.partition("\n")
    near = " ".join(rest.partition("\n")[0].split())
    return f"{complaint.rstrip('.')}, near {near!r}" if near else complaint
