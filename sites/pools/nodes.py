"""The pool's commands at the Slurm site, run as the user's login there. Only the count of queries is stored."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sites import batch
from sites.batch.slurm import IDS_PER_COMMAND, Slurm
from sites.db.chunks import chunks
from sites.errors import SiteFault
from sites.limits.query_limit import QueryLimit
from sites.models import Login
from sites.pools.models import Pilot
from sites.pools.pilot import request, script, settings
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
    """Return whether the query limit allows a poll, and the queries that may follow from it."""
    return not any(QueryLimit(login).seconds_until(3) for login, _ in _by_login(pilots))


def poll(pilots: Sequence[Pilot]) -> dict[str, batch.Report]:
    """Return Slurm's reports by name, which also finds a pilot whose id was lost. Unknown pilots are left out."""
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
    for (error,) in _ask(pilots, lambda it: [call("prepare", it.directory, script(it), settings(it, owner), token)]):
        raise SiteFault(f"a pilot's directory cannot be made: {error}")


def submit(pilots: Sequence[Pilot]) -> dict[str, batch.Answer]:
    answers: dict[str, batch.Answer] = {}
    for login, group in _by_login(pilots):
        answers |= login.batch_system().submit([request(each) for each in group])
    return answers


def keep(pilots: Sequence[Pilot], seconds: int) -> None:
    """Tell the pilots to stay for that long even if idle. So they stay only while a server is there to repeat it."""
    _ask(pilots, lambda pilot: [call("keep", pilot.directory, seconds)])


def withdraw(pilots: Sequence[Pilot]) -> None:
    """Cancel those that are still pending. One that has just started may have a job, so the next pass drains it."""
    _scancel(pilots, "--state=PENDING")


def drain(pilots: Sequence[Pilot]) -> list[Pilot]:
    """Signal only the master, which lets its jobs finish and then exits. Return the pilots that were signalled."""
    return _scancel(pilots, "--batch", "--signal=TERM")


def cancel(pilots: Sequence[Pilot]) -> None:
    _scancel(pilots)


def last_words(pilots: Sequence[Pilot]) -> dict[str, LastWords]:
    replies = _ask(pilots, lambda pilot: [call("last_words", pilot.name, pilot.directory)])
    return {name: LastWords(bool(ran), ends) for name, ran, *ends in replies}


def clean_up(pilots: Sequence[Pilot]) -> set[str]:
    """Remove ended pilots' directories, and the slots of those that died. Return the names of those that are gone."""

    def calls(pilot: Pilot) -> list[str]:
        steps = ["clear_own_slots", "remove"] if pilot.failure and pilot.started_at else ["remove"]
        return [call(step, pilot.name, pilot.directory) for step in steps]

    return {name for (name,) in _ask(pilots, calls)}


def _scancel(pilots: Sequence[Pilot], *flags: str) -> list[Pilot]:
    """Return the pilots for which scancel worked. The ids come from this pass's poll, so Slurm has not reused them."""
    done = []
    for login, group in _by_login(pilots):
        for chunk in chunks(group, IDS_PER_COMMAND):
            # With a flag, scancel first asks for the list of all jobs.
            allowed = not flags or QueryLimit(login).take()
            if allowed and Slurm(login.site, login.shell()).scancel([each.batch_id for each in chunk], *flags):
                done += chunk
    return done


def _ask(pilots: Sequence[Pilot], calls: Callable[[Pilot], list[str]]) -> list[list[str]]:
    functions = library("sites.pools", "nodes.sh")
    return [
        reply
        for login, group in _by_login(pilots)
        for reply in login.shell().ask(functions, [line for each in group for line in calls(each)])
    ]


def _by_login(pilots: Sequence[Pilot]) -> Iterator[tuple[Login, list[Pilot]]]:
    """Group pilots by their Slurm login. There is more than one only if the pool's Slurm site has been changed."""
    groups = defaultdict(list)
    for each in pilots:
        groups[each.slurm_login].append(each)
    for login, group in groups.items():
        if not login.site.reachable_from_here:
            raise SiteFault(f"only {login.site.pinned_to} may reach {login.site}; pin the pool's HTCondor site there")
        yield login, group
