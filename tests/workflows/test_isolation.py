"""Two Unix users and a server that is root, so that anything done as the server by mistake would succeed."""

import os
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from sites.batch import Handle
from sites.db import encryption
from sites.models import Login
from sites.storage.claims import claim
from swifsite.client import datacat
from tests import tasks, testbed
from tests.testbed import make_directory
from transfers.catalog.models import Location
from workflows.models import Attempt

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]

SECRET = "for its owner alone"


@pytest.fixture
def lab(request, swif, site):
    """The owner, alice and bob. Each has a closed home, with a file in it that only the home protects."""
    method, site.batch = getattr(request, "param", "sudo local").split()
    with testbed.open_directory() as top:
        site.root, site.cores, site.poll_interval = str(make_directory(top / "swif", mode=0o1777)), 16, 1
        site.env = testbed.site_env()
        if method == "ssh":
            site.host, site.port = os.environ["TESTBED_SSH_HOST"], int(os.environ["TESTBED_SSH_PORT"])
            site.known_hosts, site.home = os.environ["TESTBED_SSH_KNOWN_HOSTS"], True
        site.save()
        people = {"owner": swif, "alice": swif.person("alice"), "bob": swif.person("bob")}
        keys = os.environ["TESTBED_SSH_KEY"], os.environ["TESTBED_OTHER_KEY"]
        users = list(zip(testbed.unix_users(), keys, strict=True))
        # Each Unix user has a turn at being bob.
        users = users[::-1] if site.batch == "local" else users
        for (name, person), (unix_name, key) in zip(people.items(), [("root", ""), *users], strict=True):
            person.unix_name, person.home = unix_name, make_directory(top / name, unix_name)
            (person.home / "secret").write_text("bob's" if name == "bob" else SECRET)
            shutil.chown(person.home / "secret", unix_name)
            if key:
                sealed = encryption.seal(Path(key).read_text()) if method == "ssh" else ""
                Login.objects.create(user=person.user, site=site, method=method, unix_name=unix_name, sealed_key=sealed)
        yield SimpleNamespace(top=top, site=site, **people)
        for person in people.values():
            person.try_to("cancel w")
        swif.until(lambda: not Attempt.objects.filter(may_be_running=True).exists())


def add(person, name, flags="", command="true"):
    person.add(name, f"-shell /bin/bash -ram 50MB {flags}", command)


def at_rest(person, names):
    def states():
        return {name: state for name, state in person.progress().items() if name in names}

    # Problems are in capitals.
    person.until(lambda: all(state == "done" or state.isupper() for state in states().values()))
    return states()


def contents(*directories):
    """Without the records that a running job's own wrapper keeps writing."""
    files = (path for each in directories for path in Path(each).rglob("*") if path.is_file())
    return {path: (path.owner(), path.read_bytes()) for path in files if path.name not in ("peak", "alive")}


