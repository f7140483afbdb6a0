"""Completes the attempts whose outputs are delivered, and registers those in the data catalog if the job asks."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from django.core.exceptions import PermissionDenied
from django.db.models import Count, Min, Q, Sum

from sites.db.chunks import chunks, grouped
from sites.logins.selection import home_login
from transfers import queue
from transfers.catalog import index, metadata, tree
from transfers.catalog.locations import Place
from transfers.catalog.models import MAX_NAME, Dataset, Location, path_key
from transfers.catalog.registration import Registration
from transfers.models import Transfer, on_tape, path_of
from transfers.names import is_text
from workflows import plugins
from workflows.dataflow import reruns
from workflows.datasets import actions, lineage
from workflows.errors import Invalid
from workflows.formats import catalog as formats
from workflows.models import Attempt, AttemptState, JobState, Outcome, Tag
from workflows.models.product import DELIVERED
from workflows.state.states import AttemptRow, Change
from workflows.workdir import results


def complete(change: Change, attempts: Sequence[AttemptRow]) -> None:
    """Mark the attempts and their jobs as done. All their outputs must have been delivered."""
    if not (attempts := _apply_results(change, attempts)):
        return
    change.move_attempts(attempts, AttemptState.DONE)
    ids = [attempt.id for attempt in attempts]
    blessed = {attempt.job_id for attempt in change.attempts(ids, blessed=True)}
    jobs = change.jobs(attempt.job_id for attempt in attempts)
    change.move_jobs([job for job in jobs if job.id in blessed], JobState.DONE, outcome=Outcome.BLESSED)
    change.move_jobs([job for job in jobs if job.id not in blessed], JobState.DONE, outcome=Outcome.SUCCEEDED)
    _register_outputs(change, ids)
    if plugins.of(change.workflow).ordered_by_files:
        reruns.note_delivered(change, attempts, blessed)
    # A reopened attempt has waited for a person, so it would distort the pace.
    straight = Attempt.objects.filter(id__in=ids, reopened=False).aggregate(jobs=Count("id"), since=Min("submitted_at"))
    if straight["since"]:
        change.summary.keep_pace(straight["jobs"], straight["since"], change.now)
    inputs = Q(direction=Transfer.Direction.INPUT)
    moved = Transfer.objects.filter(attempt_id__in=ids).aggregate(
        inputs=Sum("size", filter=inputs, default=0),
        outputs=Sum("size", filter=~inputs, default=0),
        from_tape=Sum("size", filter=inputs & Q(carried=True, remote__startswith="mss:"), default=0),
    )
    change.summary.input_bytes += moved["inputs"]
    change.summary.output_bytes += moved["outputs"]
    change.summary.tape_bytes += moved["from_tape"]


def _apply_results(change: Change, attempts: Sequence[AttemptRow]) -> Sequence[AttemptRow]:
    """Pass the attempts' results to the plug-in. Fail the attempts that it refuses, and return the others."""
    if not (attempts and plugins.of(change.workflow).takes_results):
        return attempts
    refused = {}
    for attempt_id in results.kept([attempt.id for attempt in attempts]):
        text = results.take(attempt_id)
        try:
            with change.savepoint():
                plugins.of(change.workflow).apply_results(change, attempt_id, text)
        except Invalid as error:
            refused[attempt_id] = results.refusal(error)
    change.fail_each(refused)
    return [attempt for attempt in attempts if attempt.id not in refused]


class Output(NamedTuple):
    attempt: Attempt
    place: Place
    tags: metadata.Metadata


