"""Reads a task file of the SRS Pipeline. A bad file is refused as a whole, with the line and the name at fault."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from workflows.errors import Invalid
from workflows.formats import values
from workflows.formats.xml import Located
from workflows.models.choices import PROBLEM_CODES
from workflows.pipelines.formats import expressions, indentation, python2, scalars, task_elements, task_graph, variables
from workflows.pipelines.formats.definition import ProcessSpec, TaskSpec
from workflows.pipelines.formats.task_elements import MAX_BYTES, Element, text_of

__all__ = ["MAX_BYTES", "read", "text_of", "version_key"]

MAX_NAME = 64
MAX_NOTATION = 4000
MAX_VARIABLES = 1000
MAX_RETRIES = 1000

NAME = re.compile(r"[A-Za-z0-9_-]+")
TOP_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]*")
VERSION = re.compile(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?")
LANGUAGES = ("python", "python3")
RETRY_WORDS = ("FAILED", "TERMINATED", *PROBLEM_CODES)


def read(content: bytes) -> list[TaskSpec]:
    root = task_elements.parse(content)
    if not root.all("task"):
        raise root.error("holds no <task>")
    shared = _variables(root)
    tasks: dict[tuple[str, str], TaskSpec] = {}
    for element in root.all("task"):
        task = _task(element, (), is_top=True)
        _check_none_extends(element, shared)
        if tasks.setdefault((task.name, task.version), task) is not task:
            raise Invalid(f"line {element.line}: there are two tasks named {task.name}, with version {task.version}")
        task.variables = shared | task.variables
    return list(tasks.values())


def version_key(version: str) -> tuple[int, int]:
    if not (found := VERSION.fullmatch(version)):
        raise Invalid(f"the version must be like 1 or 1.35, not {values.show(version)}")
    return int(found[1]), int(found[2] or 0)


@contextmanager
def _at(element: Element, subject: str = "") -> Iterator[None]:
    try:
        yield
    except Located:
        raise
    except Invalid as error:
        raise Located(f"line {element.line}: {subject or f'<{element.tag}>'}: {error}") from None


def _task(element: Element, given: Collection[str], is_top: bool = False) -> TaskSpec:
    """`given` names the prerequisites of the enclosing tasks."""
    task = TaskSpec(_name(element, is_top))
    with _at(element, f"task {task.name}"):
        task.version = "{}.{}".format(*version_key(element.get("version", "1.0")))
        with _at(element, f"task {task.name}: type"):
            task.type = values.line(element.get("type"), MAX_NAME)
        with _at(element, f"task {task.name}: priority"):
            task.priority = values.integer(element.get("priority", "0"), -values.MAX_INT)
        if not element.all("process"):
            raise Invalid("has no <process>")
    task.notation = _notation(element)
    task.prerequisites = _prerequisites(element)
    given = {*given, *task.prerequisites}
    task.variables = _variables(element, given)
    _check_unique(element.all("process"), f"task {task.name} has two processes")
    _check_unique(element.all("task"), f"task {task.name} has two subtasks")
    task.processes = [_process(child) for child in element.all("process")]
    task.subtasks = [_task(child, given) for child in element.all("task")]
    task_graph.connect(task, element.all("process"))
    return task


def _name(element: Element, may_have_dots: bool = False) -> str:
    name = element.get("name")
    if len(name) > MAX_NAME or not (TOP_NAME if may_have_dots else NAME).fullmatch(name):
        signs = "_, - and, after the first, dots" if may_have_dots else "_ and -"
        raise element.error(f"{values.show(name)} cannot be a name: use up to {MAX_NAME} letters, digits, {signs}")
    return name


def _check_unique(elements: list[Element], problem: str) -> None:
    firsts: dict[str, Element] = {}
    for element in elements:
        if (first := firsts.setdefault(name := element.get("name"), element)) is not element:
            other = f"the other is on line {first.line}"
            raise Located(f"line {element.line}: {problem} named {values.show(name)}; {other}")


def _notation(parent: Element) -> str:
    with _at(parent, f"{parent.tag} {parent.get('name')}: notation"):
        return values.text(" ".join(" ".join(each.value for each in parent.all("notation")).split()), MAX_NOTATION)


def _one_of(kind: str, word: str, known: Collection[str]) -> str:
    if word not in known:
        hint = values.suggestion(word, known) or f"; there are {', '.join(known)}"
        raise Invalid(f"unknown {kind} {values.show(word)}{hint}")
    return word


def _prerequisites(task: Element) -> dict[str, str]:
    elements = task.inside("prerequisites")
    if len(elements) > MAX_VARIABLES:
        raise elements[MAX_VARIABLES].error(f"a task can have at most {MAX_VARIABLES}")
    _check_unique(elements, "there are two prerequisites")
    found = {}
    for element in elements:
        with _at(element):
            kind = element.get("type").lower()
            found[variables.check_name(element.get("name"))] = kind and _one_of("type", kind, variables.TYPES)
    return found


def _texts(elements: list[Element]) -> dict[str, str]:
    if len(elements) > MAX_VARIABLES:
        raise elements[MAX_VARIABLES].error(f"there are more than {MAX_VARIABLES} in one place")
    _check_unique(elements, "there are two variables")
    found = {}
    for element in elements:
        with _at(element):
            name = variables.check_name(element.get("name"))
        # Spaces may be intended, as between options. Line breaks around a value are only layout.
        text = element.value
        text = text.lstrip() if "\n" in text[: len(text) - len(text.lstrip())] else text
        text = text.rstrip() if "\n" in text[len(text.rstrip()) :] else text
        with _at(element, f"variable {name}"):
            expressions.check(values.text(text, scalars.MAX_LENGTH))
        found[name] = text
    return found


def _variables(parent: Element, given: Collection[str] = ()) -> dict[str, str]:
    """Read <variables> and refuse cycles. Arguments replace the `given` names, so those cannot be in a cycle."""
    elements = parent.inside("variables")
    own = _texts(elements)
    # A variable's own name means its earlier value.
    needs = {name: sorted(expressions.needed_names(text) - {name}) for name, text in own.items() if name not in given}
    if cycle := task_graph.find_cycle(needs):
        raise Located(f"line {elements[list(own).index(cycle[0])].line}: {variables.circle(cycle)}")
    return own


def _check_none_extends(task: Element, shared: Mapping[str, str]) -> None:
    """Refuse a task's variable that builds on the file's variable of that name, since the two sets are merged."""
    for element in task.inside("variables"):
        if (name := element.get("name")) in shared and name in expressions.needed_names(element.value.strip()):
            raise element.error(f"{name} cannot build on the file's variable of that name; rename one of them")


def _process(element: Element) -> ProcessSpec:
    process = ProcessSpec(_name(element), _notation(element), _variables(element), site=element.get("site"))
    subject = f"process {process.name}"
    with _at(element, f"{subject}: site"):
        expressions.check(values.line(process.site, expressions.MAX_LENGTH))
    with _at(element, f"{subject}: autoRetryMaxAttempts"):
        process.retries = values.integer(element.get("autoRetryMaxAttempts", "0"), most=MAX_RETRIES)
    with _at(element, f"{subject}: retryOn"):
        process.retry_on = [*dict.fromkeys(map(_retry_word, element.get("retryOn").replace(",", " ").split()))]
    if len(bodies := element.all("script", "job")) != 1:
        raise Located(f"line {element.line}: {subject} must have one <job> or one <script>, and has {len(bodies)}")
    with _at(body := bodies[0], subject):
        process.first_line = body.first_line or body.line
        if body.first_line:
            blank = len(body.value) - len(body.value.lstrip())
            text = body.value[body.value.rfind("\n", 0, blank) + 1 :]
            process.text = indentation.dedent(text, body.tag == "script", body.starts_after_tag)
        if body.tag == "script":
            _read_script(process, body)
        else:
            _read_job(process, body)
    return process


def _retry_word(word: str) -> int | str:
    if isinstance(scalars.typed(word), str):
        return _one_of("status or problem", word.upper(), RETRY_WORDS)
    return values.integer(word, 1, 255)


def _read_script(process: ProcessSpec, element: Element) -> None:
    process.language = _one_of("language", element.get("language", "python").lower(), LANGUAGES)
    # Checking is slower the further down a script begins, so only a bad script is checked at its real line.
    with suppress(Invalid):
        python2.translate(process.text, process.language, 1)
        return
    try:
        python2.translate(process.text, process.language, process.first_line)
    except Invalid as error:
        line, _, problem = str(error).partition(": ")
        raise Located(f"{line}: the script of process {process.name}: {problem}") from None


def _read_job(process: ProcessSpec, element: Element) -> None:
    process.job = {key: text for key in element.attributes if (text := element.get(key))}
    for key, text in process.job.items():
        with _at(element, f"process {process.name}: {key}"):
            expressions.check(values.text(text, expressions.MAX_LENGTH))
    process.environment = _texts(element.inside("environment"))
    if odd := next((name for name in process.environment if not name.isidentifier()), None):
        raise Invalid(f"a shell cannot have {odd} in its environment: use letters, digits and _, and no digit first")
    if not process.text and "executable" not in process.job:
        raise Invalid("its <job> has neither an executable nor any text to run")
