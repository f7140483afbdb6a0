"""What Cromwell runs. tests/e2e/test_cromwell.py has Cromwell itself."""

import pytest

from swifsite.client.errors import Unreachable
from workflows.models import Job

pytestmark = pytest.mark.once

RUN = "0f8fad5b-d9cb-469f-a165-70867728950e"


class Call:
    def __init__(self, swif, tmp_path, path="call-trim/shard-2"):
        self.swif, self.directory = swif, tmp_path / f"it's $(touch ran)/qc/{RUN}/{path}/execution"
        self.directory.mkdir(parents=True)
        (self.directory / "script").write_text("echo 0 >execution/rc")

    def submit(self, flags=""):
        self.id = self.swif(f"cromwell-submit {flags} -directory", self.directory).out.strip()
        return Job.objects.get(id=self.id)

    def ask(self, verb):
        return self.swif.try_to(f"cromwell-{verb} -id {self.id} -directory", self.directory).code

    def read(self, name):
        return (self.directory / name).read_text()


@pytest.fixture
def call(swif, tmp_path):
    return Call(swif, tmp_path)


@pytest.mark.parametrize("flags", ["-image ubuntu -on-host", ""])
@pytest.mark.sampled
def test_a_call_is_one_job_however_often_it_is_submitted(swif, call, cluster, flags):
    job = call.submit(f"{flags} -cores 2 -site '' -account ''")
    assert (job.name, job.workflow.name, call.submit(flags), call.ask("check")) == ("trim/shard-2", f"qc-{RUN}", job, 0)
    swif.settle()
    assert (call.read("rc"), call.ask("check"), [each.request.cores for each in cluster.jobs]) == ("0\n", 1, [2])


def test_a_call_is_alive_until_no_rule_will_retry_it_and_then_says_why(swif, call, cluster):
    cluster.auto_run = False
    call.submit()
    swif.settle()
    cluster.jobs[0].end("TIMEOUT")
    swif.clock.shift(60)
    swif.step("polling")
    assert (swif.progress(), call.ask("check")) == ({"trim/shard-2": "SLURM_TIMEOUT"}, 0)
    swif.settle()
    assert (call.ask("check"), call.read("rc"), swif.progress()) == (1, "79\n", {"trim/shard-2": "abandoned"})
    assert call.read("stderr").startswith(f"swif: job {call.id} ended with SLURM_TIMEOUT")


def test_silence_is_not_death_but_a_deleted_job_is(swif, call, monkeypatch):
    def down(*request):
        raise Unreachable("it is down")

    call.submit()
    with monkeypatch.context() as patch:
        patch.setattr(swif.server, "send", down)
        assert call.ask("check") == 0
    swif(f"cancel qc-{RUN} -delete")
    assert (call.ask("check"), call.read("rc"), "is no longer known" in call.read("stderr")) == (1, "79\n", True)


def test_only_the_call_s_own_job_is_killed(swif, call, tmp_path):
    other = Call(swif, tmp_path, f"call-sub/inner/{RUN}/call-{'x' * 240}/attempt-2")
    long_name = other.submit().name
    other.id = call.submit().id
    assert (other.ask("kill"), set(swif.progress().values())) == (0, {"pending"})
    assert (call.ask("kill"), swif.progress()) == (0, {"trim/shard-2": "abandoned", long_name: "pending"})


def test_what_cannot_be_submitted_is_refused(swif, call):
    assert "not the execution directory" in swif.refusal("cromwell-submit -directory /tmp")
    assert "image: the image 'a;b' must be" in swif.refusal("cromwell-submit -image 'a;b' -directory", call.directory)
