import io
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from sites import selftest
from sites.batch import Refused, Unknown
from sites.models import Login, Site, SiteHold
from swifsite.accounts.models import User
from swifsite.install import setup
from tests.harness import change
from tests.standins.tape import Library
from tests.testbed import site_env, slurm
from tests.testbed.sshd import Sshd
from transfers.models import GlobusAccount


def last_step(site, **options):
    *before, last = selftest.SiteTest(site, site.logins.first(), **options).run()
    assert all(step.passed for step in before)
    return last


def made(tmp_path):
    return [path.name for path in tmp_path.iterdir() if path.name != "home"]


def test_the_local_batch_system_passes_and_nothing_is_left(owner, tmp_path):
    (tmp_path / "there").mkdir()
    site = Site.objects.create(name="here", batch="local", root=f"{tmp_path}/there/a $b/{{user}}")
    step = last_step(site)
    assert (step.passed, step.detail) == (True, f"job 1 ran on {os.uname().nodename}")
    assert list((tmp_path / "there").iterdir()) == []


@pytest.mark.parametrize(
    ("change", "name", "words"),
    [
        ({"pinned_to": "node7"}, "reach the site from this host", "pinned to node7"),
        ({"env": {"SHELLOPTS": "noexec"}}, "get an answer from the shell", "reply was incomplete"),
        ({"batch": "slurm", "env": {"PATH": "/nowhere"}}, "find the programs", "not found: sbatch, squeue"),
        ({"root": "/dev/null/swif"}, "write in $SWIF_DIR", "Not a directory"),
        ({"logs": "/dev/null/logs"}, "write in the log directory", "Not a directory"),
    ],
)
def test_the_step_that_fails_is_named(site, cluster, tmp_path, change, name, words):
    Site.objects.update(**change)
    Site.objects.get().save()
    step = last_step(Site.objects.get())
    assert (step.name, step.passed, words in step.detail) == (name, False, True), step
    assert (cluster.jobs, made(tmp_path)) == ([], [])


@pytest.mark.parametrize(
    ("change", "name", "words"),
    [
        ({}, "submit a job", " ran"),
        ({"tape_stubs": "/no/mss"}, "read the tape stubs", "/no/mss: No such file or directory"),
        ({"jput": "no-jput {pairs}"}, "find the tape commands", "not found: no-jput;"),
        ({"spool": "/dev/null/spool"}, "write in the spool", "Not a directory"),
    ],
)
def test_tape_is_checked_and_not_used(site, tmp_path, change, name, words):
    library = Library(tmp_path / "the library")
    Site.objects.update(**library.settings | change)
    step = last_step(Site.objects.get())
    assert (step.name, step.passed, words in step.detail) == (name, not change, True), step
    assert (library.calls, made(tmp_path)) == ([], ["the library"])


def test_what_globus_lacks_is_named(site, owner, settings, tmp_path):
    def found():
        return last_step(Site.objects.get(name="far")).detail

    Site.objects.create(name="far", batch="fake", root=str(tmp_path / "far"), mover="globus")
    settings.SWIF_GLOBUS_CLIENT_ID = ""
    assert "SWIF_GLOBUS_CLIENT_ID" in found()
    settings.SWIF_GLOBUS_CLIENT_ID = "id"
    for name in ("far", "farm"):
        assert found() == f"the site {name} has no globus_collection"
        Site.objects.filter(name=name).update(globus_collection=name)
    assert "has not linked a Globus account" in found()
    GlobusAccount.objects.create(user=owner, sealed_tokens="tokens", trouble="consent has lapsed")
    assert found() == "consent has lapsed"
    GlobusAccount.objects.update(trouble="")
    assert " ran" in found()
    site.logins.all().delete()
    assert "has no login at the home site" in found()


