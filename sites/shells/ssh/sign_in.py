"""A sign-in that waits in the keeper for its user's answers, which come one request at a time."""

import secrets
import threading
import time
from collections.abc import Callable

from sites.errors import SiteFault
from sites.shells.ssh.connection import Connection
from sites.shells.ssh.dialer import Dialer
from sites.shells.ssh.prompts import SIGN_IN_SECONDS, Prompt, State, Step

OVER = "that sign-in has ended, because it took too long or another was begun: connect again"
# Its last step is kept for this long, in case the reply was lost.
REMEMBERED_SECONDS = 30


class SignIn:
    def __init__(self, dialer: Dialer, keep: Callable[[Connection], None]) -> None:
        """It begins at once. `keep` is given the connection."""
        self._deadline = time.monotonic() + SIGN_IN_SECONDS
        # It guards the rest.
        self._change = threading.Condition()
        # None while it is the host's turn.
        self._step: Step | None = None
        self._answers: list[str] | None = None
        self._answered_id = ""
        self._cancelled = False
        threading.Thread(target=self._run, args=[dialer, keep], daemon=True).start()

    @property
    def expired(self) -> bool:
        return time.monotonic() > self._deadline + REMEMBERED_SECONDS

    def answer(self, step_id: str, answers: list[str]) -> Step:
        """Returns the next step. Answers that are sent again are not passed on, and get the same reply."""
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
            # Its text might quote an answer.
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
