"""A workflow as an import file: JSON on one line, made piece by piece so that its size does not matter."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sites.db.chunks import id_chunks
from sites.models import Site
from workflows.formats import rules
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
    yield json.dumps(_given(header)).removesuffix("}") + ', "jobs": ['
    sites = dict(Site.objects.values_list("id", "name"))
    for position, ids in enumerate(id_chunks(Job.objects.filter(workflow=workflow))):
        yield (", " if position else "") + json.dumps(list(_jobs(ids, sites, workflow.site.name)))[1:-1]
    yield "]}\n"


def _jobs(ids: Sequence[int], sites: Mapping[int, str], usual_site: str) -> Iterator[dict[str, Any]]:
    parts: dict[tuple[int, str], list[Any]] = defaultdict(list)
    for job_id, local, remote in Input.objects.filter(job_id__in=ids).values_list("job_id", "local", "remote"):
        parts[job_id, "inputs"].append({"local": local, "remote": remote})
    for job_id, name, value in Tag.objects.filter(job_id__in=ids).values_list("job_id", "name", "value"):
        parts[job_id, "tags"].append({"name": name, "value": value})
    waits = Dependency.objects.filter(job_id__in=ids).values_list("job_id", "barrier__kind", "barrier__subject")
    for job_id, kind, subject in (row for row in waits if row[1] != Barrier.Kind.OUTPUT):
        is_file = kind == Barrier.Kind.FILE
        parts[job_id, "conditions" if is_file else "antecedents"].append(
            subject.replace("file:", "file://", 1) if is_file else subject
        )
    site_jobs = SiteJob.objects.filter(job_id__in=ids).values("id", "job_id", "site_id", *SETTINGS)
    for row in sorted(site_jobs, key=lambda row: row["id"]):
        parts[row["job_id"], "site_jobs"].append({"site": sites[row["site_id"]], **_site_job(row)})
    jobs = Job.objects.filter(id__in=ids).order_by("id")
    for job in jobs.values("id", "name", "phase", "outputs", "check_command", "catalog", "image"):
        first, *others = parts[job["id"], "site_jobs"]
        if not others and first["site"] == usual_site:
            del first["site"]
        yield _given(
            {
                "name": job["name"],
                "phase": job["phase"],
                # Each says all of its own, since one cannot unsay what it would take from the job.
                **({"site_jobs": [first, *others]} if others else first),
                **{key: parts[job["id"], key] for key in ("tags", "antecedents", "conditions", "inputs")},
                **{key: job[key] for key in ("outputs", "catalog", "image")},
                "check": job["check_command"],
            }
        )


def _site_job(settings: Mapping[str, Any]) -> dict[str, Any]:
    return _given(
        {
            "command": [settings["command"]],
            **{key: settings[key] for key in ("shell", "account", "partition", "constraint")},
            "cpu_cores": settings["cores"],
            **{key: settings[key] for key in ("ram_bytes", "disk_bytes", "time_secs", "batch_flags")},
            "disk_bytes_type": "scratch" if settings["disk_scratch"] else None,
            "exclusive": settings["exclusive"] or None,
            **{key: settings[key] for key in ("stdout", "stderr")},
        }
    )


def _given(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value not in (None, "", [])}