def test_a_job_that_waits_is_cancelled(site, cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(selftest, "RUN_SECONDS", 0.1)
    monkeypatch.setattr(selftest, "CANCEL_SECONDS", 0.1)
    cluster.auto_run, site.projects = False, {"*": "physics"}
    assert last_step(site).passed
    assert ([(job.state, job.request.account) for job in cluster.jobs], made(tmp_path)) == (
        [("CANCELLED", "physics")],
        [],
    )
    cluster.obeys_cancel = False
    assert last_step(site) == selftest.Step("submit a job", False, "job 1001 was cancelled, and is still PENDING")


def test_a_job_that_the_queue_does_not_list_fails_the_last_step_and_is_cancelled(site, cluster):
    def hide(request):
        answer = cluster.accept(request)
        cluster.jobs[-1].forgotten = True
        return answer

    cluster.auto_run, cluster.on_submit = False, hide
    assert last_step(site) == selftest.Step(
        "submit a job", False, "job 1000 was accepted, but the queue does not list it"
    )
    assert cluster.alive() == []


def test_the_site_s_setup_is_tried(site):
    change(site, setup="no-such-module load root")
    assert "the site's setup failed at: no-such-module load root" in last_step(site).detail


def test_a_job_that_is_refused_lost_failed_or_held_fails_the_last_step(site, cluster, tmp_path):
    def lose_the_reply(request):
        cluster.accept(request)
        return Unknown("timed out")

    def fail(request):
        answer = cluster.accept(request)
        cluster.jobs[-1].end("FAILED")
        return answer

    cluster.auto_run = False
    for cluster.on_submit, words in [
        (lambda request: Refused("no such account"), "no such account"),
        (lose_the_reply, "timed out"),
        (fail, "ended as FAILED: it left no log"),
    ]:
        step = last_step(site)
        assert (step.name, step.passed, words in step.detail) == ("submit a job", False, True), step
    SiteHold.objects.create(site=site, reason="new disks", starts_at=timezone.now(), placed_by="owner")
    assert "new disks" in last_step(site).detail
    assert ([job.state for job in cluster.jobs], made(tmp_path)) == (["CANCELLED", "FAILED"], [])


def test_the_admin_and_the_command_say_which_step_failed(client, owner, site, cluster, monkeypatch):
    monkeypatch.setattr(setup, "install", lambda: owner)
    client.force_login(owner)
    button = f"/admin/sites/site/{site.id}/test/"
    assert button in client.get(f"/admin/sites/site/{site.id}/change/").text
    assert "farm passed every step" in client.post(button, follow=True).text
    cluster.down = True
    assert "farm passed every step" in client.get(button).text
    text = client.post("/admin/sites/site/", {"action": "test_sites", "_selected_action": site.id}, follow=True).text
    assert "failed at the step: poll the batch system" in text
    assert "the controller is down" in text
    with pytest.raises(CommandError, match="poll the batch system"):
        call_command("test-site", "farm", stdout=(out := io.StringIO()))
    assert out.getvalue().endswith("\nFAILED  poll the batch system: the controller is down\n")
    with pytest.raises(CommandError, match="find a login"):
        call_command("test-site", "farm", "--user", "alice", stdout=out)


@pytest.mark.slurm
@pytest.mark.xdist_group("slurm")
def test_on_slurm(owner, tmp_path, monkeypatch):
    env = site_env()
    site = Site.objects.create(name="farm", batch="slurm", root=str(tmp_path / "swif dir"), env=env)
    assert " ran on " in last_step(site).detail
    step = last_step(site, partition="moon")
    assert (step.passed, "invalid partition" in step.detail.lower()) == (False, True), step

    monkeypatch.setattr(selftest, "RUN_SECONDS", 0.1)
    change(site, sbatch_flags=["--begin=now+1hour"])
    step = last_step(site)
    assert (step.passed, "cancelled after" in step.detail) == (True, True), step
    assert ("swif-test" in slurm("squeue", "-h", "-o", "%j"), made(tmp_path)) == (False, [])


@pytest.fixture
def open_directory():
    path = Path(tempfile.mkdtemp(dir=os.environ["TESTBED_DIR"]))
    path.chmod(0o1777)
    yield str(path)
    shutil.rmtree(path)


@pytest.mark.slurm
@pytest.mark.once
@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize("sftp", ["internal-sftp", "/bin/false"])
def test_through_ssh(site, owner, open_directory, sftp):
    with Sshd(settings=[f"Subsystem sftp {sftp}"]) as sshd:
        reach = {"host": sshd.host, "port": sshd.port, "known_hosts": str(sshd.known_hosts)}
        far = Site.objects.create(name="far", batch="slurm", root=f"{open_directory}/swif", env=site_env(), **reach)
        user, key = os.environ["TESTBED_SSH_USER"], os.environ["TESTBED_SSH_KEY"]
        Login.objects.create(user=owner, site=far, method="ssh", unix_name=user, key_file=key)
        step = last_step(far)
    expected = ("submit a job", True) if sftp == "internal-sftp" else ("see $SWIF_DIR through sftp", False)
    assert (step.name, step.passed) == expected, step


@pytest.mark.slurm
@pytest.mark.once
@pytest.mark.xdist_group("slurm")
def test_through_sudo(owner, open_directory):
    env, name = site_env(), os.environ["TESTBED_OTHER_USER"]
    library = Library(f"{open_directory}/library")
    site = Site.objects.create(name="farm", batch="slurm", root=open_directory, env=env, **library.settings)
    login = Login.objects.create(user=User.objects.create_user("alice"), site=site, method="sudo", unix_name=name)
    steps = list(selftest.SiteTest(site, login).run())
    assert (f" as {name} " in steps[2].detail, steps[-1].name, steps[-1].passed) == (True, "submit a job", True), steps
