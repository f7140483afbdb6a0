"""What each criterion for selecting jobs means, as a condition on Job rows.

To add a criterion, add a method to `Criteria`. A list offers it by declaring a filter of that name in its
`JobFilterSet`, and the actions by a field of `Selector`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Q, QuerySet
from django_filters import FilterSet
from django_filters.constants import EMPTY_VALUES

from sites.db.chunks import all_ids, grouped
from sites.db.planner import through_index
from sites.models import Site
from workflows.dataflow import outputs
from workflows.formats.patterns import kind_of, names_of_kind
from workflows.formats.values import MAX_NAME
from workflows.models import Attempt, Barrier, Dependency, Job, JobCount, JobState, Progress, Tag
from workflows.models.choices import ACTIVE, UNFINISHED
from workflows.models.job import TAG_PREFIX

PROGRESS_GROUPS: dict[str, list[Progress]] = {
    **{progress.value: [progress] for progress in Progress},
    "active": ACTIVE,
    "unfinished": UNFINISHED,
}
# Up to this many jobs are fetched through the index on their tag, name or node, or on their cause.
# When more match, the first page comes sooner by testing each job in order.
FEW_MATCHES = 10_000
FEW_WITH_CAUSE = 30_000
FEW_PHASES = 500


@dataclass(frozen=True)
class Criteria:
    """Each public method is one criterion. With a workflow's id, some first query an index to choose a faster plan."""

    workflow_id: int = 0

    def all_of(self, **values: object) -> Q:
        """Combine the criteria of these names, and ignore those whose value is empty."""
        return Q(*(getattr(self, name)(value) for name, value in values.items() if value not in EMPTY_VALUES))

    def name(self, name: str) -> Q:
        return Q(name=name)

    def kind(self, kind: str) -> Q:
        """Match the names that differ from `kind` only in their numbers."""
        # The first letters are followed by a digit, a * or nothing, and all of those sort before a colon.
        start = kind_of(kind).partition("*")[0]
        in_range = Q(name__gte=start, name__lt=f"{start}:")
        candidates = Job.objects.filter(in_range, workflow_id=self.workflow_id).values("id")
        use_index = self.workflow_id and not candidates[FEW_MATCHES : FEW_MATCHES + 1]
        return (in_range if use_index else Q()) & Q(name__regex=names_of_kind(kind))

    def user(self, username: str) -> Q:
        return Q(workflow__owner__username=username)

    def site(self, name: str) -> Q:
        return Q(site_id__in=list(Site.objects.filter(name=name).values_list("id", flat=True)))

    def phase(self, phases: int | Collection[int]) -> Q:
        return _one_of("phase", phases)

    def from_phase(self, phase: int) -> Q:
        return Q(phase__gte=phase)

    def to_phase(self, phase: int) -> Q:
        return Q(phase__lte=phase)

    def progress(self, group: str) -> Q:
        return Q(progress__in=PROGRESS_GROUPS[group])

    def outcome(self, outcome: str) -> Q:
        return Q(progress=Progress.DONE, outcome=outcome)

    def problem(self, codes: str | Collection[str]) -> Q:
        return Q(progress=Progress.PROBLEM) & _one_of("problem", codes)

    def cause(self, causes: str | Collection[str]) -> Q:
        if self.workflow_id:
            unresolved = Attempt.objects.filter(_one_of("cause", causes), workflow_id=self.workflow_id, resolution="")
            if not (job_ids := unresolved.values("job_id"))[FEW_WITH_CAUSE : FEW_WITH_CAUSE + 1]:
                return Q(id__in=job_ids)
        return Q(progress=Progress.PROBLEM) & _one_of("latest_attempt__cause", causes)

    def node(self, node: str) -> Q:
        ran_there = Q(latest_attempt__nodes=node)
        attempts = Attempt.objects.filter(workflow_id=self.workflow_id, cleaned__in=[False, True], nodes=node)
        job_ids = all_ids(through_index(attempts, "attempt_node")[: FEW_MATCHES + 1], "job_id")
        return ran_there if len(job_ids) > FEW_MATCHES else ran_there & Q(id__in=set(job_ids))

    def tags(self, pairs: Sequence[Mapping[str, str]]) -> Q:
        """Match the jobs that have, for each tag name, one of the values given for that name."""
        values = grouped((pair["name"], pair["value"]) for pair in pairs)
        own = Tag.objects.filter(job=OuterRef("id"))
        return Q(*(Exists(own.filter(name=name, value__in=wanted)) for name, wanted in values.items()))

    def tag(self, text: str) -> Q:
        """Match NAME or NAME=VALUE. The name and the value may hold a = too, so every reading is tried."""
        tags = Tag.objects.filter(workflow_id=self.workflow_id).order_by()
        signs = [position for position, character in enumerate(text[: MAX_NAME + 1]) if character == "="]
        valued = (_with_value(tags.filter(name=text[:sign]), text[sign + 1 :]) for sign in signs)
        readings = [_tagged(each, one_value=True) for each in valued if each.exists()]
        if (named := tags.filter(name=text)).exists():
            readings.append(_tagged(named, one_value=False))
        return Q(*readings, _connector=Q.OR) if readings else Q(id__in=[])

    def blocked(self, answer: str) -> Q:
        """Match the jobs that wait for other jobs or files if the answer is yes, and the rest otherwise."""
        condition = Q(unmet__gt=0) if answer == "yes" else Q(unmet=0)
        counts = JobCount.objects.filter(workflow_id=self.workflow_id)
        if 0 < len(phases := set(counts.values_list("phase", flat=True).distinct()[: FEW_PHASES + 1])) <= FEW_PHASES:
            # With every state and phase named, the index job_next leads straight to the jobs that match.
            jobs = Job.objects.filter(workflow_id=self.workflow_id, progress__in=Progress.values, phase__in=phases)
            if not (job_ids := jobs.filter(condition).values("id"))[FEW_MATCHES : FEW_MATCHES + 1]:
                return Q(id__in=job_ids)
        return condition

    def after(self, subject: str) -> Q:
        """Match the jobs that wait for the jobs of this name, or for the file with this URI."""
        keys = [Barrier.key_of(kind, subject) for kind in Barrier.Kind]
        writers = outputs.find(self.workflow_id, [subject]).get(subject, [])
        barriers = [
            Barrier.objects.filter(workflow_id=self.workflow_id, key__in=keys),
            Barrier.objects.filter(writer_id__in=[each for each in writers if each], subject=subject),
            Barrier.objects.filter(writer__in=Job.objects.filter(workflow_id=self.workflow_id, name=subject)),
        ]
        barrier_ids = [id for each in barriers for id in each.values_list("id", flat=True)]
        return Q(id__in=Dependency.objects.filter(barrier_id__in=barrier_ids).values("job_id"))

    def before(self, job_id: int) -> Q:
        """Match the jobs for which the given job waits."""
        edges = Dependency.objects.filter(job_id=job_id)
        names = edges.filter(barrier__kind=Barrier.Kind.JOBS).values("barrier__subject")
        writers = list(edges.exclude(barrier__writer=None).values_list("barrier__writer_id", flat=True))
        return Q(name__in=names) | Q(id__in=writers)


