"""Work in every state, made by the product itself.

A state that lasts only for a moment is caught at a site of its own, whose worker is killed just after committing it.
"""

from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from django.contrib.auth.models import Group
from django.utils import timezone

from sites import samples
from sites.db import encryption
from sites.loops import leases
from sites.models import Lease, Login, Sample, Site
from sites.pools.models import Pilot
from swifsite.client import datacat
from tests import tasks, wdls
from tests.harness import change
from tests.releases.snapshot import PASSWORD, SSH_KEY, TOP
from tests.standins.pool import Farm
from transfers.models import Transfer
from workflows.models import Attempt
from workflows.wdl import transitions
from workflows.wdl.cache import checksums
from workflows.wdl.models import Call

# Each job leaves word that it ran.
NOTE = f"echo $SWIF_JOB_ATTEMPT_ID >> {TOP}/runs"
FAIL = f"{NOTE}; test -e {TOP}/mended"
COPY = f"{NOTE}; cp in out"
COUNT = wdls.task("count", f"{NOTE}; wc -c < '~{{file}}'", "File file", "Int n = read_int(stdout())")
ADD = wdls.task("add", f"{NOTE}; echo $((~{{a}} + 1))", "Int a", "Int sum = read_int(stdout())")
BODY = "call count { input: file }  scatter (i in range(count.n)) { call add { input: a = i } }"
BODY += "  call add as last { input: a = length(add.sum) + 10 }"
WDL = wdls.document(COUNT, ADD, wdls.workflow(BODY, "Int sum = last.sum", "File file"))


class Killed(BaseException):
    pass


