"""The pool loop is in sites/pools/, which knows nothing of attempts. From them it learns when it need not look."""

from sites.loops.leases import PassContext
from sites.pools import loop
from workflows.models import Attempt


def run(ctx: PassContext) -> float | None:
    return loop.run(ctx, Attempt.objects.filter(may_be_running=True, login=ctx.login, direct=False).exists)
