"""Checks a login's batch jobs, and their wrappers' records, against its attempts, bundles and pilots."""

from collections.abc import Iterator, Sequence
from functools import partial

from sites import batch
from sites.db.chunks import chunks, grouped, id_chunks
from sites.models import Login, slug
from sites.pools.models import Pilot
from sites.shells import call
from workflows.audit.findings import Check, Finding, Kind, ask
from workflows.audit.leftovers import awaiting_their_jobs
from workflows.bundles import top_directory
from workflows.models import Attempt, AttemptState, Bundle

NEEDED = ("directory", "batch_id", "state", "resolution", "submitted_at", "started_at", "may_be_running", "cleanup_due")


def check_queue(login: Login) -> Iterator[Finding]:
    """Check the batch jobs that are Swif's, which are those that work in one of Swif's directories."""
    roots = [storage.root_of(login) for storage in login.storages()]
    ours = tuple(f"{root}/{part}/" for root in roots for part in (f"jobs/{slug(login.user.username)}", ".swif/pilots"))
    ours += tuple(f"{top_directory(root, login.id)}/" for root in roots)
    queued = login.batch_system().queued()
    # After a clean end, Swif does not follow a job through the site's epilog.
    by_name = grouped((job.name, job) for job in queued if job.directory.startswith(ours) and job.state != "COMPLETING")
    for names in chunks(by_name):
        running_attempts = Attempt.objects.filter(may_be_running=True, login__user_id=login.user_id)
        followed = {
            *running_attempts.filter(batch_name__in=names).values_list("batch_name", flat=True),
            *awaiting_their_jobs().filter(batch_name__in=names).values_list("batch_name", flat=True),
            *Bundle.objects.filter(login=login, name__in=names).values_list("name", flat=True),
            *Pilot.objects.filter(name__in=names, followed=True).values_list("name", flat=True),
        }
        for name in names:
            for job in () if name in followed else by_name[name]:
                text = f"batch job {job.batch_id} ({name}) is {job.state.lower()}, and nothing follows it"
                yield Finding(Kind.ORPHAN_JOB, text)
            if len(running := sorted(job.batch_id for job in by_name[name] if job.state == batch.RUNNING)) > 1:
                yield Finding(Kind.RAN_TWICE, f"{name} is running as the batch jobs {' and '.join(running)}")


def record_checks(login: Login) -> Iterator[Check]:
    for ids in id_chunks(Attempt.objects.filter(login=login, cleaned=False).exclude(directory="")):
        yield partial(_check_records, login, ids)


def _check_records(login: Login, ids: Sequence[int]) -> Iterator[Finding]:
    rows = Attempt.objects.filter(login=login, cleaned=False, removed_since_backup=False)
    attempts = rows.exclude(directory="").only(*NEEDED).in_bulk(ids)
    calls = [call("look_into", each.id, each.directory) for each in attempts.values()]
    for id, exists, start, end, running in ask(login, calls):
        attempt = attempts[int(id)]
        if start and end and start != end:
            yield Finding(Kind.RAN_TWICE, f"{attempt} was started by batch job {start!r}, and ended by {end!r}")
        if attempt.may_be_running:
            continue
        # For an earlier attempt that was found in a ledger, only the name of its batch job is known.
        if start and start != attempt.batch_id and (attempt.batch_id or not attempt.submitted_at):
            recorded = f"as {attempt.batch_id}" if attempt.batch_id else "as never submitted"
            yield Finding(Kind.RAN_TWICE, f"{attempt} ran as batch job {start!r}, and is recorded {recorded}")
        if running:
            yield Finding(Kind.ORPHAN_JOB, f"{attempt} is still running in {attempt.directory}, and nothing follows it")
        is_open = attempt.state in (AttemptState.REAPING, AttemptState.PROBLEM) and not attempt.resolution
        if not exists and is_open and attempt.started_at and not attempt.cleanup_due:
            yield Finding(Kind.LOST_OUTPUT, f"{attempt} has run and is not done, and {attempt.directory} is gone")
