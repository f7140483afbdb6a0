"""The text form of a jsub file: lines of KEY: value."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass

from sites.db.chunks import grouped
from workflows.errors import Invalid
from workflows.formats import jsub, values
from workflows.formats.values import Json

REQUIRED = ("PROJECT", "TRACK", "COMMAND")
SETTINGS = {
    "PROJECT": "project",
    "TRACK": "track",
    "JOBNAME": "name",
    "OS": "os",
    "NODE_TAG": "node_tag",
    "CPU": "cpu_cores",
    "MEMORY": "ram_bytes",
    "DISK_SPACE": "disk_bytes",
    "TIME": "time_secs",
}
NUMBERS: values.Readers = {"CPU": jsub.cores, "MEMORY": jsub.size, "DISK_SPACE": jsub.size, "TIME": jsub.seconds}
SWITCHES = ("SINGLE_JOB", "COMMAND_COPY", "TOWORK", "TOTAPE")
SHELL_TEXT = ("COMMAND", "OPTIONS")
LISTS = ("MAIL", "INPUT_FILES", "OTHER_FILES", "OUTPUT_DATA")
KEYS = (*SETTINGS, *SWITCHES, *SHELL_TEXT, *LISTS, "INPUT_DATA", "OUTPUT_TEMPLATE")
KEYS_BY_LETTERS = {key.replace("_", ""): key for key in KEYS}
# Keys that, in lower case, may also begin a line of a command.
PROGRAMS = ("command", "mail", "time")

KEY_AND_VALUE = re.compile(r"(?!(?:mss|file):|\w++://)([A-Za-z]\w*+)\s*+:(.*)")
QUOTED_OR_REMARK = re.compile(r"""('[^']*+'|"(?:[^"\\]|\\[\s\S])*+"|\\.)|(?<!\S)#.*""")
INPUT_NAME = re.compile(r"\*|@INPUT_DATA@")
PLACEHOLDER = re.compile(r"@[A-Z_]+@")


@dataclass(slots=True)
class Entry:
    key: str
    line: int
    # The value's lines, each with its number.
    parts: list[tuple[int, str]]

    @property
    def label(self) -> str:
        return f"line {self.line}: {self.key}"

    def error(self, problem: object) -> Invalid:
        return Invalid(f"{self.label}: {problem}")

    def value(self) -> str:
        text = "\n".join(part for _, part in self.parts)
        if self.key not in SHELL_TEXT:
            return text.strip()
        if len(text) > values.MAX_COMMAND:
            raise self.error(f"is longer than {values.MAX_COMMAND} characters")
        lines = [line.rstrip() for line in QUOTED_OR_REMARK.sub(r"\1", text).split("\n")]
        if self.key == "OPTIONS":
            return " ".join(line.removesuffix("\\").strip() for line in lines).strip()
        return "\n".join(lines).strip()


@dataclass(slots=True)
class Delivery:
    names: list[str]
    template: str
    entry: Entry


class Entries:
    """A file's values by key."""

    def __init__(self, text: str) -> None:
        # An empty value counts as absent, but an empty switch is on.
        self.by_key = grouped((entry.key, entry) for entry in _entries(text) if entry.key in SWITCHES or entry.value())

    def value(self, key: str) -> str:
        if not self.by_key[key]:
            return ""
        first, *others = self.by_key[key]
        value = first.value()
        for other in others:
            if other.value() != value:
                raise other.error(f"already has another value, on line {first.line}")
        return value

    def error(self, key: str, problem: object) -> Invalid:
        return self.by_key[key][0].error(problem)

    def switch(self, key: str) -> bool:
        word = self.value(key).lower()
        if word not in ("", "true", "yes", "1", "false", "no", "0"):
            raise self.error(key, f"must be true or false, not {values.show(self.value(key))}")
        return bool(self.by_key[key]) and word not in ("false", "no", "0")

    def files(self, key: str, local: str = "") -> list[tuple[int, dict[str, str]]]:
        """Return the inputs that the key lists, each with its line number."""
        files: list[tuple[int, dict[str, str]]] = []
        for number, part in (each for entry in self.by_key[key] for each in entry.parts):
            try:
                remotes = _paths(part)
                jsub.Budget().spend(files=len(files) + len(remotes))
                files += [(number, jsub.make_input(remote, local)) for remote in remotes]
            except Invalid as error:
                raise Invalid(f"line {number}: {key}: {error}") from None
        return files


def read(content: bytes) -> jsub.Request:
    entries = Entries(_decode(content))
    if missing := [key for key in REQUIRED if not entries.value(key)]:
        raise Invalid(f"the file gives no {' and no '.join(missing)}")
    for key in SWITCHES:
        entries.switch(key)
    emails: list[str] = []
    for entry in entries.by_key["MAIL"]:
        with values.prefixed(entry.label):
            jsub.add_emails(emails, entry.value())
    return jsub.Request(list(_jobs(entries)), emails)


