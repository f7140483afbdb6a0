"""The survey loop: find out where pending jobs' inputs lie, so that the scheduler can group the jobs by their data."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from django.db.models import Exists, OuterRef

from sites.db.bulk import update_rows
from sites.db.chunks import chunks
from sites.logins.selection import home_login
from sites.loops.leases import PassContext
from transfers import queue, sources
from transfers.models import data_key, on_tape
from transfers.sources import Source
from transfers.staging import versions
from workflows.loops import writing
from workflows.models import Input, Job, Progress, Workflow
from workflows.scheduling.limits import unblocked
from workflows.state import summaries

JOBS_PER_PASS = 2000
# A file that this many jobs need is staged once and stays, so it says nothing about which should run together.
COMMON = JOBS_PER_PASS // 10


def run(ctx: PassContext) -> float | None:
    login, more = ctx.login, False
    running = Workflow.objects.running().filter(owner_id=login.user_id)
    workflows = list(running.exclude(id__in=ctx.set_aside.ids("workflow")).select_related("site"))
    counts = summaries.count_all(workflow.id for workflow in workflows)
    for workflow in _with_unsurveyed(workflows, counts):
        unsurveyed = unblocked(workflow, counts[workflow.id].phase).filter(data_key=None)
        ids = list(unsurveyed.order_by("id").values_list("id", flat=True)[:JOBS_PER_PASS])
        if ids and home_login(login.user_id, workflow.site) == login:
            with ctx.working_on("workflow", workflow.id):
                _survey(ctx, workflow, ids)
            more |= len(ids) == JOBS_PER_PASS
    return 0 if more else None


def _with_unsurveyed(workflows: Sequence[Workflow], counts: Mapping[int, summaries.Counts]) -> Iterator[Workflow]:
    """Yield the workflows with unsurveyed jobs. A user may have thousands, so one query covers each phase."""
    by_phase: dict[int, dict[int, Workflow]] = defaultdict(dict)
    for workflow in (each for each in workflows if counts[each.id].progress[Progress.PENDING]):
        by_phase[counts[workflow.id].phase or 0][workflow.id] = workflow
    for phase, alike in by_phase.items():
        jobs = Job.objects.filter(progress=Progress.PENDING, phase=phase, unmet=0, data_key=None)
        found = Workflow.objects.filter(Exists(jobs.filter(workflow=OuterRef("id")))).values_list("id", flat=True)
        yield from (alike[id] for ids in chunks(alike) for id in found.filter(id__in=ids))


def _survey(ctx: PassContext, workflow: Workflow, job_ids: list[int]) -> None:
    inputs = defaultdict(set)
    for ids in chunks(job_ids):
        for job_id, uri in Input.objects.filter(job_id__in=ids).values_list("job_id", "remote"):
            inputs[job_id].add(uri)
    sharing = Counter(uri for uris in inputs.values() for uri in uris)
    found = versions.look(ctx.login, sharing, sources.PATIENCE_SECONDS)
    with writing(ctx, workflow.id) as change:
        # Numbering the tape files now lets one mount also read the inputs of jobs that have yet to start.
        queue.lock(workflow.owner_id)
        tape_files = {uri: each for uri, each in found.items() if on_tape(uri) and not each.error}
        versions.number(workflow.owner_id, tape_files)
        update_rows(Job, {id: {"data_key": _costliest(inputs[id], found, sharing)} for id in job_ids})
        change.needs_analysis = True


def _costliest(uris: Collection[str], found: Mapping[str, Source], sharing: Mapping[str, int]) -> int:
    def cost(uri: str) -> tuple[bool, bool, int, str]:
        source = found[uri]
        return sharing[uri] < COMMON, bool(source.volume) and not source.cached, source.size, uri

    if not uris:
        return 0
    uri = max(uris, key=cost)
    return data_key(uri, found[uri].volume, found[uri].position)
