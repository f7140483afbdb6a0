"""Whose turn it is where users and their workflows compete."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Sharer(NamedTuple):
    user_id: int
    workflow_id: int
    weight: float


def shares(sharers: Collection[Sharer]) -> dict[Sharer, float]:
    """Each one's fraction. Users share by their weightiest workflow, so that having many gains a user nothing."""
    weights = _user_weights(sharers)
    within: dict[int, float] = dict.fromkeys(weights, 0)
    for each in sharers:
        within[each.user_id] += each.weight
    total = sum(weights.values())
    return {each: weights[each.user_id] / total * each.weight / within[each.user_id] for each in sharers}


def in_turn(queues: Mapping[Sharer, Sequence[T]], held: Mapping[Sharer, int], cost: Callable[[T], int]) -> Iterator[T]:
    """Merge the queues: next is whoever holds the least for their weight. Of equals, it is the first in `queues`."""
    left = {sharer: deque(items) for sharer, items in queues.items() if items}
    weights, by_workflow, by_user = _user_weights(left), Counter(held), Counter[int]()
    for sharer, amount in held.items():
        by_user[sharer.user_id] += amount
    workflows: dict[int, list[tuple[float, int, Sharer]]] = defaultdict(list)
    for place, sharer in enumerate(left):
        heapq.heappush(workflows[sharer.user_id], (by_workflow[sharer] / sharer.weight, place, sharer))
    users = sorted((by_user[user_id] / weights[user_id], own[0]) for user_id, own in workflows.items())
    while users:
        _, (_, place, first) = heapq.heappop(users)
        heapq.heappop(own := workflows[first.user_id])
        yield (item := left[first].popleft())
        by_workflow[first] += cost(item)
        by_user[first.user_id] += cost(item)
        if left[first]:
            heapq.heappush(own, (by_workflow[first] / first.weight, place, first))
        if own:
            heapq.heappush(users, (by_user[first.user_id] / weights[first.user_id], own[0]))


def _user_weights(sharers: Collection[Sharer]) -> dict[int, float]:
    return {each.user_id: each.weight for each in sorted(sharers, key=lambda each: each.weight)}
