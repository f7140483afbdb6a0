"""The specification of a new job, and the reader that makes one from SWIF's JSON keys."""

import posixpath
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath

from sites.batch import sbatch_flags
from sites.containers import check_image
from sites.models import Site
from workflows.errors import Invalid
from workflows.formats import catalog, resources, values
from workflows.formats.values import MAX_BIG_INT, MAX_INT, MAX_PATH, Json
from workflows.models.job import Settings

# Auger's keys, each with the setting that it gives and the site's table that translates it.
AUGER_NAMES = {"project": ("account", "projects"), "track": ("partition", "tracks"), "os": ("constraint", "features")}
SWIF1_KEYS = {
    "cpuCores": "cpu_cores",
    "ramBytes": "ram_bytes",
    "diskBytes": "disk_bytes",
    "timeSecs": "time_secs",
    "input": "inputs",
    "output": "outputs",
}
UNSET: dict[str, Json] = {setting.name: setting.get_default() for setting in Settings._meta.fields}
# These settings and sbatch options name things of one site, so a site job elsewhere does not inherit them.
OF_ONE_SITE = ("account", "partition", "constraint")
FLAGS_OF_ONE_SITE = (*OF_ONE_SITE, "qos", "reservation", "nodelist", "exclude", "clusters", "licenses")
SHORT_FLAGS_OF_ONE_SITE = ("-q", "-w", "-M", "-L")
OF_THE_JOB = {"name", "phase", "inputs", "outputs", "check", "catalog", "image", "tags", "antecedents", "conditions"}
LOGS = ("stdout", "stderr")
MAX_SITE_JOBS = 100
# The check command must fit in one argument of a process.
MAX_CHECK = 30_000


@dataclass(slots=True)
class SiteJobSpec:
    # The fields of models.job.Settings that were given.
    settings: dict[str, Json]
    site: str = ""
    # The keys are those of AUGER_NAMES. The site translates the values.
    auger_names: dict[str, str] = field(default_factory=dict)

    def settings_at(
        self, site: Site, base: Mapping[str, Json] = UNSET, base_site: Site | None = None
    ) -> dict[str, Json]:
        """Return all the settings for the site. The missing ones come from `base`, which is for `base_site`."""
        given = self.settings
        for key, names in self.auger_names.items():
            setting, table = AUGER_NAMES[key]
            translated = (site.translate(table, name.strip()) for name in names.split(",") if name.strip())
            given = given | {setting: ",".join(dict.fromkeys(filter(None, translated)))[: values.MAX_NAME]}
        if base_site and base_site != site:
            base = _portable(base, same_disks=not (site.is_remote or base_site.is_remote))
        if base["batch_flags"] and "batch_flags" not in given:
            # Inherited flags must not override the settings that were given.
            given = resources.storing(base, given)
        return {**base, **given}


@dataclass(slots=True)
class JobSpec:
    # The job's own settings. If they name no site, it runs at its workflow's.
    own: SiteJobSpec
    # The sites at which the job may run, the preferred one first. If empty, only `own` counts.
    site_jobs: list[SiteJobSpec] = field(default_factory=list)
    # If empty, the job is named after its workflow.
    name: str = ""
    phase: int = 0
    inputs: list[dict[str, str]] = field(default_factory=list)
    outputs: list[dict[str, Json]] = field(default_factory=list)
    check: str = ""
    catalog: str = ""
    tags: list[dict[str, str]] = field(default_factory=list)
    antecedents: list[str] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    # Only plug-ins set `waiting`, `direct` and `execution`.
    waiting: bool = False
    direct: bool = False
    image: str = ""
    execution: int = 1

    @property
    def site_names(self) -> list[str]:
        return [each.site or self.own.site for each in self.site_jobs] if self.site_jobs else [self.own.site]

    @property
    def site(self) -> str:
        return self.site_names[0] if self.site_jobs else self.own.site

    def settings_by_site(self, sites: Mapping[str, Site]) -> dict[int, dict[str, Json]]:
        """Return the settings by site id, in order. `own` is meant for the site that it names, or else the first."""
        meant = sites[self.own.site or self.site]
        own = self.own.settings_at(meant)
        if not self.site_jobs:
            return {meant.id: own}
        found: dict[int, dict[str, Json]] = {}
        for name, each in zip(self.site_names, self.site_jobs, strict=True):
            if (site := sites[name]).id in found:
                raise Invalid(f"job {values.show(self.name)}: site_jobs: there are two for {site}")
            found[site.id] = each.settings_at(site, own, meant)
        return found


