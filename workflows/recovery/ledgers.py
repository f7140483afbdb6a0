"""Finds what a login's ledgers contain and the database lacks. Nothing here writes anything."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import chain

from sites.db.chunks import chunks
from sites.db.fields import digest
from sites.models import Login, Storage, slug
from sites.shells import call
from workflows import plugins
from workflows.models import Attempt, AttemptState, Job, LostAttempt, Workflow
from workflows.workdir import ask, ledger, setup
from workflows.workdir.ledger import End, Entry
from workflows.workdir.verdicts import RENEWED_DIGITS

# A slug of this length may have been cut, and then it does not tell one job from another.
LONGEST_SLUG = len(slug("x" * 1000))
OF_ATTEMPT = (
    *("batch_name", "id", "job_id", "login_id", "state", "resolution", "directory", "submitted_at", "failed_at"),
    *("cleanup_due", "cleaned", "removed_since_backup"),
)


@dataclass
class News:
    """What the ledgers of one workflow at one login add to the database."""

    workflow: Workflow
    attempts: list[LostAttempt] = field(default_factory=list)
    # The attempts that the database does not know to have been submitted.
    submitted: list[LostAttempt] = field(default_factory=list)
    # The attempts with which a done job began again.
    reruns: list[LostAttempt] = field(default_factory=list)
    # The jobs that the database lacks, and that 0.1.0 recorded too little about to recognise.
    unplaced: set[int] = field(default_factory=set)
    # The time of the latest finding, and whether any finding proves a restore because no crash explains it.
    latest_at: datetime | None = None
    is_proof: bool = False


def token_of(batch_name: str) -> str:
    """Return the part of the name that all of an attempt's batch jobs share."""
    return batch_name[:-RENEWED_DIGITS]


def key_by_name(job_slug: str) -> str:
    """Return a key for an entry that 0.1.0 wrote. The name of a plug-in's job identifies it."""
    return digest("name", job_slug)


def news(login: Login, workflows: Sequence[Workflow], last_active: datetime | None) -> Iterator[News]:
    storages = {storage.id: storage for storage in login.storages()}
    roots = {storage.root_of(login) for storage in storages.values()}
    for some in chunks(workflows, 100):
        paths = {each: {path for root in roots for path in ledger.paths_of(login, root, each)} for each in some}
        files = ledger.files(login, [path + end for path in chain(*paths.values()) for end in ("", ledger.ENDS)])
        for workflow, own in paths.items():
            if not files.keys().isdisjoint([*own, *(path + ledger.ENDS for path in own)]):
                entries = chain.from_iterable(ledger.entries(files.get(path, ())) for path in own)
                ends = chain.from_iterable(files.get(path + ledger.ENDS, ()) for path in own)
                yield _Reader(login, workflow, storages, last_active).read(entries, ends)


def missing(login: Login, directories: Iterable[str]) -> set[str]:
    wanted = set(directories)
    calls = [call("stamp", *chunk) for chunk in chunks(wanted, 100)]
    return wanted - {path for some in chunks(calls, 20) for _, path, _ in ask(login.shell(), some)}


