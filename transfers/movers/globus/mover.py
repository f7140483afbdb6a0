"""Moves files with Globus, as their owner's linked account. Globus writes partial files, which we check and rename."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import globus_sdk

from sites.errors import SiteFault
from sites.logins.selection import home_of
from sites.models import Login
from sites.movers import Scratch, SelftestSteps
from sites.shells import call
from transfers.models import MoverTask
from transfers.movers import Move, Moved, Mover, Progress, Work
from transfers.movers.detached import ask, directory
from transfers.movers.globus import endpoints, history, oauth, sessions, submission
from transfers.movers.globus.access import SIGN_IN_ADVICE, Access, Unavailable
from transfers.movers.globus.files import CANCELLED, Files

# Globus would try for days. We act once it has met the same error this often.
STRIKES = 3
HEALTHY = ("OK", "Queued")
# Long enough for the renames of a small task, which spares it another pass.
PLACING_SECONDS = 1.0

# Globus's task document, as the SDK returns it.
TaskState = dict[str, Any]


class GlobusMover(Mover):
    labels = {"globus": "Globus"}
    # Globus runs three of a user's tasks at once.
    max_tasks = 3
    # Globus tells which files have arrived only when their task has ended, so these bound how long one waits.
    task_files = 500
    task_bytes = 100 * 10**9
    poll_seconds = (0.5, 20.0)
    gather_seconds = 10.0

    @classmethod
    def selftest_steps(cls, login: Login, scratch: Scratch) -> SelftestSteps:
        yield "find the Globus settings", lambda: _check_settings(login)

    def reserve(self) -> str:
        with Access(self.login.user).client() as client:
            return client.get_submission_id()["value"]

    def start(self, task: MoverTask, moves: Sequence[Move]) -> None:
        access = Access(self.login.user)
        with access.client() as client:
            poll = TaskPoll(client, access, task, moves, self._files(task))
            with poll.handling_demands():
                poll.submit()

    def follow(self, work: Work, wait: float = 0) -> dict[MoverTask, Progress]:
        access, found = Access(self.login.user), {}
        with access.client() as client:
            for task, moves in work.items():
                found[task] = _as_recorded(task)
                try:
                    poll = TaskPoll(client, access, task, moves, self._files(task))
                    found[task] = poll.progress
                    with poll.handling_demands():
                        poll.follow(max(wait / len(work), PLACING_SECONDS))
                except Unavailable:
                    raise
                except SiteFault as fault:
                    # The fault may concern only one collection or one shell, so the other tasks go on.
                    found[task] = replace(found[task], running=True, results={}, fault=str(fault), note=str(fault))
        return found

    def forget(self, unfinished: Work) -> None:
        for task, moves in unfinished.items():
            forget = call("forget", self._directory(task), *(move.partial for move in moves))
            ask(self.login if task.inbound else self.home, [forget])

    def _files(self, task: MoverTask) -> Files:
        home, site = endpoints.at_home(self.home), endpoints.at_site(self.login, task.storage or self.login.storage)
        return Files(*((home, site) if task.inbound else (site, home)), task.inbound, self._directory(task))

    def _directory(self, task: MoverTask) -> str:
        if not task.inbound:
            return directory(task)
        return f"{(task.storage or self.login.storage).root_of(self.login)}/.swif/task-{task.token}"


def _check_settings(login: Login) -> str:
    if not oauth.configured():
        raise SiteFault("the server has no SWIF_GLOBUS_CLIENT_ID")
    home = home_of(login).site
    there = login.storage.globus_collection or login.site.globus_collection
    for site, collection in [(login.site, there), (home, home.globus_collection)]:
        if not collection:
            raise SiteFault(f"the site {site} has no globus_collection")
    account = getattr(login.user, "globus_account", None)
    if account is None or not account.sealed_tokens:
        raise SiteFault(f"{login.user} has not linked a Globus account: run swif2 globus-login")
    if account.trouble:
        raise SiteFault(account.trouble)
    return f"{account.identity}, between the collections {home.globus_collection} and {there}"


def _as_recorded(task: MoverTask) -> Progress:
    return Progress(running=True, external_id=task.external_id, bytes_moved=task.bytes_moved)


class TaskPoll:
    """One poll of one task. It relies only on Globus and the files, so it can be repeated at any point."""

    def __init__(
        self, client: globus_sdk.TransferClient, access: Access, task: MoverTask, moves: Sequence[Move], files: Files
    ) -> None:
        self.client, self.access, self.task, self.moves, self.files = client, access, task, moves, files
        self.progress = _as_recorded(task)

    @contextmanager
    def handling_demands(self) -> Iterator[None]:
        """Turn a collection's demand for a new sign-in, which any request may meet, into a SiteFault."""
        try:
            yield
        except globus_sdk.TransferAPIError as error:
            if demand := sessions.in_error(error):
                raise SiteFault(self._ask_to_sign_in(demand)) from None
            raise
        # Only the task that reported the trouble can tell that its cause has gone.
        if self.task.note and self.task.note == self.access.account.trouble != self.progress.fault:
            self.access.clear(self.task.note)
            self.access.set_demand(None)

    def _ask_to_sign_in(self, demand: sessions.Demand) -> str:
        self.access.set_demand(demand)
        return self.access.report(f"Globus needs {demand} to move files between {self._between()}: {SIGN_IN_ADVICE}")

    def submit(self) -> None:
        progress = self.progress
        paths, progress.results = self.files.prepare(self.moves)
        try:
            if paths:
                ends = self.files.origin, self.files.target
                progress.external_id = submission.submit(self.client, self.access, self.task, ends, paths.values())
        except submission.Conflict:
            progress.note = "waits for an earlier Globus task that has the same paths"
        except submission.Rejected as refusal:
            progress.results |= dict.fromkeys(paths, Moved(error=str(refusal), transient=True))
        progress.running = len(progress.results) < len(self.moves)
        self.files.discard(move for move in self.moves if move.id in progress.results)

    def follow(self, wait: float) -> None:
        progress = self.progress
        progress.external_id = progress.external_id or submission.find(self.client, self.task)
        if not progress.external_id:
            self.submit()
            return
        state = self._state()
        if state and state["status"] in ("ACTIVE", "INACTIVE") and self._must_cancel(state):
            self.client.cancel_task(progress.external_id)
            state = self._state()
        if not state or state.get("history_deleted"):
            self._settle(None, wait)
        elif state["status"] in ("SUCCEEDED", "FAILED"):
            self._settle(state, wait)

    def _state(self) -> TaskState | None:
        """Return Globus's record of the task, or None if it has none for this user, who may have relinked since."""
        try:
            state = self.client.get_task(self.progress.external_id).data
        except globus_sdk.TransferAPIError as error:
            if (error.code or "").endswith(("TaskNotFound", "PermissionDenied")) and not sessions.in_error(error):
                return None
            raise
        self.progress.bytes_moved = state.get("bytes_transferred") or 0
        return state

    def _must_cancel(self, state: TaskState) -> bool:
        """Tell whether an open task should be cancelled now. If not, note what it waits for."""
        progress, health = self.progress, state.get("nice_status") or "OK"
        if all(move.cancelled for move in self.moves):
            return True
        site = self.task.login.site
        no_credentials = f"Globus's access to the files of {site} or of home has expired: {SIGN_IN_ADVICE}"
        inactive = state["status"] == "INACTIVE"
        events = history.error_events(self.client, progress.external_id) if inactive or health not in HEALTHY else []
        demand = events[0].demand if events else None
        if demand or inactive or health in history.CREDENTIAL_CODES:
            # If a sign-in has not revived it, a new task will either run or learn what it lacks.
            if self.access.linked_since(self.task.started_at):
                return True
            progress.fault = self._ask_to_sign_in(demand) if demand else self.access.report(no_credentials)
            progress.note = progress.fault
            return False
        self.access.clear(no_credentials)
        if state.get("is_paused"):
            progress.note = "the administrator of a collection has paused the Globus task"
        elif health == "Queued":
            progress.note = "queued at Globus"
        elif health != "OK":
            return self._is_stuck_on_a_file(history.ErrorEvent(health), events)
        return False

    def _is_stuck_on_a_file(self, health: history.ErrorEvent, events: list[history.ErrorEvent]) -> bool:
        self.progress.note = f"Globus tries again after an error: {health}"
        if not events:
            return False
        latest = events[0]
        if culprits := [move for move, _ in self._blamed([latest], self.moves)]:
            self.progress.note = f"Globus tries {culprits[0].destination} again after an error: {latest}"
            return events.count(latest) >= STRIKES or len(events) == history.EVENTS
        if [event.code for event in events[:STRIKES]] == [latest.code] * STRIKES:
            self.progress.fault = f"Globus cannot move files between {self._between()}, and keeps trying: {latest}"
        return False

    def _settle(self, state: TaskState | None, wait: float) -> None:
        """Give the moves of an ended task their results, all at once. `state` is None if Globus has forgotten it."""
        progress, files = self.progress, self.files
        placing = files.follow_placing(self.moves, wait)
        arrived: dict[Move, str] = {}
        if not (placing and placing.running) and state:
            written = history.transferred(self.client, progress.external_id)
            arrived = {
                move: written[name] for move in self.moves if (name := files.target.name(move.partial)) in written
            }
        if not placing and (wanted := {move: checksum for move, checksum in arrived.items() if not move.cancelled}):
            # Discard the unwanted files first, since they may be what fills the disk.
            files.discard(move for move in self.moves if move not in wanted)
            files.start_placing(wanted)
            placing = files.follow_placing(self.moves, wait)
        if placing and placing.running:
            progress.note = "the files have arrived, and are being checked"
            return
        results = progress.results
        if placing:
            progress.displaced, progress.left_alone = placing.displaced, placing.left_alone
        for move in self.moves:
            if placing and (moved := placing.results.get(move.id)):
                checksum = "" if moved.error else arrived.get(move) or move.checksum
                results[move.id] = replace(moved, checksum=checksum)
            elif move.cancelled:
                results[move.id] = CANCELLED
            elif move in arrived:
                results[move.id] = Moved(error=f"the check of {move.destination} was broken off", transient=True)
        if missing := [move for move in self.moves if move.id not in results]:
            self._account_for(missing, state)
        files.discard(move for move in self.moves if move.id not in results or results[move.id].error)
        progress.running, progress.note = False, progress.fault

    def _account_for(self, missing: list[Move], state: TaskState | None) -> None:
        """Give an error to the moves that did not arrive.

        A move gets no result, and so is tried again, only if another was to blame, there is a fault, or the user has
        signed in since.
        """
        progress, results = self.progress, self.progress.results
        results |= self.files.prepare(missing)[1]
        if not state:
            lost = Moved(error=f"Globus has no record of its task {progress.external_id}", transient=True)
            results |= {move.id: lost for move in missing if move.id not in results}
            return
        omitted = history.skipped(self.client, progress.external_id)
        for move in missing:
            if event := omitted.get(self.files.target.name(move.partial)):
                results.setdefault(move.id, Moved(error=f"Globus could not read {move.source}: {event}"))
        if not (missing := [move for move in missing if move.id not in results]):
            return
        events = history.error_events(self.client, progress.external_id)
        suspects = [move for move in self.moves if move.id not in results or results[move.id].error]
        blamed = self._blamed(
            events, [each for each in suspects if self.files.target.name(each.partial) not in omitted]
        )
        for move, event in blamed:
            error = f"Globus could not move {move.source} to {move.destination}: {event}"
            results.setdefault(move.id, Moved(error=error, transient=not event.lasting))
        end = history.ErrorEvent((state.get("fatal_error") or {}).get("code") or "NO_REASON_GIVEN")
        latest = next((event for event in events if event.demand or event.code != end.code), end)
        signed_in = self.access.linked_since(self.task.started_at)
        if latest.demand and not signed_in:
            progress.fault = self._ask_to_sign_in(latest.demand)
        elif end.code == "EXPIRED" or end.code in history.COLLECTION_CODES:
            progress.fault = f"a Globus task between {self._between()} has failed, and is made again: {end}"
        elif not blamed and not (signed_in and (latest.demand or end.code == "CANCELED")):
            error = f"the Globus task {progress.external_id} ended without moving the file: {end}"
            results |= {move.id: Moved(error=error, transient=True) for move in missing}

    def _blamed(self, events: list[history.ErrorEvent], moves: Sequence[Move]) -> list[tuple[Move, history.ErrorEvent]]:
        """Return each move that an error names, with the latest such error."""
        aliases = self.files.aliases(moves) if any(event.paths for event in events) else {}
        named = [(move, next((e for e in events if e.paths & aliases[move.id]), None)) for move in moves if aliases]
        return [(move, event) for move, event in named if event]

    def _between(self) -> str:
        return f"{self.files.origin.login.site} and {self.files.target.login.site}"
