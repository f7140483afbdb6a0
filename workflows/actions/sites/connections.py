"""Sign in to a site by answering its prompts, and sign out. Nothing here stores, logs or returns an answer."""

from collections.abc import Sequence
from dataclasses import replace

from django.http import HttpRequest
from django.http.request import split_domain_port
from django.views.decorators.debug import sensitive_variables

from sites.errors import SiteFault
from sites.logins import connections
from sites.models import Login
from sites.shells.ssh.prompts import LONGEST_ANSWER, MOST_PROMPTS, State, Step
from sites.users import User
from workflows.actions.sites import in_use, logins
from workflows.errors import Invalid
from workflows.permissions import Right, require

LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def require_privacy(request: HttpRequest) -> None:
    if not request.is_secure() and split_domain_port(request.get_host())[0] not in LOOPBACK:
        raise Invalid("the server was not reached by https, so a password or a code would travel in the clear")


@sensitive_variables()
def connect(user: User, login: Login, step_id: str = "", answers: Sequence[str] = ()) -> Step:
    """Begin a sign-in or, given a step's id, answer that step's prompts. Return the next step."""
    require(user, Right.CONNECT, login.user)
    _require_ssh(login)
    if answers and not step_id:
        raise Invalid("answers need the step whose prompts they answer")
    if len(answers) > MOST_PROMPTS or any(len(answer) > LONGEST_ANSWER for answer in answers):
        raise Invalid(f"there may be {MOST_PROMPTS} answers, of {LONGEST_ANSWER} characters each")
    if not login.site.reachable_from_here:
        raise Invalid(f"only {login.site.pinned_to} may reach {login.site}, and this is not that host")
    try:
        step = connections.connect(login, step_id, answers)
    except SiteFault as fault:
        return Step(State.FAILED, detail=str(fault))
    if step.state != State.CONNECTED:
        return step
    tested = logins.test(user, logins.existing().filter(id=login.id).first() or login)
    if not tested.works:
        return Step(State.FAILED, detail=f"it signed in, but {tested.detail}")
    in_use.retry_work([login.user_id], Login.objects.filter(id=login.id))
    return replace(step, detail=tested.detail)


def disconnect(user: User, login: Login) -> None:
    """Close the connection that was made by answering prompts, or give up a sign-in that waits for answers."""
    require(user, Right.MANAGE_LOGINS, login.user)
    _require_ssh(login)
    try:
        connections.disconnect(login, tell=user != login.user)
    except (SiteFault, OSError) as fault:
        raise Invalid(f"the connection is still to be closed: {fault}") from None


def _require_ssh(login: Login) -> None:
    if login.method != Login.Method.SSH:
        raise Invalid(f"the login {login} is not by ssh, so it has no connection")
