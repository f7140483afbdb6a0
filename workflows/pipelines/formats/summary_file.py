"""Reads the file pipeline_summary, in which a job sets variables and asks for substreams."""

import re
from dataclasses import dataclass, field

from workflows.errors import Invalid
from workflows.formats import values
from workflows.pipelines.formats import scalars, variables

MAX_VARIABLES = 1000
MAX_SUBSTREAMS = 200_000
ANY_ID = -1

# As in Java's properties, a key ends at a colon, an equals sign or a blank.
ENTRY = re.compile(r"\s*+(Pipeline|PipelineCreateStream)\.([^\s:=]*+)\s*+[:=]?(.*)")
SUBSTREAM = re.compile(r"([A-Za-z0-9_-]{1,64})\.(-1|[0-9]{1,20})")


@dataclass
class Summary:
    variables: dict[str, str] = field(default_factory=dict)
    substreams: list[tuple[str, int, dict[str, str]]] = field(default_factory=list)


def read(text: str) -> Summary:
    """Read a summary. The last line with a given key wins, except that every line with the id -1 counts."""
    found: dict[str, str] = {}
    substreams: dict[object, tuple[str, int, dict[str, str]]] = {}
    # splitlines() would also split at characters that a value may hold.
    for number, line in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1):
        if not (entry := ENTRY.match(line)):
            continue
        kind, key, value = entry[1], entry[2], entry[3].strip()
        try:
            if kind == "Pipeline":
                found[key] = _variable(key, value)
            else:
                subtask, stream_id = _substream(key)
                identity = number if stream_id == ANY_ID else (subtask, stream_id)
                substreams[identity] = (subtask, stream_id, variables.parse_arguments(value))
            if len(found) > MAX_VARIABLES:
                raise Invalid(f"a job can set at most {MAX_VARIABLES} variables")
            if len(substreams) > MAX_SUBSTREAMS:
                raise Invalid(f"a job can create at most {MAX_SUBSTREAMS} substreams")
        except Invalid as error:
            raise Invalid(f"line {number}: {error}") from None
    return Summary(found, list(substreams.values()))


def _variable(name: str, value: str) -> str:
    variables.check_name(name)
    with values.prefixed(f"variable {name}"):
        return values.text(value, scalars.MAX_LENGTH)


def _substream(key: str) -> tuple[str, int]:
    if not (found := SUBSTREAM.fullmatch(key)) or int(found[2]) > values.MAX_BIG_INT:
        raise Invalid(f"{values.show(key)} must be SUBTASK.ID, with an id of up to 18 digits, or -1")
    return found[1], int(found[2])
