"""What jobs wait for. Call these under the workflow's lock."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

from django.db.models import Count, F, Q

from sites import turnstile
from sites.database import CHUNK, chunks, insert_rows, update_rows
from workflows import cycles
from workflows.errors import NotFound
from workflows.models import Barrier, Dependency, Job, JobState, Progress
from workflows.summaries import Counts

Kind = Barrier.Kind
STOPPED = [Progress.PROBLEM, Progress.ABANDONED]
# How far up a chain of antecedents to look for the one that has failed.
MAX_DEPTH_EXPLAINED = 50
MOST_LOOK_UPS = 500


class BarrierRow(NamedTuple):
    id: int
    subject: str
    members: int
    outstanding: int
    met: bool
    changed: bool


def find(workflow_id: int, kind: Kind, subjects: Collection[str]) -> dict[str, BarrierRow]:
    barriers, of_kind = Barrier.objects.filter(workflow_id=workflow_id), kind.value
    if len(subjects) > CHUNK and not barriers.exists():
        return {}
    return {
        row[1]: BarrierRow._make(row)
        for keys in chunks(Barrier.key_of(of_kind, subject) for subject in subjects)
        for row in barriers.filter(key__in=keys).values_list(*BarrierRow._fields)
    }


def adjust_outstanding(workflow_id: int, differences: Mapping[str, int], *, joining: bool = False) -> list[str]:
    """Count, by name, jobs that became done (negative), were brought back, or are `joining` as new ones.

    Returns those of the names that something waits for.
    """
    barriers = find(workflow_id, Kind.JOBS, [name for name, difference in differences.items() if difference])
    changes = {}
    for name, barrier in barriers.items():
        outstanding = barrier.outstanding + differences[name]
        changes[barrier.id] = {
            "members": barrier.members + (differences[name] if joining else 0),
            "outstanding": outstanding,
            "met": outstanding == 0,
            "changed": barrier.changed or barrier.met != (outstanding == 0),
        }
    update_rows(Barrier, changes)
    return list(barriers)


def for_antecedents(workflow_id: int, names: Collection[str], new_jobs: Counter[str]) -> dict[str, BarrierRow]:
    """The barriers for these names. Those that have to be made count the `new_jobs`, which are about to be added."""
    barriers = find(workflow_id, Kind.JOBS, names)
    rows = []
    for chunk in chunks(name for name in names if name not in barriers):
        jobs = Job.objects.filter(workflow_id=workflow_id, name__in=chunk).values_list("name")
        counts = jobs.annotate(Count("id"), done=Count("id", filter=Q(state=JobState.DONE)))
        known = {name: (total, done) for name, total, done in counts}
        for name in chunk:
            total, done = known.get(name, (0, 0))
            members = total + new_jobs[name]
            rows.append(
                {"subject": name, "members": members, "outstanding": members - done, "met": 0 < members == done}
            )
    return barriers | _create(workflow_id, Kind.JOBS, rows)


def for_conditions(workflow_id: int, uris: Collection[str]) -> dict[str, BarrierRow]:
    """The barriers for these files. One that was seen before is looked for again: it may have gone since."""
    barriers = find(workflow_id, Kind.FILE, uris)
    seen = [barrier for barrier in barriers.values() if barrier.met]
    update_rows(
        Barrier, {each.id: {"met": False, "outstanding": 1, "changed": True, "checked_at": None} for each in seen}
    )
    barriers |= {each.subject: each._replace(met=False) for each in seen}
    rows = [{"subject": uri, "members": 1, "outstanding": 1, "met": False} for uri in uris if uri not in barriers]
    return barriers | _create(workflow_id, Kind.FILE, rows)


def _create(workflow_id: int, kind: Kind, rows: Collection[Mapping[str, object]]) -> dict[str, BarrierRow]:
    common = {"workflow_id": workflow_id, "kind": kind.value}
    insert_rows(Barrier, [{**row, **common, "key": Barrier.key_of(kind.value, str(row["subject"]))} for row in rows])
    return find(workflow_id, kind, [str(row["subject"]) for row in rows])


def propagate(workflow_id: int) -> bool:
    """Tell a bounded number of dependencies that their barriers changed. Returns whether all have been told."""
    changed = list(Barrier.objects.filter(workflow_id=workflow_id, changed=True).values_list("id", "met")[:CHUNK])
    complete = len(changed) < CHUNK
    for met in (True, False):
        if not (barrier_ids := [barrier_id for barrier_id, is_met in changed if is_met == met]):
            continue
        behind = Dependency.objects.filter(barrier_id__in=barrier_ids, satisfied=not met).order_by()
        edges = dict(behind.values_list("id", "job_id")[: 10 * CHUNK])
        for ids in chunks(edges):
            Dependency.objects.filter(id__in=ids).update(satisfied=met)
        jobs_by_count = defaultdict(list)
        for job_id, count in Counter(edges.values()).items():
            jobs_by_count[count].append(job_id)
        for count, job_ids in jobs_by_count.items():
            for ids in chunks(job_ids):
                Job.objects.filter(id__in=ids).update(unmet=F("unmet") + (-count if met else count))
        if len(edges) < 10 * CHUNK:
            Barrier.objects.filter(id__in=barrier_ids).update(changed=False)
        else:
            complete = False
            turnstile.give_way_after()
    return complete


def blocked(workflow_id: int, names: Iterable[str], counts: Counts) -> dict[str, str]:
    """Those of the names that cannot be met as things are, each with the words for why. This needs no lock."""
    if not counts.total(STOPPED):
        return {}
    jobs = Job.objects.filter(workflow_id=workflow_id)
    stopped: dict[str, str] = {}
    dependents = defaultdict(list)
    seen = level = set(names)
    for _ in range(MAX_DEPTH_EXPLAINED):
        above = set()
        for chunk in chunks(level):
            found = jobs.filter(name__in=chunk).values_list("name", "progress", "problem").distinct()
            for name, _, problem in (row for row in sorted(found, reverse=True) if row[1] in STOPPED):
                stopped[name] = f"has the problem {problem}" if problem else "was abandoned"
            edges = jobs.filter(
                name__in=chunk,
                state=JobState.PENDING,
                dependencies__barrier__met=False,
                dependencies__barrier__kind=Kind.JOBS,
            )
            for name, antecedent in edges.values_list("name", "dependencies__barrier__subject").distinct():
                dependents[antecedent].append(name)
                above.add(antecedent)
        seen, level = seen | above, above - seen
    roots = {name: name for name in stopped}
    for name in (queue := list(roots)):
        for dependent in (each for each in dependents[name] if each not in roots):
            roots[dependent] = roots[name]
            queue.append(dependent)
    return {
        name: stopped.get(name) or f"in turn waits for {root}, which {stopped[root]}" for name, root in roots.items()
    }


def check_antecedents_exist(workflow_id: int) -> None:
    unknown = Barrier.objects.filter(workflow_id=workflow_id, kind=Kind.JOBS, met=False, members=0)
    if barrier := unknown.first():
        dependent = Job.objects.filter(dependencies__barrier=barrier).first()
        raise unknown_antecedent(str(dependent), barrier.subject)


def unknown_antecedent(job_name: str, antecedent: str) -> NotFound:
    return NotFound(f"job {job_name}: its antecedent {antecedent} is not a job of this workflow")


class _Node(NamedTuple):
    id: int
    name: str
    phase: int
    state: str


class _Dependents:
    """The jobs that wait for each name, read as they are needed. Down a long chain it is quicker to read them all."""

    def __init__(self, workflow_id: int) -> None:
        self.edges = Dependency.objects.filter(barrier__workflow_id=workflow_id).order_by()
        self.of: dict[str, list[_Node]] = defaultdict(list)
        self.asked: set[str] = set()
        self.queries = 0

    def are_known(self, name: str) -> bool:
        return name in self.asked or self.queries > MOST_LOOK_UPS

    def look_up(self, names: set[str]) -> None:
        self.queries += 1
        if self.queries > MOST_LOOK_UPS:
            edges = self.edges.filter(barrier__kind=Kind.JOBS)
        else:
            edges = self.edges.filter(barrier__key__in=[Barrier.key_of(Kind.JOBS, name) for name in names])
        for name, *row in edges.values_list("barrier__subject", *(f"job__{field}" for field in _Node._fields)):
            if name not in self.asked:
                self.of[name].append(_Node._make(row))
        self.asked |= names


def downstream(workflow_id: int, job_ids: Sequence[int]) -> list[int]:
    """These jobs, and then those that come after them by antecedent or phase, but for the abandoned. Needs no lock.

    A job may have been added behind one that had finished in such a way that both cannot run again. That is refused.
    """
    jobs = Job.objects.filter(workflow_id=workflow_id).values_list(*_Node._fields)
    dependents = _Dependents(workflow_id)
    selected = [_Node._make(row) for ids in chunks(job_ids) for row in jobs.filter(id__in=ids)]
    later = jobs.filter(phase__gt=min(job.phase for job in selected)).order_by("id") if selected else []
    reached: dict[int, None] = dict.fromkeys(job_ids)
    graph: TopologicalSorter[str] = TopologicalSorter()
    waiting: dict[str, int] = {}

    def reruns(job: _Node) -> bool:
        return job.state != JobState.ABANDONED or job.id in reached

    for position, job in enumerate(queue := selected + list(filter(reruns, map(_Node._make, later)))):
        reached[job.id] = None
        if not dependents.are_known(job.name):
            dependents.look_up({each.name for each in queue[position : position + CHUNK]})
        for dependent in filter(reruns, dependents.of.pop(job.name, ())):
            queue.append(dependent)
            graph.add(dependent.name, job.name)
            waiting[job.name] = min(dependent.phase, waiting.get(job.name, dependent.phase))
        cycles.check_phase(job.name, job.phase, waiting.get(job.name, job.phase))
    cycles.check_graph(graph)
    return list(reached)
