"""Chooses the site at which each job runs."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from django.db.models import Q, Sum

from sites.logins.selection import Place, places
from sites.models import Storage
from transfers.models import StagedCopy, Transfer
from workflows.models import SETTINGS, Attempt, AttemptState, Job, JobCount, Progress, SiteJob, Workflow
from workflows.scheduling.allowance import Allowance
from workflows.scheduling.limits import runs_at
from workflows.scheduling.start_order import Candidate

# Where a job is to run, and with what settings.
Placement = tuple[Place, dict[str, object]]


class Placer:
    """Places one workflow's jobs, and keeps its allowance up to date."""

    def __init__(self, workflow: Workflow, allowance: Allowance, site_ids: Collection[int]) -> None:
        self.workflow, self.allowance = workflow, allowance
        usable = places(workflow.owner_id, workflow.login, workflow.storage)
        self.places = {site_id: place for site_id, place in usable.items() if site_id in site_ids}
        allowance.lock([place.login for place in self.places.values()])

    @property
    def login_ids(self) -> list[int]:
        return [place.login.id for place in self.places.values()]

    def free(self, site_id: int, *, with_inputs: bool) -> float:
        return self.allowance.free(self.places[site_id].login, with_inputs=with_inputs)

    def wait_for(self, jobs: int) -> None:
        self.allowance.wait_at((place.login for place in self.places.values()), jobs)

    def working(self) -> list[int]:
        return [site_id for site_id, place in self.places.items() if not self.allowance.is_held(place.login)]

    def can_go_to(self, sites: Collection[int]) -> Q:
        """Return a filter for the jobs that may take a slot at one of these sites."""
        if len(self.places) == 1 or not set(sites) - set(working := self.working()):
            return Q(runs_at(sites))
        # A job goes to a held or blocked site only if it has no other.
        return Q(runs_at(set(sites) & set(working))) | Q(runs_at(sites), ~runs_at(working))

    def place(self, jobs: Sequence[Candidate]) -> dict[int, Placement]:
        options: dict[int, dict[int, dict[str, object]]] = defaultdict(dict)
        site_jobs = SiteJob.objects.filter(job_id__in=[job.id for job in jobs]).order_by("job_id", "id")
        for settings in site_jobs.values("job_id", "site_id", *SETTINGS):
            job_id, site_id = settings.pop("job_id"), settings.pop("site_id")
            if site_id in self.places:
                options[job_id][site_id] = settings
        choice = any(len(sites) > 1 for sites in options.values())
        warm = self._warm({job.data_key for job in jobs}) if choice else set()
        sizes = refused_sizes([job.id for job in jobs]) if choice else {}
        placed = {}
        for job in jobs:
            sites = [each for each in options[job.id] if fits(sizes.get(job.id, 0), self.places[each].storage)]
            if job.image:
                sites = [each for each in sites if self.places[each].login.site.has_containers] or sites
            if (site_id := self._best(job, sites or options[job.id], warm)) is not None:
                placed[job.id] = self.places[site_id], options[job.id][site_id]
                warm |= {(site_id, job.data_key)} if job.data_key else set()
                self.allowance.take(self.places[site_id].login, with_inputs=job.data_key != 0)
                if choice:
                    self._backlog[site_id] += 1
        return placed

    def _best(self, job: Candidate, sites: Collection[int], warm: Collection[tuple[int, int | None]]) -> int | None:
        """Prefer the site that has the job's data, then the one with the shortest backlog, then the first."""
        if len(sites) > 1:
            sites = [each for each in sites if each in self.working()] or sites
        sites = [each for each in sites if self.free(each, with_inputs=job.data_key != 0)]
        if len(sites) > 1:
            return min(sites, key=lambda each: ((each, job.data_key) not in warm, self._backlog[each]))
        return next(iter(sites), None)

    @cached_property
    def _backlog(self) -> Counter[int]:
        waiting = JobCount.objects.filter(progress__in=[Progress.PREPARING, Progress.QUEUED])
        mine = waiting.filter(workflow__owner_id=self.workflow.owner_id)
        return Counter(dict(mine.values_list("site_id").annotate(Sum("count"))))

    def _warm(self, keys: Iterable[int | None]) -> set[tuple[int, int | None]]:
        keys = [key for key in keys if key]
        copies = StagedCopy.objects.filter(login_id__in=self.login_ids, file__data_key__in=keys)
        preparing = Attempt.objects.filter(state=AttemptState.PREPARING, login_id__in=self.login_ids)
        return {
            *copies.exclude(state=StagedCopy.State.REMOVING).values_list("login__site_id", "file__data_key"),
            *preparing.filter(job__data_key__in=keys).values_list("login__site_id", "job__data_key"),
        }


def refused_sizes(job_ids: Collection[int]) -> dict[int, int]:
    """Return the total input bytes of the jobs whose latest attempts exceeded a quota."""
    jobs = dict(Job.objects.filter(id__in=job_ids).exclude(latest_attempt=None).values_list("latest_attempt_id", "id"))
    refused = Transfer.objects.filter(attempt_id__in=list(jobs), state=Transfer.State.TOO_LARGE)
    sizes: Counter[int] = Counter()
    for attempt_id, _, size in set(refused.values_list("attempt_id", "file_id", "size")):
        sizes[jobs[attempt_id]] += size
    return sizes


def fits(size: int, storage: Storage) -> bool:
    return not storage.quota or size <= storage.quota


def columns(placement: Placement, image: str) -> Mapping[str, object]:
    """Return the Attempt fields for this placement of a job with this image."""
    place, settings = placement
    awaited = {"awaited_image": image if image and place.login.site.has_containers else "", "pulling": False}
    return settings | awaited | {"login_id": place.login.id, "storage_id": place.storage.id}
