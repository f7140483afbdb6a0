"""What every batch system must do. To test a new one, add a fixture that returns its `Rig`, and name it in SYSTEMS."""

import os
import secrets
import shlex
import socket
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
from django.utils import timezone

from sites import batch
from sites.batch import Accepted, Deferred, Handle, Request
from sites.errors import SiteFault
from sites.shells import call
from tests import testbed
from tests.e2e.server import eventually
from tests.harness import change
from tests.testbed import condor

ON_THE_TESTBED = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]
SYSTEMS = [
    *(pytest.param(name, marks=pytest.mark.once) for name in ("stand_in", "local", "direct")),
    pytest.param("slurm", marks=[*ON_THE_TESTBED, pytest.mark.every_slurm]),
    pytest.param("htcondor", marks=ON_THE_TESTBED),
]
LONG = "exec sleep 300"


def systems(but=()):
    return pytest.mark.parametrize("rig", [each for each in SYSTEMS if each.values[0] not in but], indirect=True)


@dataclass
class Rig:
    system: batch.BatchSystem
    # A directory in which the login may write.
    top: Path
    # Returns the same batch system, as it is during an outage.
    outage: Callable[[], batch.BatchSystem]
    # If a test must bring the nodes, the context that does. Outside it, jobs stay pending.
    nodes: Callable | None = None
    handles: list[Handle] = field(default_factory=list)

    def request(self, name, command, **settings):
        directory = f"{self.top}/{name}"
        write = call("printf", "%s\n", "#!/bin/bash", command)
        self.system.shell.ask("", [call("mkdir", "-p", f"{directory}/.swif"), f"{write} >{shlex.quote(directory)}/run"])
        # Slurm remembers the jobs of earlier tests, and a name must be unique.
        return Request(f"{name}.{secrets.token_hex(4)}", directory, f"{directory}/run", f"{directory}/log", **settings)

    def submit(self, *requests):
        answers = self.system.submit(requests)
        assert {name: type(answer) for name, answer in answers.items()} == {it.name: Accepted for it in requests}
        handles = [Handle(it.name, answers[it.name].batch_id, timezone.now(), it.directory) for it in requests]
        self.handles += handles
        return handles

    def reports(self, *handles):
        """In the order of the names."""
        return sorted(self.system.poll(handles), key=lambda report: report.name)

    def states(self, *handles):
        return [report.state for report in self.reports(*handles)]

    def cancel_all(self):
        """As the polling loop does: cancel what a poll shows alive, until none is."""
        alive = {report.batch_id for report in self.system.poll(self.handles) if not report.final}
        if alive:
            self.system.cancel([handle for handle in self.handles if handle.batch_id in alive])
        return not alive


@pytest.fixture
def rig(request, site):
    rig = request.getfixturevalue(request.param)
    yield rig
    eventually(lambda: not rig.handles or rig.cancel_all())