@pytest.mark.parametrize(
    ("lab", "name"), [("sudo local", "alice"), ("sudo slurm", "owner"), ("ssh slurm", "alice")], indirect=["lab"]
)
@pytest.mark.sampled("sudo slurm-owner", "ssh slurm-alice")
def test_a_user_reaches_nothing_of_another_s_or_of_the_server_s(lab, name, monkeypatch):
    monkeypatch.setenv("SERVER_SECRET", SECRET)
    bob, other = lab.bob, getattr(lab, name)
    secret, out, loot, link = other.home / "secret", other.home / "out", bob.home / "loot", bob.home / "link"
    wait = f"tee out <in; id -un >>out; touch {other.home}/up; until [ -e {lab.top}/go ]; do sleep 0.1; done"
    add(other, "live", f"-input in {secret} -output out {out}", wait)
    other("run w")
    other.until((other.home / "up").exists)
    live = other.attempt("live")
    staged, before = Path(live.directory, "in").resolve(), contents(other.home, live.directory)
    assert staged.read_text() == Path(live.stdout_path).read_text() == SECRET

    link.symlink_to(secret)
    os.lchown(link, bob.home.stat().st_uid, -1)
    files = f"{secret} {staged} {live.stdout_path} {live.directory}/out {live.directory}/.swif/command"
    own = f"-condition file://{bob.home}/secret -input in {bob.home}/secret -output out {bob.home}/out"
    jobs = {
        "his own": (own, "cp in out", "done"),
        "input": (f"-input in {secret}", "cat in", "SWIF_INPUT_FAIL"),
        "staged input": (f"-input in {staged}", "cat in", "SWIF_INPUT_FAIL"),
        "linked input": (f"-input in {link}", "cat in", "SWIF_INPUT_FAIL"),
        "output": (f"-output out {other.home}/up", "echo x >out", "SWIF_OUTPUT_FAIL"),
        "linked output": (f"-output out {loot}", f"ln -s {secret} out", "SWIF_MISSING_OUTPUT"),
        "added output": ("", f"swif2 output {secret} {loot}", "SWIF_MISSING_OUTPUT"),
        "log": (f"-stdout {link} -stderr {link}", "echo x", "SLURM_FAILED"),
        "log directory": (f"-stdout {other.home}/new/log", "echo x", "SITE_PREP_FAIL"),
        "linked log": (f"-stderr {link}.log", f"ln -sf {secret} {link}.log; exit 1", "SLURM_FAILED"),
        "command": ("", f"cat {files}; echo x >>{live.directory}/.swif/run; id -un; env", "done"),
        "links left": ("", f"ln -s {other.home} {live.directory} .", "done"),
        "directory swapped": ("", f'mv "$PWD" "$PWD.old"; ln -s {live.directory} "$PWD"; exit 1', "SLURM_FAILED"),
    }
    add(bob, "condition", f"-condition file://{secret}")
    for kind, (flags, command, _) in jobs.items():
        add(bob, kind, flags, command)
    bob("run w")
    assert at_rest(bob, jobs) == {kind: outcome for kind, (*_, outcome) in jobs.items()}
    assert bob.progress()["condition"] == "pending"

    logs = {kind: bob.try_to("logs w", kind).out for kind in ("command", "log", "linked log")}
    assert (f"\n{bob.unix_name}\n" in logs["command"], logs["command"].count("Permission denied")) == (True, 6)
    assert SECRET not in str([logs, bob("status w -jobs -display json").out, bob.job("linked log")])
    assert "bob may not see" in bob.refusal("logs w live -user", name)
    assert contents(bob.home).keys() == {bob.home / each for each in ("secret", "out", "link", "link.log")}
    assert contents(bob.home)[bob.home / "out"] == (bob.unix_name, b"bob's")

    bob("abandon-jobs w -problems")
    made = Attempt.objects.filter(workflow__owner=bob.user).exclude(directory="")
    bob.until(lambda: not made.filter(cleaned=False).exists())
    assert contents(other.home, live.directory) == before
    (lab.top / "go").touch()
    assert at_rest(other, ["live"]) == {"live": "done"}
    assert (out.owner(), out.read_text()) == (other.unix_name, f"{SECRET}{other.unix_name}\n")


@pytest.mark.parametrize("directory", ["swif/user-alice", "logs/user-alice"])
def test_a_directory_that_another_user_made_first_holds_the_work_until_it_is_gone(lab, directory):
    lab.site.logs = str(make_directory(lab.top / "logs", mode=0o1777))
    lab.site.save()
    taken = make_directory(lab.top / directory, lab.bob.unix_name, 0o777)
    add(lab.alice, "a", f"-input in {lab.alice.home}/secret", "cat in")
    lab.alice("run w")
    lab.alice.until(lambda: f"belongs to the Unix user {lab.bob.unix_name}" in lab.alice("diagnose w").out)
    taken.rmdir()
    lab.alice.settle(30)
    assert (at_rest(lab.alice, ["a"]), Attempt.objects.count()) == ({"a": "done"}, 1)


