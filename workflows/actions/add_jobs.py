"""Add jobs to a workflow."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from django.db import transaction
from django.db.models import Max, Min

from sites.db.bulk import insert_rows
from sites.db.chunks import chunks
from sites.db.planner import in_id_order
from sites.db.text import sort_name
from sites.models import Loop
from sites.users import User
from transfers.models import source_key
from workflows import plugins
from workflows.actions import lifecycle, site_jobs, subscriptions
from workflows.dataflow import links, outputs
from workflows.errors import Invalid, NameTaken, NotFound
from workflows.formats import jsub, swif_json
from workflows.formats.spec import JobReader, JobSpec
from workflows.formats.values import MAX_NAME
from workflows.models import Dependency, Input, Job, Occasion, SiteJob, Tag, Workflow
from workflows.models.job import TAG_PREFIX
from workflows.permissions import Right, require
from workflows.scheduling.start_order import known_data_key
from workflows.state import cycles, dependencies
from workflows.state.states import Change, changing


@dataclass(frozen=True)
class Added:
    id: int
    name: str
    # With `unique`, a job of that name already existed, and the id is that job's.
    skipped: bool = False


def add_to_named(
    user: User,
    owner: User,
    name: str,
    specs: Sequence[JobSpec],
    *,
    create: bool = False,
    unique: bool = False,
    replace: bool = False,
) -> list[Added]:
    """Add jobs to the owner's workflow of that name. With `create`, a missing workflow is made along with them."""
    named = Workflow.objects.listed().filter(owner=owner, name=name)
    with transaction.atomic():
        if create and not named.exists():
            with suppress(NameTaken):
                lifecycle.create(user, owner, swif_json.WorkflowSpec(name, specs[0].site, replace=replace))
        if (workflow := named.first()) is None:
            raise NotFound(f"there is no workflow named {name}")
        lifecycle.use(user, workflow, Right.CHANGE_WHAT_RUNS)
        if replace and not workflow.replace:
            raise Invalid(f"-replace is for a whole workflow, and {name} exists without it; use swif2 run -replace")
        if unique:
            return _add_unique(user, workflow, specs)
        ids = add_jobs(user, workflow, specs)
        return [Added(job_id, spec.name) for job_id, spec in zip(ids, specs, strict=True)]


def _add_unique(user: User, workflow: Workflow, specs: Sequence[JobSpec]) -> list[Added]:
    if not all(spec.name for spec in specs):
        raise Invalid("-unique needs a name for each job")
    # The lock is kept until the caller's transaction ends, so two requests cannot both find a name free.
    with changing(workflow.id, user.username):
        known: dict[str, int] = {}
        for names in chunks({spec.name for spec in specs}):
            known.update(workflow.jobs.filter(name__in=names).values_list("name").annotate(Min("id")))
    new: dict[str, JobSpec] = {}
    for spec in (spec for spec in specs if spec.name not in known):
        new.setdefault(spec.name, spec)
    known.update(zip(new, add_jobs(user, workflow, list(new.values())) if new else (), strict=True))
    return [Added(known[spec.name], spec.name, skipped=new.get(spec.name) is not spec) for spec in specs]


def add_jsub(user: User, owner: User, name: str, content: bytes, base: str, *, unique: bool = False) -> list[Added]:
    """Add the jobs of an Auger file, all or none, and make the workflow if need be."""
    specs, emails = read_jsub(content, base)
    with transaction.atomic():
        added = add_to_named(user, owner, name, specs, create=True, unique=unique)
        subscribe(user, Workflow.objects.listed().get(owner=owner, name=name), emails)
    return added


def read_jsub(content: bytes, base: str) -> tuple[list[JobSpec], Sequence[str]]:
    request, reader = jsub.read(content), JobReader(base)
    return [reader.read(job, label or "job") for label, job in request.jobs], request.emails


def subscribe(user: User, workflow: Workflow, emails: Sequence[str]) -> None:
    if emails:
        subscriptions.subscribe(user, workflow, [Occasion.DONE, Occasion.STALLED], emails)


