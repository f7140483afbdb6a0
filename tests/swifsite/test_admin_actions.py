"""The admin and `swifsite configure` keep the rules that the API keeps."""

from pathlib import Path

import pytest

from sites.models import Login, Site, Storage
from swifsite.config import ConfigError, configure
from tests.pages import browser
from tests.swifsite.test_admin import errors, page
from workflows.actions.sites import logins


@pytest.fixture
def client(swif):
    return browser(swif)


@pytest.fixture
def alice(swif, site, give_login, cluster):
    """She has a job in the queue."""
    cluster.auto_run = False
    give_login(alice := swif.person("alice"), site)
    alice.add("a")
    alice.run()
    return alice


def finish(person, cluster):
    cluster.auto_run = True
    for job in cluster.alive():
        job.run()
    person.until(lambda: set(person.progress().values()) == {"done"})
    person.settle()


def save(client, row, **changes):
    form = client.get(path := page(row, "change", row.id)).context["adminform"].form
    values = {name: form[name].value() for name in form.fields if form[name].value() is not None}
    return " ".join(each for field in errors(client.post(path, values | changes)).values() for each in field)


def delete(client, *rows):
    chosen = {"action": "delete_selected", "_selected_action": [row.id for row in rows]}
    path, body = (page(rows[0], "changelist"), chosen) if rows[1:] else (page(rows[0], "delete", rows[0].id), {})
    return " ".join(map(str, client.post(path, body | {"post": "yes"}, follow=True).context["messages"]))


def load(text):
    Path("sites.toml").write_text(f"[sites.farm]\n{text}")
    try:
        configure(Path("sites.toml"))
    except ConfigError as error:
        return str(error)
    return ""


def test_a_login_keeps_its_unix_user_while_it_has_work_and_can_be_ended_after(client, swif, site, alice, cluster):
    login, own = Login.objects.get(user=alice.user), Login.objects.get(user=swif.user)
    refusals = [save(client, login, unix_name="daemon"), load('sudo = {alice = "daemon"}')]
    refusals += [delete(client, login), delete(client, own, login)]
    assert ["alice's workflow w has live attempts" in each for each in refusals] == [True] * 4
    assert sorted(logins.existing().values_list("unix_name", flat=True)) == ["", "somebody"]

    finish(alice, cluster)
    assert "deleted successfully" in delete(client, login)
    assert list(client.get(page(Login, "changelist")).context["cl"].result_list) == [own]
    alice.add("b")
    alice.run()
    assert "has no login" in alice.why("b")
    again = {"user": alice.user.id, "site": site.id, "name": "default", "method": "sudo", "unix_name": "daemon"}
    assert errors(client.post(page(Login, "add"), again)) == {}
    alice.settle()
    assert alice.progress() == {"a": "done", "b": "done"}


def test_a_unix_user_is_not_given_away_from_under_the_rule_s_login(client, swif, site, alice):
    Login.objects.filter(user=alice.user).update(by_rule=True, unix_name="daemon")
    given = {"user": swif.person("bob").user.id, "site": site.id, "name": "default", "method": "sudo"}
    refusal = errors(client.post(page(Login, "add"), given | {"unix_name": "daemon"}))
    assert "alice's workflow w has live attempts" in refusal["__all__"][0]


def test_storage_is_removed_once_it_is_idle(client, swif, site, cluster, tmp_path):
    cluster.auto_run = False
    client.post(page(Storage, "add"), {"site": site.id, "name": "big", "root": tmp_path / "big"})
    swif("create w -site-storage big")
    swif.add("a")
    swif.run()
    assert "has live attempts" in delete(client, storage := Storage.objects.get(name="big"))
    finish(swif, cluster)
    assert "deleted successfully" in delete(client, storage)
    assert [each.name for each in client.get(page(Storage, "changelist")).context["cl"].result_list] == ["default"]


@pytest.mark.parametrize(("key", "value"), [("batch", "slurm"), ("cluster", "other"), ("host", "h.invalid")])
def test_a_site_is_not_moved_from_under_its_jobs(client, site, alice, cluster, key, value):
    for refusal in (save(client, site, **{key: value}), load(f'{key} = "{value}"')):
        assert "of farm cannot change now: alice's workflow w has" in refusal
    assert "it is the site of alice's workflow w" in delete(client, site)
    finish(alice, cluster)
    assert (load(f'{key} = "{value}"'), getattr(Site.objects.get(), key)) == ("", value)


def test_a_site_is_renamed_and_given_another_root_under_its_jobs(client, site, alice, cluster, tmp_path):
    assert save(client, site, name="ranch", root=tmp_path / "new") == ""
    alice.add("b")
    finish(alice, cluster)
    assert [alice.attempt(name).directory.startswith(f"{tmp_path}/new/") for name in "ab"] == [False, True]
    assert Site.by_any_name() == {"farm": site, "ranch": site}
    alice.server.post(
        "catalog/datasets/", datasets=[{"folder": "/f", "data_type": "T", "resource": "/d", "site": "ranch"}]
    )
    assert "the data catalog has files under that name" in save(client, site, name="farm")


def test_a_wrong_host_can_be_mended_while_jobs_wait_for_it(swif):
    assert load('host = "127.0.0.1"\nport = 1\nhome = true\nkey = ""') == ""
    swif.add("a")
    swif.run()
    assert swif.progress() == {"a": "preparing"}
    assert load('host = "localhost"') == ""


def test_a_site_s_lists_and_tables_are_typed_without_json(client, site):
    typed = {"env": 'A=b c\r\nexport D="e=f"\r\n', "sbatch_required": "account, time", "aliases": "SLAC 'a b'"}
    assert save(client, site, **typed, tracks='{"a": " b "}') == ""
    assert save(client, site) == ""
    kept = ({"A": "b c", "D": "e=f"}, ["account", "time"], ["SLAC", "a b"], {"a": " b "})
    assert Site.objects.values_list(*typed, "tracks").get() == kept
    assert save(client, site, env="PATH") == "'PATH' is not NAME=VALUE"


def test_a_sites_file_as_people_type_it(swif):
    typed = (
        'batch\u00a0=\u00a0"LOCAL"\ncores = "4"\npoll_interval = "2.5"\ndefault = "True"\nmover = "Copy"\nenv = {N = 4}'
    )
    assert load(typed) == ""
    found = Site.objects.values_list("batch", "cores", "poll_interval", "default", "mover", "env").get()
    assert found == ("local", 4, 2.5, True, "copy", {"N": "4"})
    assert "line 2, column 9); there is a left double quotation mark" in load("batch = “local”")