@pytest.fixture
def closed_port():
    """One that the test holds, and does not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def system_of(site, **settings):
    change(site, **settings)
    return site.logins.get().batch_system()


@pytest.fixture
def stand_in(site, cluster, tmp_path):
    def submit(request):
        # It runs a job inside `submit`, so a long one is only marked as running.
        cluster.auto_run = LONG not in Path(request.script).read_text()
        answer = cluster.accept(request)
        if not cluster.auto_run:
            cluster.jobs[-1].start()
        return answer

    def outage():
        (broken := system_of(site)).cluster = type(cluster)()
        broken.cluster.down, broken.cluster.on_submit = True, lambda request: Deferred("the controller is down")
        return broken

    cluster.on_submit = submit
    return Rig(system_of(site), tmp_path, outage)


@pytest.fixture
def local(site, tmp_path, settings):
    def outage():
        settings.SWIF_HOME = tmp_path / "unmounted"
        return system_of(site)

    return Rig(system_of(site, batch="local", cores=4), tmp_path, outage)


@pytest.fixture
def direct(site, tmp_path, monkeypatch):
    def outage():
        broken = site.logins.get().batch_system(direct=True)
        monkeypatch.setattr(broken.shell, "execute", lambda *arguments: (b"", b"Connection closed"))
        return broken

    return Rig(site.logins.get().batch_system(direct=True), tmp_path, outage)


@pytest.fixture
def slurm(site, tmp_path, closed_port):
    def outage():
        lines = Path(os.environ["SLURM_CONF"]).read_text().splitlines()
        kept = [line for line in lines if not line.startswith(("SlurmctldPort", "MessageTimeout"))]
        (conf := tmp_path / "slurm.conf").write_text(
            "\n".join([*kept, f"SlurmctldPort={closed_port}", "MessageTimeout=1", ""])
        )
        return system_of(site, env=site.env | {"SLURM_CONF": str(conf)})

    return Rig(system_of(site, batch="slurm", env=testbed.site_env()), tmp_path, outage)


@pytest.fixture
def htcondor(swif, condor_site, closed_port):
    def outage():
        nowhere = {f"_CONDOR_SCHEDD_{name}_FILE": "/dev/null" for name in ("ADDRESS", "DAEMON_AD")}
        nowhere["_CONDOR_COLLECTOR_HOST"] = f"127.0.0.1:{closed_port}"
        return system_of(condor_site, env=condor_site.env | nowhere)

    return Rig(system_of(condor_site), swif.home, outage, nodes=condor.pilot)


@systems()
def test_a_job_runs_once_knows_its_id_and_has_its_exit_code_reported(rig):
    command = f'echo "id ${rig.system.id_variable}"; echo error >&2; echo run >>{shlex.quote(str(rig.top))}/'
    with (rig.nodes or nullcontext)():
        handles = rig.submit(*(rig.request(code, f"{command}{code}/runs; exit {code}") for code in "07"))
        eventually(lambda: rig.states(*handles) == [batch.COMPLETED, "FAILED"], 90)
    assert [it.exit_code for it in rig.reports(*handles)] == [0, 7]
    for handle in handles:
        assert {f"id {handle.batch_id}", "error"} <= set(Path(handle.directory, "log").read_text().splitlines())
        assert Path(handle.directory, "runs").read_text() == "run\n"


@systems()
def test_a_job_is_found_by_name_and_one_that_was_never_submitted_is_left_out(rig):
    [handle, _] = rig.submit(rig.request("a", LONG), rig.request("not-asked-about", LONG))
    unsent = Handle("unsent", "", timezone.now(), rig.request("unsent", LONG).directory)
    reports = rig.system.poll([replace(handle, batch_id=""), unsent])
    assert [(it.name, it.batch_id, it.final) for it in reports] == [(handle.name, handle.batch_id, False)]


@systems()
def test_a_request_that_is_sent_twice_is_one_job_or_else_both_are_reported(rig):
    """The engine can keep an attempt to one run only if no twin is hidden from it."""
    request = rig.request("a", LONG)
    handles = [*rig.submit(request), *rig.submit(request)]
    reports = rig.system.poll([replace(handles[0], batch_id="")])
    assert sorted(it.batch_id for it in reports) == sorted({it.batch_id for it in handles})


@systems()
def test_a_job_is_cancelled_only_under_its_own_name(rig):
    handles = first, spared = rig.submit(rig.request("a", LONG), rig.request("spared", LONG))
    alive = batch.PENDING if rig.nodes else batch.RUNNING
    eventually(lambda: rig.states(*handles) == [alive, alive])
    # An earlier job had the id that `spared` has now.
    earlier = replace(spared, name="earlier", directory=rig.request("earlier", LONG).directory)
    rig.system.cancel([earlier, first])
    # Even one that has left the queue is found without its id.
    eventually(lambda: rig.states(replace(first, batch_id=""), spared) == ["CANCELLED", alive])
    rig.system.cancel([first])
    assert rig.states(*handles) == ["CANCELLED", alive]


@systems()
def test_a_poll_during_an_outage_raises_and_does_not_call_the_job_gone(rig):
    handle = Handle("a", "1", timezone.now(), rig.request("a", LONG).directory)
    with pytest.raises(SiteFault):
        rig.outage().poll([handle])


@systems(but=["direct"])
def test_a_submission_during_an_outage_is_deferred_with_a_reason(rig):
    request = rig.request("a", LONG)
    answer = rig.outage().submit([request])[request.name]
    assert (type(answer), bool(answer.reason), answer.queue_only) == (Deferred, True, False)


@systems(but=["direct"])
def test_the_audit_is_shown_the_live_jobs(rig):
    [handle] = rig.submit(rig.request("a", LONG))
    assert (handle.batch_id, handle.name, handle.directory) in [
        (it.batch_id, it.name, it.directory) for it in rig.system.queued()
    ]


@systems(but=["direct", "stand_in"])
def test_a_job_is_left_its_paperwork(rig):
    papers = Path(rig.request("papers", "").directory)
    [handle] = rig.submit(rig.request("a", LONG, paperwork=str(papers)))
    assert handle.batch_id in (papers / "stdout.submit").read_text()
    assert (papers / "stderr.submit").read_text() == ""
    assert (papers / "script.submit").read_text().startswith("#!/bin/bash\n")
