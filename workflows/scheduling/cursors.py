"""Where the search for the oldest job that has a place begins.

No index tells jobs apart by their sites. While a million wait for a site that is full, each search for another
site's jobs would read them all. So it goes on from where the last one got to, and starts afresh only now and then.
"""

from collections.abc import Collection, Mapping
from typing import Any

from django.db.models import QuerySet

from sites.db.planner import in_id_order
from workflows.models import Job
from workflows.state.states import Change

# Passing over fewer jobs than this is not worth remembering.
FAR = 5000
# So long may a job have to wait that becomes ready behind the bookmark.
KEPT_SECONDS = 30


def search_from(
    change: Change, search: str, sites: Collection[int], ready: QuerySet[Job], wanted: QuerySet[Job]
) -> int:
    """The least id worth looking at for the `wanted`: those of the `ready` jobs that can go to these sites."""
    now, key = change.now.timestamp(), f"{search} {sorted(sites)}"
    marks = {name: mark for name, mark in change.summary.bookmarks.items() if mark[1] > now}
    start, expiry = marks.get(key, (0, now + KEPT_SECONDS))
    ids = ready.order_by("id").values_list("id", flat=True)
    found = in_id_order(wanted.filter(id__gte=start)).values_list("id", flat=True).first() or (ids.last() or 0) + 1
    if start or ids.filter(id__lt=found)[FAR:].exists():
        marks[key] = [found, expiry]
    change.summary.bookmarks = marks
    return found


def seconds_until_expiry(change: Change, marks: Mapping[str, Any]) -> float | None:
    """Of the bookmarks that there were before a search, which may have hidden jobs from it."""
    now = change.now.timestamp()
    return min((expiry - now for _, expiry in marks.values() if expiry > now), default=None)
