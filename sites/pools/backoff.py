"""Rents fewer nodes while pilots keep failing. It is worked out from their history, which a change of class resets."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from sites.pools.models import MOST_NODES, Pilot

FIRST_PAUSE = timedelta(seconds=5)
LONGEST_PAUSE = timedelta(minutes=15)
# A pilot that has lasted this long shows that the trouble is over.
PROOF = timedelta(minutes=5)
FORGOTTEN_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class Backoff:
    # How many nodes may be rented now.
    allowed: int = MOST_NODES
    # How many pilots have failed in a row, and why the latest did.
    failures: int = 0
    failure: str = ""
    until: datetime | None = None


def after(history: Iterable[Pilot], now: datetime) -> Backoff:
    """Return the back-off that follows from one login's pilots of one class, given newest first."""
    failed: list[Pilot] = []
    probes = []
    for pilot in history:
        if _is_proof(pilot, now) or (pilot.ended_at or now) < now - FORGOTTEN_AFTER:
            break
        if pilot.failure:
            failed.append(pilot)
        elif not failed and pilot.state != Pilot.State.ENDED:
            probes.append(pilot)
    if not failed:
        return Backoff()
    # Pilots that were requested together count as one try.
    tries = len({pilot.requested_at for pilot in failed})
    until = max(pilot.ended_at or now for pilot in failed) + min(FIRST_PAUSE * 3 ** min(tries - 1, 9), LONGEST_PAUSE)
    if now < until:
        return Backoff(0, len(failed), failed[0].failure, until)
    if tries == 1 or any(pilot.running_jobs or pilot.started_jobs for pilot in probes):
        return Backoff()
    return Backoff(0 if probes else 1, len(failed), failed[0].failure)


def _is_proof(pilot: Pilot, now: datetime) -> bool:
    if pilot.failure or not pilot.started_at:
        return False
    return (pilot.ended_at or now) - pilot.started_at >= PROOF or bool(pilot.ended_at and pilot.started_jobs)
