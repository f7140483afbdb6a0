"""The API's replies in the shapes that SWIF2 prints, which users' scripts parse."""

import re
import time
from collections.abc import Iterator
from datetime import datetime

from swifsite.client import Record

# The name of the home site's file systems in an input's URI. Scripts cut it off by this spelling.
HOME = "jlab"
AMOUNTS = ("ram_bytes", "disk_bytes", "time_secs")
# In text, a tag with one of these names would pass for the job's own key.
JOB_KEYS = (
    r"job_(id|name|status|outcome|execution|superseded|phase|image|image_digest|ran_in|check|waiting_for|attempt_\w+)"
    r"|slurm_\w+|site_job_\w+|num_attempts|local|remote|min_bytes|alternative_\w+|cached_from_\w+"
)


def milliseconds(timestamp: str | None) -> int | None:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1000) if timestamp else None


def clock_time(epoch_ms: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S.0", time.localtime(epoch_ms // 1000))


def present(record: Record) -> Record:
    """Drop the empty values, since scripts test for a key's presence."""
    return {key: value for key, value in record.items() if value is not None and value not in ("", [], {})}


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
    # Once a job is back in the queue, its last attempt's problem is history.
    latest = row["attempts"][-1] if row["attempts"] and row["state"] != "pending" else {}
    settings = next((each for each in row["site_jobs"] if each["site"] == row["site"]), row["site_jobs"][0])
    has_problem, origin = row["progress"] == "problem", (row.get("call") or {}).get("cached_from")
    return present(
        {
            "job_id": row["id"],
            "job_name": row["name"],
            "job_status": row["state"],
            "job_outcome": row["outcome"],
            **(_cached_from(origin) if origin else {}),
            "job_execution": row["execution"] if row["execution"] > 1 else None,
            "job_superseded": row["superseded"] or None,
            "job_phase": row["phase"],
            "job_image": row["image"],
            **_prefixed("job_", origin or latest, "ran_in", "image_digest"),
            "job_check": row["check"],
            "job_waiting_for": None if has_problem else row.get("waiting_for"),
            "num_attempts": len(row["attempts"]),
            "tags": {tag["name"]: tag["value"] for tag in row["tags"]},
            "antecedents": row["antecedents"],
            "conditions": row["conditions"],
            "site_name": settings["site"],
            **_prefixed("site_job_", settings, "command", "shell", "account", "partition", "constraint", "batch_flags"),
            "site_job_cpu_cores": settings["cores"],
            **_prefixed("site_job_", settings, *AMOUNTS),
            "site_job_stdout": latest.get("stdout") or settings["stdout"],
            "site_job_stderr": latest.get("stderr") or settings["stderr"],
            "alternatives": [_alternative(each) for each in row["site_jobs"] if each is not settings],
            "inputs": [_input(file) for file in row["inputs"]],
            "outputs": [_output(file) for file in row["outputs"]],
            "job_attempt_id": latest.get("id"),
            "job_attempt_status": latest.get("state") if row["state"] != "abandoned" else None,
            "job_attempt_problem": row["problem"],
            "job_attempt_problem_details": latest["details"] if has_problem else None,
            "job_attempt_cause": latest["cause"] if has_problem else None,
            **(_batch_job(latest) if latest else {}),
            "attempts": [_attempt(attempt) for attempt in row["attempts"]],
        }
    )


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


def _prefixed(prefix: str, record: Record, *keys: str) -> Record:
    return {prefix + key: record.get(key) for key in keys}


def _alternative(site_job: Record) -> Record:
    """Keep the API's keys, so that scripts which search for site_job_* find only the site job in use."""
    return present({key: value for key, value in site_job.items() if value is not False})


def _input(file: Record) -> Record:
    remote = file["remote"]
    return {"local": file["local"], "remote": f"file:{HOME}:{remote[5:]}" if remote.startswith("file:") else remote}


def _output(file: Record) -> Record:
    local = f"match:{file['local']}" if file["wildcard"] else file["local"]
    return {"local": local, "remote": file["remote"].partition(":")[2]} | present({"min_bytes": file.get("min_bytes")})


def _batch_job(attempt: Record) -> Record:
    return {
        "slurm_id": int(attempt["batch_id"]) if attempt["batch_id"].isdecimal() else attempt["batch_id"],
        "slurm_exitcode": attempt["exit_code"],
        "slurm_state": attempt["batch_state"],
        "slurm_start": milliseconds(attempt["started_at"]),
        "slurm_end": milliseconds(attempt["ended_at"]),
        "slurm_nodelist": attempt["nodes"],
    }


def _attempt(attempt: Record) -> Record:
    return present(
        {
            "job_id": attempt["job"],
            "job_attempt_id": attempt["id"],
            "job_attempt_status": attempt["state"],
            "job_attempt_problem": attempt["problem"],
            "job_attempt_problem_details": attempt["details"],
            **_prefixed("job_attempt_", attempt, "resolution", "directory", "ran_in", "image_digest"),
            "site_name": attempt["site"],
            "site_job_cpu_cores": attempt["cores"],
            **_prefixed("site_job_", attempt, *AMOUNTS, "stdout", "stderr"),
            **_batch_job(attempt),
        }
    )


def flatten(record: Record) -> Iterator[tuple[str, object]]:
    """Yield a record's lines of text. Only JSON has earlier attempts, so that each key means the latest."""
    for key, value in record.items():
        if key == "tags":
            yield from ((f"tag:{name}" if re.fullmatch(JOB_KEYS, name) else name, each) for name, each in value.items())
        elif key in ("inputs", "outputs"):
            yield from (pair for file in value for pair in file.items())
        elif key in ("antecedents", "conditions", "kept_paths"):
            yield from ((key.removesuffix("s"), item) for item in value)
        elif key == "alternatives":
            pairs = (pair for site_job in value for pair in site_job.items())
            yield from (
                (f"alternative_{name}", " ".join(each) if name == "batch_flags" else each) for name, each in pairs
            )
        elif key == "site_job_batch_flags":
            yield key, " ".join(value)
        elif key.endswith("_ts") or key in ("slurm_start", "slurm_end"):
            yield key, clock_time(value)
        elif not isinstance(value, list):
            yield key, value
