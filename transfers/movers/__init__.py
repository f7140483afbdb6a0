"""The interface of movers, which carry files between home and a site in tasks that outlive the server's processes.

Each mover is a folder here, or in another package, whose class is registered under the entry point group
`swif.movers`. tests/transfers/test_mover_contract.py has the rules that all of them keep.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar, cast

from sites.movers import SiteMover, load_mover

if TYPE_CHECKING:
    from sites.models import Login
    from transfers.models import MoverTask, Transfer

ANY_FILE = "any"
File = TypeVar("File", "Move", "Transfer")


@dataclass(frozen=True)
class Move:
    """One file for a mover to move."""

    id: int
    source: str
    destination: str
    # The temporary name, which is the same for each try. It is beside the destination, so that the rename is atomic.
    partial: str
    size: int
    # If given, the stamp that the source must still have, and the "md5:..." that its contents must have.
    stamp: str = ""
    checksum: str = ""
    # A cancelled file must not reach its destination, if that can still be prevented.
    cancelled: bool = False
    # What an output may overwrite: ANY_FILE, a file with this "SIZE md5:...", or nothing.
    replaceable: str = ANY_FILE
    # Any other file at the destination is first moved to .swif-kept/KEPT_AS beside it.
    kept_as: str = ""
    # If given, the move fails with this message instead, unless that file has the same content.
    refusal: str = ""

    @property
    def overwrite_rules(self) -> tuple[str, str, str]:
        """The last arguments of put_in_place, in deliver.sh."""
        return self.replaceable, self.kept_as, self.refusal


@dataclass(frozen=True)
class Displaced:
    """A file that was moved out of an output's way."""

    # Its new directory, relative to its old one.
    place: str
    size: int
    # "SIZE MTIME", to the nanosecond.
    stamp: str


@dataclass(frozen=True)
class Moved:
    """The result of a move."""

    size: int = 0
    # Empty if the mover verified the contents without learning the checksum.
    checksum: str = ""
    # "SIZE MTIME" of the file at its destination.
    stamp: str = ""
    error: str = ""
    # Whether another try might succeed.
    transient: bool = False
    # An output's destination had the same content already.
    left_alone: bool = False


# The loops give these to moves that their task will never finish: because of a stall or a fault, or for no known cause.
RETURNED, INTERRUPTED = Moved(error="returned"), Moved(error="interrupted")


@dataclass
class Progress:
    """A mover's report on a task. The dictionaries and sets use the ids of the moves."""

    running: bool
    # A move that has no result when its task ends is tried again, and that does not count as a failure.
    results: dict[int, Moved] = field(default_factory=dict)
    # A fault of the site or of a credential, which blocks the login. A full disk delays only the task's files.
    fault: str = ""
    # A task that has stalled keeps only the moves that it was working on. It may have come `unstuck` since.
    kept: set[int] | None = None
    unstuck: bool = False
    # A file is recorded before it is moved aside, so an entry is certain only once its move is over.
    displaced: dict[int, list[Displaced]] = field(default_factory=dict)
    left_alone: set[int] = field(default_factory=set)
    # These three are stored in the MoverTask.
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
    # The least and the most seconds between two polls of a task.
    poll_seconds = (0.02, 2.0)
    # While a task runs, files are gathered for this long before a task that is not full is started.
    gather_seconds = 0.0
    # Whether an output's partial file is kept for its next try.
    leaves_parts = False

    def __init__(self, login: "Login", home: "Login") -> None:
        self.login, self.home = login, home

    def reserve(self) -> str:
        """Return the submission id for a new task, which is committed with the task before it starts."""
        return ""

    @abstractmethod
    def start(self, task: "MoverTask", moves: Sequence[Move]) -> None:
        """Start the task, unless it has started before or `follow` has reported it as ended."""

    @abstractmethod
    def follow(self, work: Work, wait: float = 0) -> dict["MoverTask", Progress]:
        """Report on each task after at most `wait` seconds. `work` has the moves that have no result yet.

        It may be called again before its answer was recorded, and for a task whose `start` was never reached.
        """

    @abstractmethod
    def forget(self, unfinished: Work) -> None:
        """Remove what ended tasks left behind, except the partial files that are kept for a next try."""


def mover_class(name: str) -> type[Mover]:
    return cast(type[Mover], load_mover(name))


def batches(files: Iterable[File], most_files: int, most_bytes: int) -> Iterator[list[File]]:
    """Split the files, in their order, into batches within both limits. A larger file makes a batch by itself."""
    batch: list[File] = []
    size = 0
    for file in files:
        if batch and (len(batch) == most_files or size + file.size > most_bytes):
            yield batch
            batch, size = [], 0
        batch.append(file)
        size += file.size
    if batch:
        yield batch
