"""A job as it is handed in, and how one is read from SWIF's JSON keys."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from sites.models import Site
from workflows.errors import Invalid
from workflows.formats import values
from workflows.formats.values import MAX_BIG_INT, MAX_INT, MAX_PATH

# Each with the setting that it gives, and the site's table for it.
AUGER_NAMES = {"project": ("account", "projects"), "track": ("partition", "tracks"), "os": ("constraint", "features")}
SWIF1_KEYS = {
    "cpuCores": "cpu_cores",
    "ramBytes": "ram_bytes",
    "diskBytes": "disk_bytes",
    "timeSecs": "time_secs",
    "input": "inputs",
    "output": "outputs",
}


@dataclass(slots=True)
class JobSpec:
    # The fields of models.job.Settings, all of them.
    settings: dict[str, Any]
    # If empty, the job is named after its workflow, and runs at its workflow's site.
    name: str = ""
    site: str = ""
    phase: int = 0
    inputs: list[dict[str, str]] = field(default_factory=list)
    outputs: list[dict[str, Any]] = field(default_factory=list)
    tags: list[dict[str, str]] = field(default_factory=list)
    antecedents: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    # By the keys of AUGER_NAMES. The job's site says what they are called there.
    auger_names: dict[str, str] = field(default_factory=dict)

    def settings_at(self, site: Site) -> dict[str, Any]:
        settings = self.settings
        for key, names in self.auger_names.items():
            setting, table = AUGER_NAMES[key]
            translated = (site.translate(table, name.strip()) for name in names.split(",") if name.strip())
            settings = settings | {setting: ",".join(dict.fromkeys(filter(None, translated)))[: values.MAX_NAME]}
        return settings


def link_name(local: str) -> str:
    """Where an input appears in the attempt's directory. Of an absolute name only the last part counts."""
    return posixpath.basename(local) if local.startswith("/") else posixpath.normpath(local)


def check_destinations(outputs: list[dict[str, Any]]) -> None:
    sources: dict[str, str] = {}
    for each in (each for each in outputs if not each.get("wildcard") and not each["remote"].endswith("/")):
        if sources.setdefault(each["remote"], each["local"]) != each["local"]:
            raise Invalid(f"two different outputs would both become {each['remote']}")