class _Reader:
    def __init__(
        self, login: Login, workflow: Workflow, storages: Mapping[int, Storage], last_active: datetime | None
    ) -> None:
        self.last_active = last_active
        self.login, self.workflow, self.storages = login, workflow, storages
        rows = Attempt.objects.filter(workflow=workflow).order_by("id").values_list(*OF_ATTEMPT, named=True)
        self.known = {token_of(row.batch_name): row for row in rows.iterator()}

    def read(self, entries: Iterable[Entry], end_lines: Iterable[bytes]) -> News:
        mine = (each for each in entries if self._is_of_login(each) and self._is_open(each))
        latest = {token_of(each.batch_name): each for each in sorted(mine, key=lambda each: each.at)}
        ends = {}
        for name, end in ledger.ends(end_lines, lambda name: token_of(name) in latest):
            # An attempt may leave a site and come back. Only an end that says it never ran can be out of date.
            is_stale = end.how == End.UNSENT and end.at < latest[token_of(name)].at.timestamp()
            if end.login_id == self.login.id and not is_stale:
                ends[token_of(name)] = end
        gone = missing(self.login, (self._directory(each) for token, each in latest.items() if token not in ends))
        found = News(self.workflow)
        for tokens in chunks(latest):
            ids = {self.known[each].job_id if each in self.known else latest[each].job_id for each in tokens}
            jobs = Job.objects.only("workflow_id", "name", "added_at", "execution").in_bulk(ids)
            for token in tokens:
                removed = token in ends or self._directory(latest[token]) in gone
                self._add(found, latest[token], ends.get(token), jobs, removed=removed)
        return found

    def _is_of_login(self, entry: Entry) -> bool:
        """Return whether the entry is this login's. Two sites may keep their logs in one place."""
        return entry.details.login_id == self.login.id if entry.details else entry.storage_id in self.storages

    def _is_open(self, entry: Entry) -> bool:
        """Return whether the ledger may know more about the attempt than the database does."""
        if (attempt := self.known.get(token_of(entry.batch_name))) is None:
            return True
        if attempt.state == AttemptState.DONE or attempt.cleanup_due or attempt.cleaned or attempt.removed_since_backup:
            return False
        known_until = attempt.submitted_at or attempt.failed_at
        return self._is_known_sent(entry) or not known_until or known_until < entry.at

    def _is_known_sent(self, entry: Entry) -> bool:
        attempt = self.known.get(token_of(entry.batch_name))
        same = attempt and (attempt.batch_name, attempt.login_id) == (entry.batch_name, self.login.id)
        return bool(attempt and same and attempt.submitted_at)

    def _storage(self, entry: Entry) -> Storage:
        return self.storages.get(entry.storage_id, self.login.storage)

    def _directory(self, entry: Entry) -> str:
        attempt = self.known.get(token_of(entry.batch_name))
        if attempt and self._is_known_sent(entry):
            return attempt.directory
        return setup.directory(self.login, self._storage(entry).root_of(self.login), entry.job_slug, entry.attempt_id)

    def _add(self, found: News, entry: Entry, end: End | None, jobs: Mapping[int, Job], *, removed: bool) -> None:
        attempt, details = self.known.get(token_of(entry.batch_name)), entry.details
        # Dispatch commits the directory before it writes the entry. An attempt that has moved has another login.
        unclaimed = attempt and attempt.login_id == self.login.id and not attempt.directory and not details
        if not attempt or unclaimed:
            # What an earlier restore has lost stays in the ledger.
            found.is_proof |= not self.last_active or entry.at > self.last_active
        at = datetime.fromtimestamp(end.at, UTC) if end else entry.at
        found.latest_at = max(at, found.latest_at or at)
        is_done = end and end.how == End.DONE
        if (end and end.how == End.UNSENT) or (attempt and attempt.resolution and not is_done):
            return
        if self._is_known_sent(entry) and not removed:
            return
        job = jobs.get(attempt.job_id if attempt else entry.job_id)
        job = job if job and (attempt or self._is_of_job(entry, job)) else None
        lost = LostAttempt(workflow=self.workflow, login=self.login, storage=self._storage(entry))
        lost.job_id = job.id if job else None
        lost.attempt_id, lost.batch_name, lost.submitted_at = entry.attempt_id, entry.batch_name, entry.at
        lost.removed, lost.end = removed, end.pack() if end else b""
        if details:
            lost.key, lost.part, lost.execution = details.key, details.part, details.execution
            lost.problem_before, lost.exit_code_before = details.problem_before, details.exit_code_before
        elif job or (plugins.of(self.workflow).makes_jobs and len(entry.job_slug) < LONGEST_SLUG):
            lost.key, lost.execution = key_by_name(entry.job_slug), job.execution if job else 1
        else:
            found.unplaced.add(entry.job_id)
            return
        found.attempts.append(lost)
        if not self._is_known_sent(entry):
            found.submitted.append(lost)
            if details and details.state_before == AttemptState.DONE:
                found.reruns.append(lost)

    def _is_of_job(self, entry: Entry, job: Job) -> bool:
        """Return whether the entry is this job's. The id may have been reused before the restore was noticed."""
        same_time = ledger.added_at(job) == (entry.details and entry.details.added_at)
        return same_time and job.workflow_id == self.workflow.id and slug(job.name) == entry.job_slug
