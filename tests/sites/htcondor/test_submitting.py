"""The testbed's real schedd, with no pilot."""

import shutil
from dataclasses import replace

import pytest
from django.utils import timezone

from sites.batch import Accepted, Handle, Refused, Request
from sites.shells import exports
from tests.harness import change
from tests.testbed import condor
from workflows.models import Attempt

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]


@pytest.fixture
def login(condor_site):
    return condor_site.logins.get()


@pytest.fixture
def new_request(swif, login):
    def make(name, **settings):
        condor.as_user("mkdir", "-p", swif.home / name / ".swif")
        return Request(name, f"{swif.home}/{name}", f"{swif.home}/{name}/run", f"{swif.home}/{name}/log", **settings)

    return make


def wrap_submit(swif, site, script):
    """Puts a script before condor_submit, which it knows as $real."""
    (wrapper := swif.home / "condor_submit").write_text(
        f"#!/bin/bash\nreal={shutil.which('condor_submit')}\n{script}\n"
    )
    wrapper.chmod(0o755)
    change(site, env=site.env | {"PATH": f"{swif.home}:{site.env['PATH']}"})


def test_a_batch_is_one_cluster_in_which_each_job_has_its_own_ad(login, new_request):
    requests = [
        new_request("all", cores=2, ram_bytes=10**9, disk_bytes=2**30, time_secs=90, account='a "b" $(c)'),
        new_request("none"),
        new_request("flags", cores=1, time_secs=5, flags=["--gres=gpu:a100:2", "-c3", "--mem=2G", "-t", "1:00:00"]),
    ]
    answers = login.batch_system().submit(requests)
    cluster = answers["all"].batch_id.partition(".")[0]
    assert list(answers.values()) == [Accepted(f"{cluster}.{place}") for place in range(3)]
    asked = ("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs", "SwifWallSeconds", "SwifAccount")
    assert condor.jobs_of(login, "SwifName", *asked) == [
        ["all", "2", "954", "1048576", "0", "90", 'a "b" $(c)'],
        ["none", "1", "512", "102400", "0", "undefined", "undefined"],
        ["flags", "3", "2048", "102400", "2", "3600", "undefined"],
    ]


def test_a_bad_job_does_not_spoil_the_others(swif, login, new_request):
    requests = [new_request(f"j{n}") for n in range(6)]
    requests[1] = replace(requests[1], directory=f"{swif.home}/nowhere", paperwork=requests[1].directory)
    requests[4] = replace(requests[4], log="/a\nexecutable = /bin/false", paperwork=requests[4].directory)
    answers = login.batch_system().submit(requests)
    assert [type(each) for each in answers.values()] == [Accepted, Refused, Accepted, Accepted, Refused, Accepted]
    assert sorted(condor.jobs_of(login, "SwifName")) == [["j0"], ["j2"], ["j3"], ["j5"]]
    assert "No such directory" in answers["j1"].reason
    assert "No such directory" in (swif.home / "j1/stderr.submit").read_text()
    assert (swif.home / "j4/stderr.submit").read_text() == answers["j4"].reason + "\n"


@pytest.mark.sampled
@pytest.mark.parametrize("condor_site", ["sudo", "ssh"], indirect=True)
def test_a_batch_whose_reply_was_lost_is_found_by_name(swif, condor_site, login):
    wrap_submit(swif, condor_site, '"$real" "$@" >/dev/null; kill -KILL $$')
    swif.load([{"name": "a"}, {"name": "b"}])
    swif.run()
    swif.until(lambda: Attempt.objects.filter(state="dispatched").count() == 2)
    queued = condor.jobs_of(login, "SwifName", 'strcat(ClusterId, ".", ProcId)')
    assert sorted(queued) == sorted([each.batch_name, each.batch_id] for each in Attempt.objects.all())


def with_variables(login, **variables):
    """Its batch system, as if the user's .bashrc exported these."""
    system = login.batch_system()
    execute = system.shell.execute
    system.shell.execute = lambda script, *rest: execute(exports(variables).encode() + script, *rest)
    return system


def test_the_user_s_variables_do_not_change_a_submission(login, new_request):
    system = with_variables(
        login,
        _condor_APPEND_REQUIREMENTS="Mine",
        _CONDOR_SUBMIT_ATTRS="Extra",
        _CONDOR_Extra="1",
        _CONDOR_SUBMIT_FACTORY_JOBS_BY_DEFAULT="true",
    )
    system.submit([new_request("a")])
    [(requirements, *added)] = condor.jobs_of(login, "unparse(Requirements)", "Extra", "JobMaterializeLimit")
    assert ("Mine" in requirements, added) == (False, ["undefined"] * 2)


def test_a_configuration_cannot_take_away_what_swif_relies_on(swif, condor_site, new_request):
    (config := swif.home / "config").write_text(f"""
        include : {condor_site.env["CONDOR_CONFIG"]}
        SUBMIT_REQUEST_MISSING_UNITS = error
        SUBMIT_MAX_PROCS_IN_CLUSTER = 2
        SUBMIT_FACTORY_JOBS_BY_DEFAULT = true
        SUBMIT_ATTRS = OnExitRemove, UserLogUseXML, +SwifName
        OnExitRemove = false
        UserLogUseXML = true
        SwifName = "mine"
    """)
    change(condor_site, env=condor_site.env | {"CONDOR_CONFIG": str(config)})
    login = condor_site.logins.get()
    answers = login.batch_system().submit([new_request(name) for name in "abc"])
    assert {type(answer) for answer in answers.values()} == {Accepted}
    found = condor.jobs_of(login, "SwifName", "OnExitRemove", "UserLogUseXML", "JobMaterializeDigestFile")
    assert found == [[name, "true", "false", "undefined"] for name in "abc"]


def test_a_job_is_followed_at_the_schedd_that_took_it(swif, condor_site, login, new_request):
    request = new_request("a")
    handle = Handle("a", login.batch_system().submit([request])["a"].batch_id, timezone.now(), request.directory)
    # The testbed has one schedd, so scripts answer for the one that the user has chosen since.
    for name, status in (("condor_q", 0), ("condor_rm", 1)):
        (script := swif.home / name).write_text(
            f'#!/bin/bash\n[[ $_CONDOR_SCHEDD_NAME != other ]] || exit {status}\nexec {shutil.which(name)} "$@"\n'
        )
        script.chmod(0o755)
    path = f"{swif.home}:{condor_site.env['PATH']}"
    system = with_variables(login, PATH=path, _CONDOR_SCHEDD_NAME="other", _condor_schedd_name="other")
    assert [report.state for report in system.poll([handle])] == ["PENDING"]
    system.cancel([handle])
    condor.as_user("condor_wait", "-wait", "30", f"{request.directory}/.swif/events")
    assert [report.state for report in system.poll([handle])] in (["CANCELLED"], ["COMPLETING"])
