"""Movers copy files in detached tasks, which the transfer loop starts and follows."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Source:
    """What a look at a source file found: its size and stamp, or why it cannot be read."""

    size: int = 0
    stamp: str = ""
    error: str = ""


@dataclass(frozen=True)
class Move:
    transfer_id: int
    source: str
    destination: str
    # For an input: the stamp that the source must still have. The copy is then made read-only.
    stamp: str = ""


@dataclass(frozen=True)
class Moved:
    size: int = 0
    checksum: str = ""
    # Of the file at its destination.
    stamp: str = ""
    error: str = ""
    # Whether another try could end otherwise.
    transient: bool = False


@dataclass
class Progress:
    running: bool
    results: dict[int, Moved] = field(default_factory=dict)