def _decode(content: bytes) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"line {line}: the file is not text in UTF-8; save it as UTF-8") from None
    # Concatenated files have a byte-order mark at each seam.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise Invalid(f"line {line}: the file is not text in UTF-8; save it as UTF-8")
    return text


def _entries(text: str) -> list[Entry]:
    entries: list[Entry] = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip()[:1] in ("", "#"):
            continue
        try:
            key, value = _split(line, in_command=bool(entries) and entries[-1].key in SHELL_TEXT)
            if key:
                entries.append(Entry(key, number, []))
            elif not entries or not _continues(entries[-1]):
                raise Invalid(f"expected KEY: value, not {values.show(line.strip())}")
        except Invalid as error:
            raise Invalid(f"line {number}: {error}") from None
        if entries[-1].key not in SHELL_TEXT:
            value = jsub.REMARK.sub("", value).strip()
        if entries[-1].key in LISTS:
            value = value.removesuffix("\\")
        entries[-1].parts.append((number, value))
    return entries


def _split(line: str, in_command: bool) -> tuple[str, str]:
    """Return the line's key and value. The key is empty if the line continues the previous value."""
    # Nearly every line of a long file is a path.
    if line.lstrip().startswith("/"):
        return "", line
    if found := KEY_AND_VALUE.match(line.strip()):
        if found[1].upper() not in KEYS:
            raise Invalid(values.unknown("key", found[1], KEYS))
        return found[1].upper(), found[2]
    bare = jsub.REMARK.sub("", line).strip()
    if bare.upper() in SWITCHES:
        return bare.upper(), ""
    # If a mistyped key were taken for a continuation, it would be run or staged.
    word = bare.split(maxsplit=1)[0].partition("=")[0]
    if word.upper() in KEYS and not (in_command and word in PROGRAMS):
        raise Invalid(f"{word} must be followed by a colon")
    start, colon, _ = bare.partition(":")
    meant = KEYS_BY_LETTERS.get(re.sub(r"[\s_-]", "", start).upper())
    if meant in SWITCHES or (meant and colon):
        raise Invalid(values.unknown("key", start, KEYS))
    return "", line


def _paths(text: str) -> list[str]:
    for path in (paths := jsub.words(text)):
        if path.startswith(("'", '"')) or path.endswith(","):
            raise Invalid(f"{values.show(path)}: write paths without quotes or commas; a blank ends each")
    return paths


def _continues(entry: Entry) -> bool:
    if entry.key in LISTS or entry.key in SHELL_TEXT:
        return True
    return entry.key not in SWITCHES and not entry.parts[-1][1]


def _settings(entries: Entries) -> dict[str, Json]:
    settings = {}
    for key, name in SETTINGS.items():
        if value := entries.value(key):
            with values.prefixed(entries.by_key[key][0].label):
                settings[name] = NUMBERS.get(key, values.line)(value)
    return settings


def _jobs(entries: Entries) -> Iterator[tuple[str, dict[str, Json]]]:
    settings = _settings(entries)
    groups = _groups(entries)
    shared = [file for _, file in entries.files("OTHER_FILES")]
    settings["command"] = f"{entries.value('COMMAND')} {entries.value('OPTIONS')}".strip()
    if entries.switch("COMMAND_COPY"):
        settings["command"], copied = _copy_command(entries, settings["command"], shared + groups[0][1])
        shared += copied
    deliveries = _deliveries(entries)
    _check_growth(settings, [inputs for _, inputs in groups], shared, deliveries)

    names = _names(settings["name"], groups) if "name" in settings and len(groups) > 1 else []
    taken: dict[str, tuple[int, str]] = {}
    for index, (label, inputs) in enumerate(groups):
        outputs = []
        for delivery in deliveries:
            try:
                for output in _outputs(delivery, inputs):
                    _claim(taken, index, output)
                    outputs.append(output)
            except Invalid as error:
                raise delivery.entry.error(error) from None
        if names:
            settings["name"] = names[index]
        yield label, jsub.make_job(settings, inputs + shared, outputs)


def _groups(entries: Entries) -> list[tuple[str, list[dict[str, str]]]]:
    """Return each job's label and its share of INPUT_FILES."""
    local = entries.value("INPUT_DATA")
    if len(local.split(maxsplit=1)) > 1 or len(local) > values.MAX_NAME:
        raise entries.error("INPUT_DATA", f"must be one file name, not {values.show(local)}")
    count = sum(len(each.value().split(maxsplit=jsub.MAX_FILES)) for each in entries.by_key["INPUT_FILES"])
    jsub.Budget().spend(jobs=1 if entries.switch("SINGLE_JOB") else count, files=count)
    files = entries.files("INPUT_FILES", local)
    if len(files) > 1 and not entries.switch("SINGLE_JOB"):
        return [(f"line {number}", [file]) for number, file in files]
    if len(files) > 1 and local:
        raise entries.error("INPUT_DATA", f"cannot name all {len(files)} INPUT_FILES of a SINGLE_JOB")
    return [("", [file for _, file in files])]


