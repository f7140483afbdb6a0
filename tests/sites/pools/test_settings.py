"""Pools in the TOML file and in the admin."""

import re
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest
from django.utils import timezone

from sites.models import Login, Site
from sites.pools import pilot
from sites.pools.models import NodeClass, Pool
from swifsite.config import ConfigError, configure

pytestmark = pytest.mark.once

POOL = '[pools.p]\nsite = "condor"\nslurm = "farm"\n'
CLASS = '[pools.p.classes.c]\ncores = 4\nmemory = "8GB"\ntime = "2h"\nmost = 2\n'


@pytest.fixture
def load(owner, tmp_path):
    Site.objects.create(name="condor", batch="htcondor", root="/scratch", env={"CONDOR_CONFIG": "/etc/condor.conf"})
    Site.objects.create(name="farm", batch="slurm", root="/scratch/it's here")

    def load(text):
        (tmp_path / "pools.toml").write_text(text)
        return configure(tmp_path / "pools.toml")

    return load


def test_the_manuals_example_loads_and_a_later_file_changes_only_what_it_names(load):
    example = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[3] / "docs/pools.md").read_text(), re.DOTALL)[1]
    load(example)
    load("[pools.jaws.classes.small]\nmost = 7")
    small, *others = Pool.objects.get().classes.all()
    assert (small.most, small.memory, small.time, len(others)) == (7, 240 * 10**9, timedelta(hours=48), 2)


def test_each_mistake_is_named_and_changes_nothing(load):
    mistakes = {
        POOL: "classes: expected one table",
        CLASS: "site: is required",
        POOL.replace('"farm"', '"nowhere"') + CLASS: "slurm: there is no site 'nowhere'; there are: condor, farm",
        POOL.replace('"farm"', "[1]") + CLASS: "slurm: there is no site [1]",
        POOL.replace('"condor"', '"farm"') + CLASS: "site: the batch system of farm is slurm, and must be htcondor",
        POOL + CLASS + (POOL + CLASS).replace("pools.p", "pools.q"): "pool q: site: that site has a pool already",
        POOL + 'keep_for = ["nobody"]\n' + CLASS: "keep_for: there is no account 'nobody'",
        POOL + 'config = "worker.conf"\n' + CLASS: "config: must be an absolute path",
        POOL + 'idle = "0s"\n' + CLASS: 'idle: must be from "1s" to "24h"',
        POOL + CLASS + "max = 3": "class c: unknown key 'max'; there are: cores, memory, time,",
        POOL + CLASS + "least = 3": "class c: least: is more than most, which is 2",
        POOL + CLASS.replace("most = 2", ""): "class c: most: is required",
        POOL + CLASS.replace("4", "0"): "cores: must be from 1 to",
        POOL + CLASS.replace('"8GB"', "8000"): 'memory: must be a size from "100MB"',
        POOL + CLASS.replace('"2h"', "48"): "time: must be a time with its unit",
        POOL + CLASS.replace('"2h"', '"99999999999999weeks"'): 'time: must be a time from "1min"',
        POOL + CLASS + 'sbatch = "--qos=low"': "sbatch: must be a list of words",
        POOL + CLASS + 'sbatch = ["--qos low"]': "sbatch: '--qos low' is not one flag",
        POOL + CLASS + 'sbatch = ["-q", "low", "other.sh"]': "sbatch: 'other.sh' is not one flag",
        POOL + CLASS + 'sbatch = ["--time=5"]': "sbatch: --time=5 cannot be used",
        POOL + CLASS + 'sbatch = ["--array=1-9"]': "sbatch: --array=1-9 cannot be used",
    }
    for text, message in mistakes.items():
        with pytest.raises(ConfigError, match=re.escape(message)):
            load(text)
    assert not Pool.objects.exists()


def test_the_admin_takes_sizes_and_times_as_people_write_them(load, owner, client):
    client.force_login(owner)
    sites = {"site": Site.objects.get(name="condor").id, "slurm": Site.objects.get(name="farm").id}
    node = {"name": "c", "cores": 4, "memory": "8GB", "time": "soon", "gpus": 0, "least": 0, "most": 2}
    form = {"name": "p", "idle": "90s", "classes-TOTAL_FORMS": 1, "classes-INITIAL_FORMS": 0, **sites}
    form |= {f"classes-0-{key}": value for key, value in node.items()}
    assert "is not a time" in client.post("/admin/pools/pool/add/", form).text
    assert "This field is required" in client.post("/admin/pools/pool/add/", form | {"site": "", "idle": ""}).text
    assert client.post("/admin/pools/pool/add/", form | {"classes-0-time": "2:00:00"}).status_code == 302
    page = client.get(f"/admin/pools/pool/{Pool.objects.get().id}/change/").text
    assert [value for value in ("90s", "8GB", "2h") if f'value="{value}"' not in page] == []


