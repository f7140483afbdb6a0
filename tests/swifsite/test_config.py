import pwd

import pytest
from cryptography.hazmat.primitives import serialization

from sites.models import Login, Site, Storage
from sites.shells.ssh import keys
from swifsite.accounts.models import User
from swifsite.config import ConfigError, configure
from workflows.models import Webhook

SITE = '[sites."jlab/enp"]\nbatch = "slurm"\nroot = "/scratch/{user}/swif/"\n'
REMOTE = """
[sites."jlab/enp"]
batch = "slurm"
root = "/scratch/swif"
default = true
env = { SLURM_CONF = "/etc/slurm/slurm.conf" }

[sites."nersc/perlmutter"]
batch = "slurm"
root = "/pscratch/swif"
mover = "sftp"
host = "perlmutter.example.org"
port = 22
user = "alice"
key = "~/.ssh/nersc"
known_hosts = "~/.ssh/known_hosts"
"""


@pytest.fixture(autouse=True)
def key(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/nersc").write_text(keys.new_pair("").private)
    return tmp_path / ".ssh/nersc"


@pytest.fixture
def unix_users(monkeypatch):
    names = {"root": 0, "alice": 61001, "bob": 61002, "rsmith": 61003}
    users = {name: pwd.struct_passwd([name, "", uid, uid, "", "/", "/bin/bash"]) for name, uid in names.items()}
    by_uid = pwd.getpwuid
    monkeypatch.setattr(pwd, "getpwnam", users.__getitem__)
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: {it.pw_uid: it for it in users.values()}.get(uid) or by_uid(uid))


@pytest.fixture
def load(site, tmp_path):
    def load(text):
        (tmp_path / "sites.toml").write_bytes(text.encode())
        return configure(tmp_path / "sites.toml")

    return load


