"""Writes, lists and removes a login's tickets and the files of its bundles."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sites.batch import commands
from sites.db.chunks import chunks, grouped
from sites.models import Login
from sites.shells import call, last_line, library
from workflows.bundles import bundle_directory, queue_directory, top_directory
from workflows.models import Attempt, Bundle
from workflows.workdir import marker_directory, setup


@dataclass
class Listing:
    # The paths of all tickets.
    tickets: set[str] = field(default_factory=set)
    # The names of the files in each bundle's directory.
    records: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def records_of(self, bundle: Bundle) -> set[str]:
        return self.records[directory_of(bundle)]


def directory_of(bundle: Bundle) -> str:
    return bundle_directory(bundle.root, bundle.login_id, bundle.name)


def ticket_path(root: str, login_id: int, queue: str, attempt_id: int, batch_name: str) -> str:
    """Return a path that sorts by age, and that a resubmission changes."""
    return f"{queue_directory(root, login_id, queue)}/{attempt_id:018}-{batch_name[-8:]}"


def put_tickets(login: Login, attempts: Sequence[Attempt]) -> None:
    words, calls = [], []
    for each in attempts:
        path = ticket_path(each.root, login.id, each.bundle_queue, each.id, each.batch_name)
        queue, _, file = path.rpartition("/")
        words.append((queue, (file, each.batch_name, each.directory)))
        if each.paperwork:
            run = f"# A bundle runs this:\n{call('bash', f'{each.directory}/.swif/run')}"
            calls += commands.leave_paperwork(setup.batch_request(each), run)
    for queue, tickets in grouped(words).items():
        calls += [call("put_tickets", queue, *(word for each in some for word in each)) for some in chunks(tickets, 20)]
    _ask(login, calls)


def list_files(login: Login, roots: Iterable[str]) -> Listing:
    tops, listing = [top_directory(root, login.id) for root in roots], Listing()
    for top, paths in zip(tops, _ask(login, [call("list_files", top) for top in tops]), strict=True):
        for path in paths:
            if path.startswith("queue-"):
                listing.tickets.add(f"{top}/{path}")
            else:
                directory, _, name = path.partition("/")
                listing.records[f"{top}/{directory}"].add(name)
    return listing


def write_bundles(login: Login, scripts: Mapping[Bundle, str]) -> dict[str, str]:
    """Make the bundles' directories, and return the errors by name."""
    calls = [call("write_bundle", bundle.name, directory_of(bundle), script) for bundle, script in scripts.items()]
    return {name: last_line(error) for name, error in _ask(login, calls)}


def seal(login: Login, bundles: Sequence[Bundle]) -> list[Bundle]:
    """Take the bundles' locks, and return those that are thereby proven never to run an attempt."""
    sealed = {name for (name,) in _ask(login, [call("seal_bundle", each.name, directory_of(each)) for each in bundles])}
    return [each for each in bundles if each.name in sealed]


def close(login: Login, bundles: Sequence[Bundle]) -> None:
    _ask(login, [call("close_bundle", directory_of(each)) for each in bundles])


def share_logs(login: Login, attempts: Iterable[tuple[Bundle, Attempt]]) -> None:
    _ask(login, [call("share_log", directory_of(bundle), attempt.directory) for bundle, attempt in attempts])


def without_a_trace(login: Login, attempts: Sequence[Attempt]) -> set[int]:
    """Return the ids of the attempts that have not started and have no directory. Mark those that have started."""
    calls = [
        call("find_trace", each.id, each.directory, f"{marker_directory(each.root, login.id)}/{each.id}.start")
        for each in attempts
    ]
    return {int(id) for (id,) in _ask(login, calls)}


def remove(login: Login, tickets: Collection[str], bundles: Sequence[Bundle], unused_roots: Iterable[str]) -> None:
    calls = [call("rm", "-f", "--", *some) for some in chunks(tickets, 100)]
    calls += [call("remove_bundle", directory_of(each)) for each in bundles]
    _ask(login, calls + [call("remove_empty", top_directory(root, login.id)) for root in unused_roots])


def _ask(login: Login, calls: list[str]) -> list[list[str]]:
    return commands.ask(login.shell(), calls, 60, library("workflows.bundles", "files.sh"))
