"""Claiming directories, as real Unix users."""

import os
import shutil

import pytest

from sites.errors import SiteFault
from sites.models import Login, Storage
from sites.shells.sudo import SudoShell
from sites.storage import claims
from sites.storage.claims import claim
from swifsite.accounts.models import User
from tests import testbed
from tests.testbed import make_directory

pytestmark = pytest.mark.slurm


@pytest.fixture
def shared(site):
    with testbed.open_directory() as top:
        site.root = str(make_directory(top / "swif dir", mode=0o1777))
        site.save()
        yield top / "swif dir"


@pytest.fixture
def alice(site, shared):
    user = User.objects.create_user("alice")
    return Login.objects.create(user=user, site=site, method="sudo", unix_name=testbed.unix_users()[0])


@pytest.fixture
def bob():
    return testbed.unix_users()[1]


def look(*paths):
    return {(path.owner(), path.stat().st_mode & 0o7777) for path in paths}


def move_root(login, root):
    login.site.root = str(root)
    login.site.save()
    return Login.objects.get(id=login.id)


def test_directories_are_private_from_the_user_s_own_part_down(alice, shared):
    alice.site.logs = f"{shared}/logs-of-{{user}}/swif"
    claim(alice, alice.root, alice.spool, f"{alice.log_root}/w")
    made = ["logs-of-alice", "logs-of-alice/swif", "logs-of-alice/swif/w", "user-alice", "user-alice/spool"]
    keys = ["logs-of-alice/swif/.swif-installation", "user-alice/.swif", "user-alice/.swif/installation"]
    assert {str(path.relative_to(shared)) for path in shared.rglob("*")} == {*made, *keys}
    assert (look(*(shared / path for path in made)), look(shared)) == ({(alice.unix_name, 0o700)}, {("root", 0o1777)})


@pytest.mark.parametrize("root", ["", "/user-{user}/swif"])
@pytest.mark.parametrize("what", ["belongs to the Unix user", "symbolic link", "not a directory", "anyone may replace"])
def test_what_was_there_first_is_refused(alice, bob, shared, root, what):
    alice, path = move_root(alice, f"{shared}{root}"), shared / "user-alice"
    if what == "symbolic link":
        path.symlink_to(make_directory(shared / "elsewhere", alice.unix_name))
        os.lchown(path, shared.joinpath("elsewhere").stat().st_uid, -1)
    elif what == "not a directory":
        path.touch()
    else:
        make_directory(path, bob if "belongs" in what else alice.unix_name, 0o777)
    with pytest.raises(SiteFault, match=what) as fault:
        claim(alice, alice.root)
    assert (str(path) in str(fault.value), list(shared.glob("*/*"))) == (True, [])


def test_the_administrator_is_told_what_to_make(alice, shared):
    with pytest.raises(SiteFault, match=r"install -d -m 1777 .*swif\\ dir/new$"):
        claim(login := move_root(alice, shared / "new"), login.root)
    make_directory(shared / "new", mode=0o755)
    with pytest.raises(SiteFault, match=rf"denied.*install -d -m 700 -o {alice.unix_name} .*/new/user-alice$"):
        claim(login, login.root)
    make_directory(shared / "new/user-alice", alice.unix_name)
    claim(login, login.root)
    shared.chmod(0o700)
    with pytest.raises(SiteFault, match=f"may not enter {shared},"):
        claim(login, login.root, afresh=True)


def test_a_directory_that_the_user_keeps_open_stays_so_and_swif_s_own_are_closed(alice, shared):
    own = make_directory(shared / "alice", alice.unix_name, 0o755)
    make_directory(own / "input", alice.unix_name, 0o755)
    claim(login := move_root(alice, f"{shared}/{{user}}"), login.root)
    assert look(own) == {(alice.unix_name, 0o755)}
    assert look(*(own / name for name in ("input", "jobs", "logs", ".swif"))) == {(alice.unix_name, 0o700)}


def test_a_user_s_own_storage_is_claimed_too(alice, bob, shared):
    Storage.objects.create(site=alice.site, user=alice.user, name="mine", root=f"{shared}/a/b")
    claim(alice, f"{shared}/a/b")
    assert look(shared / "a/b") == {(alice.unix_name, 0o700)}
    shutil.chown(shared / "a/b", bob)
    with pytest.raises(SiteFault, match="belongs to"):
        claim(alice, f"{shared}/a/b", afresh=True)


def test_a_claim_is_trusted_for_a_moment_and_made_again_after_a_purge(alice, shared, monkeypatch):
    monkeypatch.setattr(claims, "TRUSTED_SECONDS", 600)
    claim(alice, alice.root)
    with monkeypatch.context() as patch:
        patch.setattr(SudoShell, "execute", lambda *_: pytest.fail("it asked again"))
        claim(alice, alice.root)
    shutil.rmtree(shared / "user-alice")
    monkeypatch.setattr(claims, "TRUSTED_SECONDS", 0)
    claim(alice, alice.root)
    assert look(shared / "user-alice") == {(alice.unix_name, 0o700)}


def test_the_owner_may_use_a_link_of_their_own_but_not_what_another_user_has_left(alice, bob, owner, shared):
    (shared / "owner").symlink_to(make_directory(shared / "disk"))
    claim(login := move_root(owner.logins.get(), f"{shared}/{{user}}"), login.root)
    shutil.chown(shared / "disk", bob)
    with pytest.raises(SiteFault, match="belongs to"):
        claim(login, login.root, afresh=True)
    make_directory(shared / "jobs", bob, 0o777)
    with pytest.raises(SiteFault, match="jobs belongs to"):
        claim(login := move_root(login, shared), login.root)
