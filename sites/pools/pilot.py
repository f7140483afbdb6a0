"""Builds a pilot: its request to Slurm, its script, and the HTCondor settings that Swif gives it."""

import secrets
import shlex
from datetime import datetime

from sites import batch
from sites.models import Login, slug
from sites.pools.models import NodeClass, Pilot
from sites.pools.packing import margin, untimed_secs
from sites.shells import exports, library

# A pilot waits this much longer than the pool's idle time, so that a running server returns the node first.
IDLE_GRACE_SECONDS = 5
# By default, HTCondor matches jobs to nodes once a minute.
FIRST_JOB_SECONDS = 90


def new_pilot(node_class: NodeClass, login: Login, slurm_login: Login, now: datetime) -> Pilot:
    name = f"pilot-{slug(node_class.name)}-{secrets.token_hex(6)}"
    return Pilot(
        pool=node_class.pool,
        node_class=node_class,
        login=login,
        slurm_login=slurm_login,
        name=name,
        directory=f"{slurm_login.root}/.swif/pilots/{name}",
        class_name=node_class.name,
        recipe=node_class.recipe,
        shape=list(node_class.kind.size),
        wall_secs=node_class.wall_secs,
        requested_at=now,
        needed_at=now,
    )


def request(pilot: Pilot) -> batch.Request:
    node_class = pilot.node_class
    assert node_class
    asks_for_gpus = any(flag.startswith(("--gpus", "-G")) or "gpu:" in flag for flag in node_class.sbatch)
    gpus = [f"--gpus-per-node={node_class.gpus}"] if node_class.gpus and not asks_for_gpus else []
    login = pilot.slurm_login
    return batch.Request(
        name=pilot.name,
        directory=pilot.directory,
        script=f"{pilot.directory}/run",
        log=f"{pilot.directory}/output",
        account=node_class.account.replace("{user}", login.unix_name or login.user.get_username()),
        partition=node_class.partition,
        constraint=node_class.constraint,
        cores=node_class.cores,
        ram_bytes=node_class.memory,
        time_secs=pilot.wall_secs,
        exclusive=True,
        flags=["--nodes=1", "--ntasks=1", *gpus, *node_class.sbatch],
    )


def script(pilot: Pilot) -> str:
    assert pilot.pool
    idle_secs = int(pilot.pool.idle.total_seconds()) + IDLE_GRACE_SECONDS
    variables = {
        "directory": pilot.directory,
        "master": pilot.pool.master or "condor_master",
        "gpus": pilot.size.gpus,
        "wall_secs": pilot.wall_secs,
        "margin_secs": margin(pilot.wall_secs),
        "idle_secs": idle_secs,
        "first_job_secs": max(idle_secs, FIRST_JOB_SECONDS),
    }
    lines = [f"{name}={shlex.quote(str(value))}" for name, value in variables.items()]
    return "\n".join(["#!/bin/bash", *lines, library("sites.pools", "pilot.sh")])


def settings(pilot: Pilot, owner: str) -> str:
    """Return bash that exports _CONDOR_ variables, which override the site's configuration and all that it includes.

    None may refer to itself, as a line of a file can: the startd would expand it for ever.
    """
    pool = pilot.pool
    assert pool
    knobs = _daemons(pilot) | _slot(pilot, owner)
    if pool.tokens:
        tokens = pilot.slurm_login.expand(pool.tokens)
        knobs |= {"SEC_TOKEN_DIRECTORY": tokens, "SEC_TOKEN_SYSTEM_DIRECTORY": tokens}
    variables = {f"_CONDOR_{name}": str(value) for name, value in knobs.items()}
    if config := pool.config or pool.site.env.get("CONDOR_CONFIG"):
        variables["CONDOR_CONFIG"] = config
    path = shlex.quote(":".join(filter(None, [pool.site.env.get("PATH"), "/usr/sbin"])))
    return f'{exports(variables)}export PATH="$PATH":{path}\nowner={shlex.quote(owner)}\n'


def _daemons(pilot: Pilot) -> dict[str, object]:
    return {
        "DAEMON_LIST": "MASTER STARTD",
        "MASTER_NAME": pilot.name,
        "STARTD_NAME": pilot.name,
        "LOCAL_DIR": pilot.directory,
        **dict.fromkeys(["LOG", "LOCK", "RUN"], "$(LOCAL_DIR)/log"),
        "SPOOL": "$(LOCAL_DIR)/spool",
        "EXECUTE": "$(LOCAL_DIR)/execute",
        # A socket's path may be no longer than 108 bytes, and the node's well-known port may be taken.
        "USE_SHARED_PORT": "false",
        "SEC_USE_FAMILY_SESSION": "false",
        "ENABLE_KERNEL_TUNING": "false",
        # Swif's jobs use none of these, and probing for them slows the start.
        **{"RUNBENCHMARKS": "false", "ENABLE_URL_TRANSFERS": "false", "DOCKER": "", "JAVA": ""},
        # It would hide a shared file system that is mounted below /tmp.
        "MOUNT_UNDER_SCRATCH": '""',
        # The watcher in pilot.sh decides this, since it can hear from the server that a node is to stay.
        "STARTD_NOCLAIM_SHUTDOWN": 0,
        # Without these, draining would evict.
        "MAXJOBRETIREMENTTIME": pilot.wall_secs,
        "SHUTDOWN_GRACEFUL_TIMEOUT": pilot.wall_secs,
    }


def _slot(pilot: Pilot, owner: str) -> dict[str, object]:
    size = pilot.size
    conditions = [
        "TARGET.SwifLogin =?= MY.SwifLogin",
        # Anyone can write a SwifLogin into a job. Its Owner is set by the schedd.
        f'TARGET.Owner =?= "{owner}"',
        f"time() + (TARGET.SwifWallSeconds ?: {untimed_secs(pilot.wall_secs)}) <= MY.SwifClosesAt",
    ]
    return {
        "NUM_SLOTS": 1,
        "NUM_SLOTS_TYPE_1": 1,
        "SLOT_TYPE_1": "100%",
        "SLOT_TYPE_1_PARTITIONABLE": "true",
        "NUM_CPUS": size.cores,
        "MEMORY": size.memory,
        "DISK": size.disk * 1024,
        "STARTD_DETECT_GPUS": "false",
        # HTCondor would round it up, and fit fewer jobs on a node than were planned.
        "MODIFY_REQUEST_EXPR_REQUESTMEMORY": "RequestMemory",
        "SwifLogin": f'"{pilot.login.tag}"',
        "SwifPilot": f'"{pilot.name}"',
        # Jobs ask for it. The collector writes its own over it, but the startd checks each job against this copy.
        "AuthenticatedIdentity": f'"{owner}@pilot"',
        "SLOT_TYPE_1_STARTD_ATTRS": "SwifLogin SwifPilot SwifClosesAt PilotId AuthenticatedIdentity",
        "START": " && ".join(conditions),
    }
