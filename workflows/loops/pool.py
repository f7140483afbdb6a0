"""The pool loop's entry. sites/pools/ knows nothing of attempts, so this tells it whether the login has any."""

from sites.loops.leases import PassContext
from sites.pools import loop
from workflows.models import Attempt


def run(ctx: PassContext) -> float | None:
    return loop.run(ctx, Attempt.objects.filter(may_be_running=True, login=ctx.login, direct=False).exists)