class Lab:
    def __init__(self, swif, cluster, library, monkeypatch):
        self.swif, self.cluster, self.library, self.monkeypatch = swif, cluster, library, monkeypatch
        self.farm = Site.objects.get()

    def build(self):
        for name in ("a", "b", "c", "d", "e", "f"):
            Path(name).write_text(name)
        self.accounts()
        self.pipeline()
        self.plain_jobs()
        self.wdl_runs()
        self.catalog()
        self.pool()
        self.moments()
        self.last_requests()
        Lease.objects.update(blocked_until=timezone.now())
        # To keep the snapshot small.
        Sample.objects.filter(step__in=samples.KEPT_FOR).delete()

    def accounts(self):
        alice, production = self.swif.person("alice", "operator").user, self.swif.person("production").user
        alice.set_password(PASSWORD)
        alice.save()
        alice.groups.add(Group.objects.create(name="hall"))
        alice.certificates.create(subject="CN=alice")
        production.delegates.add(alice)
        far = Site.objects.create(name="far", batch="fake", root="/scratch", host="127.0.0.1", port=1)
        Login.objects.create(user=alice, site=far, method="ssh", unix_name="alice", sealed_key=encryption.seal(SSH_KEY))
        self.swif.server.post("holds/", site="far", reason="new disks")

    def batch_job(self, name):
        return tasks.batch_job(self.cluster, name)

    def pipeline(self):
        """Its streams 0 to 6 end in each way, or are under way."""
        swif, cluster = self.swif, self.cluster
        split = tasks.job("split", f"{NOTE}; pipelineSet parts 1; {tasks.fan_out('part', 1)}", creates="part")
        after = tasks.job("merge", NOTE, after="part.work"), tasks.job("mourn", NOTE, after="split:FAILED")
        tasks.load(swif, split, *after, tasks.task("part", tasks.job("work", NOTE)))
        swif.pipeline("createStream T")
        swif.settle()
        cluster.auto_run = False
        for _ in range(5):
            swif.pipeline("createStream T")
        swif.settle()
        self.batch_job("split[1]").end("TIMEOUT")
        for name in ("split[2]", "split[3]"):
            self.batch_job(name).start()
        swif.clock.shift(60)
        swif.settle()
        self.batch_job("split[2]").forgotten = True
        swif("cancel-jobs T -names", "split[4]")
        for seconds in (60, timedelta(days=6), 60, 60, 60):
            for job in cluster.alive():
                if job.request.name.startswith("mourn"):
                    job.run()
            swif.clock.shift(seconds)
            swif.settle()
        self.batch_job("split[2]").state = "CANCELLED"

    def plain_jobs(self):
        swif, cluster = self.swif, self.cluster
        cluster.auto_run = True
        swif.add("succeeded", "-input in a -output out a.out -catalog /made -tag run 1", COPY)
        for name in ("blessed", "failed", "abandoned"):
            swif.add(name, "-ram 1GB", FAIL)
        swif.add("follows", "-antecedent failed", NOTE)
        swif.add("conditional", f"-condition file://{TOP}/mended", NOTE)
        swif.add("no input", "-input in mended", NOTE)
        swif.add("too large", f"-input in {TOP}/a -input other {TOP}/b -disk 1", NOTE)
        swif("add-rule w -problems SLURM_OUT_OF_MEMORY -ram mult 2 -max-ram 8GB")
        swif("share w -group hall")
        swif.run()
        swif("bless-jobs w -names blessed")
        swif("abandon-jobs w -names abandoned")
        cluster.auto_run = False
        for name in ("queued", "running", "suspended"):
            swif.add(name, f"-input in a -output out {name}.out", COPY)
        swif.settle()
        self.batch_job("running").start()
        self.batch_job("suspended").state = "SUSPENDED"
        swif.clock.shift(60)
        swif.settle()

    def wdl(self, name, file, site="farm", start=True):
        wdls.Wdl(self.swif).add(WDL, {"main.file": file}, name, site=site)
        if start:
            self.swif(f"run {name}")

    def wdl_runs(self):
        self.cluster.auto_run = True
        for name in ("finished", "cached", "rolled-back", "rolling-back"):
            self.wdl(name, "a")
            self.swif.settle()
        self.cluster.auto_run = False
        self.swif("rollback rolled-back -names count")
        self.swif.settle()

    def catalog(self):
        cat = self.swif.using(datacat)
        cat("registerDataset -G raw -DnRun=2 RAW /L1 b")
        cat("registerDataset -G raw RAW /L1 /gone")
        self.swif.settle()

    def site(self, name, **settings):
        return Site.objects.create(name=name, batch="fake", root=f"{TOP}/{name}", **settings)

    def pool(self):
        swif, site = self.swif, self.site("pooled")
        farm = Farm(swif, site, self.cluster, self.monkeypatch)
        change(farm.small, cores=1, most=6)
        for number in range(5):
            swif(f"add-job pooled -create -site pooled -name p{number} -time 10min", NOTE)
        swif("run pooled")
        swif.settle(0)
        farm.passes()
        joined, starting, leaving, ended, _ = farm.pilots()
        jobs = farm.jobs(site.logins.get())
        for pilot, its_jobs in ((joined, jobs[:1]), (leaving, jobs[1:2]), (ended, jobs[2:3])):
            farm.start(pilot, its_jobs)
        farm.start(starting, joins=False)
        farm.passes()
        for job in jobs[1:3]:
            job.run()
        farm.finish(ended)
        leaving.state = "COMPLETING"
        swif.clock.move_to(timezone.now() + timedelta(seconds=10), tick=True)
        swif("add-job pooled -name p5 -time 10min", NOTE)
        self.kill_at(site, Pilot.objects.filter(state="requested"))

    def moments(self):
        swif, self.cluster.auto_run = self.swif, True

        def catch(name, rows, *jobs, **settings):
            site = self.site(name, **settings)
            for number, flags in enumerate(jobs):
                swif(f"add-job {name} -create -site {name} -name {name}-{number} {flags}", COPY if flags else NOTE)
            swif(f"run {name}")
            self.kill_at(site, rows.filter(login__site=site))

        catch("examined", Transfer.objects.filter(state="ready"), "-input in c")
        catch("copying", Transfer.objects.filter(state="active"), "-input in c", "-input in c", "-input in d", quota=1)
        catch("submitting", Attempt.objects.filter(submitted_at__isnull=False), "")
        catch(
            "delivering", Transfer.objects.filter(direction="output", state="active"), "-input in c -output out c.out"
        )
        catch("contested", Transfer.objects.filter(state="contested"), *["-input in c -output out shared.out"] * 2)
        for state, file in (("ended", "d"), ("recorded", "e"), ("hashing", "f")):
            if state == "hashing":
                self.monkeypatch.setattr(checksums, "SMALL_BYTES", 0)
            site = self.site(state)
            self.wdl(state, file, state)
            self.kill_at(site, Call.objects.filter(state=state, run__site=site))
        self.wdl("looking", "b", start=False)
        self.library.add("/mss/raw/run", b"on tape", "V1", 5)
        swif.add("from tape", "-input in /mss/raw/run -output out /mss/results/out", COPY)
        self.kill_at(self.farm, Transfer.objects.filter(state="tape"))

    def last_requests(self):
        """No worker is left at the farm, and at last none for analysis."""
        swif = self.swif
        for name, flags in (("cancelled", "-input in e"), ("unexamined", "-input in f"), ("ready", "")):
            swif.add(name, flags, NOTE)
            swif.step("analysis")
        swif("cancel-jobs w -names cancelled")
        swif.step("trends")
        # As if the web server were killed before the request was over.
        self.monkeypatch.setattr(transitions, "_retire", lambda change, run_ids: False)
        swif("rollback rolling-back -names count")
        swif.pipeline("createStream T")

    def kill_at(self, site, rows):
        """Run passes until one has committed such a row. The site gets no pass after that."""
        write = leases.PassContext.write

        @contextmanager
        def watched(ctx):
            with write(ctx):
                yield
            if rows.exists():
                raise Killed

        with self.monkeypatch.context() as patch:
            patch.setattr(leases.PassContext, "write", watched)
            try:
                self.swif.settle(10)
            except Killed:
                Lease.objects.update(expires_at=timezone.now())
                Lease.objects.filter(login__site=site).update(blocked_until=timezone.now() + timedelta(days=1))
            else:
                raise AssertionError(f"{site} never had {rows.query}")
