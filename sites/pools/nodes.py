"""The pool's dealings with the Slurm site, as the user's login there. It stores only the count of queries."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sites import batch
from sites.batch.slurm import IDS_PER_COMMAND, Slurm
from sites.db.chunks import chunks
from sites.errors import SiteFault
from sites.limits.query_limit import QueryLimit
from sites.models import Login
from sites.pools import pilot as making
from sites.pools.models import Pilot
from sites.shells import call, library
from sites.storage.claims import claim

LOGS = ("output", "MasterLog", "StartLog")


@dataclass(frozen=True)
class LastWords:
    ran_a_job: bool
    # The end of each of LOGS.
    ends: Sequence[str]

    def __str__(self) -> str:
        return "\n\n".join(f"== {name} ==\n{end}" for name, end in zip(LOGS, self.ends, strict=True) if end)


def may_poll(pilots: Sequence[Pilot]) -> bool:
    """Whether the limit on queries has room for a poll, and for what may follow from it."""
    return not any(QueryLimit(login).seconds_until(3) for login, _ in _by_login(pilots))


def poll(pilots: Sequence[Pilot]) -> dict[str, batch.Report]:
    """By name, which finds a pilot whose id was never heard. One that Slurm does not know is left out."""
    reports: dict[str, batch.Report] = {}
    for login, group in _by_login(pilots):
        system = login.batch_system()
        system.may_query = QueryLimit(login).take
        system.may_query()
        handles = [batch.Handle(each.name, each.batch_id, each.requested_at, each.directory) for each in group]
        reports |= {report.name: report for report in system.poll(handles)}
    return reports


def prepare(pilots: Sequence[Pilot], owner: str, token: str) -> None:
    for login in {each.slurm_login for each in pilots}:
        claim(login, login.root)
    for (error,) in _ask(
        pilots, lambda it: [call("prepare", it.directory, making.script(it), making.settings(it, owner), token)]
    ):
        raise SiteFault(f"a pilot's directory cannot be made: {error}")


def submit(pilots: Sequence[Pilot]) -> dict[str, batch.Answer]:
    answers: dict[str, batch.Answer] = {}
    for login, group in _by_login(pilots):
        answers |= login.batch_system().submit([making.request(each) for each in group])
    return answers


def keep(pilots: Sequence[Pilot], seconds: int) -> None:
    """They stay, though idle, for that long: so only while a server is there to say it again."""
    _ask(pilots, lambda it: [call("keep", it.directory, seconds)])


def withdraw(pilots: Sequence[Pilot]) -> None:
    """Cancel those that are still pending. One that has just started may have a job, so the next pass drains it."""
    _scancel(pilots, "--state=PENDING")


def drain(pilots: Sequence[Pilot]) -> list[Pilot]:
    """Signal the master alone: its jobs finish, it starts no more, and then it exits. Returns those that were told."""
    return _scancel(pilots, "--batch", "--signal=TERM")


def cancel(pilots: Sequence[Pilot]) -> None:
    _scancel(pilots)


def last_words(pilots: Sequence[Pilot]) -> dict[str, LastWords]:
    replies = _ask(pilots, lambda it: [call("last_words", it.name, it.directory)])
    return {name: LastWords(bool(ran), ends) for name, ran, *ends in replies}


def clear_away(pilots: Sequence[Pilot]) -> set[str]:
    """Remove ended pilots' directories, and the slots of those that died. Returns the names of those that are gone."""

    def calls(pilot: Pilot) -> list[str]:
        steps = ["clear_own_slots", "remove"] if pilot.failure and pilot.started_at else ["remove"]
        return [call(step, pilot.name, pilot.directory) for step in steps]

    return {name for (name,) in _ask(pilots, calls)}


def _scancel(pilots: Sequence[Pilot], *flags: str) -> list[Pilot]:
    """The ids come from this pass's poll, so Slurm has not reused them."""
    told = []
    for login, group in _by_login(pilots):
        for chunk in chunks(group, IDS_PER_COMMAND):
            # With a flag, scancel first asks for the list of all jobs.
            may = not flags or QueryLimit(login).take()
            if may and Slurm(login.site, login.shell()).scancel([each.batch_id for each in chunk], *flags):
                told += chunk
    return told


def _ask(pilots: Sequence[Pilot], calls: Callable[[Pilot], list[str]]) -> list[list[str]]:
    functions = library("sites.pools", "nodes.sh")
    return [
        reply
        for login, group in _by_login(pilots)
        for reply in login.shell().ask(functions, [line for each in group for line in calls(each)])
    ]


def _by_login(pilots: Sequence[Pilot]) -> Iterator[tuple[Login, list[Pilot]]]:
    """There is more than one only if the pool's Slurm site has been changed."""
    groups = defaultdict(list)
    for each in pilots:
        groups[each.slurm_login].append(each)
    for login, group in groups.items():
        if not login.site.reachable_from_here:
            raise SiteFault(f"only {login.site.pinned_to} may reach {login.site}; pin the pool's HTCondor site there")
        yield login, group
