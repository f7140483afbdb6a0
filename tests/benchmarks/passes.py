"""What a pass of each loop costs beside a small and a huge workflow, and a retry of many jobs.

Each case is a process of its own, with a new database and no server. It steps the loops in a fixed order.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import Path
from statistics import median

from tests import testbed
from tests.benchmarks import million_fill
from tests.benchmarks.timing import timed

SMALL, LARGE = 10_000, int(os.environ.get("SWIF_BENCH_JOBS", "1000000"))
PROBLEMS = LARGE // 10
ROUNDS, PER_ROUND = 9, 100


def run(server):
    for state in ("pending", "done"):
        small, large = (in_process(server, state, jobs) for jobs in (SMALL, LARGE))
        print(f"  each loop's pass, in ms, with {SMALL:,} and {LARGE:,} jobs {state}:")
        print("    " + "; ".join(f"{loop} {1000 * small[loop]:.0f}, {1000 * large[loop]:.0f}" for loop in small))
        ratio, loop = max((large[loop] / small[loop], loop) for loop in small)
        print(f"    at most {ratio:.2f} times as long, for {loop}; target 2: {'met' if ratio <= 2 else 'MISSED'}")


def in_process(server, state, jobs):
    database = testbed.new_database() if server.env["SWIF_DATABASE_URL"] else nullcontext("")
    with tempfile.TemporaryDirectory() as directory, database as url:
        env = server.env | {"SWIF_HOME": f"{directory}/home", "SWIF_DATABASE_URL": url}
        return in_home(env, directory, state, jobs)


def in_home(env, directory, state, jobs):
    command = [sys.executable, "-m", __name__, state, str(jobs)]
    return json.loads(subprocess.run(command, env=env, cwd=directory, check=True, stdout=subprocess.PIPE).stdout)


def name_of(state, jobs):
    return f"big-{state}-{jobs}"


def retry(server):
    million_fill.through(server, "failed", "--problems", PROBLEMS)
    seconds = timed(server.swif2, "retry-jobs failed -problems SLURM_FAILED")
    assert json.loads(server.swif2("status failed -display json"))[0]["undispatched"] == PROBLEMS
    print(f"  swif2 retry-jobs of {PROBLEMS:,} problem jobs: {seconds:.3g} s")
    print(f"    target 5 s for 100,000: {'met' if seconds <= PROBLEMS / 20_000 else 'MISSED'}")
    Path(server.directory / "plain.json").write_text(
        json.dumps({"name": "plain", "jobs": [{"command": "true"}] * PROBLEMS})
    )
    print(f"    swif2 import of as many plain jobs: {timed(server.swif2, 'import -file plain.json'):.3g} s", flush=True)


def fill_history(name, jobs, pending):
    """A tenth of the jobs have a problem, and so their inputs are still staged. The trends have seen it all."""
    from sites.logins.selection import places
    from sites.models import Sample
    from transfers.models import CatalogFile, StagedCopy

    workflow = million_fill.fill(name, done=jobs - jobs // 10, problems=jobs // 10, pending=pending)
    rows, place = million_fill.Rows(workflow, jobs, jobs, 0, 1), places(workflow.owner_id)[workflow.site_id]
    file_id = million_fill.Sql(f"{CatalogFile.objects.order_by('id').values_list('id', flat=True).last() or 0} + 1 + n")
    file = {"id": file_id, "owner_id": workflow.owner_id, "source_key": rows.source_key, "data_key": rows.source_key}
    rows.insert(CatalogFile, range(jobs), **file, size=10**6)
    where = {"login_id": place.login.id, "storage_id": place.storage.id}
    rows.insert(StagedCopy, range(jobs // 10), file_id=file_id, **where, state="present", used_at=rows.time("n"))
    seen = {"event": workflow.events.latest("id").id}
    Sample.objects.create(scope=Sample.Scope.WORKFLOW, subject_id=workflow.id, step=0, start=0, figures=seen)


def costs(swif, state, jobs, meter, rounds=ROUNDS, per_round=PER_ROUND):
    """By loop, the median over the rounds of how far `meter()` moves in its passes.

    In a round, the big workflow starts some jobs, which fail for want of their inputs, and another runs as many whole.
    The big one is made here if `state` is "pending" or "done". If it is "imported", the caller has made it.
    """
    from sites.models import Lease
    from swifsite.control import tasks
    from transfers.models import MoverTask
    from transfers.movers import detached
    from workflows.models import JobCount

    big, live = name_of(state, jobs), rounds * per_round
    if state == "pending":
        million_fill.fill(big, pending=jobs)
    elif state == "done":
        fill_history(big, jobs, live)
    spent = defaultdict(lambda: [0] * rounds)
    for number in range(rounds):
        (directory := Path(f"{big}-{number}").absolute()).mkdir()
        for n in range(per_round):
            (directory / f"in{n}").write_text("input\n")
        work = [
            {
                "command": "cp in out",
                "inputs": [{"local": "in", "remote": f"{directory}/in{n}"}],
                "outputs": [{"local": "out", "remote": f"{directory}/out{n}"}],
            }
            for n in range(per_round)
        ]
        swif.load(work, directory.name)
        swif("run", directory.name)
        started = jobs if state == "done" else 0
        swif(f"run {big} -joblimit {started + per_round * (number + 1)}")
        # As many as it takes when no pass has to wait for another.
        for _ in range(7):
            for lease in sorted(Lease.objects.all(), key=lambda each: list(tasks.PASSES).index(each.loop)):
                before = meter()
                tasks.run_loop(lease.id)
                spent[lease.loop][number] += (meter() - before) / 7
            for task in MoverTask.objects.all():
                task.home.shell().ask(detached.functions(), detached.follow_calls(task, [], 30))
        counts = list(JobCount.objects.filter(workflow__name=directory.name).values_list("progress", "count"))
        assert counts == [("done", per_round)], (number, counts, Lease.objects.exclude(error="").values("error"))
    assert JobCount.objects.get(workflow__name=big, problem="SWIF_INPUT_FAIL").count == live
    assert not Lease.objects.exclude(error="").exists()
    return {loop: median(each) for loop, each in spent.items()}


def main(state, jobs, meter=time.perf_counter):
    os.environ.update(DJANGO_SETTINGS_MODULE="swifsite.settings", SWIF_ALLOWED_HOSTS="testserver")
    import django

    django.setup()
    from django.utils import timezone

    from sites.models import Lease, Site
    from swifsite.accounts.models import User
    from swifsite.install import setup
    from tests.harness import Swif

    setup.install()
    # A server that was stopped in the middle of a pass leaves its lease to lapse.
    while Lease.objects.filter(expires_at__gt=timezone.now()).exists():
        time.sleep(1)
    Site.objects.update(batch="instant", poll_interval=0.001)
    return costs(Swif(User.objects.get(), "", None), state, jobs, meter)


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))
