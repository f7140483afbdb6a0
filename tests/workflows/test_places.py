"""Storage, a workflow's choice of login and storage, and sites that are defined with a workflow."""

import json
from pathlib import Path

import pytest

from sites.logins import selection
from sites.models import Login, Site, Storage
from workflows.models import Attempt, Workflow

COLLECTION = "9d6d994a-6d04-11e5-ba46-22000b92c6ec"
INLINE = "-site-name far -site-path /scratch/swif -site-login-host 127.0.0.1"


def names(person):
    return [(each["name"], each["user"]) for each in person("storage -site farm -display json").json]


def test_a_user_s_own_storage_is_theirs_alone(swif, stranger):
    flags = f"-root /cfs/m1 -quota 2TB -globus-collection {COLLECTION} -globus-path /m1"
    assert stranger(f"add-storage -site farm -name nersc:m1 {flags}").pairs == {
        **{"site": "farm", "name": "nersc:m1", "owner": "stranger", "root": "/cfs/m1", "quota": "2TB"},
        **{"globus_collection": COLLECTION, "globus_path": "/m1"},
    }
    changed = stranger("modify-storage -site farm -name nersc:m1 -quota none -display json").json
    assert (changed["quota"], changed["root"]) == (None, "/cfs/m1")
    other = swif.person("other")
    assert (names(stranger), names(other)) == ([("default", None), ("nersc:m1", "stranger")], [("default", None)])
    client, route = other.server.client, f"/api/v1/storages/{changed['id']}/"
    replies = [client.get(route), client.patch(route, {"root": "/x"}, "application/json"), client.delete(route)]
    assert [reply.status_code for reply in replies] == [403] * 3
    stranger("remove-storage -site farm -name nersc:m1")
    assert Storage.objects.count() == 1


def test_shared_storage_is_for_administrators_to_change(swif, stranger):
    swif("add-storage -site farm -name big -root /big -shared")
    assert names(stranger) == [("default", None), ("big", None)]
    for line in ("add-storage -name b -root /b", "modify-storage -name big -quota 1", "remove-storage -name big"):
        assert "may not do what is for admins" in stranger.refusal(f"{line} -site farm -shared")
    assert "follows the site's own settings" in swif.refusal("remove-storage -site farm -name default -shared")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("add-storage -name mine -root /other", "already has storage named mine"),
        ("add-storage -name b", "needs -root PATH"),
        ("add-storage -name b -root here", "root: must be an absolute path"),
        ("add-storage -name 'b (removed 1)' -root /b", "name: may hold only"),
        ("modify-storage -name mine -root /a/../b", "without .."),
        ("modify-storage -name mine -globus-collection 0", "Globus collection: must be"),
        ("modify-storage -name mine -quota 0", "quota: "),
        ("modify-storage -name mine", "say what to change"),
        ("remove-storage -name default", "no storage of your own named default"),
    ],
)
def test_bad_storage_changes_nothing(stranger, line, cause):
    stranger("add-storage -site farm -name mine -root /mine")
    before = list(Storage.objects.values())
    assert cause in stranger.refusal(f"{line} -site farm")
    assert list(Storage.objects.values()) == before


def test_storage_is_removed_only_when_idle_and_then_frees_its_name(swif, site, tmp_path):
    swif("add-storage -site farm -name default -root", tmp_path / "mine")
    swif.add("a", command="false")
    swif.run()
    assert Attempt.objects.get().directory.startswith(str(tmp_path / "mine"))
    assert "has problems there" in swif.refusal("remove-storage -site farm -name default")
    swif("abandon-jobs w")
    swif("remove-storage -site farm -name default")
    assert (names(swif), selection.places(swif.user.id)[site.id].storage.user) == ([("default", None)], None)
    swif("add-storage -site farm -name default -root /again")


def test_an_unknown_storage_is_refused_only_where_there_are_named_ones(swif, stranger):
    stranger("add-storage -site farm -name theirs -root /theirs")
    swif("create w -site-storage nersc:m3120")
    assert swif.summary()["workflow_site_storage"] == "nersc:m3120"
    swif("add-storage -site farm -name mine -root /mine")
    assert "unknown storage theirs; at farm there are: default, mine" in swif.refusal("create x -site-storage theirs")


def test_a_login_and_a_storage_go_through_export_and_import(swif, stranger):
    swif("add-login -site farm -name second -method server")
    swif("add-storage -site farm -name mine -root /mine")
    assert "no login named other; at farm there are: default, second" in swif.refusal("create w -site-login other")
    swif("create w -site-login second -site-storage mine")
    Path("w.json").write_text(swif("export w").out)
    assert json.loads(Path("w.json").read_text())["site_login"] == swif.summary()["workflow_site_login"] == "second"
    swif("import -file w.json -workflow copy")
    assert "stranger has no login named second" in stranger.refusal("import -file w.json")
    stranger("import -file w.json -site-login '' -site-storage other")
    chosen = Workflow.objects.order_by("id").values_list("login", "storage")
    assert list(chosen) == [("second", "mine"), ("second", "mine"), ("", "other")]


