"""Copies a run's final outputs from the store, which may be purged, to OUTDIR/WORKFLOW/NUMBER at home.

A detached process does the copying, so a slow or frozen disk delays only this run.
"""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping
from datetime import timedelta

from django.db.models import QuerySet
from django.utils import timezone

from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.errors import SiteFault
from sites.loops.leases import PassContext, patience, wake
from sites.models import Login, Loop, slug
from sites.shells import call, last_line, library
from sites.storage.claims import claim
from sites.storage.disks import is_full
from transfers.models import NO_ATTEMPT
from transfers.movers import detached
from workflows.errors import Invalid
from workflows.formats import values as texts
from workflows.loops import writing
from workflows.models import Stray
from workflows.wdl import values
from workflows.wdl.files import layout, site_files
from workflows.wdl.graph import outline
from workflows.wdl.models import Run
from workflows.wdl.values import TAPE, Value, is_under

DEFAULT_OUTDIR = "~/swif-outputs"
PARTIAL = r"/\.partial-[0-9a-f]{16}-[0-9]+-[0-9]+"
# Most copies finish within this time, and need no second pass.
FIRST_WAIT_SECONDS = 1
# The shortest and longest pauses between polls, and between tries. Each is a fifth of the time gone by.
POLLS, TRIES = (0.2, 10.0), (10.0, 3600.0)


def check_outdir(login: Login, outdir: str) -> str:
    """Check an outdir and return it normalised. A site that does not answer is no reason to refuse it."""
    if not outdir.startswith(("/", "~/")) and outdir != "~":
        raise Invalid(f"the outdir {texts.show(outdir)} must begin with / or ~/")
    if not outdir.isprintable() or len(outdir) > texts.MAX_PATH:
        raise Invalid(f"the outdir {texts.show(outdir)} is not a path")
    if is_under(outdir := outdir.rstrip("/") or "/", TAPE):
        raise Invalid(f"the outdir {outdir} is on tape; give a directory on disk")
    try:
        replies = site_files.ask(login, [call("check_writable", _expanded(login, outdir))])
    except SiteFault:
        return outdir
    for (error,) in replies:
        raise Invalid(f"the outdir {outdir} cannot be used at {login.site}: {error}")
    return outdir


def _expanded(login: Login, outdir: str) -> str:
    return site_files.home_directory(login) + outdir[1:] if outdir.startswith("~") else outdir


def place_of(run: Run) -> str:
    return posixpath.join(run.outdir or DEFAULT_OUTDIR, slug(run.workflow.name))


def is_needed(run: Run, outputs: list[Value]) -> bool:
    return bool(run.outdir) or any(values.paths(outputs))


def needs_person(error: str) -> bool:
    return bool(error) and not is_full(error)


def in_store(run: Run) -> dict[str, Value]:
    """Return the run's outputs with their paths in the store, by `workflow.output`."""
    top = run.scopes.get(parent=None)
    if outline.END not in top.values:
        raise Invalid(f"{run} has no outputs: it has been rolled back")
    return {f"{run.name}.{name}": top.values[inside] for name, inside in outline.of(run).top.outputs.items()}


def as_delivered(run: Run, outputs: Mapping[str, Value], directory: str) -> dict[str, Value]:
    return layout.relocated(outputs, _places(run, outputs), f"{directory}/")


def _places(run: Run, outputs: Mapping[str, Value]) -> list[layout.Place]:
    """Return where each output file goes. Files on tape and reference data stay where they are."""
    spared = [TAPE, *run.references]
    return [each for each in layout.places(outputs) if not any(is_under(each.path, top) for top in spared)]


def _mark_of(run: Run) -> str:
    return digest(run.id, run.created_at.timestamp())[:16]


def _process_directory(run: Run) -> str:
    assert run.ended_at
    return f"{run.login.root}/.swif/outputs-{_mark_of(run)}-{run.ended_at.timestamp():f}"


def cancel(runs: QuerySet[Run]) -> None:
    """Stop the copying for runs that are rolled back or deleted, by having the reap loop remove its directory."""
    for run in runs.filter(ended_at__isnull=False, finished_at=None).only("login", "created_at", "ended_at"):
        Stray.objects.create(
            attempt_id=NO_ATTEMPT, login=run.login, root=run.login.root, directory=_process_directory(run)
        )
        wake(Loop.REAP, run.login_id)


def step(ctx: PassContext, run: Run) -> timedelta:
    """Start or follow the copying for a run that has ended, and return how long to pause."""
    assert run.ended_at
    login = run.login
    process = detached.Script(login, _process_directory(run), "its outputs cannot be copied")
    if run.delivered_to:
        return _finish(ctx, run, process)
    if not (status := process.follow_if_started(0.1)):
        claim(login, login.root)
        try:
            script = _script(run)
        except Invalid:
            # The run has just been rolled back.
            return timedelta()
        status = process.start_and_follow(script, FIRST_WAIT_SECONDS)
    running, results = status
    if running:
        if run.delivery_error:
            _record(ctx, run, "", delivery_error="")
        return timedelta(seconds=patience(run.ended_at, *POLLS))
    kind, detail, *_ = results[0] if results else ("killed", "")
    if kind == "delivered":
        run.delivered_to = f"{_expanded(login, place_of(run))}/{detail}"
        _record(ctx, run, "", delivered_to=run.delivered_to, delivery_error="")
        return _finish(ctx, run, process)
    if kind != "killed" and (error := _error(run, kind, detail)) != run.delivery_error:
        _record(ctx, run, error, delivery_error=error)
    process.forget()
    return timedelta(seconds=patience(run.ended_at, *TRIES))


def _finish(ctx: PassContext, run: Run, process: detached.Script) -> timedelta:
    """Remove the process's directory after its result is recorded, but while the loop still visits the run."""
    process.forget()
    _record(ctx, run, f"{run} has its outputs, in {run.delivered_to}", finished_at=timezone.now())
    return timedelta()


def _error(run: Run, kind: str, detail: str) -> str:
    if kind == "missing":
        return f"{run} lacks its output {detail}; roll back the call that was to make it, or put the file there"
    # The hidden directory's name is removed, since it differs with each try.
    return f"the outputs of {run} cannot be copied to {place_of(run)}: {re.sub(PARTIAL, '', last_line(detail))}"


def _record(ctx: PassContext, run: Run, event: str, **facts: object) -> None:
    with writing(ctx, run.workflow_id) as change:
        if Run.objects.filter(id=run.id, ended_at=run.ended_at).update(**facts) and event:
            change.record(event)


def _script(run: Run) -> list[str]:
    top, mark, outputs = _expanded(run.login, place_of(run)), _mark_of(run), in_store(run)
    places = _places(run, outputs)
    lines = [library("workflows.wdl.files", "final_outputs.sh")]
    lines += [f"top={shlex.quote(top)} mark={mark}", call("begin", *(each.path for each in places))]
    for chunk in chunks(places, site_files.PATHS_PER_CALL // 2):
        sources = defaultdict(list)
        for place in chunk:
            sources[posixpath.dirname(place.local)].append(place.path)
        lines.append(call("make_directories", *sources))
        lines += [call("copy", directory, *paths) for directory, paths in sources.items()]
        lines.append(call("verify", len(chunk), *(each.path for each in chunk), *(each.local for each in chunk)))
    index = {name: values.plain(value) for name, value in as_delivered(run, outputs, f"{top}/{mark}").items()}
    return [*lines, call("finish", layout.INDEX, json.dumps(index, indent=2))]
