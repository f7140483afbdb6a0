"""Starts and follows sftp tasks. A task is a process on the server (task.py) that connects to home and to the site.

It keeps its record and its results at home, as the tasks of detached.py do, so a worker on any host can follow it.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

from django.conf import settings
from django.core.exceptions import ValidationError

from sites.errors import SiteFault
from sites.models import Login, Site
from sites.movers import Scratch, SelftestSteps
from sites.shells import call, daemons, last_line, library
from transfers.models import MoverTask
from transfers.movers import Move, Moved, Mover, Progress, Work
from transfers.movers.detached import ask, directory, follow_calls, forget_calls, read_progress

START_SECONDS = 60


class SftpMover(Mover):
    leaves_parts = True
    # A task signs in anew, so it should have much to do.
    task_files = 200
    # A task ends if either side is silent for this long.
    stall_seconds = 120.0

    @classmethod
    def check_site(cls, site: Site) -> None:
        if not site.host:
            raise ValidationError({"mover": "sftp needs a host"})

    @classmethod
    def selftest_steps(cls, login: Login, scratch: Scratch) -> SelftestSteps:
        # Imported here, because paramiko is slow to load.
        from transfers.movers.sftp.selftest import try_files

        yield "see $SWIF_DIR through sftp", partial(try_files, login, scratch)

    def start(self, task: MoverTask, moves: Sequence[Move]) -> None:
        spec = {
            "site": asdict(self.login.route()),
            "home": asdict(self.home.route()),
            "swif_home": str(settings.SWIF_HOME.absolute()),
            "inbound": task.inbound,
            "directory": directory(task),
            "stall_seconds": self.stall_seconds,
            "moves": [asdict(move) for move in moves],
        }
        try:
            with daemons.start("transfers.movers.sftp.task", seconds=START_SECONDS) as daemon:
                daemon.write(json.dumps(spec).encode() + b"\n")
                daemon.flush()
                output = b""
                for line in daemon:
                    if line == b"locked\n":
                        # The task exits unless it reads this, so none runs that `follow` may have reported as ended.
                        daemon.write(b"go\n")
                        return
                    output += line
        except OSError as error:
            raise SiteFault(f"files cannot be moved: the sftp task did not start: {error}") from None
        raise SiteFault(f"files cannot be moved: {last_line(output.decode(errors='replace'))}")

    def follow(self, work: Work, wait: float = 0) -> dict[MoverTask, Progress]:
        tasks = {directory(task): task for task in work}
        calls = [call("void_unless_started", *tasks)]
        calls += [call("skip", directory(task), *(move.id for move in work[task] if move.cancelled)) for task in work]
        for place, task in tasks.items():
            calls += [*follow_calls(task, work[task], wait / len(tasks)), call("progress", place)]
        return read_progress(_ask(self.home, calls), tasks, _note)

    def forget(self, unfinished: Work) -> None:
        unwanted = {task: [move.partial for move in moves if move.cancelled] for task, moves in unfinished.items()}
        _ask(self.login, [call("discard", path) for task, paths in unwanted.items() if task.inbound for path in paths])
        at_home = {task: () if task.inbound else moves for task, moves in unfinished.items()}
        _ask(self.home, [line for task, moves in at_home.items() for line in forget_calls(task, moves)])


def _note(progress: Progress, kind: str, subject: str, text: str) -> None:
    if kind == "bytes":
        progress.bytes_moved = int(text)
    elif kind == "fault":
        progress.fault = json.loads(text)
    else:
        progress.results[int(subject)] = Moved(**json.loads(text))


def _ask(login: Login, calls: list[str]) -> list[list[str]]:
    return ask(login, calls, own=library("transfers.movers.sftp", "sftp.sh"))
