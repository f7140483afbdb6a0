"""Jobs that read and write files in the test's directory."""

from pathlib import Path

from workflows.models import Dependency, Job


def job(name, reads="", writes="", command=None, **keys):
    """It writes what it reads, and then its name, into each of its outputs."""
    made = " ".join(f"out{n}" for n, _ in enumerate(writes.split()))
    return {
        "name": name,
        "command": command or f"{{ cat /dev/null {'in*' * bool(reads)}; echo {name}; }} | tee {made}",
        "inputs": [{"local": f"in{n}", "remote": path} for n, path in enumerate(reads.split())],
        "outputs": [{"local": f"out{n}", "remote": path} for n, path in enumerate(writes.split())],
        **keys,
    }


def add_each(swif, *jobs):
    for each in jobs:
        swif.server.add_jobs("w", [each], create=True)


def words(path):
    return " ".join(Path(path).read_text().split())


def runs():
    return dict(Job.objects.values_list("name", "attempt_count"))


def edges():
    """Each as "writer>reader"."""
    waits = Dependency.objects.exclude(barrier__writer=None).values_list("barrier__writer__name", "job__name")
    return {">".join(names) for names in waits}
