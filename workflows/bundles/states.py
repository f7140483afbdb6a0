"""The only module that changes the state of a bundle. The bundle loop and the polling loop both call it."""

from collections.abc import Iterable

from django.db.models import QuerySet

from sites.db.chunks import chunks, grouped
from sites.models import Login
from workflows.models import Bundle

S = Bundle.State

MOVES: dict[str, set[str]] = {
    S.QUEUED: {S.RUNNING, S.ENDING, S.ENDED, S.DEFERRED},
    S.RUNNING: {S.ENDING, S.ENDED},
    S.ENDING: {S.ENDED},
    S.DEFERRED: {S.ENDED},
    S.ENDED: {S.REMOVED},
    S.REMOVED: set(),
}
# The batch system may have these, so they are polled, and count under a site's max_jobs.
FOLLOWED = [S.QUEUED, S.RUNNING, S.ENDING]


def followed(login: Login) -> QuerySet[Bundle]:
    return Bundle.objects.filter(login=login, state__in=FOLLOWED)


def move(bundles: Iterable[Bundle], to: Bundle.State, **values: object) -> None:
    """Move the bundles. One that the other loop has moved meanwhile stays as it is, and the next pass sees it."""
    for state, group in grouped((each.state, each) for each in bundles).items():
        assert to in MOVES[state], f"a bundle cannot go from {state} to {to}"
        for some in chunks(group):
            Bundle.objects.filter(id__in=[each.id for each in some], state=state).update(state=to, **values)
        for bundle in group:
            vars(bundle).update(values, state=to)
