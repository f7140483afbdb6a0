"""The barriers that jobs wait on, and the queries that follow them downstream. Writes need the workflow's lock."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import chain, islice
from typing import NamedTuple

from django.db.models import Count, F, Q, QuerySet

from sites.db import sqlite_write_lock
from sites.db.bulk import insert_rows, update_rows
from sites.db.chunks import CHUNK, all_ids, chunks, grouped
from workflows.errors import NotFound
from workflows.models import Barrier, Dependency, Job, JobState, Progress
from workflows.state import cycles
from workflows.state.summaries import Counts

Kind = Barrier.Kind
STOPPED = [Progress.PROBLEM, Progress.ABANDONED]
# How far up a chain of antecedents to look for the one that has failed.
MAX_DEPTH_EXPLAINED = 50
MOST_LOOK_UPS = 500

# An antecedent's name, or the id of a job that writes an input.
Awaited = str | int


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
    """Count jobs by name that became done (negative), were revived, or are `joining`. Return the awaited names."""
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


def update_writer_barriers(job_ids: Collection[int], *, finished: bool) -> None:
    """Update the barriers on the outputs of jobs that have finished, or were revived."""
    barriers = Barrier.objects.values_list("id", flat=True)
    for ids in chunks(id for some in chunks(job_ids) for id in barriers.filter(writer_id__in=some)):
        Barrier.objects.filter(id__in=ids).update(outstanding=int(not finished), met=finished, changed=True)


def add_unmet(differences: Mapping[int, int]) -> None:
    alike = grouped((difference, job_id) for job_id, difference in differences.items())
    for difference, job_ids in alike.items():
        for ids in chunks(job_ids):
            Job.objects.filter(id__in=ids).update(unmet=F("unmet") + difference)


def antecedent_barriers(workflow_id: int, names: Collection[str], new_jobs: Counter[str]) -> dict[str, BarrierRow]:
    """Find or create the barriers for these names. New ones count the `new_jobs`, which are about to be added."""
    barriers = find(workflow_id, Kind.JOBS, names)
    rows = []
    for chunk in chunks(name for name in names if name not in barriers):
        jobs = Job.objects.filter(workflow_id=workflow_id, name__in=chunk).values_list("name")
        counts = jobs.annotate(Count("id"), done=Count("id", filter=Q(state=JobState.DONE)))
        known = {name: (total, done) for name, total, done in counts}
        for name in chunk:
            total, done = known.get(name, (0, 0))
            members = total + new_jobs[name]
            left = members - done
            rows.append({"subject": name, "members": members, "outstanding": left, "met": members > 0 and not left})
    return barriers | _create(workflow_id, Kind.JOBS, rows)


def condition_barriers(workflow_id: int, uris: Collection[str]) -> dict[str, BarrierRow]:
    """Find or create the barriers for these files. A file that was seen is looked for again, as it may be gone."""
    barriers = find(workflow_id, Kind.FILE, uris)
    seen = [barrier for barrier in barriers.values() if barrier.met]
    unmet = {"met": False, "outstanding": 1, "changed": True, "checked_at": None}
    update_rows(Barrier, {each.id: unmet for each in seen})
    barriers |= {each.subject: each._replace(met=False) for each in seen}
    rows = [{"subject": uri, "members": 1, "outstanding": 1, "met": False} for uri in uris if uri not in barriers]
    return barriers | _create(workflow_id, Kind.FILE, rows)


def _create(workflow_id: int, kind: Kind, rows: Collection[Mapping[str, object]]) -> dict[str, BarrierRow]:
    common = {"workflow_id": workflow_id, "kind": kind.value}
    insert_rows(Barrier, [{**row, **common, "key": Barrier.key_of(kind.value, str(row["subject"]))} for row in rows])
    return find(workflow_id, kind, [str(row["subject"]) for row in rows])


def propagate(workflow_id: int) -> bool:
    """Pass changed barriers on to a bounded number of dependencies. Return whether all are up to date."""
    changed = list(Barrier.objects.filter(workflow_id=workflow_id, changed=True).values_list("id", "met")[:CHUNK])
    complete = len(changed) < CHUNK
    for met in (True, False):
        if not (barrier_ids := [barrier_id for barrier_id, is_met in changed if is_met == met]):
            continue
        behind = Dependency.objects.filter(barrier_id__in=barrier_ids, satisfied=not met).order_by()
        edges = dict(behind.values_list("id", "job_id")[: 10 * CHUNK])
        for ids in chunks(edges):
            Dependency.objects.filter(id__in=ids).update(satisfied=met)
        add_unmet({job_id: -count if met else count for job_id, count in Counter(edges.values()).items()})
        if len(edges) < 10 * CHUNK:
            Barrier.objects.filter(id__in=barrier_ids).update(changed=False)
        else:
            complete = False
            sqlite_write_lock.give_way_after()
    return complete


def unmeetable(workflow_id: int, awaited: Iterable[Awaited], counts: Counts) -> dict[Awaited, str]:
    """Return why each antecedent or writer that needs a person's help cannot finish. This needs no lock."""
    if not counts.total(STOPPED):
        return {}
    stopped: dict[Awaited, tuple[str, str]] = {}
    dependents = defaultdict(list)
    seen = level = set(awaited)
    for _ in range(MAX_DEPTH_EXPLAINED):
        above = set()
        for field, jobs in _jobs_of(workflow_id, level):
            found = jobs.values_list(field, "progress", "problem", "name").distinct()
            for key, _, problem, name in (row for row in sorted(found, reverse=True) if row[1] in STOPPED):
                stopped[key] = name, f"has the problem {problem}" if problem else "was abandoned"
            unmet = Q(dependencies__barrier__met=False, dependencies__barrier__kind__in=[Kind.JOBS, Kind.OUTPUT])
            edges = jobs.filter(unmet, state=JobState.PENDING)
            fields = (field, "dependencies__barrier__writer_id", "dependencies__barrier__subject")
            for key, writer_id, antecedent in edges.values_list(*fields).distinct():
                dependents[writer_id or antecedent].append(key)
                above.add(writer_id or antecedent)
        seen, level = seen | above, above - seen
    roots = {key: key for key in stopped}
    for key in (queue := list(roots)):
        for dependent in (each for each in dependents[key] if each not in roots):
            roots[dependent] = roots[key]
            queue.append(dependent)
    return {
        key: stopped[key][1] if key in stopped else "in turn waits for {}, which {}".format(*stopped[root])
        for key, root in roots.items()
    }


