"""Jobs just as JobSerializer gives them, several times faster: `status -jobs` may ask for a million."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db.models import F, Q

from sites.models import Login, Site
from workflows.api.responses import AttemptSerializer, JobSerializer
from workflows.models import SETTINGS, Attempt, Barrier, Dependency, Input, Job, SiteJob, Tag
from workflows.models.attempt import with_batch_id

PARTS = ["inputs", "tags", "antecedents", "conditions", "site_jobs", "attempts"]
OF_JOBS = [name for name in JobSerializer.Meta.fields if name not in [*PARTS, "check"]]
OF_ATTEMPTS = [name for name in AttemptSerializer.Meta.fields if name != "site"]
TIMES = [name for name in OF_ATTEMPTS if name.endswith("_at")]


def of(ids: Sequence[int]) -> list[dict[str, Any]]:
    sites = dict(Site.objects.values_list("id", "name"))
    jobs: dict[int, Any] = {
        row["id"]: row
        for row in Job.objects.filter(id__in=list(ids)).order_by("id").values(*OF_JOBS, check=F("check_command"))
    }
    for job in jobs.values():
        job["outputs"] = [{"wildcard": False, "optional": False} | each for each in job["outputs"]]
        job |= {"site": sites[job["site"]], **{part: [] for part in PARTS}}
    theirs = Q(job_id__in=list(jobs))
    for job_id, local, remote in Input.objects.filter(theirs).values_list("job_id", "local", "remote"):
        jobs[job_id]["inputs"].append({"local": local, "remote": remote})
    for job_id, name, value in Tag.objects.filter(theirs).values_list("job_id", "name", "value"):
        jobs[job_id]["tags"].append({"name": name, "value": value})
    waits = Dependency.objects.filter(theirs).values_list("job_id", "barrier__kind", "barrier__subject")
    for job_id, kind, subject in waits:
        if kind != Barrier.Kind.OUTPUT:
            jobs[job_id]["antecedents" if kind == Barrier.Kind.JOBS else "conditions"].append(subject)
    row: Any
    for row in SiteJob.objects.filter(theirs).order_by("id").values("job_id", "site", *SETTINGS):
        row["site"] = sites[row["site"]]
        jobs[row.pop("job_id")]["site_jobs"].append(row)
    attempts = Attempt.objects.filter(theirs).order_by("number")
    rows = list(attempts.values(*OF_ATTEMPTS, "stdout_path", "stderr_path", site=F("login_id")))
    logins = dict(Login.objects.filter(id__in={row["site"] for row in rows}).values_list("id", "site__name"))
    for row in rows:
        row |= {name: _moment(row[name]) for name in TIMES if row[name]}
        row |= {log: with_batch_id(row.pop(f"{log}_path"), row["batch_id"]) or row[log] for log in ("stdout", "stderr")}
        row["site"] = logins[row["site"]]
        jobs[row["job"]]["attempts"].append(row)
    return list(jobs.values())


def _moment(value: datetime) -> str:
    return value.isoformat().replace("+00:00", "Z")