def test_a_pilots_script_gives_the_master_swifs_settings_on_top_of_the_sites(load, tmp_path):
    (master := tmp_path / "master").write_text("#!/bin/sh\nenv\n")
    master.chmod(0o755)
    (base := tmp_path / "worker.conf").touch()
    load(f'{POOL}master = "{master}"\nconfig = "{base}"\ntokens = "/tokens/{{user}}"\n{CLASS}gpus = 1')
    login, slurm_login = (Login.objects.get(site__name=name) for name in ("condor", "farm"))
    node = pilot.new_pilot(NodeClass.objects.get(), login, slurm_login, timezone.now())
    assert "--gpus-per-node=1" in pilot.request(node).flags
    node.directory = str(directory := tmp_path / "it's here")

    def run():
        # As anyone but root, for whom the script would look for HTCondor's own user.
        script = pilot.script(node).replace("EUID == 0", "0")
        env = {"PATH": "/usr/bin:/bin", "SLURM_JOB_ID": "7", "CUDA_VISIBLE_DEVICES": "2,3"}
        with (tmp_path / "output").open("w") as output:
            subprocess.run(["bash", "-c", script], env=env, stdout=output, stderr=output, check=False)
        return (tmp_path / "output").read_text()

    assert "it's here is gone" in run()
    directory.mkdir()
    (directory / "settings").write_text(pilot.settings(node, "alice"))
    given = dict(line.removeprefix("_CONDOR_").split("=", 1) for line in run().splitlines())
    expected = {
        **{"CONDOR_CONFIG": str(base), "LOCAL_DIR": node.directory, "SEC_TOKEN_DIRECTORY": "/tokens/owner"},
        **{"NUM_CPUS": "4", "MEMORY": "7630", "MACHINE_RESOURCE_GPUs": "2,", "SwifLogin": f'"{login.tag}"'},
    }
    assert {name: given[name] for name in expected} == expected
    assert 'TARGET.Owner =?= "alice"' in given["START"]
    assert int(given["SwifClosesAt"]) == pytest.approx(timezone.now().timestamp() + 7200 - 360, abs=60)


@pytest.mark.parametrize(
    ("by_own", "by_configured", "outcome"),
    [
        ("alice", "pilot", "DIRECTORY/tokens"),
        ("", "alice", "/tokens"),
        ("", "", "DIRECTORY/tokens"),
        ("", "pilot", "cannot join HTCondor as alice, only as pilot"),
    ],
)
def test_a_pilot_joins_only_in_its_user_s_name(load, tmp_path, by_own, by_configured, outcome):
    ping = f"case $_CONDOR_SEC_TOKEN_DIRECTORY in /tokens) name={by_configured};; *) name={by_own};; esac\n"
    ping += '[ -n "$name" ] && echo "succeeded as $name@lab to local collector."'
    for name, text in [("condor_ping", ping), ("condor_master", 'echo "$_CONDOR_SEC_TOKEN_DIRECTORY"')]:
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    load(f'{POOL}tokens = "/tokens"\nconfig = "/dev/null"\n{CLASS}')
    login, slurm_login = (Login.objects.get(site__name=name) for name in ("condor", "farm"))
    node = pilot.new_pilot(NodeClass.objects.get(), login, slurm_login, timezone.now())
    node.directory = str(tmp_path)
    (tmp_path / "settings").write_text(pilot.settings(node, "alice"))
    (tmp_path / "tokens").mkdir()
    (tmp_path / "tokens/own").write_text("a token")
    script, env = pilot.script(node).replace("EUID == 0", "0"), {"PATH": f"{tmp_path}:/usr/bin:/bin"}
    with (tmp_path / "output").open("w") as output:
        subprocess.run(["bash", "-c", script], env=env, stdout=output, stderr=output, check=False)
    last = (tmp_path / "output").read_text().splitlines()[-1].replace(str(tmp_path), "DIRECTORY")
    assert last == outcome or f"swif: it {outcome};" in last
