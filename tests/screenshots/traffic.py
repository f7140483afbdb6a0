"""A busy moment for the pages about files and logins. These rows are written by hand, and no loop has seen them."""

import itertools
import random
from datetime import timedelta

from django.utils import timezone

from sites.db import encryption
from sites.models import Lease, Login, Site, Storage
from sites.shells.ssh import keys
from transfers.models import CatalogFile, MoverTask, Spooled, StagedCopy, Transfer, source_key
from workflows.models import Attempt, Job

chance = random.Random(1)
GB = 10**9
STATES = ["active"] * 4 + ["queued", "no_room", "no_room", "tape", "tape", "tape", "ready", "waiting"]


def ago(minutes):
    return timezone.now() - timedelta(minutes=minutes)


def add(me):
    Site.objects.filter(name="jlab/enp").update(home=True, jget="jget -m {pairs}", spool_quota=2000 * GB)
    Site.objects.filter(name="nersc/perlmutter").update(host="perlmutter.example.org", mover="sftp")
    Storage.objects.filter(site__name="jlab/enp").update(quota=900 * GB)
    far = Site.objects.get(name="nersc/perlmutter")
    Storage.objects.create(site=far, user=me, name="cfs", root="/global/cfs/halld/swif", quota=20 * GB, jammed=True)
    pair, soon = keys.new_pair("swif"), ago(-150)
    mine = {"unix_name": "gxproj4", "public_key": pair.public, "sealed_key": encryption.seal(pair.private)}
    Login.objects.update_or_create(
        user=me, site=far, defaults={"method": "ssh", "expires_at": soon, "warned_of": soon, **mine}
    )
    refused = "perlmutter.example.org refused the key of sim"
    Lease.objects.filter(login__user__username="sim", login__site=far, loop__in=["polling", "transfer"]).update(
        block_reason=refused, blocked_until=ago(-30)
    )
    Login.objects.filter(user__username="sim", site=far).update(method="ssh", unix_name="sim", blocked_since=ago(42))
    attempts = list(Attempt.objects.filter(resolution="").exclude(state="done").order_by("?")[:60])
    for number, (attempt, state) in enumerate(zip(attempts, itertools.cycle(STATES))):
        _input(attempt, state, number)
    for attempt in attempts[:3]:
        Job.objects.filter(id=attempt.job_id).update(progress="problem", problem="SWIF_OUTPUT_FAIL")
        name = f"/work/halld/recon/{attempt.job.name}.root"
        _transfer(attempt, "output", name, "failed", error=f"{name}: Disk quota exceeded", finished_at=ago(7))
    for attempt in attempts[3:9]:
        _transfer(attempt, "output", f"mss:/mss/halld/recon/{attempt.job.name}.root", "tape")
    for attempt in chance.choices(attempts, k=400):
        direction, at = chance.choice(["input", "input", "output"]), ago(chance.uniform(0, 60))
        _transfer(attempt, direction, f"/work/halld/{attempt.job.name}.hddm", "done", carried=True, finished_at=at)


def _transfer(attempt, direction, remote, state, **fields):
    fields = {"size": chance.randrange(GB, 20 * GB), "queued_at": ago(chance.uniform(8, 90)), **fields}
    place = {"attempt_id": attempt.id, "login": attempt.login, "storage": attempt.storage}
    Transfer.objects.create(direction=direction, local="data", remote=remote, state=state, **place, **fields)


def _input(attempt, state, number):
    uri, login = (
        f"mss:/mss/halld/RunPeriod-2026-11/rawdata/Run0713{number:02}/hd_rawdata_0713{number:02}.evio",
        attempt.login,
    )
    size, volume = chance.randrange(18 * GB, 20 * GB), f"80{1140 + number % 7}"
    file = CatalogFile.objects.create(
        owner=login.user, uri=uri, source_key=source_key(uri), size=size, volume=volume, data_key=1
    )
    kind, task, copy = {"active": chance.choice(["sftp", "globus"]), "tape": "read"}.get(state), None, None
    if kind and number < 8:
        note = "Globus says: the collection is paused" if kind == "globus" else ""
        fields = {"token": number, "bytes_moved": size // 3, "started_at": ago(number + 1), "note": note}
        task = MoverTask.objects.create(login=login, home=login, kind=kind, inbound=True, **fields)
    if state not in ("queued", "no_room"):
        there = "present" if state == "ready" else "absent"
        copy = StagedCopy.objects.create(
            file=file, login=login, storage=attempt.storage, state=there, used_at=ago(number)
        )
    if state in ("tape", "active"):
        stage = "present" if state == "active" else "reading" if task else chance.choice(["wanted", "granted"])
        fields = {"task": task if state == "tape" else None, "wanted_at": ago(3 * number)}
        Spooled.objects.create(login=login, file=file, state=stage, size=size, volume=volume, **fields)
    moving = task if state == "active" else None
    _transfer(attempt, "input", uri, state, size=size, copy=copy, task=moving, takes_room=bool(copy))
