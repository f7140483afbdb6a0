"""Write a workflow as an import file. The JSON is yielded in pieces, so that its size does not matter."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat

from sites.db.chunks import among, grouped, id_chunks
from sites.db.columns import Columns, as_rows, nested, read_columns
from sites.models import Site
from workflows.formats import rules
from workflows.formats.values import Json
from workflows.models import SETTINGS, Barrier, Dependency, Input, Job, SiteJob, Tag, Workflow

CHUNK = 2000
AWAITED = {"antecedents": Barrier.Kind.JOBS.value, "conditions": Barrier.Kind.FILE.value}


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
        "bundle_secs": workflow.bundle_secs,
        "replace": workflow.replace or None,
        "rules": [rules.write(rule) for rule in workflow.rules.all()],
    }
    yield json.dumps(_without_empty(header)).removesuffix("}") + ', "jobs": ['
    sites = dict(Site.objects.values_list("id", "name"))
    for position, ids in enumerate(id_chunks(Job.objects.filter(workflow=workflow), CHUNK)):
        yield (", " if position else "") + json.dumps(list(_jobs(ids, sites, workflow.site.name)))[1:-1]
    yield "]}\n"


def job_parts(ids: Sequence[int], sites: Mapping[int, str]) -> Columns:
    """Return the columns of the inputs, tags, antecedents, conditions and site_jobs of jobs, whose ids must ascend."""
    of_jobs = among(ids, "job_id")

    def part(model: type[Input | Tag | SiteJob], *names: str) -> Columns:
        found = read_columns(model.objects.filter(of_jobs).order_by("job_id", "id"), *names, "job")
        return nested(ids, found, found.pop("job"))

    edges = Dependency.objects.filter(of_jobs).order_by("job_id", "id")
    waits = edges.values_list("job_id", "barrier__kind", "barrier__subject")
    subjects = grouped(((job_id, kind), subject) for job_id, kind, subject in waits)
    site_jobs = part(SiteJob, "site", *SETTINGS)
    site_jobs["columns"]["site"] = [sites[each] for each in site_jobs["columns"]["site"]]
    return {
        "inputs": part(Input, "local", "remote"),
        "tags": part(Tag, "name", "value"),
        **{key: [subjects.get(each, []) for each in zip(ids, repeat(kind))] for key, kind in AWAITED.items()},
        "site_jobs": site_jobs,
    }


def _jobs(ids: Sequence[int], sites: Mapping[int, str], usual_site: str) -> Iterator[dict[str, Json]]:
    jobs = Job.objects.filter(among(ids)).order_by("id")
    columns = read_columns(jobs, "id", "name", "phase", "outputs", "check_command", "catalog", "image")
    for job in as_rows(columns | job_parts(columns["id"], sites)):
        first, *others = map(_site_job, job["site_jobs"])
        if not others and first["site"] == usual_site:
            del first["site"]
        yield _without_empty(
            {
                "name": job["name"],
                "phase": job["phase"],
                # Each site job gets all its settings, since it could not unset one that it inherited from the job.
                **({"site_jobs": [first, *others]} if others else first),
                "tags": job["tags"],
                "antecedents": job["antecedents"],
                "conditions": [uri.replace("file:", "file://", 1) for uri in job["conditions"]],
                "inputs": job["inputs"],
                "outputs": job["outputs"],
                "catalog": job["catalog"],
                "image": job["image"],
                "check": job["check_command"],
            }
        )


def _site_job(settings: Mapping[str, Json]) -> dict[str, Json]:
    return _without_empty(
        {
            "site": settings["site"],
            "command": [settings["command"]],
            "shell": settings["shell"],
            "account": settings["account"],
            "partition": settings["partition"],
            "constraint": settings["constraint"],
            "cpu_cores": settings["cores"],
            "ram_bytes": settings["ram_bytes"],
            "disk_bytes": settings["disk_bytes"],
            "time_secs": settings["time_secs"],
            "batch_flags": settings["batch_flags"],
            "disk_bytes_type": "scratch" if settings["disk_scratch"] else None,
            "exclusive": settings["exclusive"] or None,
            "stdout": settings["stdout"],
            "stderr": settings["stderr"],
        }
    )


def _without_empty(keys: Mapping[str, Json]) -> dict[str, Json]:
    return {key: value for key, value in keys.items() if value or value == 0}
