import pytest

from sites.models import Login, Site
from swifsite.config import ConfigError, configure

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
    ],
)
def test_a_bad_file_names_the_cause_and_changes_nothing(load, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load(SITE + text)
    assert Site.objects.count() == 1
