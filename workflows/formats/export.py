"""Write a workflow as an import file. The JSON is yielded in pieces, so that its size does not matter."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from sites.db.chunks import id_chunks
from sites.models import Site
from workflows.formats import rules
from workflows.formats.values import Json
from workflows.models import SETTINGS, Barrier, Dependency, Input, Job, SiteJob, Tag, Workflow


def pieces(workflow: Workflow) -> Iterator[str]:
    header = {
        "name": workflow.name,
        "site": workflow.site.name,
        "site_login": workflow.login,
        "site_storage": workflow.storage,
        "max_dispatched": workflow.max_concurrent,
        "max_problems": workflow.max_problems,
        "job_limit": workflow.job_limit,
        "phase_limit": workflow.phase_limit,
        "replace": workflow.replace or None,
        "rules": [rules.write(rule) for rule in workflow.rules.all()],
    }
    yield json.dumps(_without_empty(header)).removesuffix("}") + ', "jobs": ['
    sites = dict(Site.objects.values_list("id", "name"))
    for position, ids in enumerate(id_chunks(Job.objects.filter(workflow=workflow))):
        yield (", " if position else "") + json.dumps(list(_jobs(ids, sites, workflow.site.name)))[1:-1]
    yield "]}\n"


def job_parts(ids: Sequence[int], sites: Mapping[int, str]) -> dict[tuple[int, str], list[Json]]:
    """Return the jobs' inputs, tags, antecedents, conditions and site_jobs as JSON, by job id and that key."""
    parts: dict[tuple[int, str], list[Json]] = defaultdict(list)
    for job_id, local, remote in Input.objects.filter(job_id__in=ids).values_list("job_id", "local", "remote"):
        parts[job_id, "inputs"].append({"local": local, "remote": remote})
    for job_id, name, value in Tag.objects.filter(job_id__in=ids).values_list("job_id", "name", "value"):
        parts[job_id, "tags"].append({"name": name, "value": value})
    waits = Dependency.objects.filter(job_id__in=ids).values_list("job_id", "barrier__kind", "barrier__subject")
    for job_id, kind, subject in waits:
        if kind != Barrier.Kind.OUTPUT:
            parts[job_id, "conditions" if kind == Barrier.Kind.FILE else "antecedents"].append(subject)
    site_jobs: Iterable[Json] = SiteJob.objects.filter(job_id__in=ids).values("id", "job_id", "site", *SETTINGS)
    for row in sorted(site_jobs, key=lambda row: row["id"]):
        del row["id"]
        row["site"] = sites[row["site"]]
        parts[row.pop("job_id"), "site_jobs"].append(row)
    return parts


def _jobs(ids: Sequence[int], sites: Mapping[int, str], usual_site: str) -> Iterator[dict[str, Json]]:
    parts = job_parts(ids, sites)
    jobs = Job.objects.filter(id__in=ids).order_by("id")
    for job in jobs.values("id", "name", "phase", "outputs", "check_command", "catalog", "image"):
        first, *others = map(_site_job, parts[job["id"], "site_jobs"])
        if not others and first["site"] == usual_site:
            del first["site"]
        yield _without_empty(
            {
                "name": job["name"],
                "phase": job["phase"],
                # Each site job gets all its settings, since it could not unset one that it inherited from the job.
                **({"site_jobs": [first, *others]} if others else first),
                **{key: parts[job["id"], key] for key in ("tags", "antecedents")},
                "conditions": [uri.replace("file:", "file://", 1) for uri in parts[job["id"], "conditions"]],
                "inputs": parts[job["id"], "inputs"],
                **{key: job[key] for key in ("outputs", "catalog", "image")},
                "check": job["check_command"],
            }
        )


def _site_job(settings: Mapping[str, Json]) -> dict[str, Json]:
    return _without_empty(
        {
            "site": settings["site"],
            "command": [settings["command"]],
            **{key: settings[key] for key in ("shell", "account", "partition", "constraint")},
            "cpu_cores": settings["cores"],
            **{key: settings[key] for key in ("ram_bytes", "disk_bytes", "time_secs", "batch_flags")},
            "disk_bytes_type": "scratch" if settings["disk_scratch"] else None,
            "exclusive": settings["exclusive"] or None,
            **{key: settings[key] for key in ("stdout", "stderr")},
        }
    )


def _without_empty(keys: Mapping[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in keys.items() if value not in (None, "", [])}
