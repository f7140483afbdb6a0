"""Lists, sets and maps that have Java's methods as well as Python's."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from . import Dynamic


class Bean:
    """As in Jython, `thing.name` is `thing.getName()`."""

    def __getattr__(self, name: str) -> Dynamic:
        getter = getattr(type(self), f"get{name[:1].upper()}{name[1:]}", None)
        if getter is None:
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getter(self) if getter.__code__.co_argcount == 1 else getter.__get__(self)

    def toString(self) -> str:
        return str(self)

    def equals(self, other: object) -> bool:
        return self == other


class Iterator:
    def __init__(self, items: Iterable) -> None:
        self._left = deque(items)

    def __iter__(self) -> Iterator:
        return self

    def __next__(self) -> object:
        if not self._left:
            raise StopIteration
        return self._left.popleft()

    next = __next__

    def hasNext(self) -> bool:
        return bool(self._left)


class Collection(Bean):
    def size(self: Dynamic) -> int:
        return len(self)

    def isEmpty(self: Dynamic) -> bool:
        return len(self) == 0

    def clone(self: Dynamic) -> Dynamic:
        return type(self)(self)


class Items(Collection):
    def __str__(self: Dynamic) -> str:
        return f"[{', '.join(map(str, self))}]"

    def contains(self: Dynamic, item: object) -> bool:
        return item in self

    def containsAll(self: Dynamic, items: Iterable) -> bool:
        return all(item in self for item in items)

    def addAll(self: Dynamic, items: Iterable) -> bool:
        before = len(self)
        for item in list(items):
            self.add(item)
        return len(self) > before

    def iterator(self: Dynamic) -> Iterator:
        return Iterator(self)

    def toArray(self: Dynamic) -> list:
        return list(self)


class ArrayList(Items, list):
    def __init__(self, items: Iterable | int = ()) -> None:
        # A number is Java's initial capacity.
        list.__init__(self, () if isinstance(items, int) else items)

    def get(self, index: int) -> object:
        if not 0 <= index < len(self):
            raise IndexError(f"there is no item {index} in a list of {len(self)}")
        return self[index]

    def set(self, index: int, item: object) -> object:
        old, self[index] = self.get(index), item
        return old

    def add(self, *index_and_item: Dynamic) -> bool:
        if len(index_and_item) == 2:
            self.insert(*index_and_item)
        else:
            self.append(*index_and_item)
        return True

    def remove(self, index_or_item: object) -> Dynamic:
        if isinstance(index_or_item, int):
            return self.pop(index_or_item)
        found = index_or_item in self
        if found:
            list.remove(self, index_or_item)
        return found

    def indexOf(self, item: object) -> int:
        return self.index(item) if item in self else -1

    def subList(self, start: int, end: int) -> ArrayList:
        return ArrayList(self[start:end])


class HashSet(Items, set):
    def add(self, item: object) -> Dynamic:
        is_new = item not in self
        set.add(self, item)
        return is_new

    def remove(self, item: object) -> Dynamic:
        found = item in self
        self.discard(item)
        return found


class Pair(NamedTuple):
    key: object
    value: object

    def getKey(self) -> object:
        return self.key

    def getValue(self) -> object:
        return self.value


class HashMap(Collection, dict):
    """Its keys, values and entries are copies, so a loop over them may change the map."""

    def __init__(self, entries: Dynamic = (), load_factor: float = 0) -> None:
        dict.__init__(self, () if isinstance(entries, int) else entries)

    def __str__(self) -> str:
        return "{" + ", ".join(f"{key}={self[key]}" for key in self) + "}"

    def __missing__(self, key: object) -> None:
        """Return None for a missing key, as Jython did."""

    def put(self, key: object, value: object) -> object:
        old, self[key] = self.get(key), value
        return old

    def putIfAbsent(self, key: object, value: object) -> object:
        return self.put(key, value) if self.get(key) is None else self[key]

    def putAll(self, entries: Dynamic) -> None:
        self.update(entries)

    def getOrDefault(self, key: object, default: object) -> object:
        return self.get(key, default)

    def remove(self, key: object) -> object:
        return self.pop(key, None)

    def containsKey(self, key: object) -> bool:
        return key in self

    def containsValue(self, value: object) -> bool:
        return value in self.values()

    def keySet(self) -> ArrayList:
        return ArrayList(self)

    def values(self) -> Dynamic:
        return ArrayList(self[key] for key in self)

    def entrySet(self) -> ArrayList:
        return ArrayList(Pair(key, self[key]) for key in self)


class TreeMap(HashMap):
    def __iter__(self) -> Iterator:
        return Iterator(sorted(dict.keys(self)))

    def keys(self) -> Dynamic:
        return self.keySet()

    def items(self) -> Dynamic:
        return self.entrySet()

    def firstKey(self) -> object:
        return min(self)

    def lastKey(self) -> object:
        return max(self)
