"""What is wrong by the jobs' own ledger, the disks and Slurm. None of it rests on the server's books."""

import hashlib
import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from tests.disk import leftovers

# How a server's log may end a traceback while its database is down.
OUTAGE = re.compile(r"OperationalError: \((2002|2006|2013), |Q Cluster .* failed to start")
# What a job may come to of itself, by a user, on a full disk, or when it loses its node or its bundle.
EXPECTED = re.compile(
    r"SLURM_FAILED: Exited with code (7|13)\b|USER_CANCEL|SLURM_(CANCELLED|NODE_FAIL)"
    r"|SWIF_OUTPUT_FAIL: .*(No space left|disk is full)"
)


def ledger(lab):
    """By what happened: the attempt, the label and a checksum of each time that it did."""
    entries = defaultdict(list)
    for line in lab.ledger.read_text().splitlines():
        what, *entry = line.split()
        entries[what].append(entry)
    return entries


def of_runs(lab):
    entries = ledger(lab)
    for (attempt, label), times in Counter((attempt, label) for attempt, label, _ in entries["start"]).items():
        if times > 1:
            yield f"attempt {attempt} of {label} ran {times} times"
    for attempt, label, _ in entries["overlap"]:
        yield f"attempt {attempt} of {label} began while another was running"
    whole = {checksum for *_, checksum in entries["made"]} | {_md5(Path(lab.step).read_bytes())}
    for attempt, label, checksum in entries["read"]:
        if checksum not in whole:
            yield f"attempt {attempt} of {label} was given an input that no job had made"


def of_visible_files(lab):
    """At any moment, a file that has its final name is whole."""
    found = {}
    for path in lab.bed.disk.glob("*/[!.]*"):
        with suppress(FileNotFoundError):
            found[path] = _md5(path.read_bytes())
    whole = {checksum for *_, checksum in ledger(lab)["made"]}
    return [f"{path} is not a whole output" for path, checksum in found.items() if checksum not in whole]


def of_products(lab, products):
    """Each is what its job's last attempt made, and made from its inputs as they are now."""
    entries = ledger(lab)
    last = {label: attempt for attempt, label, _ in entries["start"]}
    made = {attempt: checksum for attempt, _, checksum in entries["made"]}
    for label, product in products.items():
        if product.optional:
            continue
        if not product.path.exists():
            yield f"{product.path} is lost"
        elif _md5(content := product.path.read_bytes()) != made.get(last[label]):
            yield f"{product.path} is not what attempt {last[label]} made, but: {content[:40]}"
        elif re.findall(r"read (\w+)", content.decode()) != [made.get(last[each]) for each in product.inputs]:
            yield f"{product.path} was made from inputs that have been made again since"


def of_leftovers(lab):
    queue = lab.bed.output("squeue", "--noheader", "--format=%i %j %T")
    assert queue.returncode == 0, queue
    return [
        *(f"Slurm still has the job {line}" for line in queue.stdout.splitlines()),
        *(f"{root}/{path} is left over" for root in lab.roots for path in leftovers(root)),
        *(f"{path} is left over" for top in (lab.bed.disk, *lab.roots) for path in top.rglob(".swif-*.part")),
    ]


def of_reports(lab, work):
    """What users are told, against what they asked for and against the ledger."""
    known = set()
    for flow in work.flows:
        jobs, workflow = list(flow.client.jobs(flow.name)), flow.client.workflow(flow.name)
        known |= {str(attempt["id"]) for job in jobs for attempt in job["attempts"]}
        if (rows := Counter(job["progress"] for job in jobs)) != +Counter(workflow["progress"]):
            yield f"{flow.name} counts {workflow['progress']}, and lists {rows}"
        current = [job for job in jobs if not job["superseded"]]
        for name, times in Counter(job["name"] for job in current).items():
            if times > 1:
                yield f"{flow.name} has {times} jobs named {name}"
        for job in (each for each in current if each["state"] != "done"):
            if not (flow.kind == "plain" and work.products[job["name"]].optional):
                yield f"{job['name']} of {flow.name} is {job['state']}, which nobody asked for"
        for event in flow.client.events(flow.name):
            if event["new_state"] == "problem" and not EXPECTED.match(event["reason"]):
                yield f"attempt {event['attempt']} paid for a fault that was not its own: {event['reason']}"
    for attempt, label, _ in ledger(lab)["start"]:
        if attempt not in known and not label.startswith("doomed"):
            yield f"attempt {attempt} of {label} ran, and the server does not list it"


def is_slurms_doing(lab, finding):
    """Whether it is of a job that had ended, and that a controller brought back after its crash."""
    found = re.match(r"orphan-job: \w+ at farm?: batch job (\d+) ", finding)
    log = (lab.bed.top / "bed/log/slurmctld.log").read_text()
    return found and re.search(rf"(?s)(KILL_JOB|_job_complete:) JobId={found[1]} .*Recovered JobId={found[1]} ", log)


def of_log(lab):
    log = lab.server.log.read_text()
    errors = re.findall(r"^Traceback .*\n(?:[ \t].*\n)+(.*)", log, re.MULTILINE)
    errors += re.findall(r"Internal Server Error: .*", log)
    return [f"the server's log has {error}" for error in sorted(set(errors)) if not OUTAGE.search(error)]


def _md5(content):
    return hashlib.md5(content).hexdigest()