def _jobs_of(workflow_id: int, awaited: Collection[Awaited]) -> Iterator[tuple[str, QuerySet[Job]]]:
    for names in chunks(each for each in awaited if isinstance(each, str)):
        yield "name", Job.objects.filter(workflow_id=workflow_id, name__in=names)
    for ids in chunks(each for each in awaited if isinstance(each, int)):
        yield "id", Job.objects.filter(id__in=ids)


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
    """Reads each job's dependents on demand. On a long chain it switches to reading all edges, which is quicker."""

    def __init__(self, workflow_id: int) -> None:
        self.workflow_id = workflow_id
        self._of: dict[Awaited, list[_Node]] = defaultdict(list)
        self._asked: set[Awaited] = set()
        self._queries = 0

    def take(self, queue: Sequence[_Node], position: int) -> tuple[list[_Node], list[_Node]]:
        """Return the jobs that name the queued job as an antecedent, and its readers. Each is returned once."""
        job = queue[position]
        if job.id not in self._asked and self._queries <= MOST_LOOK_UPS:
            self._look_up(queue[position : position + CHUNK])
        return self._of.pop(job.name, []), self._of.pop(job.id, [])

    def _look_up(self, jobs: Sequence[_Node]) -> None:
        self._queries += 1
        edges = Dependency.objects.order_by()
        ours = edges.filter(barrier__workflow_id=self.workflow_id)
        keys = [Barrier.key_of(Kind.JOBS, job.name) for job in jobs if job.name not in self._asked]
        parts = [ours.filter(barrier__key__in=keys), edges.filter(barrier__writer_id__in=[job.id for job in jobs])]
        fields = ("barrier__writer_id", "barrier__subject", *(f"job__{field}" for field in _Node._fields))
        for part in [ours.exclude(barrier__kind=Kind.FILE)] if self._queries > MOST_LOOK_UPS else parts:
            for writer_id, name, *row in part.values_list(*fields):
                if (writer_id or name) not in self._asked:
                    self._of[writer_id or name].append(_Node._make(row))
        self._asked.update(key for job in jobs for key in (job.id, job.name))