def _names(name: str, groups: list[tuple[str, list[dict[str, str]]]]) -> list[str]:
    names = [f"{name}-{jsub.base_name(inputs[0]['remote'])}" for _, inputs in groups]
    if len(set(names)) == len(names) and max(map(len, names)) <= values.MAX_NAME:
        return names
    return [f"{name}-{ordinal}" for ordinal in range(1, len(groups) + 1)]


def _copy_command(entries: Entries, command: str, inputs: list[dict[str, str]]) -> tuple[str, list[dict[str, str]]]:
    """Return the command that runs the staged copy of the program, and the input that this needs, if any."""
    program = jsub.first_word(command)
    if not program or program.endswith("/") or re.search(r"""[$`'"\\=*?~]""", program):
        raise entries.error("COMMAND_COPY", f"COMMAND must begin with a plain path, not {values.show(command)}")
    if jsub.is_staged(program.removeprefix("./"), inputs):
        return command, []
    file = jsub.make_input(program)
    return f"./{file['local']}{command.removeprefix(program)}", [] if file in inputs else [file]


def _deliveries(entries: Entries) -> list[Delivery]:
    data, templates = entries.by_key["OUTPUT_DATA"], entries.by_key["OUTPUT_TEMPLATE"]
    if len(data) == len(templates):
        pairs = [([names], template) for names, template in zip(data, templates, strict=True)]
    else:
        pairs, waiting = [], []
        for entry in sorted(data + templates, key=lambda entry: entry.line):
            if entry.key == "OUTPUT_DATA":
                waiting.append(entry)
            else:
                pairs.append((waiting, entry))
                waiting = []
        if waiting:
            raise waiting[0].error("no OUTPUT_TEMPLATE follows to say where it goes")
    return [_delivery(*pair) for pair in pairs]


def _delivery(data: list[Entry], entry: Entry) -> Delivery:
    with values.prefixed(entry.label):
        if len(_paths(template := values.line(entry.value(), values.MAX_PATH))) > 1:
            raise Invalid(f"must be one path, not {values.show(template)}")
        for placeholder in PLACEHOLDER.findall(template):
            if placeholder not in (known := (jsub.OUTPUT_NAME, "@INPUT_DATA@")):
                raise Invalid(values.unknown("placeholder", placeholder, known))
    with values.prefixed(data[0].label if data else ""):
        names = list(dict.fromkeys(_paths(" ".join(each.value() for each in data))))
    if not names and (jsub.OUTPUT_NAME in template or template.endswith("/")):
        names = ["*"]
    return Delivery(names, template, entry)


def _check_growth(
    settings: dict[str, Json], groups: list[list[dict[str, str]]], shared: list[dict[str, str]], outputs: list[Delivery]
) -> None:
    """Refuse a file whose jobs would be too many or too large, before any is made."""
    longest = max((len(jsub.base_name(file["remote"])) for inputs in groups for file in inputs), default=0)
    files = len(shared)
    text = sum(len(str(value)) for value in settings.values())
    text += sum(len(file["local"]) + len(file["remote"]) for file in shared)
    for each in outputs:
        files += (count := len(each.names) or 1)
        text += count * (len(each.template) + longest * len(INPUT_NAME.findall(each.template)))
        text += sum(map(len, each.names)) * (1 + each.template.count(jsub.OUTPUT_NAME))
    jsub.Budget().spend(len(groups), len(groups) * files + sum(map(len, groups)), len(groups) * text)


def _outputs(delivery: Delivery, inputs: list[dict[str, str]]) -> list[dict[str, Json]]:
    remote = delivery.template
    if found := INPUT_NAME.search(remote):
        if len(inputs) != 1:
            raise Invalid(f"{found[0]} stands for the name of the job's one input file, but it has {len(inputs)}")
        remote = jsub.base_name(inputs[0]["remote"]).join(INPUT_NAME.split(remote))
    return [jsub.make_output(local, remote) for local in delivery.names or [jsub.base_name(remote)]]


def _claim(taken: dict[str, tuple[int, str]], job: int, output: dict[str, Json]) -> None:
    """Refuse an output that would replace another."""
    if output.get("wildcard"):
        return
    local, remote = output["local"], output["remote"]
    if remote.endswith("/"):
        remote += posixpath.basename(local.rstrip("/"))
    other_job, other_local = taken.setdefault(remote, (job, local))
    if other_job != job:
        raise Invalid(f"several jobs would write {values.show(remote)}; use * for the name of each job's input file")
    if other_local != local:
        raise Invalid(f"{values.show(other_local)} and {values.show(local)} would both become {values.show(remote)}")