@pytest.mark.parametrize(("flags", "mover"), [("", "sftp"), (f"-site-globus-endpoint {COLLECTION}", "globus")])
def test_an_inline_site_is_stored_on_first_use_and_reused(swif, flags, mover):
    line = f"{INLINE} -site-login-user me -site-host-key '127.0.0.1 ssh-ed25519 AAAA' {flags}"
    first = swif(f"create w {line}")
    site, login = Site.objects.get(name="far"), Login.objects.get(site__name="far")
    assert (site.batch, site.root, site.moves_by, site.default) == ("slurm", "/scratch/swif", mover, False)
    access = login.route().ssh
    assert (access.user, access.host_keys, bool(access.key)) == ("me", "127.0.0.1 ssh-ed25519 AAAA", True)
    assert [*first.pairs][:3] == ["workflow_id", "workflow_name", "workflow_user"]
    assert {row.count("=") for row in first.out.splitlines()} == {1}
    assert (first.pairs["login_public_key"], "authorized_keys" in first.out) == (login.public_key, True)
    assert [*swif(f"create again {line}").pairs] == [*first.pairs][:3]
    assert Login.objects.get(site=site).public_key == login.public_key


def test_anyone_may_name_the_site_as_it_is_and_gets_a_login_of_their_own(swif, stranger):
    assert "stranger may not add sites" in stranger.refusal(f"create w {INLINE} -site-login-user s")
    owners = swif(f"create w {INLINE} -site-login-user me").pairs["login_public_key"]
    assert stranger(f"create w {INLINE} -site-login-user s").pairs["login_public_key"] != owners
    stranger(f"create x {INLINE} -site-login-user project")
    assert list(stranger.user.logins.order_by("id").values_list("name", "unix_name")) == [
        ("default", "s"),
        ("project", "project"),
    ]
    assert dict(stranger.user.workflows.values_list("name", "login")) == {"w": "", "x": "project"}
    before = list(Site.objects.values())
    for change in ("-site-path /x", "-site-login-host ::1", f"-site-globus-endpoint {COLLECTION}", "-site-host-key k"):
        assert "stranger may not change sites" in stranger.refusal(f"create y {INLINE} {change}")
    assert list(Site.objects.values()) == before


def test_an_administrator_corrects_an_inline_site_while_nothing_is_live(swif):
    swif(f"create w {INLINE} -site-login-user me")
    swif(f"create x {INLINE} -site-path /right")
    swif("add-job x true"), swif("run x")
    swif.step("analysis")
    assert "which is /right, and the site is in use" in swif.refusal(f"create y {INLINE}")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-site-path /x", "needs a name"),
        (INLINE, "needs -site-path, -site-login-host and -site-login-user"),
        (f"{INLINE} -site-login-user 'a b'", "Unix name: "),
        (f"{INLINE} -site-login-user me -site-login-host 'a b'", "-site-login-host: must be"),
        (f"{INLINE} -site-login-user me -site-globus-endpoint 0", "-site-globus-endpoint: must be"),
        (f"{INLINE} -site-login-user me -site-host-key 'ssh-rsa AAAA'", "HOST TYPE KEY"),
        (f"{INLINE} -site-login-user me -workflow ' '", "workflow name: "),
        ("-site-name farm -site-path /elsewhere", "is changed with swifsite configure"),
    ],
)
def test_a_bad_inline_site_leaves_nothing(swif, flags, cause):
    before = list(Site.objects.values())
    assert cause in swif.refusal(f"create -workflow w {flags}")
    assert (list(Site.objects.values()), Login.objects.count(), Workflow.objects.count()) == (before, 1, 0)


def test_a_workflow_runs_with_the_login_and_storage_that_it_names(swif, tmp_path):
    swif("add-login -site farm -name second -method server")
    swif("add-storage -site farm -name mine -root", tmp_path / "mine")
    swif("create w -site-login second -site-storage mine")
    swif.add("a")
    swif.run()
    attempt = swif.attempt("a")
    assert (attempt.state, attempt.login.name, attempt.root) == ("done", "second", str(tmp_path / "mine"))


@pytest.mark.parametrize(
    ("flags", "problem", "mend"), [("-input a A", "SWIF_INPUT_FAIL", "resume"), ("", "SITE_PREP_FAIL", "retry")]
)
def test_a_storage_that_cannot_be_used_fails_only_its_own_jobs(swif, site, stranger, give_login, flags, problem, mend):
    give_login(stranger, site)
    Path("A").write_text("data")
    Path("file").touch()
    swif("add-storage -site farm -name project -root", Path("file/swif").absolute())
    swif("create typo -site-storage project")
    swif(f"add-job typo -name lost {flags} true")
    swif("run typo")
    swif.add("fine", flags)
    swif.run()
    assert swif.progress() == {"lost": problem, "fine": "done"}
    assert "Storage project at farm cannot be used" in swif.attempt("lost").details
    assert "Correct the storage" in swif("problems typo").out
    swif("modify-storage -site farm -name project -root", Path("project").absolute())
    swif(f"{mend}-jobs typo")
    swif.settle()
    assert swif.progress()["lost"] == "done"
