"""Weighted fair sharing between users, and between each user's workflows."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Sharer(NamedTuple):
    user_id: int
    workflow_id: int
    weight: float


def in_turn(queues: Mapping[Sharer, Sequence[T]], held: Mapping[Sharer, int], cost: Callable[[T], int]) -> Iterator[T]:
    """Merge the queues. The next item is of whoever holds the least for their weight, and ties go to the first queue.

    A user's weight is that of their weightiest workflow, so having many workflows gains a user nothing.
    """
    left = {sharer: deque(items) for sharer, items in queues.items() if items}
    weights = {each.user_id: each.weight for each in sorted(left, key=lambda each: each.weight)}
    by_workflow, by_user = Counter(held), Counter[int]()
    for sharer, amount in held.items():
        by_user[sharer.user_id] += amount

    def rank(sharer: Sharer, place: int) -> tuple[float, int, int, Sharer]:
        # In a tie the workflow that holds more goes first, since one more item unbalances it less.
        return by_workflow[sharer] / sharer.weight, -by_workflow[sharer], place, sharer

    workflows: dict[int, list[tuple[float, int, int, Sharer]]] = defaultdict(list)
    for place, sharer in enumerate(left):
        heapq.heappush(workflows[sharer.user_id], rank(sharer, place))
    users = sorted((by_user[user_id] / weights[user_id], own[0]) for user_id, own in workflows.items())
    while users:
        _, (_, _, place, first) = heapq.heappop(users)
        heapq.heappop(own := workflows[first.user_id])
        yield (item := left[first].popleft())
        by_workflow[first] += cost(item)
        by_user[first.user_id] += cost(item)
        if left[first]:
            heapq.heappush(own, rank(first, place))
        if own:
            heapq.heappush(users, (by_user[first.user_id] / weights[first.user_id], own[0]))
