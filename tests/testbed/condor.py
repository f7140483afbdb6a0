"""The testbed's HTCondor, from the settings that `. DIR/env-condor` puts in the environment."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests import testbed

PILOT = """#!/bin/bash
export CONDOR_CONFIG=$TESTBED_CONDOR_PILOT_CONFIG PILOT_DIR=$HOME/pilots/$SLURM_JOB_ID PILOT_IDLE_SECONDS=300
mkdir -p "$PILOT_DIR"/{log,spool,execute}
# Without exec, a signal for the master would end only this shell.
exec "$TESTBED_CONDOR_MASTER" -f
"""


def is_up():
    return "TESTBED_CONDOR_ENV" in os.environ


def site_env():
    """What a site needs to find HTCondor's commands and Slurm's."""
    programs = Path(os.environ["TESTBED_CONDOR_MASTER"]).parent
    return testbed.site_env(programs) | {"CONDOR_CONFIG": os.environ["CONDOR_CONFIG"]}


def as_user(*command, stdin="", check=True):
    """Runs a command as the Unix user whose HTCondor it is, and returns what it printed."""
    user, home = os.environ["TESTBED_SSH_USER"], os.environ["TESTBED_SSH_HOME"]
    env = {name: value for name, value in os.environ.items() if name.startswith("TESTBED_CONDOR_")}
    env |= site_env() | {"HOME": home}
    done = subprocess.run(
        command, input=stdin, user=user, group=user, env=env, cwd=home, capture_output=True, text=True, check=False
    )
    assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def jobs_of(login, *attributes):
    """Those attributes of each job that it has in the queue."""
    listing = as_user("condor_q", "-constraint", f'SwifLogin == "{login.tag}"', "-af:t", *attributes)
    return [line.split("\t") for line in listing.splitlines()]


def remove_jobs_of(login):
    """Until they are gone, HTCondor writes in their directories."""
    as_user("condor_rm", "-constraint", f'SwifLogin == "{login.tag}"', check=False)
    give_up = time.monotonic() + 60
    while jobs_of(login, "SwifName") and time.monotonic() < give_up:
        time.sleep(0.1)


def start_pilot(**settings):
    """Rents a Slurm node for HTCondor, with those settings of its own. Returns its Slurm id once it has joined."""
    variables = [f"_CONDOR_{name}={value}" for name, value in settings.items()]
    flags = ["--parsable", "--exclusive", "--mem=8000", "--no-requeue", "--output=/dev/null"]
    pilot_id = as_user("env", *variables, "sbatch", *flags, stdin=PILOT).strip()
    give_up = time.monotonic() + 60
    while not as_user("condor_status", "-constraint", f'PilotId == "{pilot_id}"', "-af", "Name"):
        assert time.monotonic() < give_up, f"the pilot {pilot_id} did not join"
        time.sleep(0.2)
    return pilot_id


def stop_pilot(pilot_id):
    """It may have ended already."""
    as_user("scancel", "--batch", "--signal=QUIT", pilot_id, check=False)
    give_up = time.monotonic() + 30
    while testbed.slurm("squeue", "--noheader", f"--jobs={pilot_id}") and time.monotonic() < give_up:
        time.sleep(0.1)
    as_user("scancel", pilot_id, check=False)


@contextmanager
def pilot(**settings):
    pilot_id = start_pilot(**settings)
    try:
        yield pilot_id
    finally:
        stop_pilot(pilot_id)