def add_jobs(user: User, workflow: Workflow, specs: Sequence[JobSpec]) -> list[int]:
    """Add all of the jobs or none, and return their ids. A job without a name is given one."""
    require(user, Right.CHANGE_WHAT_RUNS, workflow)
    plugins.require_plain(workflow, "none can be added")
    with changing(workflow.id, user.username) as change:
        if change.workflow.deleted:
            raise NotFound(f"there is no workflow named {workflow}")
        _name_all(change, specs)
        joined = dependencies.find(workflow.id, dependencies.Kind.JOBS, {spec.name for spec in specs})
        ids = insert(change, specs)
        antecedents = {name: spec.name for spec in reversed(specs) for name in spec.antecedents}
        for name, barrier in dependencies.find(workflow.id, dependencies.Kind.JOBS, antecedents).items():
            if not barrier.members:
                raise dependencies.unknown_antecedent(antecedents[name], name)
        cycles.check_added(workflow.id, specs, joined)
        links.link_added(change, ids, _written(ids, specs))
        if any(spec.conditions for spec in specs):
            change.wake_for_owner(Loop.CONDITION)
        if len(ids) == 1:
            change.record("added", ids[0])
        else:
            change.record(f"added {len(ids)} jobs")
    return ids


def _written(ids: Sequence[int], specs: Sequence[JobSpec]) -> list[outputs.Written]:
    return [(id, uri) for id, spec in zip(ids, specs, strict=True) for uri in outputs.declared(spec.outputs)]


def _name_all(change: Change, specs: Sequence[JobSpec]) -> None:
    for ordinal, spec in enumerate(specs, change.summary.jobs + 1):
        spec.name = spec.name or f"{change.workflow.name[: MAX_NAME - 12]}-{ordinal}"


def insert(change: Change, specs: Sequence[JobSpec]) -> list[int]:
    """Store the jobs and return their ids. The caller checks their antecedents, and links them by their files."""
    workflow = change.workflow
    site_names = {name for spec in specs for name in (spec.own.site, *spec.site_names)}
    sites = {name: lifecycle.find_site(name) if name else workflow.site for name in site_names}
    _name_all(change, specs)
    names = Counter(spec.name for spec in specs)
    dependencies.adjust_outstanding(workflow.id, names, joining=True)
    antecedents = {name for spec in specs for name in spec.antecedents}
    by_name = dependencies.antecedent_barriers(workflow.id, antecedents, names)
    by_uri = dependencies.condition_barriers(workflow.id, {uri for spec in specs for uri in spec.conditions})
    waits = [[*map(by_name.__getitem__, spec.antecedents), *map(by_uri.__getitem__, spec.conditions)] for spec in specs]

    last_id = Job.objects.aggregate(last=Max("id"))["last"] or 0
    insert_rows(
        Job,
        [
            {
                "workflow_id": workflow.id,
                "name": spec.name,
                "sort_name": sort_name(spec.name),
                "added_at": change.now,
                "phase": spec.phase,
                "site_id": sites[spec.site].id,
                "outputs": spec.outputs,
                "check_command": spec.check,
                "catalog": spec.catalog,
                "data_key": known_data_key({each["remote"] for each in spec.inputs}),
                "unmet": spec.waiting + (sum(not barrier.met for barrier in barriers) if barriers else 0),
                "direct": spec.direct,
                "image": spec.image,
                "execution": spec.execution,
            }
            for spec, barriers in zip(specs, waits, strict=True)
        ],
    )
    # MySQL does not return the ids. Under the workflow's lock, its newest jobs are these, in order.
    ids = list(in_id_order(Job.objects.filter(workflow=workflow, id__gt=last_id)).values_list("id", flat=True))
    jobs = list(zip(ids, specs, strict=True))
    insert_rows(
        SiteJob,
        [
            dict(settings, job_id=id, site_id=site_id)
            for id, spec in jobs
            for site_id, settings in spec.settings_by_site(sites).items()
        ],
    )
    site_jobs.note_choice(change, [sites[name].id for spec in specs if spec.site_jobs[1:] for name in spec.site_names])
    insert_rows(
        Tag,
        [
            dict(tag, job_id=id, workflow_id=workflow.id, prefix=tag["value"][:TAG_PREFIX])
            for id, spec in jobs
            for tag in spec.tags
        ],
    )
    insert_rows(
        Input,
        [dict(each, job_id=id, source_key=source_key(each["remote"])) for id, spec in jobs for each in spec.inputs],
    )
    edges = ((id, barrier) for id, barriers in zip(ids, waits, strict=True) for barrier in barriers)
    insert_rows(Dependency, [{"job_id": id, "barrier_id": each.id, "satisfied": each.met} for id, each in edges])
    if plugins.of(workflow).ordered_by_files:
        outputs.insert(workflow.id, _written(ids, specs))
    change.count_new_jobs([(spec.phase, sites[spec.site].id) for spec in specs])
    return ids