def _portable(settings: Mapping[str, Json], *, same_disks: bool) -> dict[str, Json]:
    """Return the settings without those that only hold at one site."""
    flags = settings["batch_flags"]
    for name in FLAGS_OF_ONE_SITE if flags else ():
        flags = sbatch_flags.without(flags, name)
    words, kept = iter(flags), []
    for word in words:
        if word in SHORT_FLAGS_OF_ONE_SITE:
            next(words, None)
        elif not word.startswith(SHORT_FLAGS_OF_ONE_SITE):
            kept.append(word)
    return {**settings, **dict.fromkeys(OF_ONE_SITE if same_disks else OF_ONE_SITE + LOGS, ""), "batch_flags": kept}


def link_name(local: str) -> str:
    """Return the input's path in the attempt's directory. Of an absolute name, only the last part counts."""
    return posixpath.basename(local) if local.startswith("/") else posixpath.normpath(local)


def check_destinations(outputs: list[dict[str, Json]]) -> None:
    sources: dict[str, str] = {}
    for each in (each for each in outputs if not each.get("wildcard") and not each["remote"].endswith("/")):
        if sources.setdefault(each["remote"], each["local"]) != each["local"]:
            raise Invalid(f"two different outputs would both become {each['remote']}")


def _distinct(read: Callable[[Json], str], value: Json) -> list[str]:
    return list(dict.fromkeys(values.list_of(read, value)))


