"""What goes wrong. Each function does its harm, waits, and undoes it. `Lab.tend` mends the rest."""

import time
from contextlib import contextmanager, suppress

import psutil

from tests.e2e.server import eventually

# Longer than a lease lasts.
STALL_SECONDS = 14


def busy_worker(lab, chance):
    with _in_a_pass(lab, chance) as worker:
        worker.kill()


def stalled_worker(lab, chance):
    """As on a host that swaps: it wakes up in the middle of a pass that another has taken over."""
    with _in_a_pass(lab, chance) as worker:
        time.sleep(STALL_SECONDS)
        worker.resume()


def idle_worker(lab, chance):
    """Any process of a cluster that is in no pass, such as the one that holds the lock of django-q2's queue."""
    idle = eventually(lambda: [each for each in _cluster(lab) if each.pid not in _holders(lab)])
    with suppress(psutil.NoSuchProcess):
        chance.choice(idle).kill()


def worker_host(lab, chance):
    """One `swifsite work`, with every command that it is running."""
    _kill_family(chance.choice(eventually(lambda: [each for each in lab.workers if each.poll() is None])))


def web_server(lab, chance):
    _kill_family(lab.web)
    time.sleep(chance.uniform(0, 2))
    lab.start_web()
    eventually(lambda: lab.server.get("/healthz")[0])


def mariadb(lab, chance):
    _crash(lab, "mariadb", chance.uniform(0, 4))
    # It sometimes dies with its database, and slurmctld may not start without it.
    lab.bed.script("restart", "slurmdbd")


def slurmctld(lab, chance):
    _crash(lab, "slurmctld", chance.uniform(1, 12))


def sshd(lab, chance):
    _crash(lab, "sshd", chance.uniform(1, 6))


def full_disk(lab, chance):
    """Until an output has met it. A little is left, so that a copy begins before it fails."""
    filler, asked = lab.bed.disk / "filler", "SELECT 1 FROM transfers_transfer WHERE wait_reason LIKE '%is full%'"
    with filler.open("wb", buffering=0) as file:
        with suppress(OSError):
            while True:
                file.write(bytes(2**20))
        file.truncate(file.tell() - 8192)
    eventually(lambda: time.sleep(0.5) or lab.bed.sql(asked), 180)
    time.sleep(chance.uniform(0, 2))
    filler.unlink()


def node(lab, chance):
    """One that is running a bundle goes down."""
    _, name = _running_bundle(lab, chance)
    lab.bed.output("scontrol", "update", f"nodename={name}", "state=down", "reason=soak")
    time.sleep(chance.uniform(1, 6))
    eventually(
        lambda: (
            not lab.bed.output("scontrol", "update", f"nodename={name}", "state=resume").returncode or _is_up(lab, name)
        )
    )


def cancelled_bundle(lab, chance):
    lab.bed.output("scancel", _running_bundle(lab, chance)[0])


def killed_bundle(lab, chance):
    """All of its processes at once, so that none leaves a record."""
    lab.bed.output("scancel", "--full", "--signal=KILL", _running_bundle(lab, chance)[0])


# The lanes run side by side, so faults overlap. Those of one lane would be in each other's way.
LANES = [
    [busy_worker, idle_worker, worker_host, web_server, mariadb],
    [slurmctld, sshd],
    [full_disk, stalled_worker],
    [node, cancelled_bundle, killed_bundle, cancelled_bundle, killed_bundle],
]


def _crash(lab, daemon, seconds):
    lab.bed.script("crash", daemon)
    time.sleep(seconds)
    # A slurmctld that has yet to save any state will not start while MariaDB is down.
    for _ in range(20):
        with suppress(AssertionError):
            return lab.bed.script("restart", daemon)
        time.sleep(2)
    return lab.bed.script("restart", daemon)


def _running_bundle(lab, chance):
    """Its id and its node, if possible while it has an attempt."""

    def find():
        rows = lab.bed.output("timeout", "2", "squeue", "--noheader", "--states=running", "--format=%i %N %j").stdout
        running = [row.split()[:2] for row in rows.splitlines() if ".bundle-" in row]
        busy = lab.bed.sql("SELECT batch_id FROM workflows_attempt WHERE may_be_running")
        return [each for each in running if each[0] in busy] or (time.monotonic() > give_up and running)

    give_up = time.monotonic() + 10
    return chance.choice(eventually(find, 180))


def _is_up(lab, name):
    return lab.bed.output("sinfo", "--noheader", f"--nodes={name}", "--states=idle,mixed,allocated").stdout.count(name)


def _kill_family(process):
    with suppress(psutil.NoSuchProcess):
        for member in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def _cluster(lab):
    found = []
    for work in lab.workers:
        with suppress(psutil.NoSuchProcess):
            family = psutil.Process(work.pid).children(recursive=True)
            found += [each for each in family if each.name() != "bash" and "qcluster" in each.cmdline()]
    return found


def _holders(lab):
    return {int(pid) for pid in lab.bed.sql("SELECT holder_pid FROM sites_lease WHERE expires_at > UTC_TIMESTAMP(6)")}


@contextmanager
def _in_a_pass(lab, chance):
    """Yields a worker that is stopped, and is known to hold a lease."""

    def catch():
        holders = _holders(lab)
        if busy := [each for each in _cluster(lab) if each.pid in holders]:
            with suppress(psutil.NoSuchProcess):
                (worker := chance.choice(busy)).suspend()
                if worker.pid in _holders(lab):
                    return worker
                worker.resume()
        return None

    worker = eventually(catch, 120)
    # The watchdog may have replaced its cluster meanwhile.
    with suppress(psutil.NoSuchProcess):
        yield worker
