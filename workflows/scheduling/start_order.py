"""Chooses which pending jobs start next, so that the least data is moved and the fewest tapes are mounted.

Jobs with the same data key share their costliest input, and jobs with neighbouring keys share a tape.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from django.db.models import Count, QuerySet

from sites.db.chunks import chunks
from sites.db.planner import in_id_order
from transfers.models import Spooled, StagedCopy, data_key, on_tape, same_tape
from workflows.models import Attempt, AttemptState, Job, Summary
from workflows.state.states import Change

# At most this many jobs overtake the oldest one that could start.
MAX_OVERTAKEN = 500
# These bound the cost of a choice.
WARM_FILES = 2000
WARM_TAPES = 10
# A search that skips fewer jobs than this leaves no bookmark.
FAR = 5000
# A job that becomes ready behind a bookmark waits for at most this long.
BOOKMARK_SECONDS = 30


class Candidate(NamedTuple):
    id: int
    name: str
    attempt_count: int
    execution: int
    site_id: int
    data_key: int | None
    direct: bool
    image: str


def known_data_key(uris: Collection[str]) -> int | None:
    """Return the data key of a job with these inputs, or None if the survey loop must look at them."""
    if not uris:
        return 0
    uri, *others = uris
    return None if others or on_tape(uri) else data_key(uri, "", 0)


def choose(
    jobs: QuerySet[Job], size: int, summary: Summary, login_ids: Collection[int], least_id: int
) -> list[Candidate]:
    """Return up to `size` of the jobs, to run through these logins. The search for the oldest starts at `least_id`."""
    oldest = _rows(in_id_order(jobs.filter(id__gte=least_id)) if least_id else jobs.order_by("id"), max(size, 2))
    if len(oldest) < 2 or not any(job.data_key for job in oldest):
        return oldest[:size]
    chosen: dict[int, Candidate] = {}
    for group in _by_cost(jobs, oldest, size, summary, login_ids):
        chosen |= {job.id: job for job in islice((each for each in group if each.id not in chosen), size - len(chosen))}
        if len(chosen) == size:
            break
    summary.overtaken = 0 if oldest[0].id in chosen else summary.overtaken + len(chosen)
    return list(chosen.values())


def _by_cost(
    jobs: QuerySet[Job], oldest: Sequence[Candidate], size: int, summary: Summary, login_ids: Collection[int]
) -> Iterator[Sequence[Candidate]]:
    """Yield groups of jobs, the cheapest first. Each is queried only if the earlier ones were too few."""
    by_data = jobs.order_by("data_key", "id")
    if summary.overtaken >= MAX_OVERTAKEN:
        yield oldest[:1]
        yield _rows(by_data.filter(data_key=oldest[0].data_key), size)
    yield list(takewhile(lambda job: job.data_key == 0, oldest))
    staged, coming = _warm_keys(login_ids)
    for keys in chain(chunks(staged), chunks(coming)):
        yield _rows(by_data.filter(data_key__in=keys), size)
    tapes = list(islice(dict.fromkeys(same_tape(key) for key in coming if key < 0), WARM_TAPES))
    for tape in tapes:
        yield _rows(by_data.filter(data_key__range=tape), size)
    on_disk = jobs.filter(data_key__in={job.data_key for job in oldest if job.data_key and job.data_key > 0})
    shared = {key for key, count in on_disk.values_list("data_key").annotate(Count("id")) if count > 1}
    for job in oldest:
        if job.data_key and job.data_key < 0 and (tape := same_tape(job.data_key)) not in tapes:
            tapes.append(tape)
            yield _rows(by_data.filter(data_key__range=tape), size)
        elif job.data_key in shared:
            shared.remove(job.data_key)
            yield _rows(by_data.filter(data_key=job.data_key), size)
        yield [job]


def _warm_keys(login_ids: Collection[int]) -> tuple[list[int], list[int]]:
    """Return the data keys of the staged files, and of the files on their way."""
    copies = StagedCopy.objects.filter(login_id__in=login_ids).exclude(state=StagedCopy.State.REMOVING)
    states = list(copies.order_by("-used_at").values_list("file__data_key", "state")[:WARM_FILES])
    staged = dict.fromkeys(key for key, state in states if state == StagedCopy.State.PRESENT)
    preparing = Attempt.objects.filter(state=AttemptState.PREPARING, login_id__in=login_ids).order_by("-id")
    spooled = Spooled.objects.filter(login_id__in=login_ids).exclude(state=Spooled.State.REMOVING).order_by("id")
    coming = chain(
        preparing.values_list("job__data_key", flat=True)[:WARM_FILES],
        (key for key, _ in states),
        spooled.values_list("file__data_key", flat=True)[:WARM_FILES],
    )
    return list(staged), list(dict.fromkeys(key for key in coming if key and key not in staged))


def _rows(jobs: QuerySet[Job], size: int) -> list[Candidate]:
    return [Candidate(*row) for row in jobs.values_list(*Candidate._fields)[:size]]


def search_from(
    change: Change, search: str, sites: Collection[int], ready: QuerySet[Job], wanted: QuerySet[Job]
) -> int:
    """Return the least id worth searching for the `wanted` jobs, which are the `ready` ones that fit these sites.

    No index tells jobs apart by site. While a million wait for a full site, each search for another site's jobs would
    read them all. So a search continues from a bookmark, and starts afresh only when that expires.
    """
    now, key = change.now.timestamp(), f"{search} {sorted(sites)}"
    marks = {name: mark for name, mark in change.summary.bookmarks.items() if mark[1] > now}
    start, expiry = marks.get(key, (0, now + BOOKMARK_SECONDS))
    ids = ready.order_by("id").values_list("id", flat=True)
    found = in_id_order(wanted.filter(id__gte=start)).values_list("id", flat=True).first() or (ids.last() or 0) + 1
    if start or ids.filter(id__lt=found)[FAR:].exists():
        marks[key] = [found, expiry]
    change.summary.bookmarks = marks
    return found


def seconds_until_expiry(change: Change, marks: Mapping[str, Sequence[float]]) -> float | None:
    """Return when the first of these bookmarks expires, since it may have hidden jobs from a search."""
    now = change.now.timestamp()
    return min((expiry - now for _, expiry in marks.values() if expiry > now), default=None)