class JobReader:
    """Reads jobs. Relative paths start at `base`, the directory in which the user handed them in."""

    def __init__(self, base: str = "") -> None:
        self.base = base
        amount = partial(values.integer, most=MAX_BIG_INT)
        self.site_job_readers: values.Readers = {
            "site": values.name,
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
            **dict.fromkeys(AUGER_NAMES, values.line),
        }
        self.readers: dict[str, Callable[[Json], Json]] = {
            **self.site_job_readers,
            "name": values.name,
            "phase": partial(values.integer, least=-MAX_INT),
            "site_jobs": self._site_jobs,
            "inputs": self._inputs,
            "outputs": self._outputs,
            "check": self._check,
            "catalog": catalog.dataset_folder,
            "image": self._image,
            "tags": self._tags,
            "antecedents": partial(_distinct, values.name),
            "conditions": partial(_distinct, self._condition),
        }
        self.readers |= {old: self.readers[new] for old, new in SWIF1_KEYS.items()}
        self._input_readers: values.Readers = {"local": self._input_name, "remote": self.uri}
        self._output_readers: values.Readers = {
            "local": values.text,
            "remote": self.uri,
            "wildcard": values.boolean,
            "optional": values.boolean,
            "min_bytes": amount,
        }
        self._tag_readers: values.Readers = {"name": values.name, "value": self._tag_value}

    def uri(self, value: Json) -> str:
        return values.uri(value, self.base)

    def path(self, value: Json) -> str:
        return values.path(value, self.base)

    def read(self, job: Json, label: str = "job") -> JobSpec:
        try:
            found = values.fields(job, self.readers)
            site_jobs = found.get("site_jobs", [])
            if "command" not in found and not (site_jobs and all("command" in each.settings for each in site_jobs)):
                raise Invalid("command: is missing")
            for old in found.keys() & SWIF1_KEYS.keys():
                if found.setdefault(SWIF1_KEYS[old], found[old]) != found[old]:
                    raise Invalid(f"{old} and {SWIF1_KEYS[old]} are the same key, and differ")
        except Invalid as error:
            name = job.get("name") if isinstance(job, dict) else None
            raise Invalid(f"{label}{f' {values.show(name)}' if name else ''}: {error}") from None
        return JobSpec(self._spec(found), site_jobs, **{key: found[key] for key in OF_THE_JOB.intersection(found)})

    def site_job(self, value: Json, *required: str) -> SiteJobSpec:
        return self._spec(values.fields(value, self.site_job_readers, *required))

    def _site_jobs(self, value: Json) -> list[SiteJobSpec]:
        if isinstance(value, list) and len(value) > MAX_SITE_JOBS:
            raise Invalid(f"a job can have at most {MAX_SITE_JOBS}")
        return values.list_of(self.site_job, value)

    def _spec(self, found: Mapping[str, Json]) -> SiteJobSpec:
        settings = {key: found[key] for key in found.keys() & UNSET.keys()}
        if "cpu_cores" in found:
            settings["cores"] = found["cpu_cores"]
        if "disk_bytes" in found or "disk_bytes_type" in found:
            settings["disk_scratch"] = found.get("disk_bytes_type") == "scratch"
        names = {key: found[key] for key in found.keys() & AUGER_NAMES.keys() if not found.get(AUGER_NAMES[key][0])}
        return SiteJobSpec(settings, found.get("site", ""), names)

    def log_path(self, value: Json) -> str:
        if value != "" and (value := self.path(value)).endswith("/"):
            raise Invalid(f"{values.show(value)} must name a file")
        return value

    def _command(self, value: Json) -> str:
        # As with ssh, the words are joined and a shell reads them again.
        command = values.text(" ".join(values.list_of(values.text, value)) if isinstance(value, list) else value)
        if not command.strip():
            raise Invalid("must not be empty")
        return command

    def _check(self, value: Json) -> str:
        words = values.list_of(values.text, value) if isinstance(value, list) else [values.text(value)]
        return values.text(" ".join(words), MAX_CHECK).strip()

    def _image(self, value: Json) -> str:
        try:
            check_image(name := values.text(value))
        except ValueError as error:
            raise Invalid(str(error)) from None
        return name.strip()

    def _inputs(self, value: Json) -> list[dict[str, str]]:
        if len(given := values.list_of(self._input, value)) < 2:
            return given
        inputs: dict[str, dict[str, str]] = {}
        for each in given:
            if inputs.setdefault(link_name(each["local"]), each)["remote"] != each["remote"]:
                raise Invalid(f"two different files are both called {values.show(link_name(each['local']))}")
        for name in (name for name in inputs if "/" in name):
            if clash := inputs.keys() & map(str, PurePosixPath(name).parents):
                raise Invalid(f"{values.show(clash.pop())} cannot be both a file and a directory")
        return list(inputs.values())

    def _input(self, value: Json) -> dict[str, str]:
        return values.fields(value, self._input_readers, "local", "remote")

    def _input_name(self, value: Json) -> str:
        value = values.name(value, MAX_PATH)
        values.inside_directory(posixpath.basename(value) or value if value.startswith("/") else value)
        return value

    def _outputs(self, value: Json) -> list[dict[str, Json]]:
        if len(outputs := values.list_of(self._output, value)) > 1:
            check_destinations(outputs)
        return outputs

    def _output(self, value: Json) -> dict[str, Json]:
        output = values.fields(value, self._output_readers, "local", "remote")
        if output["local"].startswith("match:"):
            output |= {"local": output["local"].removeprefix("match:"), "wildcard": True}
        values.inside_directory(output["local"])
        return output if all(output.values()) else {key: item for key, item in output.items() if item}

    def _tags(self, value: Json) -> list[dict[str, str]]:
        # swif1 and `status -jobs` write the tags as an object.
        pairs = [{"name": name, "value": each} for name, each in value.items()] if isinstance(value, dict) else value
        return values.list_of(self._tag, pairs)

    def _tag(self, value: Json) -> dict[str, str]:
        tag = values.fields(value, self._tag_readers, "name")
        tag.setdefault("value", "")
        return tag

    def _tag_value(self, value: Json) -> str:
        return values.text(str(value) if isinstance(value, float) else value, MAX_PATH)

    def _condition(self, value: Json) -> str:
        return "file:" + self.path(value)
