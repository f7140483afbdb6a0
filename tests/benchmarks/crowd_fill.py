"""Makes accounts, logins and running workflows by the thousand, in the tables of a server that is stopped.

python -m tests.benchmarks.crowd_fill UNIX_NAME ACCOUNTS WORKFLOWS HUNG_SITES LOGINS_AT_EACH
"""

import os
import sys
from datetime import timedelta

import django

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "swifsite.settings")
    django.setup()


def add_workflows(owners, site, name="w", *, waiting=False):
    """One for each entry of `owners`, with two pending jobs, just after `swif2 run`.

    With `waiting`, they are as analysis leaves them at a full site.
    """
    from django.utils import timezone

    from sites.loops.leases import Key, wake_each
    from sites.models import Lease
    from workflows.models import Demand, Job, JobCount, SiteJob, Summary, Workflow

    Workflow.objects.bulk_create(
        Workflow(owner=owner, name=f"{name}-{number}", site=site, suspended=False)
        for number, owner in enumerate(owners)
    )
    made = list(Workflow.objects.filter(site=site, summary=None))
    Summary.objects.bulk_create(Summary(workflow=each, jobs=2, needs_analysis=True) for each in made)
    JobCount.objects.bulk_create(
        JobCount(workflow=each, progress="pending", phase=0, site=site, count=2) for each in made
    )
    Job.objects.bulk_create(Job(workflow=each, name=job, site=site, data_key=0) for each in made for job in "ab")
    jobs = Job.objects.filter(site=site, site_jobs=None).values_list("id", flat=True)
    SiteJob.objects.bulk_create(SiteJob(job_id=job_id, site=site, command="true") for job_id in jobs)
    if not waiting:
        wake_each(Key("analysis", each.id, each.owner_id) for each in made)
        return
    demand, later = {"site_id": site.id, "login_id": 0, "wanted": 2}, timezone.now() + timedelta(hours=1)
    Demand.objects.bulk_create(Demand(workflow=each, owner_id=each.owner_id, **demand) for each in made)
    Lease.objects.bulk_create(Lease(loop="analysis", scope=it.id, user_id=it.owner_id, due_at=later) for it in made)


def fill(unix_name, accounts, workflows, hung_sites, logins_at_each):
    from django.db import transaction

    from sites.models import Login, Site
    from swifsite.accounts.models import User
    from transfers.models import Lock

    def give_logins(people, site):
        for person in people:
            Login.objects.create(user=person, site=site, method="sudo", unix_name=unix_name)

    with transaction.atomic():
        User.objects.bulk_create(User(username=f"user{number}") for number in range(accounts))
        people = list(User.objects.filter(username__startswith="user"))
        Lock.objects.bulk_create(Lock(owner_id=person.id) for person in people)
        give_logins(people, farm := Site.objects.get(name="farm"))
        for number in range(hung_sites):
            theirs = people[number * logins_at_each :][:logins_at_each]
            give_logins(theirs, site := Site.objects.get(name=f"hung{number}"))
            add_workflows(theirs, site, site.name)
        # One user has a fifth of them, and has only just started those.
        add_workflows([people[0]] * (workflows // 5), farm, "new")
        left = workflows - workflows // 5 - hung_sites * logins_at_each
        add_workflows([people[number % accounts] for number in range(left)], farm, waiting=True)


if __name__ == "__main__":
    fill(sys.argv[1], *map(int, sys.argv[2:]))
