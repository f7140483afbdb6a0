"""The daemon that keeps this host's ssh connections open, and runs the scripts that SshShell sends.

It starts on first use. Its only state is the connections, so it may be killed at any time. Users who had signed in with
a code must then connect again.
"""

import fcntl
import json
import os
import secrets
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from multiprocessing import connection as ipc
from pathlib import Path

import psutil

from sites.errors import SiteFault
from sites.shells import daemons
from sites.shells.ssh.connection import Connection, Dialer
from sites.shells.ssh.pool import Pool
from sites.shells.ssh.prompts import SIGN_IN_SECONDS, Prompt, State, Step
from sites.shells.ssh.shell import GREETING, SshAccess, keeper_address

POLL_SECONDS = 0.5
# How long the keeper stays when it has no connection.
LINGER_SECONDS = 30


class Keeper:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # This lock guards the attributes below.
        self.lock = threading.Lock()
        self.pools: dict[tuple[SshAccess, str], Pool] = {}
        # These two are keyed by SshAccess.connection_name.
        self.sign_ins: dict[str, SignIn] = {}
        self.kept: dict[str, Pool] = {}
        self.clients: set[int] = set()
        self.called = False
        self.answering = 0
        self.asked_at = time.monotonic()

    def serve(self, listener: socket.socket, path: Path) -> None:
        listener.settimeout(POLL_SECONDS)
        while True:
            try:
                line, _ = listener.accept()
            except TimeoutError:
                if not self.is_needed(path):
                    return
                continue
            with self.lock:
                self.answering += 1
            threading.Thread(target=self.answer, args=[line], daemon=True).start()

    def is_needed(self, path: Path) -> bool:
        """Return whether to keep running: a client still lives, or a connection needs its user to reopen it."""
        with self.lock:
            if self.answering:
                return True
            self.clients = set(filter(psutil.pid_exists, self.clients))
            recent = time.monotonic() - self.asked_at < LINGER_SECONDS
            in_use = (self.clients or not self.called) and (self.pools or recent)
            return bool((in_use or self.kept or self.sign_ins) and path.exists())

    def tidy(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            with self.lock:
                unused = [key for key, pool in self.pools.items() if not pool.tidy()]
                # A thread that is answering may be about to use an unused pool.
                for key in () if self.answering else unused:
                    del self.pools[key]
                self.kept = {name: pool for name, pool in self.kept.items() if pool.tidy()}
                self.sign_ins = {name: each for name, each in self.sign_ins.items() if not each.expired}

    def answer(self, line: socket.socket) -> None:
        try:
            with suppress(OSError, EOFError), line:
                line.sendall(GREETING)
                with ipc.Connection(line.detach()) as client:
                    for part in self.reply(client.recv_bytes(), client.recv_bytes(), client.recv_bytes()):
                        client.send_bytes(part)
        finally:
            with self.lock:
                self.answering -= 1

    def reply(self, header: bytes, script: bytes, data: bytes) -> list[bytes]:
        """Return [fault], or else [b"", stdout, stderr]. Requests other than "run" give JSON as stdout."""
        request = json.loads(header)
        try:
            if request["do"] == "keep":
                return [b"", json.dumps(self.keep_only(request["names"])).encode(), b""]
            if request["do"] == "disconnect":
                self.disconnect(request["name"])
                return [b"", b"", b""]
            dialer = Dialer(SshAccess(**request["access"]), request["agent_socket"], self.directory)
            if request["do"] == "connect":
                step = self.connect(dialer, request["step"], json.loads(data))
                return [b"", json.dumps(asdict(step)).encode(), b""]
            return [b"", *self.run(dialer, request["pid"], script, request["seconds"], data)]
        except SiteFault as fault:
            return [str(fault).encode()]
        except Exception as error:
            return [f"ssh failed: {type(error).__name__}: {error}".encode()]

    def run(self, dialer: Dialer, client: int, script: bytes, seconds: float, data: bytes) -> tuple[bytes, bytes]:
        with self.lock:
            self.called = True
            self.clients.add(client)
            key = (dialer.access, dialer.agent_socket)
            pool = self.kept.get(dialer.access.connection_name) or self.pools.setdefault(key, Pool(dialer))
        try:
            if reply := pool.run(script, seconds, data):
                return reply
            raise SiteFault(f"no answer within {seconds:g} s")
        finally:
            self.asked_at = time.monotonic()

    def connect(self, dialer: Dialer, step_id: str, answers: list[str]) -> Step:
        """Begin to sign in, or answer the prompts of the given step."""
        name = dialer.access.connection_name

        def keep(connection: Connection) -> None:
            with self.lock:
                if self.sign_ins.get(name) is sign_in and connection.interactive:
                    self.kept[name] = Pool(dialer.only_with_answers(), connection)
                else:
                    connection.close()

        with self.lock:
            if not step_id:
                if name in self.kept and self.kept[name].connected:
                    return Step(State.CONNECTED, kept=True)
                self.kept.pop(name, None)
                if name in self.sign_ins:
                    self.sign_ins[name].cancel()
                self.sign_ins[name] = SignIn(dialer, keep)
            if (sign_in := self.sign_ins.get(name)) is None:
                return Step(State.FAILED, detail=OVER)
        return sign_in.answer(step_id, answers)

    def disconnect(self, name: str) -> None:
        with self.lock:
            if sign_in := self.sign_ins.pop(name, None):
                sign_in.cancel()
            if pool := self.kept.pop(name, None):
                pool.close()

    def keep_only(self, names: list[str]) -> list[str]:
        """Close the kept connections that are not named, and return the names of the open ones."""
        with self.lock:
            # The database may not yet list a connection that has just been made.
            for name in self.kept.keys() - names - self.sign_ins.keys():
                self.kept.pop(name).close()
            return [name for name, pool in self.kept.items() if pool.connected]


def main(directory: Path) -> None:
    with (directory / f"{socket.gethostname()}.lock").open("a") as lock, socket.socket(socket.AF_UNIX) as listener:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        lock.truncate(0)
        print(os.getpid(), file=lock, flush=True)
        with keeper_address(directory) as address:
            Path(address).unlink(missing_ok=True)
            listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        daemons.let_go()
        keeper = Keeper(directory)
        threading.Thread(target=keeper.tidy, daemon=True).start()
        keeper.serve(listener, directory / Path(address).name)


OVER = "that sign-in has ended, because it took too long or another was begun: connect again"
# A sign-in's last step is kept for this long, in case the reply was lost.
REMEMBERED_SECONDS = 30


class SignIn:
    """A sign-in that waits for its user's answers, which come one request at a time."""

    def __init__(self, dialer: Dialer, keep: Callable[[Connection], None]) -> None:
        """Start signing in. On success, `keep` is called with the connection."""
        self._deadline = time.monotonic() + SIGN_IN_SECONDS
        # This lock guards the attributes below.
        self._change = threading.Condition()
        # The step is None while the host has yet to reply.
        self._step: Step | None = None
        self._answers: list[str] | None = None
        self._answered_id = ""
        self._cancelled = False
        threading.Thread(target=self._run, args=[dialer, keep], daemon=True).start()

    @property
    def expired(self) -> bool:
        return time.monotonic() > self._deadline + REMEMBERED_SECONDS

    def answer(self, step_id: str, answers: list[str]) -> Step:
        """Pass the answers on and return the next step. A repeated request only gets the same reply."""
        with self._change:
            if self._step and self._step.id and self._step.id == step_id:
                if len(answers) != len(self._step.prompts):
                    raise SiteFault(f"there are {len(self._step.prompts)} prompts, and {len(answers)} answers")
                self._step, self._answers, self._answered_id = None, answers, step_id
                self._change.notify_all()
            elif step_id != self._answered_id:
                return Step(State.FAILED, detail=OVER)
            self._change.wait_for(lambda: self._step, SIGN_IN_SECONDS)
            return self._step or Step(State.FAILED, detail=OVER)

    def cancel(self) -> None:
        with self._change:
            self._cancelled = True
            self._change.notify_all()

    def _run(self, dialer: Dialer, keep: Callable[[Connection], None]) -> None:
        try:
            keep(connection := Connection(dialer.access, dialer.agent_socket, SIGN_IN_SECONDS, ask=self._ask))
            last = Step(State.CONNECTED, kept=connection.interactive)
        except SiteFault as fault:
            last = Step(State.FAILED, detail=str(fault))
        except Exception as error:
            # The error's text is left out, since it might quote an answer.
            last = Step(State.FAILED, detail=f"ssh to {dialer.access.host} failed: {type(error).__name__}")
        with self._change:
            self._step = Step(State.FAILED, detail=OVER) if self._cancelled else last
            self._answers, self._deadline = None, time.monotonic()
            self._change.notify_all()

    def _ask(self, asker: str, text: str, prompts: list[Prompt]) -> list[str]:
        with self._change:
            self._step = Step(State.ASKING, secrets.token_hex(16), asker, text, prompts)
            self._change.notify_all()
            left = self._deadline - time.monotonic()
            self._change.wait_for(lambda: self._answers is not None or self._cancelled, left)
            answers, self._answers = self._answers, None
            if answers is None:
                raise SiteFault(OVER)
            return answers


if __name__ == "__main__":
    main(Path(sys.argv[1]))
