"""Import a workflow from a file. It is written in chunks while unlisted, and is listed once it is complete."""

import codecs
import os
import shutil
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import IO, NamedTuple

from django.conf import settings
from django.db import connection

from sites import units
from sites.db.bulk import bulk_writing
from sites.db.chunks import among, chunks, id_chunks
from sites.users import User
from workflows.actions import add_jobs, lifecycle
from workflows.actions.idempotency import ANY_TIME, Once
from workflows.dataflow import cycles as file_cycles
from workflows.dataflow import links
from workflows.errors import Invalid, NotFound
from workflows.formats import jsub, swif_json
from workflows.formats.spec import JobSpec
from workflows.models import Input, Workflow
from workflows.permissions import Right, require
from workflows.state import cycles, dependencies, slices
from workflows.state.states import Change, changing

# On SQLite, other writers wait for one chunk at most. CHUNK_BYTES of the file also end a chunk, to bound memory.
IMPORT_CHUNK = 1000
CHUNK_BYTES = 2 * 10**6
# Ten million jobs with an input, an output and two tags take 3 GB.
MAX_IMPORT_BYTES = 40 * 10**9


class Step(NamedTuple):
    # "reading" counts bytes, "adding" and "linking" jobs, and "checking" antecedents.
    step: str
    done: int
    total: int


# An import that yields its progress. If it is closed before its end, what it has written is discarded.
Steps = Generator[Step, None, Workflow]


def require_room(size: int) -> None:
    """Refuse a file that would fill the disk of SWIF_HOME, where it is kept while its jobs are stored."""
    # SQLite's file lies there too, and a job's rows take over twice the bytes that its JSON does.
    needed = size * (4 if connection.vendor == "sqlite" else 2)
    if needed > (free := shutil.disk_usage(settings.SWIF_HOME).free):
        raise Invalid(f"the import needs {units.rounded(needed)} on the server, which has {units.rounded(free)} free")


def finish(steps: Steps) -> Workflow:
    """Run the import to its end, and return the workflow."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def import_file(
    user: User,
    owner: User,
    file: IO[bytes],
    base: str = "",
    *,
    dry_run: bool = False,
    once: Once = ANY_TIME,
    **overrides: str | bool,
) -> Steps:
    """Import the file, with `overrides` for the fields of its WorkflowSpec. A dry run discards the result."""
    if (earlier := once.earlier()) is None:
        require(user, Right.CREATE, owner)
        spec, count = yield from _scan(file)
        spec = replace(spec, **overrides)  # type: ignore[arg-type]
        lifecycle.require_free_name(owner, spec.name)
        workflow = yield from _draft(user, owner, spec, _in_chunks(swif_json.read_jobs(file, base), file), count)
        try:
            if dry_run:
                return Workflow.objects.select_related("summary").get(id=workflow.id)
            earlier = once.do(lambda: publish(user, workflow, workflow.name))
        finally:
            # The draft is also discarded if a repeat of this request finished first.
            if earlier != workflow.id:
                lifecycle.discard(workflow.id, user.username)
    if (imported := Workflow.objects.listed().select_related("summary").filter(id=earlier).first()) is None:
        raise NotFound("the workflow was imported, and has since been deleted")
    return imported


def draft_file(user: User, owner: User, file: IO[bytes], base: str, name: str, site: str = "") -> Steps:
    """Read an import file or an Auger file into a workflow that nobody sees until it is published.

    `name` is for an Auger file, which has none. The analysis loop discards a draft that is left alone.
    """
    if file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()[:1] in (b"{", b"["):
        spec, count = yield from _scan(file)
        jobs = _in_chunks(swif_json.read_jobs(file, base), file)
        return (yield from _draft(user, owner, replace(spec, site=site or spec.site), jobs, count))
    file.seek(0)
    specs, emails = add_jobs.read_jsub(file.read(jsub.MAX_BYTES + 1), base)
    spec = swif_json.WorkflowSpec(name, site or specs[0].site)
    workflow = yield from _draft(user, owner, spec, _in_chunks(specs, file), len(specs))
    add_jobs.subscribe(user, workflow, emails)
    return workflow


def _scan(file: IO[bytes]) -> Generator[Step, None, tuple[swif_json.WorkflowSpec, int]]:
    size, steps = file.seek(0, os.SEEK_END), swif_json.scan(file)
    while True:
        spec, count = next(steps)
        yield Step("reading", size if spec else file.tell(), size)
        if spec:
            return spec, count


def _in_chunks(jobs: Iterable[JobSpec], file: IO[bytes]) -> Iterator[list[JobSpec]]:
    chunk, start = [], 0
    for job in jobs:
        chunk.append(job)
        if len(chunk) == IMPORT_CHUNK or file.tell() - start > CHUNK_BYTES:
            yield chunk
            chunk, start = [], file.tell()
    if chunk:
        yield chunk


def _draft(user: User, owner: User, spec: swif_json.WorkflowSpec, parts: Iterable[list[JobSpec]], count: int) -> Steps:
    workflow = lifecycle.create(user, owner, spec, listed=False)
    try:
        # The keys need no checks: these rows refer almost only to each other, and each chunk locks the workflow.
        with bulk_writing():
            for specs in parts:
                with changing(workflow.id, user.username) as change:
                    _require_alive(change)
                    add_jobs.insert(change, specs)
                    slices.mark_slice(change)
                yield Step("adding", change.summary.jobs, count)
        dependencies.check_antecedents_exist(workflow.id)
        for done, total in cycles.check_workflow(workflow.id):
            yield Step("checking", done, total)
        with bulk_writing():
            yield from _link(user, workflow, count)
    except BaseException:
        lifecycle.discard(workflow.id, user.username)
        raise
    return workflow


def _link(user: User, workflow: Workflow, count: int) -> Iterator[Step]:
    """Link inputs to their writers. All outputs are stored by now, so the jobs' order in the file does not matter."""
    done, any_linked = 0, False
    for ids in id_chunks(workflow.jobs.all(), IMPORT_CHUNK):
        reads = links.reads(Input.objects.filter(among(ids, "job_id")))
        for chunk in chunks(reads, 5 * IMPORT_CHUNK):
            with changing(workflow.id, user.username) as change:
                _require_alive(change)
                any_linked |= bool(links.link(change, chunk))
                slices.mark_slice(change)
        yield Step("linking", done := done + len(ids), count)
    if not any_linked or not cycles.may_have_cycle(workflow.id):
        return
    for ids, by_order in file_cycles.edges_to_drop(workflow):
        with changing(workflow.id, user.username) as change:
            file_cycles.drop_edges(change, ids, by_order=by_order)
            slices.mark_slice(change)


def publish(user: User, workflow: Workflow, name: str) -> int:
    require(user, Right.CHANGE_WHAT_RUNS, workflow)
    lifecycle.check_name(name)
    with lifecycle.claiming_name(name), changing(workflow.id, user.username) as change:
        _require_alive(change)
        Workflow.objects.filter(id=workflow.id).update(listed=True, name=name)
        change.record(f"imported {change.summary.jobs} jobs")
    return workflow.id


def _require_alive(change: Change) -> None:
    if change.workflow.deleted:
        raise NotFound("the import stood still for so long that it was discarded")
