"""Connections that users open by answering prompts. A keeper has each, and the database records on which host."""

import json
import socket
from collections.abc import Sequence
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from sites.errors import SiteFault
from sites.loops import message_log
from sites.loops.leases import wake
from sites.models import LOGIN_LOOPS, Login, Loop
from sites.shells.ssh.prompts import SIGN_IN_SECONDS, Prompt, State, Step
from sites.shells.ssh.refusals import Refusals
from sites.shells.ssh.shell import KeeperClient, ssh_directory

KEEPER_SECONDS = 5
SEEN_EVERY = timedelta(seconds=30)
# Other hosts give a connection up when the workers of its own have not seen it for this long.
UNSEEN_FOR = timedelta(minutes=5)


@sensitive_variables()
def connect(login: Login, step_id: str = "", answers: Sequence[str] = ()) -> Step:
    """Begin to sign in, or answer the prompts of the given step. Raises SiteFault."""
    request = {"do": "connect", "step": step_id, **login.ssh_access().as_request()}
    reply, _ = _keeper().ask(request, SIGN_IN_SECONDS, data=json.dumps(list(answers)).encode())
    fields = json.loads(reply)
    step = Step(**{**fields, "prompts": [Prompt(**each) for each in fields["prompts"]]})
    now, here = timezone.now(), socket.gethostname()
    was_connected = step.kept and not step_id and login.kept_on == here
    if step.state == State.CONNECTED and not was_connected:
        forget_refusals(login)
        values = {"interactive": step.kept, "kept_on": here if step.kept else "", "kept_seen_at": now}
        Login.objects.filter(id=login.id).update(**values, kept_since=now if step.kept else None)
    return step


def disconnect(login: Login, *, tell: bool = False) -> None:
    """Close the connection; on another host, `watch` does so later. With `tell`, notify its user."""
    Login.objects.filter(id=login.id).update(kept_on="", kept_since=F("kept_since") if tell else None)
    if (keeper := _keeper()).is_running():
        keeper.ask({"do": "disconnect", "name": login.connection_name}, KEEPER_SECONDS)


def forget_refusals(login: Login) -> None:
    """Allow another sign-in at once, because a person has asked for one."""
    if login.method == Login.Method.SSH:
        Refusals(login.ssh_access(), ssh_directory(str(settings.SWIF_HOME))).forget()


def watch() -> None:
    """Record the connections that have ended, and close unwanted ones. Each host's workers call this."""
    now, here = timezone.now(), socket.gethostname()
    # Read the logins first, so that a connection made meanwhile is not taken for ended.
    logins = list(Login.objects.filter(kept_on__gt="").select_related("site", "user"))
    names = [login.connection_name for login in logins if login.kept_on == here and login.user.is_active]
    try:
        keeper = _keeper()
        alive = json.loads(keeper.ask({"do": "keep", "names": names}, KEEPER_SECONDS)[0]) if keeper.is_running() else []
    except (SiteFault, OSError):
        # The connections may be fine even though the keeper did not answer.
        return
    for login in logins:
        unseen = now - (login.kept_seen_at or now)
        if login.kept_on != here:
            if unseen > UNSEEN_FOR:
                _ended(login, f"the connection is given up, because no worker runs on {login.kept_on}, which kept it")
        elif login.connection_name not in alive:
            _ended(login, "the connection has ended")
        elif unseen > SEEN_EVERY:
            Login.objects.filter(id=login.id).update(kept_seen_at=now)


def _ended(login: Login, what: str) -> None:
    with transaction.atomic():
        if Login.objects.filter(id=login.id, kept_on=login.kept_on, kept_since=login.kept_since).update(kept_on=""):
            message_log.post(message_log.Level.WARNING, "ssh", f"{what}: run swif2 connect {login.flags}", login=login)
            wake(Loop.NOTIFY)
            # The loops that have work then become blocked, and show the reason.
            for loop in LOGIN_LOOPS:
                wake(loop, login.id)


def _keeper() -> KeeperClient:
    return KeeperClient(str(settings.SWIF_HOME))