class JobFilterSet(FilterSet):
    """The base of the API's and the pages' job filters. A filter whose field_name is a criterion's applies that."""

    workflow_id = 0

    def filter_queryset(self, jobs: QuerySet[Job]) -> QuerySet[Job]:
        for name, value in self.form.cleaned_data.items():
            if callable(getattr(Criteria, criterion := self.filters[name].field_name, None)):
                jobs = jobs.filter(Criteria(self.workflow_id).all_of(**{criterion: value}))
            else:
                jobs = self.filters[name].filter(jobs, value)
        return jobs


def state_by_progress(state: str) -> list[Q]:
    """Split a job state into one condition for each progress in it, since only the progress has an index."""
    return [Q(progress=each) for each in ([*ACTIVE, Progress.PROBLEM] if state == JobState.ATTEMPTING else [state])]


def _one_of(field: str, values: str | int | Collection[str | int]) -> Q:
    return Q((field, values)) if isinstance(values, str | int) else Q((f"{field}__in", list(values)))


def _with_value(tags: QuerySet[Tag], value: str) -> QuerySet[Tag]:
    tags = tags.filter(prefix=value[:TAG_PREFIX])
    return tags if len(value) < TAG_PREFIX else tags.filter(value=value)


def _tagged(tags: QuerySet[Tag], *, one_value: bool) -> Q:
    job_ids = tags.values_list("job_id", flat=True)
    if not job_ids[FEW_MATCHES : FEW_MATCHES + 1]:
        return Q(id__in=job_ids)
    if not one_value:
        # Without the value, the index on names would have to be read whole for each job.
        return Q(Exists(Tag.objects.filter(job=OuterRef("id"), name=tags.values_list("name", flat=True)[0])))
    ends = (job_ids.order_by("job_id")[0], job_ids.order_by("-job_id")[0])
    return Q(Exists(tags.filter(job=OuterRef("id"))), id__range=ends)
