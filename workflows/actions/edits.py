"""Changes to jobs' settings and to where their outputs go."""

import posixpath
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from django.db.models import F

from sites.batch import sbatch_flags
from sites.database import chunks, delete_rows, update_rows
from sites.models import Site
from workflows import resources
from workflows.errors import Invalid
from workflows.formats.spec import JobReader, check_destinations
from workflows.formats.values import fields, show
from workflows.models import Job, SiteJob

Output = dict[str, Any]
# For a query of site jobs: what their jobs' latest attempts were granted.
GRANTED = {name: F(f"job__latest_attempt__{name}") for name in ("granted_ram_bytes", "granted_time_secs")}
# The settings that are taken as they are, and checked as a new job's would be.
TEXTS = {"account", "partition", "constraint", "batch_flags", "command", "shell", "stdout", "stderr"}


@dataclass(frozen=True)
class Edits:
    # By the keys of resources.LARGEST.
    adjustments: Mapping[str, resources.Adjustment] = field(default_factory=dict)
    # New values for any of models.SETTINGS.
    settings: Mapping[str, Any] = field(default_factory=dict)
    more_batch_flags: Sequence[str] = ()
    site: Site | None = None
    # New URIs by the outputs' local names, and by the directories that they went to.
    destinations: Mapping[str, str] = field(default_factory=dict)
    directories: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, data: Mapping[str, Any], reader: JobReader, site: Site | None) -> "Edits":
        """`data` has the keys of the API's modify-jobs."""
        return cls(
            adjustments={key: resources.Adjustment(**data[key]) for key in resources.LARGEST if key in data},
            settings=dict(sorted(fields({key: data[key] for key in data.keys() & TEXTS}, reader.readers).items())),
            more_batch_flags=reader.readers["batch_flags"](data.get("more_batch_flags", [])),
            site=site,
            destinations={
                posixpath.normpath(local.removeprefix("match:")): reader.uri(remote)
                for local, remote in data.get("outputs", {}).items()
            },
            directories={
                reader.uri(old).rstrip("/"): reader.uri(new).rstrip("/")
                for old, new in data.get("redirect", {}).items()
            },
        )

    @property
    def moves_outputs(self) -> bool:
        return bool(self.destinations or self.directories)

    @property
    def changes_what_runs(self) -> bool:
        return bool(self.settings or self.more_batch_flags or self.site or self.moves_outputs)

    def __str__(self) -> str:
        said = [f"{key} {each.operation} {each.value:.15g}" for key, each in self.adjustments.items()]
        said += [f"{key} {shlex.join(new) if isinstance(new, list) else new}" for key, new in self.settings.items()]
        said += [f"batch_flags add {shlex.join(self.more_batch_flags)}"] if self.more_batch_flags else []
        said += [f"site {self.site}"] if self.site else []
        said += [f"outputs {old} to {new}" for old, new in (*self.destinations.items(), *self.directories.items())]
        return ", ".join(said)

    def apply(self, job_ids: Sequence[int]) -> None:
        if self.site:
            _keep_one_site_job(job_ids, self.site)
        site_jobs: Any = SiteJob.objects.filter(job_id__in=job_ids).values("id", *resources.FIELDS, **GRANTED)
        update_rows(SiteJob, {row["id"]: self._settings(row) for row in site_jobs})
        if self.moves_outputs:
            jobs = Job.objects.filter(id__in=job_ids).values_list("id", "outputs")
            update_rows(Job, {job_id: {"outputs": self._moved(outputs)} for job_id, outputs in jobs})

    def _settings(self, old: Mapping[str, Any]) -> dict[str, Any]:
        new = {**self.settings, **resources.adjusted(resources.requested(old, old), self.adjustments)}
        flags = sbatch_flags.extended(new.pop("batch_flags", old["batch_flags"]), self.more_batch_flags)
        return resources.storing({**old, "batch_flags": flags}, new) | ({"site_id": self.site.id} if self.site else {})

    def check_outputs(self, jobs: Iterable[list[Output]]) -> None:
        """Given every job's outputs, refuse a change that is mistyped, or by which one file would replace another."""
        used: Counter[str] = Counter()
        sources: dict[str, str] = {}
        outputs = None
        for outputs in jobs:
            check_destinations(moved := self._moved(outputs))
            for old, new in zip(outputs, moved, strict=True):
                used[self._match(old)] += 1
                named = self._match(old) in self.destinations and not new.get("wildcard")
                if named and sources.setdefault(new["remote"], old["remote"]) != old["remote"]:
                    raise Invalid(f"the outputs of several jobs would all become {new['remote'].partition(':')[2]}")
        for given in (*self.destinations, *self.directories) if outputs is not None else ():
            if not used[given]:
                which = f"named {show(given)}" if given in self.destinations else f"under {given.partition(':')[2]}"
                raise Invalid(f"none of these jobs has an output {which}")

    def _match(self, output: Output) -> str:
        """The key of `destinations` or `directories` that is for this output, if any."""
        named = (local for local in self.destinations if posixpath.normpath(output["local"]) == local)
        above = (old for old in self.directories if f"{output['remote']}/".startswith(f"{old}/"))
        return next(named, "") or max(above, key=len, default="")

    def _moved(self, outputs: list[Output]) -> list[Output]:
        return [output | {"remote": self._destination(output)} for output in outputs]

    def _destination(self, output: Output) -> str:
        remote, key = output["remote"], self._match(output)
        if key in self.destinations:
            # In another directory it keeps its name, which may be all that tells it from another job's.
            keeps_name = self.destinations[key].endswith("/") and not output.get("wildcard")
            return self.destinations[key] + (posixpath.basename(remote) if keeps_name else "")
        return self.directories[key] + remote.removeprefix(key) if key else remote


def _keep_one_site_job(job_ids: Sequence[int], site: Site) -> None:
    """The jobs are to run there and nowhere else. Each keeps the one that it has there, or else its first."""
    rows = list(SiteJob.objects.filter(job_id__in=job_ids).values_list("id", "job_id", "site_id"))
    # The best comes last.
    kept = {job_id: id for id, job_id, _ in sorted(rows, key=lambda row: (row[2] == site.id, -row[0]))}
    for ids in chunks(id for id, job_id, _ in rows if kept[job_id] != id):
        delete_rows(SiteJob.objects.filter(id__in=ids))
