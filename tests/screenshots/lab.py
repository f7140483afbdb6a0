"""Five hours of a made-up lab. The engine is the real one; the clock and the farm's jobs are simulated."""

import io
import json
import random
import time
from dataclasses import replace
from datetime import timedelta
from importlib.metadata import EntryPoint, EntryPoints
from pathlib import Path

import time_machine
from django.conf import settings
from django.contrib.auth.models import Group
from django.utils import timezone

from sites import batch
from sites.errors import SiteFault
from sites.loops import leases
from sites.models import Login, Site
from sites.shells.routes import Route
from swifsite.accounts.models import User
from swifsite.control import tasks
from swifsite.install import setup
from tests import tasks as srs
from workflows.actions import imports, jobs, lifecycle
from workflows.actions.sites import holds
from workflows.models import Attempt
from workflows.pipelines import actions
from workflows.pipelines.models import Stream, Task
from workflows.selection.selector import Selector

MINUTES = 300
chance = random.Random(1)
CRASH = "Error in <TFile::ReadBuffer>: error reading all requested bytes from file hd_rawdata_{run}.evio, got 0 of 300"
NO_MOUNT = (
    "hd_root: error while loading shared libraries: libJANA.so: cannot open shared object file: Stale file handle"
)
DATABASE = "CCDB error: Can't connect to the calibration database (Connection timed out), run {run}"


class Farm(batch.BatchSystem):
    id_variable = "SLURM_JOB_ID"
    jobs = {}
    down = False

    def submit(self, requests):
        for request in requests:
            starts = timezone.now() + timedelta(seconds=chance.gammavariate(3, 70))
            wall = chance.gauss(1, 0.2) * (request.time_secs or 3600) / 4
            node = f"farm{chance.choice([1801, 1802, 1807, 1912, 1915, 2304, 2311, 2316, 2320, 2321, 2330, 2333])}"
            state, words = self._fate(request, node)
            ends = starts + timedelta(seconds=max(wall / (4 if words else 1), 20))
            memory = request.ram_bytes * (1 if state == "OUT_OF_MEMORY" else min(chance.gauss(0.62, 0.1), 0.97))
            report = batch.Report(request.name, str(48210000 + len(self.jobs)), state, nodes=node)
            report = replace(report, started_at=starts, ended_at=ends, max_rss_bytes=int(memory))
            self.jobs[request.name] = (request, report, words)
        return {request.name: batch.Accepted(self.jobs[request.name][1].batch_id) for request in requests}

    def _fate(self, request, node):
        run, luck = request.name.split("-")[-1].split(".")[0], chance.random()
        if not request.name.startswith("recon"):
            return ("FAILED", DATABASE.format(run=run)) if luck < 0.01 else ("COMPLETED", "")
        if node == "farm2311" and luck < 0.3:
            return "FAILED", NO_MOUNT
        if luck < 0.05 and request.ram_bytes < 10**10:
            return "OUT_OF_MEMORY", ""
        if luck > 0.985:
            return ("FAILED", CRASH.format(run=run)) if luck > 0.993 else ("NODE_FAIL", "")
        return "COMPLETED", ""

    def poll(self, handles):
        if Farm.down and self.site.name == "jlab/enp":
            raise SiteFault("squeue failed: slurm_load_jobs error: Unable to contact slurm controller")
        return [self._report(*self.jobs[handle.name]) for handle in handles]

    def _report(self, request, report, words):
        if timezone.now() < report.started_at:
            return batch.Report(report.name, report.batch_id, "PENDING", "Priority")
        if timezone.now() < report.ended_at:
            return replace(report, state="RUNNING", ended_at=None)
        cpu = (report.ended_at - report.started_at).total_seconds() * (request.cores or 1) * chance.uniform(0.7, 0.97)
        code = {"COMPLETED": 0, "OUT_OF_MEMORY": 137}.get(report.state, 1)
        record = f"batch_id={report.batch_id}\nexit_code={code}\ntime=1\ntimes=\n0m{cpu:.3f}s 0m0.000s\n"
        Path(request.directory, ".swif/end").write_text(record)
        if request.name.startswith("split"):
            chunks = "".join(f"PipelineCreateStream.recon.{n}: FIRST={n * 5000}\n" for n in range(24))
            Path(request.directory, ".swif/results").write_text(f"Pipeline.events: 120000\n{chunks}")
        attempt = Attempt.objects.get(batch_name=report.name, may_be_running=True)
        progress = "".join(
            f"JANA >> {n * 12.5:.1f}k events processed  {chance.uniform(80, 95):.1f}Hz\n" for n in range(1, 30)
        )
        for stream, text in (
            ("stdout", progress),
            ("stderr", words and f"Warning: no magnetic field map, using the default\n{words}\n"),
        ):
            Path(attempt.log_path(stream)).parent.mkdir(parents=True, exist_ok=True)
            Path(attempt.log_path(stream)).write_text(text)
        return report

    def cancel(self, handles):
        pass


def job(name, minutes, gigabytes, **keys):
    command = [f"/group/halld/bin/{name.split('-')[0]}.sh --config recon.cfg {name}"]
    resources = {
        "time_secs": minutes * 240,
        "ram_bytes": gigabytes * 10**9,
        "account": "halld",
        "partition": "production",
    }
    return {"name": name, "command": command, **resources, **keys}


