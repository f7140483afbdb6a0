"""The API's replies in the shapes that SWIF2 prints, which users' scripts parse."""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime

from swifsite.client import Record

# The name of the home site's file systems in an input's URI. Scripts cut it off by this spelling.
HOME = "jlab"
TIMES = ("_ts", "slurm_start", "slurm_end")
# In text, a tag with one of these names would pass for the job's own key.
JOB_KEYS = re.compile(
    r"job_(id|name|status|outcome|execution|superseded|phase|image|image_digest|ran_in|check|waiting_for|attempt_\w+)"
    r"|slurm_\w+|site_job_\w+|num_attempts|local|remote|min_bytes|alternative_\w+|cached_from_\w+"
)

# Pairs of a key to print and the API's field that has its value.
Keys = Sequence[tuple[str, str]]


def _prefixed(prefix: str, *fields: str) -> Keys:
    return [(prefix + field, field) for field in fields]


CHECK = _prefixed("job_", "check")
CHECK_AND_WAIT = _prefixed("job_", "check", "waiting_for")
AMOUNTS = [("site_job_cpu_cores", "cores"), *_prefixed("site_job_", "ram_bytes", "disk_bytes", "time_secs")]
LOGS = _prefixed("site_job_", "stdout", "stderr")
OF_SITE_JOBS = [
    ("site_name", "site"),
    *_prefixed("site_job_", "command", "shell", "account", "partition", "constraint", "batch_flags"),
]
OF_ATTEMPTS = [
    ("job_attempt_problem", "problem"),
    ("job_attempt_problem_details", "details"),
    *_prefixed("job_attempt_", "resolution", "directory", "ran_in", "image_digest"),
    ("site_name", "site"),
]
OF_BATCH_JOBS = [(f"slurm_{name}",) * 2 for name in ("id", "exitcode", "state", "start", "end", "nodelist")]


def milliseconds(timestamp: str | None) -> int | None:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1000) if timestamp else None


