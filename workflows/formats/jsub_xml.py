"""The XML form of a jsub file: a Request of Jobs, with variables and loops."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from xml.sax.xmlreader import AttributesImpl

from workflows.errors import Invalid
from workflows.formats import jsub, values, xml
from workflows.formats.values import Json
from workflows.formats.xml import Element

MAX_DEPTH = 32
MAX_ELEMENTS = 300_000

# Each element's required attributes, and its optional ones.
ELEMENTS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    **dict.fromkeys(("Request", "Job", "Command"), ((), ())),
    **dict.fromkeys(("Name", "Project", "Track", "OS", "NodeTag", "List"), (("name",), ())),
    **dict.fromkeys(("Memory", "DiskSpace"), (("space", "unit"), ())),
    **dict.fromkeys(("Stdout", "Stderr"), (("dest",), ())),
    "CPU": (("core",), ()),
    "TimeLimit": (("time",), ("unit",)),
    "Email": (("email",), ("request", "job")),
    "Input": (("src",), ("dest", "copyOption")),
    "Output": (("src", "dest"), ()),
    "Variable": (("name", "value"), ()),
    "ForEach": (("list",), ()),
}
SETTINGS = {
    "Name": "name",
    "Project": "project",
    "Track": "track",
    "OS": "os",
    "NodeTag": "node_tag",
    "CPU": "cpu_cores",
    "Memory": "ram_bytes",
    "DiskSpace": "disk_bytes",
    "TimeLimit": "time_secs",
    "Stdout": "stdout",
    "Stderr": "stderr",
    "Command": "command",
}
NUMBERS: values.Readers = {"CPU": jsub.cores, "Memory": jsub.size, "DiskSpace": jsub.size, "TimeLimit": jsub.seconds}
BLOCKS = ("Request", "Job", "ForEach")
REFERENCE = re.compile(r"\$\{([^${}]++)\}")


@dataclass(slots=True)
class Block(Element):
    """A Request, a Job or a ForEach, with its children sorted by what they do."""

    definitions: dict[str, Element] = field(default_factory=dict)
    settings: dict[str, Element] = field(default_factory=dict)
    # Input, Output and Email, and the loops around them.
    additions: list[Element] = field(default_factory=list)
    # Job, and the loops around it.
    jobs: list["Block"] = field(default_factory=list)

    def add(self, child: Element) -> None:
        if child.tag in SETTINGS:
            _set_once(self.settings, child.tag, child)
        elif child.tag in ("Variable", "List"):
            _set_once(self.definitions, child.attributes["name"], child)
        elif isinstance(child, Block) and (child.tag == "Job" or child.jobs):
            self.jobs.append(child)
        elif isinstance(child, Block) and child.settings:
            raise next(iter(child.settings.values())).error("cannot be repeated by a <ForEach> that holds no <Job>")
        else:
            self.additions.append(child)


def _set_once(elements: dict[str, Element], key: str, element: Element) -> None:
    if (first := elements.setdefault(key, element)).value != element.value:
        raise element.error(f"already has another value, on line {first.line}")


def read(content: bytes) -> jsub.Request:
    stripped = (text := xml.decode(content)).lstrip()
    parser = Parser(text.count("\n", 0, len(text) - len(stripped)))
    parser.parse(stripped)
    request = parser.request
    Expansion(trial=True).run(request)
    if not (found := Expansion().run(request)).jobs:
        raise request.error("makes no job, since its lists are empty" if request.jobs else "holds no <Job>")
    return found


class Parser(xml.Parser[Element]):
    code = {"Command": "a command"}

    def __init__(self, lines_before: int) -> None:
        super().__init__(lines_before)
        self.request = Block("Request", 0, {})
        self.text: list[str] = []
        self.count = 0

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        if name not in ELEMENTS:
            raise Invalid(f"line {self.line()}: {values.unknown('element', name, ELEMENTS)}")
        attributes = {key: value if key == "value" else value.strip() for key, value in attrs.items()}
        element = (Block if name in BLOCKS else Element)(name, self.line(), attributes)
        self.check_place(element)
        element.check_attributes(*ELEMENTS[name])
        self.open.append(element)

    def check_place(self, element: Element) -> None:
        self.count += 1
        if self.count > MAX_ELEMENTS:
            raise element.error(f"the file has more than {MAX_ELEMENTS} elements")
        if len(self.open) >= MAX_DEPTH:
            raise element.error(f"is nested more than {MAX_DEPTH} deep")
        if not self.open:
            if element.tag != "Request":
                raise element.error("must be inside a <Request>")
        elif element.tag == "Request" or not isinstance(self.open[-1], Block):
            raise element.error(f"cannot be inside <{self.open[-1].tag}>")
        elif element.tag == "Job" and any(each.tag == "Job" for each in self.open):
            raise element.error("cannot be inside <Job>")

    def characters(self, content: str) -> None:
        if self.open[-1].tag in ("Command", "List"):
            self.text.append(content)
        else:
            self.refuse_text(content)

    def endElement(self, name: str) -> None:
        element = self.open.pop()
        if name in ("Command", "List"):
            text, self.text = "".join(self.text).strip(), []
            try:
                element.value = " ".join(jsub.words(jsub.REMARK.sub("", text))) if name == "List" else text
            except Invalid as error:
                raise element.error(error) from None
        elif name == "Variable":
            element.value = element.attributes["value"]
        elif name in SETTINGS:
            required, optional = ELEMENTS[name]
            element.value = " ".join(element.attributes.get(key, "") for key in required + optional).strip()
        if self.open and isinstance(parent := self.open[-1], Block):
            parent.add(element)
        elif isinstance(element, Block):
            self.request = element


@dataclass(slots=True)
class Scope:
    """The variables that are visible at one element, in one round of each loop around it."""

    # The innermost layer comes first. A string is a loop's current item.
    layers: tuple[Mapping[str, Element | str], ...]
    # In a trial, the number of rounds that this one stands for.
    weight: int = 1
    items: tuple[str, ...] = ()
    known: dict[str, str] = field(default_factory=dict)

    def names(self) -> Iterator[str]:
        return (name for layer in self.layers for name in layer)

    def check_path(self, expanded: str) -> None:
        """Refuse a reference that is left in a path, since no shell will expand it."""
        if found := REFERENCE.search(expanded):
            raise Invalid(values.unknown("variable", found[1], self.names()))


class Expansion:
    """Turns a Request into jobs.

    A trial runs each loop once, with its longest item, and charges the budget as if for all rounds. So it refuses an
    oversized file quickly, however large the file would become.
    """

    def __init__(self, trial: bool = False) -> None:
        self.trial = trial
        self.budget = jsub.Budget()
        self.request = jsub.Request([], [])
        self.resolving: list[str] = []
        self.pieces: dict[str, list[str]] = {}
        self.numbers: dict[tuple[str, str], int] = {}

    def run(self, request: Block) -> jsub.Request:
        self.walk(request, Scope((request.definitions,)), {}, ())
        return self.request

    def walk(self, block: Block, scope: Scope, settings: dict[str, Element], outer: tuple[Block, ...]) -> None:
        settings, blocks = settings | block.settings, (*outer, block)
        if block.tag == "Job":
            self.add_job(blocks, scope, settings)
        for child in block.jobs:
            for inner in self.scopes(child, scope):
                self.walk(child, inner, settings, blocks)

    def scopes(self, block: Block, scope: Scope) -> Iterator[Scope]:
        """Yield one scope for a Job, or one for each round of a ForEach."""
        own = (block.definitions,) if block.definitions else ()
        if block.tag == "Job":
            yield Scope(own + scope.layers, scope.weight, scope.items)
            return
        name = block.attributes["list"]
        try:
            if (text := self.look_up(name, scope)) is None:
                raise Invalid(values.unknown("list", name, scope.names()))
            items, weight = jsub.words(text), scope.weight
            if self.trial and items:
                items, weight = [max(items, key=len)], weight * len(items)
            self.budget.spend(text=scope.weight * len(text), steps=scope.weight)
        except Invalid as error:
            raise block.error(error) from None
        for item in items:
            yield Scope((*own, {name: item}, *scope.layers), weight, (*scope.items, item))
        # Steps are charged last, so that a loop with too many jobs or files is refused for that reason.
        self.spend(block, steps=weight * len(items))

    def spend(self, element: Element, **amounts: int) -> None:
        try:
            self.budget.spend(**amounts)
        except Invalid as error:
            raise element.error(error) from None

    def add_job(self, blocks: tuple[Block, ...], scope: Scope, elements: dict[str, Element]) -> None:
        job = blocks[-1]
        self.spend(job, jobs=scope.weight)
        settings = self.settings(elements, scope)
        # Text with variables was charged as it was expanded.
        fixed = sum([len(element.value) for element in elements.values() if "${" not in element.value])
        if "command" not in settings:
            raise job.error("has no <Command>")
        self.spend(job, text=scope.weight * fixed)
        inputs: list[dict[str, str]] = []
        outputs: list[dict[str, Json]] = []
        for block in blocks:
            self.add_all(block, scope, inputs, outputs)
        items = f" for {', '.join(map(values.show, scope.items))}" if scope.items else ""
        self.request.jobs.append((f"line {job.line}{items}", jsub.make_job(settings, inputs, outputs)))

    def settings(self, elements: dict[str, Element], scope: Scope) -> dict[str, Json]:
        settings: dict[str, Json] = {}
        for tag, element in elements.items():
            try:
                if not (text := self.expand(element.value, scope).strip() if "${" in element.value else element.value):
                    continue
                if tag in ("Stdout", "Stderr"):
                    scope.check_path(text)
                if tag in NUMBERS and (tag, text) not in self.numbers:
                    self.numbers[tag, text] = NUMBERS[tag](text)
            except Invalid as error:
                raise element.error(error) from None
            settings[SETTINGS[tag]] = self.numbers[tag, text] if tag in NUMBERS else text
        return settings

    def add_all(self, block: Block, scope: Scope, inputs: list[dict[str, str]], outputs: list[dict[str, Json]]) -> None:
        for element in block.additions:
            if isinstance(element, Block):
                for inner in self.scopes(element, scope):
                    self.add_all(element, inner, inputs, outputs)
                continue
            try:
                given = {
                    key: self.expand(text, scope) if "${" in text else text for key, text in element.attributes.items()
                }
                files = 0 if element.tag == "Email" else scope.weight
                fixed = sum([len(text) for text in element.attributes.values() if "${" not in text])
                self.budget.spend(files=files, text=scope.weight * fixed, steps=scope.weight)
                for key in ("src", "dest"):
                    scope.check_path(given.get(key, ""))
                if element.tag == "Input":
                    inputs.append(_input(given))
                elif element.tag == "Output":
                    outputs.append(output := _output(given))
                    if jsub.OUTPUT_NAME in given["dest"]:
                        self.budget.spend(text=scope.weight * len(output["remote"]))
                elif given["email"] not in self.request.emails and _wants_mail(given):
                    jsub.add_emails(self.request.emails, given["email"])
            except Invalid as error:
                raise element.error(error) from None

    def expand(self, text: str, scope: Scope) -> str:
        if text not in self.pieces:
            self.pieces[text] = REFERENCE.split(text, maxsplit=jsub.MAX_STEPS)
        # Every second piece is a name.
        pieces = self.pieces[text].copy()
        for index in range(1, len(pieces), 2):
            value = self.look_up(pieces[index], scope)
            pieces[index] = f"${{{pieces[index]}}}" if value is None else value
        self.budget.spend(text=scope.weight * sum(map(len, pieces)), steps=scope.weight * (len(pieces) // 2))
        return "".join(pieces)

    def look_up(self, name: str, scope: Scope) -> str | None:
        """Expand a variable where it is used, so that it sees that job's variables and that round's items."""
        for layer in scope.layers:
            if (found := layer.get(name)) is not None:
                break
        else:
            return None
        if isinstance(found, str):
            return found
        if "${" not in found.value:
            return found.value
        if name not in scope.known:
            if name in self.resolving:
                raise found.error(f"{values.show(name)} refers to itself")
            if len(self.resolving) >= MAX_DEPTH:
                raise found.error(f"variables refer to one another more than {MAX_DEPTH} deep")
            self.resolving.append(name)
            scope.known[name] = self.expand(found.value, scope)
            self.resolving.pop()
        return scope.known[name]


def _input(given: dict[str, str]) -> dict[str, str]:
    if given.get("copyOption", "copy").lower() not in ("copy", "link"):
        raise Invalid(f"copyOption: must be copy or link, not {values.show(given['copyOption'])}")
    if not given["src"]:
        raise Invalid("src: must not be empty")
    return jsub.make_input(given["src"], given.get("dest", ""))


def _output(given: dict[str, str]) -> dict[str, Json]:
    for key in ("src", "dest"):
        if not given[key]:
            raise Invalid(f"{key}: must not be empty")
    return jsub.make_output(given["src"], given["dest"])


def _wants_mail(given: dict[str, str]) -> bool:
    switches = {key: given.get(key, "true") for key in ("request", "job")}
    return any(values.fields(switches, dict.fromkeys(switches, values.boolean)).values())