def _register_outputs(change: Change, attempt_ids: Sequence[int]) -> None:
    """Register the outputs. One that cannot be registered stays delivered, and the job's history says why."""
    if not (wanting := Attempt.objects.filter(id__in=attempt_ids).exclude(job__catalog="")).exists():
        return
    attempts = {attempt.id: attempt for attempt in wanting.select_related("job", "login__site")}
    owner_id, home = change.workflow.owner_id, actions.default_site()
    logins = {site: home_login(owner_id, site) for site in {each.login.site for each in attempts.values()}}
    tags, outputs = _tags([each.job_id for each in attempts.values()]), []
    delivered = Transfer.objects.filter(direction=Transfer.Direction.OUTPUT, state=Transfer.State.DONE)
    for file in delivered.filter(attempt_id__in=attempts).order_by("id"):
        attempt = attempts[file.attempt_id]
        if not is_text(file.exact_remote):
            reason = f"{path_of(file.remote)} is not in the catalog: its path is not UTF-8"
            change.record(reason, attempt.job_id, attempt.id)
            continue
        login = logins[attempt.login.site]
        site = login.site.name if login and not on_tape(file.remote) else home
        place = Place(site, path_of(file.exact_remote), file.size, file.checksum, verified=True)
        outputs.append(Output(attempt, place, tags[attempt.job_id]))
    queue.lock(owner_id)
    index.lock()
    for chunk in chunks(outputs):
        _register(change, chunk)


def _register(change: Change, outputs: Sequence[Output]) -> None:
    owner = change.workflow.owner
    try:
        versions = actions.register(owner, owner, _registrations(outputs))
    except (Invalid, PermissionDenied) as error:
        if half := len(outputs) // 2:
            _register(change, outputs[:half])
            _register(change, outputs[half:])
        else:
            attempt, place, _ = outputs[0]
            change.record(f"{place.path} is not in the catalog: {error}", attempt.job_id, attempt.id)
        return
    made = grouped((output.attempt.id, version) for output, version in zip(outputs, versions, strict=True))
    for attempt_id, own in made.items():
        lineage.link(attempt_id, own)


def _registrations(outputs: Sequence[Output]) -> list[Registration]:
    """Give a file that the folder already has a new version, and make any other a dataset with the file's name."""
    known = _known([output.place.path for output in outputs])
    wanted = {f"{attempt.job.catalog}/{name}" for attempt, place, _ in outputs for name in _names(place.path)}
    taken = {*tree.datasets(wanted), *tree.containers(wanted)}
    registrations = []
    for attempt, place, tags in outputs:
        folder = attempt.job.catalog
        if (dataset := known.get((place.site, place.path))) and dataset.container.path == folder:
            name, data_type = dataset.name, dataset.data_type
        elif name := next((name for name in _names(place.path) if f"{folder}/{name}" not in taken), ""):
            data_type = DELIVERED
            taken.add(f"{folder}/{formats.dataset_name(name)}")
        else:
            raise Invalid(f"{folder} has another file called {posixpath.basename(place.path)}")
        file_format = formats.extension(place.path)
        registrations.append(Registration(folder, name, data_type, place, file_format=file_format, metadata=tags))
    return registrations


def _known(paths: Collection[str]) -> dict[tuple[str, str], Dataset]:
    locations = Location.objects.filter(current=True, path_key__in=list(map(path_key, paths)))
    rows = locations.select_related("version__dataset__container")
    return {(each.site, each.path): each.version.dataset for each in rows}


def _names(path: str) -> list[str]:
    """Return dataset names to try: fit.txt, then run7_fit.txt, results_run7_fit.txt and so on."""
    parts = path.strip("/").split("/")
    return [name for start in reversed(range(len(parts))) if len(name := "_".join(parts[start:])) <= MAX_NAME]


def _tags(job_ids: Collection[int]) -> dict[int, metadata.Metadata]:
    """Return by job id the tags that are valid as metadata."""
    items: dict[int, metadata.Metadata] = defaultdict(dict)
    for job_id, name, value in Tag.objects.filter(job_id__in=job_ids).values_list("job_id", "name", "value"):
        with suppress(Invalid):
            items[job_id] |= formats.metadata({name: value}) if len(items[job_id]) < metadata.MAX_ITEMS else {}
    return items
