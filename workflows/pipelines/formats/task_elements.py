"""Parses a task file into a tree of elements, and refuses any element that is unknown or out of place."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.sax.xmlreader import AttributesImpl

from workflows.errors import Invalid
from workflows.formats import values, xml

MAX_BYTES = 2_000_000
MAX_LINES = 100_000
MAX_LEVELS = 8
MAX_PROCESSES = 1000
MAX_ELEMENTS = 50_000
# The limit on all scripts and distinct texts with ${...} together, since parsing those takes the time.
MAX_CODE = 200_000


class Shape(NamedTuple):
    children: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    has_text: bool = False


JOB_ATTRIBUTES = (
    *("executable", "batchOptions", "maxCPU", "maxWallClock", "maxMemory", "queue", "allocationGroup"),
    *("jobName", "priority", "workingDir", "logFile", "prolog"),
)
SHAPES = {
    "pipeline": Shape(("variables", "task")),
    "task": Shape(
        ("notation", "variables", "prerequisites", "process", "task"), ("name",), ("type", "version", "priority")
    ),
    "process": Shape(
        ("notation", "variables", "script", "job", "depends", "createsSubtasks"),
        ("name",),
        ("site", "autoRetryMaxAttempts", "retryOn"),
    ),
    **dict.fromkeys(("notation", "subtask"), Shape(has_text=True)),
    **dict.fromkeys(("variables", "environment"), Shape(("var",))),
    "var": Shape(required=("name",), has_text=True),
    "prerequisites": Shape(("prerequisite",)),
    "prerequisite": Shape(required=("name",), optional=("type",)),
    "script": Shape(optional=("language",), has_text=True),
    "job": Shape(("environment",), optional=JOB_ATTRIBUTES, has_text=True),
    "depends": Shape(("before", "after")),
    **dict.fromkeys(("before", "after"), Shape(required=("process",), optional=("status",))),
    "createsSubtasks": Shape(("subtask",)),
}
ABOUT_THE_SCHEMA = re.compile(r"xmlns(:.*)?|(.*:)?(schemaLocation|noNamespaceSchemaLocation)")


@dataclass(slots=True)
class Element(xml.Element):
    children: list["Element"] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    # The first and the latest line of the file that hold the element's text, ignoring leading blanks.
    first_line: int = 0
    last_line: int = 0
    starts_after_tag: bool = False

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    def inside(self, tag: str) -> list["Element"]:
        return [item for child in self.all(tag) for item in child.children]

    def get(self, attribute: str, default: str = "") -> str:
        return self.attributes.get(attribute, "").strip() or default


def text_of(content: bytes) -> str:
    if len(content) > MAX_BYTES:
        raise Invalid(f"the file is larger than {MAX_BYTES // 10**6} MB")
    return xml.decode(content)


def parse(content: bytes) -> Element:
    text = text_of(content)
    if not (stripped := text.lstrip()):
        raise Invalid("the file is empty")
    if text.count("\n") > MAX_LINES:
        raise Invalid(f"the file has more than {MAX_LINES} lines")
    parser = Parser(text.count("\n", 0, len(text) - len(stripped)))
    parser.parse(stripped)
    return parser.root


class Parser(xml.Parser[Element]):
    code = {"script": "a script", "job": "a command", "var": "a value"}

    def __init__(self, lines_before: int) -> None:
        super().__init__(lines_before)
        self.root = Element("pipeline", 0, {})
        self.elements = self.processes = self.code_length = 0
        self.seen: set[str] = set()

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        attributes = {key: value for key, value in attrs.items() if not ABOUT_THE_SCHEMA.fullmatch(key)}
        element = Element(name.rpartition(":")[2], self.line(), attributes)
        self.check_place(element)
        element.check_attributes(SHAPES[element.tag].required, SHAPES[element.tag].optional)
        self.check_limits(element)
        if self.open:
            self.open[-1].children.append(element)
        else:
            self.root = element
        self.open.append(element)

    def check_place(self, element: Element) -> None:
        tag, where = element.tag, f"line {element.line}"
        if not self.open:
            if tag != "pipeline":
                raise Invalid(f"{where}: a task file begins with <pipeline>, not with {values.show(tag)}")
            return
        parent = self.open[-1].tag
        if (parent, tag) == ("pipeline", "name"):
            raise Invalid(f"{where}: this is a file of Pipeline I, with <name> and no <task>; Swif reads Pipeline II's")
        if tag not in SHAPES:
            raise Invalid(f"{where}: {values.unknown('element', tag, SHAPES[parent].children)}")
        if tag not in SHAPES[parent].children:
            places = " or ".join(f"<{name}>" for name, shape in SHAPES.items() if tag in shape.children)
            raise element.error(f"cannot be inside <{parent}>" + (f"; it belongs in {places}" if places else ""))

    def check_limits(self, element: Element) -> None:
        self.elements += 1
        self.processes += element.tag == "process"
        if self.elements > MAX_ELEMENTS:
            raise element.error(f"the file has more than {MAX_ELEMENTS} elements")
        if self.processes > MAX_PROCESSES:
            raise element.error(f"the file has more than {MAX_PROCESSES} processes")
        if element.tag == "task" and len(self.open) > MAX_LEVELS:
            raise element.error(f"tasks are nested more than {MAX_LEVELS} deep")

    def characters(self, content: str) -> None:
        """Collect an element's text. Expat reports each line break in a call of its own."""
        element, line = self.open[-1], self.line()
        if not SHAPES[element.tag].has_text:
            self.refuse_text(content)
            return
        if not element.first_line and content.strip():
            element.first_line = element.last_line = line
            element.starts_after_tag = bool(self.expat.getColumnNumber())
        if content == "\n" and element.first_line and element.tag == "script":
            # The lines of an XML comment stay, as empty ones, so that errors name the right line.
            content *= max(line - element.last_line, 0) + 1
            element.last_line += len(content)
        element.pieces.append(content)

    def endElement(self, name: str) -> None:
        element = self.open.pop()
        element.value = "".join(element.pieces)
        texts = [*element.attributes.values(), element.value if element.tag == "var" else ""]
        new = {text for text in texts if "${" in text} - self.seen
        self.seen |= new
        self.code_length += sum(map(len, new)) + (len(element.value) if element.tag == "script" else 0)
        if self.code_length > MAX_CODE:
            raise element.error(f"the file has more than {MAX_CODE} characters of scripts and expressions")
