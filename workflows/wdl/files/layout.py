"""Decides where a run's output files go in the directory, or the zip file, into which they are fetched."""

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count

from workflows.wdl import values

INDEX = "outputs.json"


@dataclass(frozen=True)
class Place:
    output: str
    kind: str
    path: str
    local: str

    @property
    def name(self) -> str:
        return posixpath.basename(self.local)


def places(outputs: Mapping[str, values.Value]) -> list[Place]:
    """Place files at OUTPUT/NAME, or at OUTPUT/0/NAME, OUTPUT/1/NAME and so on if several share a name."""
    by_output = {output: {path: kind for kind, path in values.paths(value)} for output, value in outputs.items()}
    directories = _unique(list(by_output), {INDEX})
    return [
        Place(output, kind, path, f"{directory}/{name}")
        for (output, kinds), directory in zip(by_output.items(), directories, strict=True)
        for (path, kind), name in zip(kinds.items(), _unique([_base_name(each) for each in kinds], set()), strict=True)
    ]


def relocated(outputs: Mapping[str, values.Value], places: Iterable[Place], prefix: str = "") -> values.JsonDict:
    """Return the outputs with the paths of these places, after `prefix`. Other paths stay as they are."""
    moved = {(place.output, place.path): prefix + place.local for place in places}

    def move(output: str) -> values.Value:
        return values.with_paths(outputs[output], lambda _, path: moved.get((output, path), path))

    return {output: move(output) for output in outputs}


def _base_name(path: str) -> str:
    return posixpath.basename(posixpath.normpath(path))


def _unique(names: list[str], reserved: set[str]) -> list[str]:
    times = Counter([*map(_folded, names), *reserved])
    numbers: dict[str, Iterator[int]] = defaultdict(lambda: (each for each in count() if times[str(each)] != 1))
    return [name if times[_folded(name)] == 1 else f"{next(numbers[_folded(name)])}/{name}" for name in names]


def _folded(name: str) -> str:
    """Normalise a name, since a laptop's disk may ignore case and Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()
