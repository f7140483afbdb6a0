"""An hour in the life of a pool. These rows are written by hand, and no loop has seen them."""

import random
from datetime import timedelta

from django.utils import timezone

from sites.models import Login, Site
from sites.pools import pilot, reasons, usage
from sites.pools.models import Pool, Renter
from sites.pools.packing import Need, Size
from swifsite.accounts.models import User

chance = random.Random(1)
LAST_WORDS = """== output ==
slurmstepd: error: *** JOB 48210391 ON nid0412 CANCELLED DUE TO NODE FAILURE ***

== StartLog ==
12/27/26 09:41:07 slot1_12: Changing activity: Idle -> Busy"""


def add(me):
    sites = {name: Site.objects.create(name=f"jgi/{name}", batch=name, root="/swif") for name in ("htcondor", "slurm")}
    pool = Pool.objects.create(name="jaws", site=sites["htcondor"], slurm=sites["slurm"])
    small = pool.classes.create(name="small", cores=64, memory=240 * 10**9, time=timedelta(hours=48), least=1, most=8)
    pool.classes.create(name="gpu", cores=32, memory=240 * 10**9, gpus=4, time=timedelta(hours=12), most=2)
    other = User.objects.get_or_create(username="sim")[0]
    _live(pool, small, other, first=2, nodes=3, cores=420)
    renter = _live(pool, small, me, first=18, nodes=6, cores=1500)
    renter.reason = f"1 requested, Slurm says Priority; {reasons.capped(small, 6, 2)}"
    misfit = reasons.misfit(pool, Need(Size(0, 500_000, 16, 0), 7200), pool.classes.all())
    renter.misfits = [{"at": timezone.now().timestamp() - 600, "jobs": 3, "reason": misfit}]
    renter.save()
    pool.pilots.filter(id=pool.pilots.earliest("id").id).update(
        state="ended", ended_at=timezone.now(), failure="Slurm says NODE_FAIL", last_words=LAST_WORDS
    )


def _live(pool, node_class, user, first, nodes, cores):
    login, slurm_login = (
        Login.objects.get_or_create(user=user, site=site, defaults={"method": "server"})[0]
        for site in (pool.site, pool.slurm)
    )
    began = timezone.now() - timedelta(minutes=60 - first)
    renter = Renter(login=login, pool=pool, looked_at=began, waiting_cores=cores)
    pilots = [pilot.new_pilot(node_class, login, slurm_login, began) for _ in range(nodes)]
    for minute in range(1, 61 - first):
        usage.record(pool, renter, pilots, now := began + timedelta(minutes=minute))
        renter.looked_at, renter.running_cores = now, 0
        for number, each in enumerate(pilots):
            each.state, each.batch_reason, each.batch_id = "pending", "Priority", str(48210000 + 40 * first + number)
            if minute > 2 + 2 * number**2:
                each.state, each.batch_reason, each.host = "joined", "", f"nid0{400 + 7 * first + number}"
                each.started_at, each.closes_at = each.started_at or now, now + timedelta(hours=47)
                each.running_jobs = chance.randint(56, 64) if renter.waiting_cores else each.running_jobs * 2 // 3
                each.load = each.running_jobs / 64
                renter.running_cores += each.running_jobs
        renter.waiting_cores = max(renter.waiting_cores - renter.running_cores // 7, 0)
    renter.waiting_jobs, renter.running_jobs = renter.waiting_cores, renter.running_cores
    for row in [renter, *pilots]:
        row.save()
    return renter
