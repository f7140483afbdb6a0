"""Keeps each job's progress, and the JobCount rows, in step with the states. Needs the workflow's lock."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache

from django.db.models import Count

from sites import batch
from sites.db.bulk import delete_rows, insert_rows, update_rows
from sites.db.chunks import among, chunks
from workflows.models import AttemptState, Job, JobCount, JobState, Progress
from workflows.models.choices import ACTIVE

COUNT_KEY = ("progress", "phase", "problem", "site_id", "outcome")
Key = tuple[str, int, str, int, str]


class Differences:
    """The differences that one change has yet to apply to a workflow's JobCount rows."""

    def __init__(self, workflow_id: int) -> None:
        self.workflow_id = workflow_id
        self.counts: Counter[Key] = Counter()
        # The site ids of the jobs that have moved, by job id.
        self.new_sites: dict[int, int] = {}
        # The ids of the sites at which the workflow now has fewer active, or fewer unsubmitted, attempts.
        self.fewer_active: set[int] = set()
        self.fewer_unsubmitted: set[int] = set()

    def add_pending(self, phases_and_sites: Iterable[tuple[int, int]]) -> None:
        self.counts.update((Progress.PENDING, phase, "", site_id, "") for phase, site_id in phases_and_sites)

    def move(self, job_ids: Collection[int], progress: str, outcome: str) -> None:
        """Count a chunk of jobs that are about to get this progress and outcome, and to have no problem."""
        groups = Job.objects.filter(among(job_ids)).values_list(*COUNT_KEY).annotate(Count("id"))
        for old_progress, phase, old_problem, site_id, old_outcome, jobs in groups:
            self.counts[old_progress, phase, old_problem, site_id, old_outcome] -= jobs
            self.counts[progress, phase, "", site_id, outcome] += jobs

    def update_progress(self, job_ids: Collection[int]) -> None:
        moved = defaultdict(list)
        latest = ("latest_attempt__state", "latest_attempt__batch_state", "latest_attempt__problem")
        for chunk in chunks(job_ids):
            jobs = Job.objects.filter(among(chunk))
            rows = jobs.values_list("id", "phase", "progress", "problem", "site_id", "outcome", "state", *latest)
            for job_id, phase, old_progress, old_problem, old_site_id, outcome, *states in rows:
                progress, problem = progress_of(*states)
                site_id = self.new_sites.get(job_id, old_site_id)
                if (progress, problem, site_id) != (old_progress, old_problem, old_site_id):
                    moved[progress, problem, site_id].append(job_id)
                    self.counts[old_progress, phase, old_problem, old_site_id, outcome] -= 1
                    self.counts[progress, phase, problem, site_id, outcome] += 1
        for (progress, problem, site_id), ids in moved.items():
            for chunk in chunks(ids):
                Job.objects.filter(among(chunk)).update(progress=progress, problem=problem, site_id=site_id)

    def store(self) -> None:
        counts = {key: difference for key, difference in self.counts.items() if difference}
        self.counts.clear()
        self.fewer_active |= _sites_with_fewer(counts, ACTIVE)
        self.fewer_unsubmitted |= _sites_with_fewer(counts, [Progress.PREPARING])
        job_counts, ids = JobCount.objects.filter(workflow_id=self.workflow_id), {}
        for phases in chunks({phase for _, phase, *_ in counts}):
            found = job_counts.filter(progress__in={key[0] for key in counts}, phase__in=phases)
            for row in found.values_list(*COUNT_KEY, "id", "count"):
                if (key := row[:-2]) in counts:
                    ids[key], counts[key] = row[-2], counts[key] + row[-1]
        for chunk in chunks(id for key, id in ids.items() if not counts[key]):
            delete_rows(JobCount.objects.filter(id__in=chunk))
        update_rows(JobCount, {id: {"count": counts[key]} for key, id in ids.items() if counts[key]})
        new = [dict(zip(COUNT_KEY, key, strict=True), count=count) for key, count in counts.items() if key not in ids]
        insert_rows(JobCount, [row | {"workflow_id": self.workflow_id} for row in new])


def _sites_with_fewer(counts: Mapping[Key, int], among: Collection[str]) -> set[int]:
    by_site: Counter[int] = Counter()
    for (progress, _, _, site_id, _), difference in counts.items():
        by_site[site_id] += difference if progress in among else 0
    return set(-by_site)


@lru_cache(maxsize=256)
def progress_of(job_state: str, attempt_state: str, batch_state: str, problem: str) -> tuple[str, str]:
    """Return a job's progress and problem, given its state and its latest attempt."""
    if job_state != JobState.ATTEMPTING:
        return job_state, ""
    if attempt_state == AttemptState.DISPATCHED:
        return {batch.PENDING: Progress.QUEUED, batch.RUNNING: Progress.RUNNING}.get(batch_state, Progress.OTHER), ""
    if attempt_state == AttemptState.PROBLEM:
        return Progress.PROBLEM, problem
    return Progress.REAPING if attempt_state == AttemptState.REAPING else Progress.PREPARING, ""