def _nodes(job_ids: Iterable[int]) -> list[_Node]:
    rows = Job.objects.order_by("id").values_list(*_Node._fields)
    return [_Node._make(row) for ids in chunks(job_ids) for row in rows.filter(id__in=ids)]


def with_dependents(workflow_id: int, job_ids: Collection[int]) -> set[int]:
    """Return these jobs and all that wait for them, by antecedents or files, up to their last phase."""
    dependents, reached = _Dependents(workflow_id), set(job_ids)
    queue = _nodes(reached)
    last_phase = max((job.phase for job in queue), default=0)
    for position, _ in enumerate(queue):
        for job in chain(*dependents.take(queue, position)):
            if job.id not in reached and job.phase <= last_phase:
                reached.add(job.id)
                queue.append(job)
    return reached


def count_stranded(workflow_id: int, abandoned: QuerySet[Job], most: int) -> tuple[int, bool]:
    """Count the other jobs that would never start, following at most `most`. Also return whether that was all.

    A stranded job strands its own dependents and readers, and every later phase.
    """
    names = Barrier.objects.filter(kind=Kind.JOBS, workflow_id=workflow_id, subject__in=abandoned.values("name"))
    pending = Job.objects.filter(workflow_id=workflow_id, progress=Progress.PENDING)
    others = pending.exclude(id__in=abandoned.values("id"))
    first = others.filter(dependencies__barrier__in=names).distinct().values_list(*_Node._fields)
    if not (queue := list(map(_Node._make, first[: most + 1]))):
        return 0, True
    dependents, reached = _Dependents(workflow_id), {*all_ids(abandoned.order_by()), *(job.id for job in queue)}
    for position, _ in enumerate(islice(queue, most)):
        for job in chain(*dependents.take(queue, position)):
            if job.id not in reached and job.state == JobState.PENDING:
                reached.add(job.id)
                queue.append(job)
    phase = min(job.phase for job in queue)
    return sum(job.phase == phase for job in queue) + others.filter(phase__gt=phase).count(), len(queue) <= most


def downstream_among(workflow_id: int, job_id: int, others: Iterable[int]) -> set[int]:
    """Return the `others` that lie downstream of the job, by phases, antecedents or files."""
    phases = {job.id: job.phase for job in _nodes({job_id, *others})}
    own = phases.pop(job_id)
    waiting = with_dependents(workflow_id, [job_id]) if own in phases.values() else set()
    return {id for id, phase in phases.items() if phase > own or (phase == own and id in waiting)}


def comes_after(workflow_id: int, later_id: int, earlier_id: int) -> bool:
    return bool(downstream_among(workflow_id, earlier_id, [later_id]))


def downstream(workflow_id: int, job_ids: Sequence[int]) -> list[int]:
    """Return these jobs, and then all but the abandoned that follow them by antecedent, file or phase.

    Raises Invalid if a job was added behind a finished one so that the two cannot both run again. Needs no lock.
    """
    jobs = Job.objects.filter(workflow_id=workflow_id).values_list(*_Node._fields)
    dependents = _Dependents(workflow_id)
    selected = _nodes(job_ids)
    later = jobs.filter(phase__gt=min(job.phase for job in selected)).order_by("id") if selected else []
    reached: dict[int, None] = dict.fromkeys(job_ids)
    graph: TopologicalSorter[str] = TopologicalSorter()
    waiting: dict[str, int] = {}

    def reruns(job: _Node) -> bool:
        return job.state != JobState.ABANDONED or job.id in reached

    for position, job in enumerate(queue := selected + list(filter(reruns, map(_Node._make, later)))):
        reached[job.id] = None
        by_name, by_file = dependents.take(queue, position)
        queue += [each for each in dict.fromkeys(filter(reruns, by_file)) if each.id not in reached]
        for dependent in filter(reruns, by_name):
            queue.append(dependent)
            graph.add(dependent.name, job.name)
            waiting[job.name] = min(dependent.phase, waiting.get(job.name, dependent.phase))
        cycles.check_phase(job.name, job.phase, waiting.get(job.name, job.phase))
    cycles.check_graph(graph)
    return list(reached)
