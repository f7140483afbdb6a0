"""Starts the script in a child process, enforces its limits, relays its questions and writes its effects.

The child sends lines over a pipe, each a word and some JSON: `ask`, which is answered, and at last `done` or `fail`.
"""

from __future__ import annotations

import json
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import child
from .child import FAILED, OUT_OF_TIME, TIMEOUT_SIGNAL

MAX_OUTPUT_BYTES = 10_000_000
MAX_MESSAGE_BYTES = 32_000_000
# The time charged for a question, however long the server takes. It stops a script that asks for ever.
QUESTION_SECONDS = 0.005
# How long a script has to tidy up after a signal, and to say where it was when its time ran out.
GRACE_SECONDS = 2
TRACEBACK_SECONDS = 0.5
TICK_SECONDS = 0.1
FIRST_POLL_SECONDS = 0.001
LAST_POLL_SECONDS = 0.1
ASK_AGAIN_SECONDS = 1.5
MAX_REMEMBERED_BYTES = 64_000_000
STOPPING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGXCPU)
PASSED_SIGNALS = (*STOPPING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)


class Failure(Exception):
    def __init__(self, cause: str, exit_code: int = FAILED) -> None:
        self.cause = cause
        self.exit_code = exit_code


def main(directory: Path) -> int:
    script = json.loads((directory / "scriptlet.json").read_bytes())
    # Signals wait until each process has its handlers.
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_SIGNALS)
    group, lifeline = start_group()
    messages, answers, stdout = os.pipe(), os.pipe(), os.pipe()
    # One pipe keeps the order of the lines in a log that takes both streams.
    stderr = stdout if os.path.sameopenfile(1, 2) else os.pipe()
    pid = os.fork()
    if pid == 0:
        os.setpgid(0, group)
        os.dup2(stdout[1], 1)
        os.dup2(stderr[1], 2)
        for descriptor in {lifeline, messages[0], answers[1], *stdout, *stderr}:
            os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_SIGNALS)
        return child.run(script, child.Channel(answers[0], messages[1]))
    with suppress(OSError):
        os.setpgid(pid, group)
    for descriptor in {messages[1], answers[0], stdout[1], stderr[1]}:
        os.close(descriptor)
    supervisor = Supervisor(directory, pid, group, messages[0], answers[1], {stdout[0]: 1, stderr[0]: 2})
    return supervisor.run(script["seconds"])


def start_group() -> tuple[int, int]:
    """Start a process group whose leader kills it when the pipe closes, so nothing outlives a killed supervisor."""
    watched, lifeline = os.pipe()
    leader = os.fork()
    if leader == 0:
        os.setpgid(0, 0)
        os.close(lifeline)
        os.read(watched, 1)
        os.killpg(0, signal.SIGKILL)
    os.setpgid(leader, leader)
    os.close(watched)
    return leader, lifeline


