import pytest

from sites.models import Login, Site
from swifsite.config import ConfigError, configure
from workflows.models import Webhook

SITE = '[sites."jlab/enp"]\nbatch = "slurm"\nroot = "/scratch/{user}/swif/"\n'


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
        ("[sites.b]\nbatch = 'local'\nroot = 1", "root: must be a string"),
        ("logs = '/logs/{usr}'", "no placeholder but"),
        ("disk_flag = '--tmp={gb}'", "holds {mb}"),
        ("cores = 1.5", "whole number"),
        ("pol_interval = 1", "unknown key 'pol_interval'"),
        ("poll_interval = 'soon'", "poll_interval: "),
        ("poll_interval = nan", "poll_interval: "),
        ("env = { 'A;B' = 'x' }", "env: must map"),
        ("default = true\n[sites.local]\ndefault = true", "only one site"),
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
    page = f"/admin/sites/site/{site.id}/change/"
    assert "unknown code" in client.post(page, form | {"default_rules": "-problems NOPE"}).text
    assert client.post(page, form | {"default_rules": "-problems -max-attempts 2\r\n\r\n"}).status_code == 302
    assert "-problems -max-attempts 2 -then retry" in client.get(page).text
    client.post("/admin/workflows/webhook/add/", {"name": "chat", "url": "http://localhost/x", "occasions": ["held"]})
    assert Webhook.objects.get().occasions == ["held"]
