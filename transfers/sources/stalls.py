"""Infers from the files that have stalled which directories are frozen."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

# A directory is taken to be frozen once so many of its files have stalled, or so many of its directories hold one.
# That bounds the processes which hang there.
FILES, DIRECTORIES = 3, 8


class Stalls:
    def __init__(self, paths: Iterable[str]) -> None:
        files, directories = defaultdict(set), defaultdict(set)
        for path in map(PurePosixPath, paths):
            files[path.parent].add(path)
            for directory in path.parents[:-1]:
                directories[directory.parent].add(directory)
        frozen = {each for each in files if len(files[each]) >= FILES}
        frozen |= {each for each in directories if len(directories[each]) >= DIRECTORIES}
        # The paths in `frozen` and `levels` end with a slash.
        self.frozen = sorted(f"{each}/" for each in frozen if each.name)
        around = {each for each in (*files, *directories) if each.name}
        # The directories above the stalled files, one list for each depth, from the top down.
        self.levels = [
            sorted(f"{each}/" for each in around if len(each.parts) == depth)
            for depth in sorted({len(each.parts) for each in around})
        ]

    def frozen_above(self, path: str) -> str:
        return next((each for each in self.frozen if path.startswith(each)), "")


def reason(directory: str) -> str:
    return f"waiting for the directory {directory.rstrip('/') or '/'}, which does not answer"
