"""Changes to jobs' settings and to where their outputs go."""

import posixpath
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.db.models import F, QuerySet

from sites.batch import sbatch_flags
from sites.db.bulk import delete_rows, update_rows
from sites.db.chunks import among, chunks
from sites.models import Site
from transfers.models import Transfer
from workflows import plugins
from workflows.errors import Invalid
from workflows.formats import resources
from workflows.formats.spec import JobReader, check_destinations
from workflows.formats.values import Json, fields, show
from workflows.models import Attempt, Job, SiteJob, Workflow

Output = dict[str, Json]
# The annotations that add the latest attempt's figures to a query of site jobs.
OF_LATEST_ATTEMPT = {name: F(f"job__latest_attempt__{name}") for name in resources.ATTEMPT_FIELDS}
# The settings that are replaced whole, and checked as a new job's would be.
TEXTS = {"account", "partition", "constraint", "batch_flags", "command", "shell", "stdout", "stderr"}


class Found(NamedTuple):
    """A file that an attempt was to deliver."""

    attempt_id: int
    path: str
    # The output as it would be if the job had declared this one file.
    output: Output


@dataclass(frozen=True)
class Edits:
    # The keys are those of resources.LARGEST.
    adjustments: Mapping[str, resources.Adjustment] = field(default_factory=dict)
    # New values for any of models.SETTINGS.
    settings: Mapping[str, Json] = field(default_factory=dict)
    more_batch_flags: Sequence[str] = ()
    site: Site | None = None
    # New URIs, by an output's local name and by the directory that outputs went to.
    destinations: Mapping[str, str] = field(default_factory=dict)
    directories: Mapping[str, str] = field(default_factory=dict)
    # New least sizes, by the outputs' local names.
    min_bytes: Mapping[str, int] = field(default_factory=dict)
    check: str | None = None

    @classmethod
    def read(cls, data: Mapping[str, Json], reader: JobReader, site: Site | None) -> "Edits":
        """Read the edits from data that has the keys of the API's modify-jobs."""
        return cls(
            adjustments={key: resources.Adjustment(**data[key]) for key in resources.LARGEST if key in data},
            settings=dict(sorted(fields({key: data[key] for key in data.keys() & TEXTS}, reader.readers).items())),
            more_batch_flags=reader.readers["batch_flags"](data.get("more_batch_flags", [])),
            site=site,
            destinations={_name(local): reader.uri(remote) for local, remote in data.get("outputs", {}).items()},
            directories={
                reader.uri(old).rstrip("/"): reader.uri(new).rstrip("/")
                for old, new in data.get("redirect", {}).items()
            },
            min_bytes={_name(local): size for local, size in data.get("min_bytes", {}).items()},
            check=fields({"check": data.get("check")}, reader.readers).get("check"),
        )

    @property
    def moves_outputs(self) -> bool:
        return bool(self.destinations or self.directories)

    @property
    def changes_outputs(self) -> bool:
        return self.moves_outputs or bool(self.min_bytes)

    @property
    def changes_what_runs(self) -> bool:
        changes_job = self.changes_outputs or self.check is not None
        return bool(self.settings or self.more_batch_flags or self.site or changes_job)

    @property
    def names(self) -> set[str]:
        """Return the names of the site jobs' settings that the edits change."""
        others = {"batch_flags": self.more_batch_flags, "site": self.site}
        return {*self.adjustments, *self.settings, *(name for name, value in others.items() if value)}

    def __str__(self) -> str:
        parts = [f"{key} {each.operation} {each.value:.15g}" for key, each in self.adjustments.items()]
        parts += [f"{key} {shlex.join(new) if isinstance(new, list) else new}" for key, new in self.settings.items()]
        parts += [f"batch_flags add {shlex.join(self.more_batch_flags)}"] if self.more_batch_flags else []
        parts += [f"site {self.site}"] if self.site else []
        parts += [f"outputs {old} to {new}" for old, new in (*self.destinations.items(), *self.directories.items())]
        parts += [f"min_bytes {local} {size}" for local, size in self.min_bytes.items()]
        parts += [f"check {self.check or 'none'}"] if self.check is not None else []
        return ", ".join(parts)

    def without_base(self, job_ids: Sequence[int]) -> tuple[set[int], set[int]]:
        """Return the jobs that have no value for a factor to multiply, and the subset that stays unchanged."""
        if not any(each.operation == "mult" for each in self.adjustments.values()):
            return set(), set()
        lacking, changed = set(), set(job_ids if self.changes_what_runs else ())
        for row in _site_jobs(job_ids):
            new = resources.adjusted(resources.adjustable(row, row), self.adjustments)
            if len(new) < len(self.adjustments):
                lacking.add(row["job_id"])
            if new:
                changed.add(row["job_id"])
        return lacking, lacking - changed

    def apply(self, job_ids: Sequence[int]) -> None:
        if self.site:
            _keep_one_site_job(job_ids, self.site)
        update_rows(SiteJob, {row["id"]: self._settings(row) for row in _site_jobs(job_ids)})
        if self.check is not None:
            Job.objects.filter(id__in=job_ids).update(check_command=self.check)
        if self.changes_outputs:
            jobs = Job.objects.filter(id__in=job_ids).values_list("id", "outputs")
            update_rows(Job, {job_id: {"outputs": self._moved(outputs)} for job_id, outputs in jobs})

    def redirect_found(self, job_ids: Sequence[int]) -> None:
        """Redirect files that are not declared one by one: those of `swif2 output`, and a pattern's matches."""
        moves: dict[int, dict[tuple[str, str], str]] = defaultdict(dict)
        for attempt_id, path, output in _found(Job.objects.filter(id__in=job_ids)):
            if self._match(output):
                moves[attempt_id][path, output["remote"]] = self._destination(output)
        rows = {}
        for attempt_id, earlier in Attempt.objects.filter(id__in=list(moves)).values_list("id", "redirected"):
            new = moves[attempt_id]
            again = {(path, old): new.get((path, last), last) for path, old, last in earlier or ()}
            rows[attempt_id] = {"redirected": [[*key, uri] for key, uri in (again | new).items()]}
        update_rows(Attempt, rows)

    def _settings(self, old: Mapping[str, Json]) -> dict[str, Json]:
        new = {**self.settings, **resources.adjusted(resources.adjustable(old, old), self.adjustments)}
        flags = sbatch_flags.extended(new.pop("batch_flags", old["batch_flags"]), self.more_batch_flags)
        return resources.storing({**old, "batch_flags": flags}, new) | ({"site_id": self.site.id} if self.site else {})

    def check_outputs(self, parts: Iterable[QuerySet[Job]], *, with_found: bool) -> None:
        """Refuse an edit that matches no output of the jobs in `parts`, or makes one file replace another."""
        used: set[str] = set()
        sources: dict[str, str] = {}
        outputs = None
        for jobs in parts:
            for outputs in jobs.values_list("outputs", flat=True):
                check_destinations(moved := self._moved(outputs))
                for old, new in zip(outputs, moved, strict=True):
                    used.update({self._match(old)}, self.min_bytes.keys() & {_name(old["local"])})
                    named = self._match(old) in self.destinations and not new.get("wildcard")
                    if named and sources.setdefault(new["remote"], old["remote"]) != old["remote"]:
                        raise Invalid(f"the outputs of several jobs would all become {new['remote'].partition(':')[2]}")
            used.update(self._match(each.output) for each in (_found(jobs) if with_found else ()))
        for given in (*self.destinations, *self.directories, *self.min_bytes) if outputs is not None else ():
            if given not in used:
                which = f"under {given.partition(':')[2]}" if given in self.directories else f"named {show(given)}"
                raise Invalid(f"none of these jobs has an output {which}")

    def _match(self, output: Output) -> str:
        """Return the key of `destinations` or `directories` that applies to the output, or ""."""
        named = (local for local in self.destinations if posixpath.normpath(output["local"]) == local)
        above = (old for old in self.directories if f"{output['remote']}/".startswith(f"{old}/"))
        return next(named, "") or max(above, key=len, default="")

    def _moved(self, outputs: list[Output]) -> list[Output]:
        return [self._sized(output) | {"remote": self._destination(output)} for output in outputs]

    def _sized(self, output: Output) -> Output:
        least = self.min_bytes.get(_name(output["local"]), output.get("min_bytes"))
        return {key: value for key, value in (output | {"min_bytes": least}).items() if value}

    def _destination(self, output: Output) -> str:
        remote, key = output["remote"], self._match(output)
        if key in self.destinations:
            # The file keeps its name in the new directory, since only that may tell it from another job's.
            keeps_name = self.destinations[key].endswith("/") and not output.get("wildcard")
            return self.destinations[key] + (posixpath.basename(remote) if keeps_name else "")
        return self.directories[key] + remote.removeprefix(key) if key else remote


