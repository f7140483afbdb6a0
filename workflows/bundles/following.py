"""What one poll means for a login's bundles, and for the attempts that have started in them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from django.db.models import Q

from sites import batch
from sites.db.bulk import update_rows
from sites.loops.leases import wake
from sites.models import Login, Loop
from workflows.bundles import files, states
from workflows.bundles.states import S
from workflows.models import Attempt, Bundle
from workflows.workdir.verdicts import ENDING, is_held_after_requeue

# Of the attempts that may be running, these have a ticket and have yet to be taken, and these have been taken.
WAITING = ~Q(bundle_queue="") & Q(batch_id="", submitted_at__isnull=False)
TAKEN = ~Q(bundle_queue="") & ~Q(batch_id="")
WITH_ITS_BUNDLE = timedelta(seconds=2)


def handle(bundle: Bundle) -> batch.Handle:
    return batch.Handle(bundle.name, bundle.batch_id, bundle.submitted_at, files.directory_of(bundle))


class Poll:
    """The batch system's reports on the bundles that were followed when it was asked."""

    def __init__(self, login: Login, bundles: Sequence[Bundle], reports: Iterable[batch.Report], at: datetime) -> None:
        self.login, self.bundles, self.at = login, bundles, at
        # After a lost reply a name may have two jobs. Only one of them can take the lock, and the other ends at once.
        listed = sorted(reports, key=lambda each: (not each.final, each.state != batch.PENDING))
        self.by_name = {report.name: report for report in listed}
        self.by_id = {report.batch_id: report for report in listed}
        # These no longer run what they ran, or may not.
        self.gone = {self._id(each): each for each in bundles if self._id(each) and self._is_gone(each)}

    def _id(self, bundle: Bundle) -> str:
        return self.by_name[bundle.name].batch_id if bundle.name in self.by_name else bundle.batch_id

    def _is_gone(self, bundle: Bundle) -> bool:
        report = self.by_name.get(bundle.name)
        return not report or report.final or (report.state == batch.PENDING and bundle.state != S.QUEUED)

    def reports_on(self, attempt: Attempt) -> list[batch.Report]:
        """Return the report on the attempt's bundle, as if the attempt were that batch job."""
        report = self.by_id.get(attempt.batch_id)
        # A bundle that is pending again was requeued, and no longer has the attempt.
        if report is None or report.state == batch.PENDING:
            return []
        own = replace(report, name=attempt.batch_name, started_at=None, max_rss_bytes=None, granted_ram_bytes=None)
        if not report.final:
            return [own]
        # A bundle's success says nothing of an attempt for which it left no verdict.
        if report.state == batch.COMPLETED:
            return []
        # Only an attempt that began with its bundle has had all the time that it would have had alone.
        is_late = report.started_at and attempt.started_at and attempt.started_at - report.started_at > WITH_ITS_BUNDLE
        if report.state == "TIMEOUT" and is_late:
            own = replace(own, state="PREEMPTED", reason="its bundle reached the time limit that Slurm had given it")
        return [replace(own, granted_time_secs=None) if attempt.time_secs else own]

    def share_logs(self, attempts: Iterable[Attempt]) -> None:
        """Give the attempts of the bundles that are gone what the batch system said, since that may tell why."""
        files.share_logs(
            self.login, [(self.gone[each.batch_id], each) for each in attempts if each.batch_id in self.gone]
        )

    def unwanted(self, attempts: Sequence[Attempt]) -> list[batch.Handle]:
        """Return the bundles that are listed as alive though they run nothing, as after a controller's crash.

        That includes a bundle that has long ignored the request to stop one of these attempts.
        """
        alive = {name: each for name, each in self.by_name.items() if not each.final and each.state != "COMPLETING"}
        names = [name for name in alive if ".bundle-" in name]
        in_use = {each.batch_id for each in attempts}
        cancelled = [each for each in attempts if each.bundle_queue and each.cancel_requested]
        deaf = {each.batch_id for each in cancelled if each.urgent_since and self.at - each.urgent_since > ENDING}
        handles = []
        for bundle in Bundle.objects.filter(login=self.login, name__in=names) if names else ():
            report = alive[bundle.name]
            if report.state == batch.PENDING:
                is_unwanted = bundle.ended_at or bundle.state == S.ENDING or is_held_after_requeue(report)
            else:
                has_ended = bundle.ended_at and self.at - bundle.ended_at > ENDING and report.batch_id not in in_use
                is_unwanted = has_ended or report.batch_id in deaf
            if is_unwanted:
                handles.append(replace(handle(bundle), batch_id=report.batch_id))
        return handles

    def store(self, in_use: Collection[str]) -> None:
        """Record the reports. `in_use` has the ids of the batch jobs in which an attempt may still be running."""
        facts, before = {}, [each.state for each in self.bundles]
        for bundle in self.bundles:
            if report := self.by_name.get(bundle.name):
                new: dict[str, object] = {
                    "batch_id": report.batch_id,
                    "batch_state": _state(bundle, report),
                    "batch_reason": report.reason,
                }
                new |= {} if bundle.state == S.ENDING else {"urgent_since": None}
                facts[bundle.id] = {name: value for name, value in new.items() if value != getattr(bundle, name)}
        update_rows(Bundle, {id: row for id, row in facts.items() if row})
        for bundle in self.bundles:
            report = self.by_name.get(bundle.name)
            if report and report.final:
                states.move([bundle], S.ENDED, ended_at=bundle.ended_at or self.at)
            elif report and bundle.state != S.ENDING and (self._is_gone(bundle) or is_held_after_requeue(report)):
                states.move([bundle], S.ENDING, urgent_since=self.at)
            elif not report and (bundle.batch_id or self._has_lapsed(bundle)):
                # Silence proves nothing. But another bundle does no harm, and the attempts' heartbeats will tell.
                if bundle.batch_id not in in_use:
                    states.move([bundle], S.ENDED)
                elif bundle.state != S.ENDING:
                    states.move([bundle], S.ENDING)
                else:
                    Bundle.objects.filter(id=bundle.id).update(urgent_since=None)
        if any(facts.values()) or before != [each.state for each in self.bundles]:
            wake(Loop.BUNDLE, self.login.id)

    def _has_lapsed(self, bundle: Bundle) -> bool:
        return self.at - bundle.submitted_at > timedelta(seconds=self.login.site.submit_timeout + 5)


def _state(bundle: Bundle, report: batch.Report) -> str:
    """Return the state, with the ways in which Slurm reports a failed prolog taken for a node's failure."""
    was_given_a_node = report.state == "CANCELLED" and report.nodes and not bundle.ended_at
    if was_given_a_node or is_held_after_requeue(report) or bundle.batch_state == "NODE_FAIL":
        return "NODE_FAIL"
    return report.state[:32]
