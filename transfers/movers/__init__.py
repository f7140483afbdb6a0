"""Movers carry files between home and a site in detached tasks, which the transfer loop starts and follows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sites.movers import SiteMover

if TYPE_CHECKING:
    from sites.models import Login
    from transfers.models import MoverTask

# For `Move.replaceable`.
ANY_FILE = "any"


@dataclass(frozen=True)
class Move:
    id: int
    source: str
    destination: str
    # Beside the destination, so that the rename is atomic. Each try of the same move has the same.
    partial: str
    size: int
    # If given, the stamp that the source must still have, and the "md5:..." that its contents must have.
    stamp: str = ""
    checksum: str = ""
    # Nobody wants it any more, so it must not reach its destination if that can still be helped.
    cancelled: bool = False
    # What an output may replace outright: ANY_FILE, one with this "SIZE md5:...", or none.
    replaceable: str = ANY_FILE
    # Any other file is first moved to a directory of this name, within a hidden one beside it.
    kept_as: str = ""
    # If given, the move fails with these words instead, unless that file has the same content.
    refusal: str = ""

    @property
    def manner(self) -> tuple[str, str, str]:
        """The last arguments of put_in_place, in deliver.sh."""
        return self.replaceable, self.kept_as, self.refusal


@dataclass(frozen=True)
class Displaced:
    """A file that was moved out of an output's way."""

    # The directory that has it now, from the one that had it.
    place: str
    size: int
    # "SIZE MTIME", to the nanosecond.
    stamp: str


@dataclass(frozen=True)
class Moved:
    size: int = 0
    # Empty if the mover has checked the contents without learning it.
    checksum: str = ""
    # "SIZE MTIME" of the file at its destination.
    stamp: str = ""
    error: str = ""
    # Whether another try could end otherwise.
    transient: bool = False
    # An output's destination had that content already.
    left_alone: bool = False


# A move that its task has not made and will not touch again, through no fault of the file's.
RETURNED = Moved(error="returned")


@dataclass
class Progress:
    running: bool
    # By the moves' ids. A move that has none when its task has ended is made again, and that is no fault of its own.
    results: dict[int, Moved] = field(default_factory=dict)
    # A fault of the site or of a credential, for which the login is held.
    fault: str = ""
    # What a full disk said, if that is what ended the task.
    full: str = ""
    # A task that has stood still keeps only the moves that it was making. It may have come `unstuck` since.
    kept: set[int] | None = None
    unstuck: bool = False
    # By the moves' ids. One is recorded before it is moved, so these are certain only once their move is over.
    displaced: dict[int, list[Displaced]] = field(default_factory=dict)
    left_alone: set[int] = field(default_factory=set)
    # These are stored with the task.
    bytes_moved: int = 0
    note: str = ""
    external_id: str = ""


Work = Mapping["MoverTask", Sequence[Move]]


class Mover(SiteMover, ABC):
    """An inbound task goes from home to the site, and leaves its files read-only. Any method may raise SiteFault."""

    max_tasks = 4
    # A task copies its files in turn, so these bound how long a small file waits behind others.
    task_files = 50
    task_bytes = 10**9
    # The least and the most seconds between two looks at a task.
    look_every = (0.02, 2.0)
    # While a task runs, files are gathered for this long before another is started that is not full.
    gather_seconds = 0.0
    # Whether an output's partial file is left to its next try.
    leaves_parts = False

    def __init__(self, login: "Login", home: "Login") -> None:
        self.login, self.home = login, home

    def reserve(self) -> str:
        """The submission id for a new task, which is committed with it before it is started."""
        return ""

    @abstractmethod
    def start(self, task: "MoverTask", moves: Sequence[Move]) -> None: ...

    @abstractmethod
    def follow(self, work: Work, wait: float = 0) -> dict["MoverTask", Progress]:
        """How far each task has come, after up to `wait` seconds. It is given the moves that have no result yet.

        It may be called again before its answer was recorded, and for a task whose `start` was never reached.
        """

    @abstractmethod
    def forget(self, unfinished: Work) -> None:
        """Remove what ended tasks left behind, but for the partial files that are left to a move's next try."""