def unmodifiable(workflow: Workflow, names: set[str], parts: Iterable[QuerySet[Job]]) -> dict[str, str]:
    """Return those of the named settings that cannot be modified in these jobs, each with the reason.

    One job that forbids the command or the shell rules it out, since the change would break that job. Any other setting
    is ruled out only if every job forbids it.
    """
    kinds = [kind for kind in plugins.of(workflow).unmodifiable if kind.names & names]
    found, ordinary = set(), set()
    for jobs in parts if kinds else ():
        found |= {kind for kind in kinds if kind not in found and jobs.filter(kind.jobs).exists()}
        ordinary |= {kind for kind in kinds if kind not in ordinary and jobs.exclude(kind.jobs).exists()}
    return {
        name: kind.why
        for kind in found
        for name in sorted(kind.names & names)
        if kind not in ordinary or name in ("command", "shell")
    }


def _site_jobs(job_ids: Sequence[int]) -> Iterable[Mapping[str, Json]]:
    return SiteJob.objects.filter(among(job_ids, "job_id")).values(
        "id", "job_id", *resources.FIELDS, **OF_LATEST_ATTEMPT
    )


def _name(local: str) -> str:
    return posixpath.normpath(local.removeprefix("match:"))


def _found(jobs: QuerySet[Job]) -> Iterator[Found]:
    directories = dict(jobs.exclude(latest_attempt=None).values_list("latest_attempt_id", "latest_attempt__directory"))
    for each in Transfer.objects.filter(attempt_id__in=list(directories), direction=Transfer.Direction.OUTPUT):
        local = each.exact_local.rpartition(f"/{posixpath.basename(directories[each.attempt_id])}/")[2]
        yield Found(each.attempt_id, each.exact_local, {"local": local, "remote": each.exact_remote})


def _keep_one_site_job(job_ids: Sequence[int], site: Site) -> None:
    """Leave each job with one site job: its own for this site, or else its first."""
    rows = list(SiteJob.objects.filter(job_id__in=job_ids).values_list("id", "job_id", "site_id"))
    # The preferred site job sorts last, and so wins.
    kept = {job_id: id for id, job_id, _ in sorted(rows, key=lambda row: (row[2] == site.id, -row[0]))}
    for ids in chunks(id for id, job_id, _ in rows if kept[job_id] != id):
        delete_rows(SiteJob.objects.filter(id__in=ids))