class Supervisor:
    def __init__(self, directory: Path, pid: int, group: int, messages: int, answers: int, logs: dict[int, int]):
        self.directory = directory
        self.pid = pid
        self.group = group
        self.messages = messages
        self.answers = answers
        self.logs = logs
        self.open_pipes = {messages, *logs}
        self.received = bytearray()
        self.lines: list[bytes] = []
        self.unsent = memoryview(b"")
        self.output_bytes = 0
        self.stderr_ends_a_line = True
        self.status: int | None = None
        self.stopped_by: int | None = None
        self.questions = Questions(directory, self.wait_for_server)

    def run(self, seconds: float) -> int:
        os.set_blocking(self.answers, False)
        for number in PASSED_SIGNALS:
            signal.signal(number, self.pass_on)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_SIGNALS)
        try:
            try:
                effects = self.follow(seconds)
            finally:
                self.end_child()
            self.check()
            write_atomically(self.directory / "effects", effects)
        except Failure as failure:
            return self.report(failure)
        except OSError as error:
            return self.report(Failure(f"swif: the script's logs or directory cannot be written: {error}"))
        return 0

    def follow(self, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        while True:
            self.check()
            if self.lines:
                kind, _, content = self.lines.pop(0).partition(b" ")
                if kind == b"done":
                    return content
                if kind == b"fail":
                    raise Failure(*json.loads(content))
                began, asked = time.monotonic(), self.questions.asked
                answer = self.questions.ask(content)
                self.unsent = memoryview(b"%d\n%s" % (len(answer), answer))
                deadline += time.monotonic() - began - QUESTION_SECONDS * (self.questions.asked - asked)
            elif self.has_ended() and not self.pump(0, {self.messages}):
                raise Failure(f"swif: the script {self.describe_end()}")
            elif time.monotonic() > deadline:
                os.kill(self.pid, TIMEOUT_SIGNAL)
                self.await_end(TRACEBACK_SECONDS)
                asking = f", after {self.questions.asked:,} questions" if self.questions.asked > 100 else ""
                raise Failure(f"swif: the script ran past its time limit of {seconds:g} s{asking}", OUT_OF_TIME)
            else:
                self.pump(TICK_SECONDS if self.messages in self.open_pipes else 0.005)

    def check(self) -> None:
        if self.stopped_by:
            self.await_end(GRACE_SECONDS)
            raise Failure(f"swif: the script was stopped by {signal.Signals(self.stopped_by).name}")
        if self.output_bytes > MAX_OUTPUT_BYTES:
            raise Failure(f"swif: the script wrote more than {MAX_OUTPUT_BYTES // 10**6} MB of output")
        if len(self.received) > MAX_MESSAGE_BYTES:
            what = "a question" if self.received.startswith(b"ask") else "variables, substreams and catalog entries"
            raise Failure(f"swif: the script made {what} of more than {MAX_MESSAGE_BYTES // 10**6} MB")
        if not self.directory.is_dir():
            raise Failure("swif: the script's directory is gone")

    def wait_for_server(self, seconds: float) -> None:
        self.pump(seconds)
        self.check()
        if self.has_ended():
            raise Failure(f"swif: the script {self.describe_end()}")

    def pump(self, seconds: float, pipes: set[int] | None = None) -> bool:
        reading = self.open_pipes if pipes is None else self.open_pipes & pipes
        readable, writable, _ = select.select(reading, [self.answers] if self.unsent else [], [], seconds)
        if writable:
            try:
                self.unsent = self.unsent[os.write(self.answers, self.unsent) :]
            except BrokenPipeError:
                self.unsent = memoryview(b"")
        for pipe in readable:
            data = os.read(pipe, 1 << 16)
            if not data:
                self.open_pipes.remove(pipe)
            elif pipe == self.messages:
                self.receive(data)
            else:
                self.log(self.logs[pipe], data)
        return bool(readable)

    def receive(self, data: bytes) -> None:
        if len(self.received) <= MAX_MESSAGE_BYTES:
            self.received += data
        if b"\n" in data and len(self.received) <= MAX_MESSAGE_BYTES:
            *lines, self.received = self.received.split(b"\n")
            self.lines += map(bytes, lines)

    def log(self, descriptor: int, data: bytes) -> None:
        kept = data[: max(0, MAX_OUTPUT_BYTES - self.output_bytes)]
        self.output_bytes += len(data)
        if kept and descriptor == 2:
            self.stderr_ends_a_line = kept.endswith(b"\n")
        while kept:
            kept = kept[os.write(descriptor, kept) :]

    def pass_on(self, number: int, frame: object) -> None:
        if number in STOPPING_SIGNALS:
            self.stopped_by = number
        with suppress(OSError):
            os.killpg(self.group, number)

    def has_ended(self) -> bool:
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.status = status if pid else None
        return self.status is not None

    def await_end(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not self.has_ended() and time.monotonic() < deadline:
            self.pump(0.005)

    def describe_end(self) -> str:
        code = os.waitstatus_to_exitcode(self.status or 0)
        if code < 0:
            return f"was killed by signal {-code} ({signal.strsignal(-code)})"
        return f"left with exit code {code} before it had finished, as by os._exit"

    def end_child(self) -> None:
        # The script may have left its group.
        if not self.has_ended():
            os.kill(self.pid, signal.SIGKILL)
            self.status = os.waitpid(self.pid, 0)[1]
        os.killpg(self.group, signal.SIGKILL)
        os.waitpid(self.group, 0)
        while self.output_bytes <= MAX_OUTPUT_BYTES and self.pump(0, set(self.logs)):
            pass
        (self.directory / "question").unlink(missing_ok=True)

    def report(self, failure: Failure) -> int:
        line = ("" if self.stderr_ends_a_line else "\n") + failure.cause + "\n"
        with suppress(OSError):
            os.write(2, line.encode(errors="backslashreplace"))
        return failure.exit_code


def write_atomically(path: Path, content: bytes) -> None:
    part = path.with_name(f"{path.name}.part")
    part.write_bytes(content)
    part.replace(path)


class Questions:
    """Asks the server through files, so that any worker on any host can answer, also after a restart.

    The supervisor writes `NUMBER {"question", "arguments"}` to the file `question`. The server (../loop.py) removes
    that file, and writes `{"result"}` or `{"error"}` to `answer.NUMBER`.
    """

    def __init__(self, directory: Path, pause: Callable[[float], None]) -> None:
        self.directory = directory
        self.pause = pause
        self.asked = 0
        self.remembered: dict[bytes, bytes] = {}
        self.remembered_bytes = 0

    def ask(self, question: bytes) -> bytes:
        if question in self.remembered:
            return self.remembered[question]
        answer = self._ask_server(question)
        if self.remembered_bytes < MAX_REMEMBERED_BYTES:
            self.remembered[question] = answer
            self.remembered_bytes += len(question) + len(answer)
        return answer

    def _ask_server(self, question: bytes) -> bytes:
        self.asked += 1
        asking, answer = self.directory / "question", self.directory / f"answer.{self.asked}"
        line = b"%d %s\n" % (self.asked, question)
        write_atomically(asking, line)
        last_seen, delay = time.monotonic(), FIRST_POLL_SECONDS
        while not answer.exists():
            if asking.exists():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > ASK_AGAIN_SECONDS:
                # The server took the question, and died before it answered.
                write_atomically(asking, line)
            self.pause(delay)
            # Another host may answer. NFS remembers that a name was missing until its directory is opened.
            with suppress(OSError):
                os.close(os.open(self.directory, os.O_RDONLY))
            delay = min(delay * 1.2, LAST_POLL_SECONDS)
        content = answer.read_bytes()
        answer.unlink(missing_ok=True)
        # The question is still there if it was repeated just before the answer came.
        asking.unlink(missing_ok=True)
        return content