def test_a_site_is_created_then_updated_and_the_owner_can_use_it(load):
    assert load("\ufeff" + SITE.replace("\n", "\r\n"))[0][1] is True
    assert load('[sites."jlab/enp"]\ndefault = true\nenv = { SLURM_CONF = "/etc/slurm.conf" }')[0][1] is False
    login = Login.objects.get(site__default=True)
    assert (login.root, login.site.env) == ("/scratch/owner/swif", {"SLURM_CONF": "/etc/slurm.conf"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[sites.b]\nbatch = 'pbs'\nroot = '/x'", "site b: batch: unknown batch system 'pbs'"),
        ("[sites.b]\nbatch = 'local'", "site b: root: is required"),
        ("[sites.b]\nbatch = 'local'\nroot = '/'", "root: must be an absolute path"),
        ("[sites.b]\nbatch = 'local'\nroot = 'x'", "root: must be an absolute path"),
        ("[sites.b]\nbatch = 'local'\nroot = [1]", "root: must be a string"),
        ("logs = '/logs/{usr}'", "no placeholder but"),
        ("disk_flag = '--tmp={gb}'", "holds {mb}"),
        ("cores = 1.5", "whole number"),
        ("pol_interval = 1", "unknown key 'pol_interval'"),
        ("poll_interval = 'soon'", "poll_interval: "),
        ("poll_interval = nan", "poll_interval: "),
        ("env = { 'A;B' = 'x' }", "env: must map"),
        ("default = true\n[sites.local]\ndefault = true", "only one site"),
        ("home = true\n[sites.local]\nhome = true", "only one site can be home"),
        ("home = 'maybe'", "home: must be true or false"),
        ("quota = '10 parsecs'", "quota: unknown unit 'parsecs'"),
        ("quota = '99999999TB'", "quota: Ensure this value is less"),
        ("host_keys = ['a']", "host_keys: must be a string"),
        ("jget = 'jget $@'", "jget: must be a program, then"),
        ("mover = 'sftp'", "mover: sftp needs a host"),
        ("user = 'alice'", "user: is for ssh, so the site needs a host"),
        ("host = 'h'\nuser = 'alice'", "key: is required"),
        ("host = 'h'\nuser = '-oX'\nagent = true", "user: is not a Unix user's name"),
        ("host = 'h'\nkey = 'nersc'", "key: must be an absolute path"),
        ("host = 'h'\nkey = '~/.ssh/none'", "key: /.*/.ssh/none: No such file or directory"),
        ("host = 'h'\nkey = '~/.ssh'", "key: .*: it is not a file"),
        ("host = 'h'\nkey = '~/sites.toml'", "key: .*: this is not a private key"),
        ("host = 'h'\nlogs = '~/logs'", "logs: must be an absolute path"),
        ("storage = 'big'", "storage: expected one table"),
        ("storage.big.quota = 1", "storage big: root: is required"),
        ("storage.big = { root = '/big', site = 1 }", "storage big: unknown key 'site'"),
        ("storage.default.root = '/big'", "storage default: this is the site's own root"),
        ("sudo.carol = 'carol'", "sudo: there is no account 'carol'"),
        ("sudo.a.b = 'carol'", "put quotes around a name that has a dot"),
        ("sudo.owner = 'root'", "sudo: owner: a sudo login cannot be root"),
        ("sudo.owner = 'no-such-user'", "sudo: owner: there is no Unix user no-such-user"),
        ("host = 'h'\nsudo.owner = 'daemon'", "sudo: owner: jlab/enp is reached through ssh"),
        ("[site.b]", "unknown key 'site'"),
        ("root = ", "not valid TOML"),
        ("scratch = 'tmp'", "scratch: must be an absolute path"),
        ("tracks = { debug = 1 }", "tracks: must map"),
        ("rules = ['-problems NOPE']", "rules: rule 1: problems: unknown code 'NOPE'"),
        ("rules = ['-problems -rom mult 2']", "unknown flag -rom"),
        ("[webhooks.chat]\nurl = 'file:///etc/passwd'", "webhook chat: url: must begin with http"),
        ("[webhooks.chat]\nurl = 'http://localhost'\noccasions = ['soon']", "occasions: must be a list of"),
    ],
)
def test_a_bad_file_names_the_cause_and_changes_nothing(load, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load(SITE + text)
    assert Site.objects.count() == 1


def logins(site):
    return sorted(Login.objects.filter(site__name=site).values_list("user__username", "method", "unix_name"))


def test_a_remote_site_gives_the_owner_an_ssh_login(load, key):
    load(REMOTE)
    assert (logins("jlab/enp"), logins("nersc/perlmutter")) == ([("owner", "server", "")], [("owner", "ssh", "alice")])
    access = Login.objects.get(method="ssh").route().ssh
    assert (access.key, access.key_file, access.known_hosts) == ("", str(key), str(key.parent / "known_hosts"))
    load('[sites."nersc/perlmutter"]\nkey = ""\nagent = true')
    access = Login.objects.get(method="ssh").route().ssh
    assert (access.user, access.key_file, access.agent) == ("alice", "", True)


def test_a_key_with_a_passphrase_is_refused(load, key):
    private = serialization.load_ssh_private_key(key.read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key.write_bytes(private.private_bytes(*form, serialization.BestAvailableEncryption(b"phrase")))
    with pytest.raises(ConfigError, match=r"perlmutter: key: .*nersc: it has a passphrase.*ssh-agent"):
        load(REMOTE)


def test_known_hosts_has_a_default(load, key):
    load(SITE + "host = 'h'\n[sites.b]\nbatch = 'slurm'\nroot = '/b'\nhost = 'h'\nhost_keys = 'h ssh-ed25519 AAAA'")
    assert [site.known_hosts for site in Site.objects.filter(host="h")] == ["", str(key.parent / "known_hosts")]


def test_storage_and_sudo_logins_and_a_second_run_changes_nothing(load, unix_users):
    for name in ("alice", "robert", "rsmith"):
        User.objects.create_user(name)
    text = f"""{REMOTE}quota = "1.5 TB"
        storage.big = {{ root = "/big/{{user}}", quota = 5000 }}
        [sites.farm]
        home = true
        jget = "jget -m {{pairs}}"
        spool_quota = "2TiB"
        sudo_name = "{{user}}"
        sudo = {{ robert = "rsmith" }}"""
    load(text)
    assert logins("farm") == [("alice", "sudo", "alice"), ("owner", "server", ""), ("robert", "sudo", "rsmith")]
    assert Site.objects.get(home=True).spool_quota == 2 * 2**40
    quotas = Storage.objects.filter(site__host__gt="").values_list("name", "quota")
    assert dict(quotas.all()) == {"default": 15 * 10**11, "big": 5000}
    before = [list(model.objects.order_by("id").values()) for model in (Site, Login, Storage)]
    load(text)
    assert [list(model.objects.order_by("id").values()) for model in (Site, Login, Storage)] == before
    load('[sites."nersc/perlmutter".storage.big]\nquota = "none"')
    assert dict(quotas.all())["big"] is None
    User.objects.create_user("bob")
    assert ("bob", "sudo", "bob") in logins("farm")


def test_a_site_that_gains_a_host_stops_running_here(load, swif, unix_users):
    swif.add("job")
    swif.run()
    User.objects.create_user("alice")
    load("[sites.farm.sudo]\nalice = 'alice'")
    load("[sites.farm]\nhost = 'elsewhere.invalid'\n" + SITE + "host = 'elsewhere.invalid'")
    assert (logins("farm"), logins("jlab/enp")) == ([("owner", "ssh", "")], [])
    assert Login.objects.get().route().ssh.host == "elsewhere.invalid"
    load("[sites.farm]\nhost = ''")
    assert logins("farm") == [("owner", "server", "")]


def test_a_site_s_rules_are_replaced_only_by_a_file_that_has_some(load, site):
    def flags():
        return [rule.flags for rule in site.rules.all()]

    load("[sites.farm]\nrules = ['-problems SLURM_TIMEOUT -time mult 2', { problems = [], then = 'abandon' }]")
    load("[sites.farm]\ncores = 1")
    assert flags() == ["-problems SLURM_TIMEOUT -time mult 2 -then retry", "-problems -then abandon"]
    load("[sites.farm]\nrules = []")
    assert flags() == []


def test_the_admin_edits_a_site_s_rules_and_adds_a_webhook(client, owner, site):
    client.force_login(owner)
    form = {"name": "farm", "batch": "fake", "root": "/swif", "submit_timeout": 60}
    form |= {"port": 22, "sudo_min_uid": 1000, "tape_reads": 2, "foreign_options": "drop", "containers": "none"}
    page = f"/admin/sites/site/{site.id}/change/"
    assert "unknown code" in client.post(page, form | {"default_rules": "-problems NOPE"}).text
    assert client.post(page, form | {"default_rules": "-problems -max-attempts 2\r\n\r\n"}).status_code == 302
    assert "-problems -max-attempts 2 -then retry" in client.get(page).text
    client.post("/admin/workflows/webhook/add/", {"name": "chat", "url": "http://localhost/x", "occasions": ["held"]})
    assert Webhook.objects.get().occasions == ["held"]
