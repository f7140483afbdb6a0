"""`swif2 logs`."""

import sys
import time

from swifsite.client import Client, ClientError, NotFound, Record, Unreachable, UsageError, units
from swifsite.client.api import OUTAGE_SECONDS
from swifsite.client.arguments import Command, Flag
from swifsite.client.cli import display
from swifsite.client.swif2.common import USER, Options, find_jobs, find_workflow

FOLLOW_SECONDS = 1


class Printer:
    """Prints the new parts of logs. With several logs, each part gets a heading, as with tail."""

    def __init__(self, server: Client, streams: list[str], last: int | None) -> None:
        self.server, self.streams, self.last = server, streams, last
        self.offsets: dict[tuple[int, str], int] = {}
        self.heading, self.line_is_open = "", False

    def print_new(self, attempt: Record) -> None:
        # stdout and stderr may be one file.
        for path, stream in {attempt[stream]: stream for stream in self.streams}.items():
            key = attempt["id"], path
            if self.last and key not in self.offsets:
                self.offsets[key] = self.server.log(attempt["id"], stream, size=self.last)["start"]
            while (log := self.server.log(attempt["id"], stream, self.offsets.get(key, 0)))["text"]:
                self._write(f"==> {stream} of attempt {attempt['number']}: {display.one_line(path)} <==", log["text"])
                self.offsets[key] = log["end"]
            # Start again if the job has truncated its log.
            self.offsets[key] = log["end"] if log["size"] >= log["end"] else 0

    def _write(self, heading: str, text: str) -> None:
        if len(self.streams) > 1 and heading != self.heading:
            self.heading = heading
            print("\n" * self.line_is_open + heading)
        sys.stdout.write(text)
        sys.stdout.flush()
        self.line_is_open = not text.endswith("\n")


def logs(server: Client, options: Options) -> None:
    job = find_one_job(server, find_workflow(server, options), options, "logs")
    streams: list[str] = [stream for stream in ("stdout", "stderr") if stream in options] or ["stdout", "stderr"]
    printer = Printer(server, streams, options.get("last"))
    if "follow" in options and "attempt" not in options:
        _follow(server, job, printer)
        return
    chosen = [each for each in job["attempts"] if each["number"] == options.get("attempt", each["number"])]
    if not chosen:
        raise NotFound(f"job {job['name']} has {display.count(len(job['attempts']), 'attempt')}")
    printer.print_new([chosen[-1], *(each for each in chosen if each["started_at"])][-1])


def find_one_job(server: Client, workflow: Record, options: Options, command: str) -> Record:
    words = options["words"] + ([options["name"]] if "name" in options else [])
    if len(words) != 1:
        raise UsageError(f"{command} needs one job, by id or by name")
    job, *others = find_jobs(server, workflow, words[0], is_name="name" in options)
    if others:
        raise ClientError(f"{len(others) + 1} jobs are named {job['name']}; give an id, such as {job['id']}")
    return job


def _follow(server: Client, job: Record, printer: Printer) -> None:
    """Follow the latest attempt and its retries, until the job ends or has a problem that no rule handles."""
    first, answered = max(len(job["attempts"]) - (job["state"] != "pending"), 0), time.monotonic()
    while True:
        try:
            job, answered = server.job(job["id"]), time.monotonic()
            latest = job["attempts"][-1] if job["attempts"] else {}
            left = job["progress"] == "problem" and not latest["rules_due_at"] and not latest["may_be_running"]
            over = left or job["state"] in ("done", "abandoned")
            for attempt in job["attempts"][first:]:
                try:
                    printer.print_new(attempt)
                except NotFound:
                    # The attempt has yet to start, or never will.
                    if over and attempt is latest:
                        raise
            first = max(first, len(job["attempts"]) - 1)
            if over:
                return
        except Unreachable:
            if time.monotonic() - answered > OUTAGE_SECONDS:
                raise
        time.sleep(FOLLOW_SECONDS)


JOB_NAME = Flag("name", "NAME", "the job, even if its name looks like an id")

COMMANDS = [
    Command(
        "logs",
        "WORKFLOW [JOB...]",
        "Print a job's stdout and stderr.\nJOB is an id or a name.",
        logs,
        [
            Flag("follow f", "", "go on, through retries, until the job has finished or needs a person"),
            Flag("stdout", "", "only stdout, without a heading"),
            Flag("stderr", "", "only stderr, without a heading"),
            Flag("attempt", "N", "1 is the first; default: the latest that ran", units.integer),
            Flag("last", "SIZE", "only so much of the end, such as 10kB", units.size),
            JOB_NAME,
            USER,
        ],
        "calibration fit_7 -follow",
        "calibration 1234 -stderr -attempt 1",
    )
]