def test_another_user_s_link_in_a_common_directory_steers_no_log(lab):
    alice, common = lab.alice, make_directory(lab.top / "common", mode=0o777)
    for name in ("before", "after"):
        add(alice, name, f"-stdout {common}/{name}", "echo mine")

    def plant(name):
        add(lab.bob, f"plant {name}", command=shlex.join(["ln", "-sf", f"{alice.home}/secret", f"{common}/{name}"]))
        lab.bob("run w")
        assert at_rest(lab.bob, [f"plant {name}"]) == {f"plant {name}": "done"}

    plant("before")
    alice("run w")
    assert at_rest(alice, ["before", "after"]) == {"before": "SLURM_FAILED", "after": "done"}
    assert "another user's symbolic link" in alice("logs w before -stderr").out
    assert (alice.home / "secret").read_text() == SECRET
    assert SECRET not in str(alice.job("before"))
    plant("after")
    assert "cannot be read" in alice.refusal("logs w after -stdout")


def test_no_job_works_in_a_scratch_directory_that_another_user_made(lab):
    node = make_directory(lab.top / "node", mode=0o1777)
    lab.site.scratch = f"{node}/{{user}}/swif"
    lab.site.save()
    make_directory(node / "alice", lab.bob.unix_name, 0o777)
    for person in (lab.alice, lab.bob):
        add(person, person.user.username)
        person("run w")
    assert at_rest(lab.bob, ["alice", "bob"]) == {"alice": "SLURM_FAILED", "bob": "done"}
    assert f"{node}/alice belongs to another user" in lab.alice("logs w alice -stderr").out


@pytest.mark.parametrize("lab", ["sudo slurm"], indirect=True)
def test_another_user_s_batch_job_of_the_same_name_is_neither_seen_nor_cancelled(lab):
    add(lab.alice, "a", "-sbatch --hold ::")
    lab.alice.run()
    attempt = lab.alice.attempt("a")
    handles = [Handle(attempt.batch_name, attempt.batch_id, attempt.submitted_at)]
    for person in (lab.bob, lab.owner):
        batch_system = person.user.logins.get().batch_system()
        batch_system.cancel(handles)
        assert batch_system.poll(handles) == []
    assert [report.state for report in attempt.login.batch_system().poll(handles)] == ["PENDING"]


def test_the_owner_s_logs_and_spool_are_safe_in_shared_directories(lab):
    lab.site.logs = lab.site.spool = str(make_directory(lab.top / "common", mode=0o1777))
    lab.site.save()
    make_directory(lab.top / "common/w", lab.bob.unix_name, 0o777)
    add(lab.owner, "a")
    lab.owner.run()
    assert f"common/w belongs to the Unix user {lab.bob.unix_name}" in lab.owner("diagnose w").out
    assert lab.owner.user.logins.get().spool == f"{lab.top}/common/user-owner"


def test_two_logins_of_one_account_may_be_two_unix_users(lab):
    second = Login.objects.create(
        user=lab.alice.user, site=lab.site, name="other", method="sudo", unix_name=lab.bob.unix_name
    )
    for login in (lab.alice.user.logins.get(name="default"), second):
        claim(login, login.root)
        assert Path(login.root).owner() == login.unix_name


@pytest.mark.parametrize("lab", ["ssh slurm", "sudo slurm"], indirect=True)
@pytest.mark.sampled
def test_scriptlets_and_the_crawler_read_files_as_their_owner(lab):
    alice = lab.alice
    (alice.home / "own.py").write_text("import os, pwd\nprint pwd.getpwuid(os.getuid()).pw_name, 7 / 2\n")
    files = {"own": alice.home / "own.py", "other": lab.owner.home / "secret"}
    tasks.load(alice, *(tasks.script(name, f"execfile('{path}')") for name, path in files.items()))
    alice.pipeline("createStream T")
    assert at_rest(alice, {"own[0]", "other[0]"}) == {"own[0]": "done", "other[0]": "SLURM_FAILED"}
    assert tasks.log("own[0]") == f"{alice.unix_name} 3\n"
    assert "Permission denied" in alice.attempt("other[0]").telling_line
    for path in files.values():
        alice.using(datacat)("registerDataset -F text TEXT /Files", path)
    alice.until(lambda: not Location.objects.filter(scan_status="UNSCANNED").exists())
    assert list(Location.objects.order_by("id").values_list("scan_status", flat=True)) == ["OK", "MISSING"]
