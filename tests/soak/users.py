"""What users do meanwhile. Each function returns something true if it found anything to do."""

import time
from contextlib import suppress

from swifsite.client.errors import Unreachable
from tests.soak.work import insist

# More work is added only while there is less than this, so a slow machine gets less of it.
MOST_UNFINISHED = 20
FINISHED = ("done", "abandoned")
FORGOTTEN = "the batch system has no word of it"


def add(work, chance):
    workflows = [each for client in (work.lab.owner, work.lab.colleague) for each in client.workflows()]
    if (
        sum(jobs for each in workflows for state, jobs in each["progress"].items() if state not in FINISHED)
        > MOST_UNFINISHED
    ):
        return False
    chance.choice([work.add_jobs, work.add_jobs, work.add_stream, work.add_run])(chance)
    return True


def retry(work, chance):
    return sum(_act(flow, "retry", problems=[]) for flow in _having(work, "problem"))


def resume(work, chance):
    return sum(_act(flow, "resume", problems=["SWIF_OUTPUT_FAIL"]) for flow in _having(work, "problem"))


def bless(work, chance):
    """Only those that failed of their own accord have a whole output."""
    changed = 0
    for flow in (each for each in _having(work, "problem") if each.kind == "plain"):
        jobs = flow.client.jobs(flow.name, problem="SLURM_FAILED")
        if ids := [job["id"] for job in jobs if job["attempts"][-1]["exit_code"] == 7]:
            changed += _act(flow, "bless", ids=ids, problems=["SLURM_FAILED"])
    return changed


def modify(work, chance):
    flow, job = _any_job(work, chance, ["preparing", "queued", "running", "reaping"])
    return job and _act(
        flow, "modify", ids=[job["id"]], time_secs={"operation": "set", "value": chance.randrange(600, 6000)}
    )


def cancel(work, chance):
    flow, job = _any_job(work, chance, ["preparing", "queued", "running"])
    return job and _act(flow, "cancel", ids=[job["id"]])


def abandon(work, chance):
    flow = chance.choice(list(work.leaves))
    label = chance.choice(work.leaves[flow][-2:])
    work.products[label].optional = True
    return _act(flow, "abandon", names=[label])


def rollback(work, chance):
    flow, job = _any_job(work, chance, ["done"])
    return job and flow.client.rollback(flow.name, ids=[job["id"]])["reset"]["count"]


def pause(work, chance):
    flow = chance.choice(work.flows[:3] + work.flows[3:][-1:])
    with suppress(Unreachable):
        flow.client.pause(flow.name, cancel_attempts=chance.random() < 0.5)
    time.sleep(chance.uniform(0, 1.5))
    return insist(lambda: flow.client.run(flow.name))


def delete(work, chance):
    later = work.add_and_delete(chance)
    time.sleep(chance.uniform(0, 2))
    later()
    return True


def look(work, chance):
    flow = chance.choice(work.flows)
    return [flow.client.diagnose(flow.name), flow.client.problems(flow.name), flow.client.wait(flow.name, 0)]


# Each with how often it is chosen.
ACTIONS = {
    add: 8,
    retry: 2,
    resume: 2,
    bless: 3,
    modify: 2,
    cancel: 1,
    abandon: 1,
    rollback: 2,
    pause: 1,
    delete: 0.5,
    look: 1,
}


def mend(work):
    """What it takes to finish. Returns the workflows that have yet to."""
    unfinished = [flow for flow in work.flows if flow.client.wait(flow.name, 0) != "finished"]
    for flow in unfinished:
        _act(flow, "resume", problems=["SWIF_OUTPUT_FAIL"])
        _act(flow, "retry", problems=[])
        # A controller that is killed forgets what it had not saved, and Swif waits five days for word of that.
        if ids := [each["id"] for each in flow.client.waiting(flow.name) if FORGOTTEN in each["reason"]]:
            work.lab.note(f"Slurm has forgotten the jobs {ids}")
            _act(flow, "cancel", ids=ids)
    return unfinished


def _act(flow, action, **request):
    return flow.client.act(action, flow.name, **request)["changed"]


def _having(work, *states):
    counts = {
        it["name"]: it["progress"] for client in (work.lab.owner, work.lab.colleague) for it in client.workflows()
    }
    return [flow for flow in work.flows if any(counts.get(flow.name, {}).get(state) for state in states)]


def _any_job(work, chance, states):
    """Of the latest ones."""
    if not (flows := _having(work, state := chance.choice(states))):
        return None, None
    flow = chance.choice(flows[:3] + flows[3:][-2:])
    jobs = [job for job in flow.client.jobs(flow.name, progress=state) if not job["superseded"]]
    return flow, chance.choice(jobs[-8:]) if jobs else None