def clock_time(epoch_ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S.0", time.localtime(epoch_ms // 1000))


def present(record: Record) -> Record:
    """Drop the empty values, since scripts test for a key's presence."""
    return {key: value for key, value in record.items() if value or value == 0}


def identity(workflow: Record) -> Record:
    return {"workflow_id": workflow["id"], "workflow_name": workflow["name"], "workflow_user": workflow["user"]}


def summary(workflow: Record) -> Record:
    counts = workflow["progress"]
    dispatched = {
        "dispatched_preparing": counts["preparing"],
        "dispatched_running": counts["running"],
        "dispatched_pending": counts["queued"],
        "dispatched_other": counts["other"],
        "dispatched_reaping": counts["reaping"],
    }
    return present(
        {
            **identity(workflow),
            "workflow_site": workflow["site"],
            "workflow_site_login": workflow["login"],
            "workflow_site_storage": workflow["storage"],
            "workflow_suspended": int(workflow["suspended"]),
            "workflow_archived": 1 if workflow["archived"] else None,
            "workflow_lacks_outputs": 1 if workflow["lacks_outputs"] and workflow["phase"] is None else None,
            "workflow_replace": 1 if workflow["replace"] else None,
            "max_concurrent": workflow["max_concurrent"],
            "error_limit": workflow["max_problems"],
            "job_limit": workflow["job_limit"],
            "phase_limit": workflow["phase_limit"],
            "bundle_secs": workflow["bundle_secs"],
            "phase": workflow["phase"],
            "jobs": workflow["jobs"],
            "undispatched": counts["pending"],
            "dispatched": sum(dispatched.values()),
            **dispatched,
            "succeeded": counts["done"],
            "skipped": workflow["skipped"] if workflow["skipped"] or workflow["kind"] == "pipeline" else None,
            "abandoned": counts["abandoned"],
            "problems": counts["problem"],
            "problem_types": ",".join(workflow["problems"]),
            "attempts": workflow["attempts"],
            "input_mb_processed": round(workflow["input_bytes"] / 10**6),
            "output_mb_generated": round(workflow["output_bytes"] / 10**6),
            "xfer_mb_from_tape": round(workflow["tape_bytes"] / 10**6),
            "xfer_globus_jobs": workflow["globus_attempts"],
            "create_ts": milliseconds(workflow["created_at"]),
            "update_ts": milliseconds(workflow["updated_at"]),
            "summary_ts": round(time.time() * 1000),
        }
    )


def job(row: Record) -> Record:
    """Return a job's record. It is built key by key, which takes half the time, since a list may have millions."""
    attempts = list(map(_attempt, row["attempts"]))
    # Once a job is back in the queue, its last attempt's problem is history.
    latest = row["attempts"][-1] if attempts and row["state"] != "pending" else {}
    settings, *others = row["site_jobs"]
    if others:
        settings, *others = sorted(row["site_jobs"], key=lambda each: each["site"] != row["site"])
    has_problem, origin = row["progress"] == "problem", row.get("call") and row["call"].get("cached_from")
    shown = {"job_id": row["id"], "job_name": row["name"], "job_status": row["state"]}
    if row["outcome"]:
        shown["job_outcome"] = row["outcome"]
    if origin:
        shown |= present(_cached_from(origin))
    if row["execution"] > 1:
        shown["job_execution"] = row["execution"]
    if row["superseded"]:
        shown["job_superseded"] = True
    shown["job_phase"] = row["phase"]
    _copy_filled(shown, row, (("job_image", "image"),))
    _copy_filled(shown, origin or latest, (("job_ran_in", "ran_in"), ("job_image_digest", "image_digest")))
    _copy_filled(shown, row, CHECK if has_problem else CHECK_AND_WAIT)
    shown["num_attempts"] = len(attempts)
    if row["tags"]:
        shown["tags"] = {tag["name"]: tag["value"] for tag in row["tags"]}
    _copy_filled(shown, row, (("antecedents", "antecedents"), ("conditions", "conditions")))
    _copy_filled(shown, settings, OF_SITE_JOBS)
    _copy_set(shown, settings, AMOUNTS)
    for key, log in LOGS:
        if path := latest.get(log) or settings[log]:
            shown[key] = path
    if others:
        shown["alternatives"] = list(map(_alternative, others))
    if row["inputs"]:
        shown["inputs"] = list(map(_input, row["inputs"]))
    if row["outputs"]:
        shown["outputs"] = list(map(_output, row["outputs"]))
    if latest:
        shown["job_attempt_id"] = latest["id"]
        if row["state"] != "abandoned":
            shown["job_attempt_status"] = latest["state"]
    if row["problem"]:
        shown["job_attempt_problem"] = row["problem"]
    if has_problem:
        _copy_filled(shown, latest, (("job_attempt_problem_details", "details"), ("job_attempt_cause", "cause")))
    if latest:
        _copy_set(shown, attempts[-1], OF_BATCH_JOBS)
    if attempts:
        shown["attempts"] = attempts
    return shown


def _copy_filled(shown: Record, record: Record, keys: Keys) -> None:
    for key, field in keys:
        if value := record.get(field):
            shown[key] = value


def _copy_set(shown: Record, record: Record, keys: Keys) -> None:
    """Copy 0 too."""
    for key, field in keys:
        if (value := record.get(field)) is not None:
            shown[key] = value


def problem(row: Record) -> Record:
    keys = ("job_id", "job_name", "job_attempt_id", "job_attempt_problem", "job_attempt_problem_details")
    shown = job(row)
    return {key: shown[key] for key in (*keys, "job_attempt_cause", "slurm_id") if key in shown}


def transfer(row: Record) -> Record:
    return present(
        {
            "job_id": row["job"],
            "job_name": row["job_name"],
            "job_attempt_id": row["attempt"],
            "transfer_id": row["id"],
            "transfer_direction": row["direction"],
            "transfer_status": row["state"],
            "workflow_name": row.get("workflow_name"),
            "site_name": row.get("site"),
            "transfer_mover": row.get("mover"),
            "transfer_note": row.get("note"),
            "local": row["local"],
            "remote": row["remote"],
            "transfer_bytes": row["size"],
            "transfer_checksum": row["checksum"],
            "transfer_error": row["error"],
            "create_ts": milliseconds(row["queued_at"]),
            "finish_ts": milliseconds(row["finished_at"]),
        }
    )


def storage(row: Record) -> Record:
    return {
        "site_name": row["site"],
        "site_path": row["root"],
        "staged_files": row["staged_files"],
        "staged_bytes": row["staged_bytes"],
        "attempt_directories": row["directories"],
        **({key: row[key] for key in ("kept_files", "kept_bytes", "kept_paths")} if row["kept_files"] else {}),
    }


def staged_file(row: Record) -> Record:
    return present(
        {
            "catalog_number": row["catalog_number"],
            "remote": row["remote"],
            "site_name": row["site"],
            "storage_name": row["storage"],
            "staged_path": row["path"],
            "staged_status": row["state"],
            "staged_bytes": row["size"],
            "staged_checksum": row["checksum"],
            "tape_volume": row["volume"],
            "use_ts": milliseconds(row["used_at"]),
        }
    )


def key_advice(login: Record) -> str:
    name = "" if login["name"] == "default" else f" -name {login['name']}"
    return (
        f"add the public key to ~/.ssh/authorized_keys of {login['unix_name']} on {login['host']},"
        f" then: swif2 test-login -site {login['site']}{name}"
    )


def _cached_from(origin: Record) -> Record:
    return {
        "cached_from_workflow": origin["workflow_name"],
        "cached_from_job": origin["job_name"],
        "cached_from_id": origin["job_id"],
        "cached_from_ts": milliseconds(origin["made_at"]),
    }


def _alternative(site_job: Record) -> Record:
    """Keep the API's keys, so that scripts which search for site_job_* find only the site job in use."""
    return present({key: value for key, value in site_job.items() if value is not False})


def _input(file: Record) -> Record:
    remote = file["remote"]
    return {"local": file["local"], "remote": f"file:{HOME}:{remote[5:]}" if remote.startswith("file:") else remote}


def _output(file: Record) -> Record:
    local = f"match:{file['local']}" if file["wildcard"] else file["local"]
    shown = {"local": local, "remote": file["remote"].partition(":")[2]}
    return shown if file.get("min_bytes") is None else shown | {"min_bytes": file["min_bytes"]}


def _attempt(attempt: Record) -> Record:
    shown = {"job_id": attempt["job"], "job_attempt_id": attempt["id"], "job_attempt_status": attempt["state"]}
    _copy_filled(shown, attempt, OF_ATTEMPTS)
    _copy_set(shown, attempt, AMOUNTS)
    _copy_filled(shown, attempt, LOGS)
    if batch_id := attempt["batch_id"]:
        shown["slurm_id"] = int(batch_id) if batch_id.isdecimal() else batch_id
    if attempt["exit_code"] is not None:
        shown["slurm_exitcode"] = attempt["exit_code"]
    if attempt["batch_state"]:
        shown["slurm_state"] = attempt["batch_state"]
    if attempt["started_at"]:
        shown["slurm_start"] = milliseconds(attempt["started_at"])
    if attempt["ended_at"]:
        shown["slurm_end"] = milliseconds(attempt["ended_at"])
    if attempt["nodes"]:
        shown["slurm_nodelist"] = attempt["nodes"]
    return shown


def flatten(record: Record) -> Iterator[tuple[str, object]]:
    """Yield a record's lines of text. Only JSON has earlier attempts, so that each key means the latest."""
    for key, value in record.items():
        if key == "tags":
            for name, each in value.items():
                yield f"tag:{name}" if JOB_KEYS.fullmatch(name) else name, each
        elif not isinstance(value, list):
            yield key, clock_time(value) if key.endswith(TIMES) else value
        elif key in ("inputs", "outputs"):
            for file in value:
                yield from file.items()
        elif key in ("antecedents", "conditions", "kept_paths"):
            yield from ((key.removesuffix("s"), item) for item in value)
        elif key == "alternatives":
            pairs = (pair for site_job in value for pair in site_job.items())
            yield from (
                (f"alternative_{name}", " ".join(each) if name == "batch_flags" else each) for name, each in pairs
            )
        elif key == "site_job_batch_flags":
            yield key, " ".join(value)