class JobReader:
    """Reads jobs. Relative paths start at `base`, the directory in which the user handed them in."""

    def __init__(self, base: str = "") -> None:
        self.uri = partial(values.uri, base=base)
        self.path = partial(values.path, base=base)
        amount = partial(values.integer, most=MAX_BIG_INT)
        self.readers: dict[str, Callable[[Any], Any]] = {
            "name": values.name,
            "site": values.name,
            "phase": partial(values.integer, least=-MAX_INT),
            "command": self._command,
            "shell": partial(values.line, limit=MAX_PATH),
            "account": values.line,
            "partition": values.line,
            "constraint": values.line,
            "cpu_cores": partial(values.integer, least=1),
            "ram_bytes": amount,
            "disk_bytes": amount,
            "disk_bytes_type": values.line,
            "time_secs": values.integer,
            "exclusive": values.boolean,
            "batch_flags": partial(values.list_of, partial(values.line, limit=MAX_PATH)),
            "stdout": self.log_path,
            "stderr": self.log_path,
            "inputs": self._inputs,
            "outputs": self._outputs,
            "tags": self._tags,
            "antecedents": partial(values.list_of, values.name),
            "conditions": partial(values.list_of, self._condition),
        }
        self.readers |= {old: self.readers[new] for old, new in SWIF1_KEYS.items()}
        self.readers |= dict.fromkeys(AUGER_NAMES, values.line)

    def read(self, job: Any, label: str = "job") -> JobSpec:
        try:
            found = values.fields(job, self.readers, "command")
            for old in found.keys() & SWIF1_KEYS.keys():
                if found.setdefault(SWIF1_KEYS[old], found[old]) != found[old]:
                    raise Invalid(f"{old} and {SWIF1_KEYS[old]} are the same key, and differ")
        except Invalid as error:
            name = job.get("name") if isinstance(job, dict) else None
            raise Invalid(f"{label}{f' {values.show(name)}' if name else ''}: {error}") from None
        settings = {
            "command": found["command"],
            "cores": found.get("cpu_cores"),
            "disk_scratch": found.get("disk_bytes_type") == "scratch",
            "exclusive": found.get("exclusive", False),
            "batch_flags": found.get("batch_flags", []),
        }
        settings |= {key: found.get(key) for key in ("ram_bytes", "disk_bytes", "time_secs")}
        settings |= {
            key: found.get(key, "") for key in ("shell", "account", "partition", "constraint", "stdout", "stderr")
        }
        return JobSpec(
            settings,
            **{key: found[key] for key in ("name", "site", "phase", "inputs", "outputs", "tags") if key in found},
            antecedents=list(dict.fromkeys(found.get("antecedents", []))),
            conditions=list(dict.fromkeys(found.get("conditions", []))),
            auger_names={
                key: found[key] for key, (setting, _) in AUGER_NAMES.items() if key in found and not settings[setting]
            },
        )

    def log_path(self, value: Any) -> str:
        if value != "" and (value := self.path(value)).endswith("/"):
            raise Invalid(f"{values.show(value)} must name a file")
        return value

    def _command(self, value: Any) -> str:
        # As with ssh, the words are joined and a shell reads them again.
        command = values.text(" ".join(values.list_of(values.text, value)) if isinstance(value, list) else value)
        if not command.strip():
            raise Invalid("must not be empty")
        return command

    def _inputs(self, value: Any) -> list[dict[str, str]]:
        inputs: dict[str, dict[str, str]] = {}
        for each in values.list_of(self._input, value):
            if inputs.setdefault(link_name(each["local"]), each)["remote"] != each["remote"]:
                raise Invalid(f"two different files are both called {values.show(link_name(each['local']))}")
        for name in (name for name in inputs if "/" in name):
            if clash := inputs.keys() & map(str, PurePosixPath(name).parents):
                raise Invalid(f"{values.show(clash.pop())} cannot be both a file and a directory")
        return list(inputs.values())

    def _input(self, value: Any) -> dict[str, str]:
        return values.fields(value, {"local": self._input_name, "remote": self.uri}, "local", "remote")

    def _input_name(self, value: Any) -> str:
        value = values.name(value, MAX_PATH)
        values.inside_directory(posixpath.basename(value) or value if value.startswith("/") else value)
        return value

    def _outputs(self, value: Any) -> list[dict[str, Any]]:
        check_destinations(outputs := values.list_of(self._output, value))
        return outputs

    def _output(self, value: Any) -> dict[str, Any]:
        readers: values.Readers = {
            "local": values.text,
            "remote": self.uri,
            "wildcard": values.boolean,
            "optional": values.boolean,
        }
        output = values.fields(value, readers, "local", "remote")
        if output["local"].startswith("match:"):
            output |= {"local": output["local"].removeprefix("match:"), "wildcard": True}
        values.inside_directory(output["local"])
        return {key: item for key, item in output.items() if item}

    def _tags(self, value: Any) -> list[dict[str, str]]:
        # swif1 and `status -jobs` have them as an object.
        pairs = [{"name": name, "value": each} for name, each in value.items()] if isinstance(value, dict) else value
        return values.list_of(self._tag, pairs)

    def _tag(self, value: Any) -> dict[str, str]:
        return {"value": ""} | values.fields(value, {"name": values.name, "value": self._tag_value}, "name")

    def _tag_value(self, value: Any) -> str:
        return values.text(str(value) if isinstance(value, float) else value, MAX_PATH)

    def _condition(self, value: Any) -> str:
        return "file:" + self.path(value)