def reconstruction(raw):
    found = [job(f"calibrate-{run}", 8, 2, tags=[{"name": "run", "value": str(run)}]) for run in range(71350, 71362)]
    for run in range(71350, 71362):
        tags = [{"name": "run", "value": str(run)}, {"name": "target", "value": ["LH2", "LD2", "empty"][run % 3]}]
        inputs = [{"local": "raw.evio", "remote": raw(run)}]
        names = [f"recon-{run}_{file:03}" for file in range(120)]
        found += [job(name, 26, 8, cpu_cores=4, phase=1, tags=tags, inputs=inputs) for name in names]
        found += [
            job(f"skim-{run}_{n:03}", 4, 2, phase=1, tags=tags, antecedents=[name]) for n, name in enumerate(names[:20])
        ]
        found += [job(f"{kind}-{run}", 10, 4, phase=2, tags=tags) for kind in ("merge-trees", "merge-histograms")]
    return [
        *found,
        job("publish", 5, 1, phase=2, antecedents=[each["name"] for each in found if "merge" in each["name"]]),
    ]


def prompt_task():
    def step(name, minutes, **more):
        return srs.job(
            name, f"/group/halld/bin/{name}.sh", settings={"maxCPU": minutes * 240, "maxMemory": 4000}, **more
        )

    return srs.document(
        "<notation>Reconstructs each run in chunks as it is taken, and merges those</notation>",
        step("split", 2, creates="recon"),
        step("merge", 5, after="recon.skim"),
        srs.script("complain", "print 'Run', RUN, 'could not be merged'", after="merge:TERMINATED"),
        srs.task("recon", step("track", 14, autoRetryMaxAttempts=1), step("skim", 3, after="track"), needs="FIRST"),
        name="Prompt",
        needs="RUN:integer",
        variables={"OUT": "/work/halld/prompt/${RUN}"},
    )


def create(owner, name, found, *, run=True, **keys):
    file = io.BytesIO(json.dumps({"name": name, "jobs": found, **keys}).encode())
    workflow = imports.finish(imports.import_file(owner, owner, file))
    if run:
        lifecycle.run(owner, workflow)
    return workflow


def live():
    """Returns the account that looks at it all."""
    installed = EntryPoints([*batch._installed(), EntryPoint("farm", f"{__name__}:Farm", "swif.batch_systems")])
    batch._installed = lambda: installed
    # Everyone's jobs are simulated, so all can be one Unix user.
    Login.route = lambda login: Route(login.site.env)
    with time_machine.travel(time.time() - 60 * MINUTES, tick=False) as clock:
        me = setup.install()
        others = [User.objects.create_user(name) for name in ("clas12", "sim", "moller")]
        for name in ("jlab/enp", "nersc/perlmutter"):
            site = Site.objects.create(
                name=name, batch="farm", root=str(settings.SWIF_HOME / name), default="jlab" in name
            )
            for user in others:
                Login.objects.create(user=user, site=site, method="server")
        me.groups.add(Group.objects.create(name="halld"))
        for minute in range(MINUTES):
            _happen(minute, me, *others)
            for _ in range(200):
                if not (lease := leases.due().order_by("due_at").first()):
                    break
                tasks.run_loop(lease.id)
            clock.shift(60)
    Site.objects.filter(batch="farm").update(batch="slurm")
    return me


def _happen(minute, me, clas12, sim, moller):
    def raw(run):
        (path := settings.SWIF_HOME / f"hd_rawdata_{run}.evio").write_bytes(bytes(chance.randrange(10**7, 3 * 10**7)))
        return str(path)

    Farm.down = 150 <= minute < 156
    if minute == 0:
        create(me, "bcal_gains_2026-11", [job(f"gains-{n}", 12, 2) for n in range(60)])
        create(
            clas12, "rg-k_pass2_cooking", [job(f"cook-{n}", 35, 16, cpu_cores=8) for n in range(900)], max_dispatched=70
        )
    if minute == 20:
        rules = [
            {"problems": ["SLURM_OUT_OF_MEMORY"], "ram_bytes": {"operation": "mult", "value": 2}, "max_attempts": 2}
        ]
        create(me, "recon_2026-11_ver03", reconstruction(raw), max_dispatched=140)
        lifecycle.share(me, me.workflows.latest("id"), "halld")
        create(me, "monitoring_ver21", [job(f"recon-{n}", 15, 8) for n in range(150)], max_dispatched=40, rules=rules)
    if minute == 60:
        actions.load(me, me, prompt_task().encode(), "Prompt.xml")
    if minute > 60 and minute % 40 == 0:
        actions.create_streams(me, Task.objects.get(name="Prompt"), 71400 + minute // 40, {"RUN": 71400 + minute // 40})
    if minute == 210:
        actions.roll_back_streams(me, [Stream.objects.get(path="71402")], arguments={"FIELD_MAP": "2026b"})
    if minute == 120:
        create(
            sim,
            "bggen_2026_50M",
            [job(f"geant-{n}", 30, 3) for n in range(700)],
            site="nersc/perlmutter",
            max_dispatched=90,
        )
    if minute == 170:
        jobs.act(me, me.workflows.get(name="recon_2026-11_ver03"), "retry", Selector(problems=["SLURM_FAILED"]))
        jobs.act(me, me.workflows.get(name="bcal_gains_2026-11"), "bless", Selector())
    if minute == 280:
        create(moller, "remoll_backgrounds", [job(f"remoll-{n}", 30, 3) for n in range(2000)], run=False)
        tomorrow = timezone.now().replace(minute=0, second=0) + timedelta(days=1)
        site = Site.objects.get(name="nersc/perlmutter")
        holds.place(me, site, "Scratch file system maintenance", tomorrow, tomorrow + timedelta(hours=9))
