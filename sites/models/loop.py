"""The declaration of the loops. To add one, write its function and give it a line in `Loop`."""

from enum import Enum, StrEnum, auto
from typing import Self


class Scope(Enum):
    """What a loop has one lease for. A global loop has a single lease."""

    GLOBAL = auto()
    SITE = auto()
    LOGIN = auto()
    WORKFLOW = auto()


class Loop(StrEnum):
    """Each loop's stored name, its scope, and the function that runs one pass, as `run(ctx) -> delay`.

    The order matters: when a pass wakes several loops, its worker goes straight on to the first of them.
    The functions are given by path, because they lie in packages that import this one.
    """

    ANALYSIS = "analysis", Scope.WORKFLOW, "workflows.loops.analysis.run"
    SHARING = "sharing", Scope.SITE, "workflows.loops.sharing.run_for_site"
    STAGING = "staging", Scope.LOGIN, "workflows.loops.sharing.run_for_login"
    CONDITION = "condition", Scope.LOGIN, "workflows.loops.condition.run"
    SURVEY = "survey", Scope.LOGIN, "workflows.loops.survey.run"
    IMAGE = "image", Scope.LOGIN, "workflows.loops.image.run"
    STORAGE = "storage", Scope.GLOBAL, "workflows.loops.storage.run"
    TAPE = "tape", Scope.LOGIN, "transfers.loops.tape.run"
    TRANSFER = "transfer", Scope.LOGIN, "transfers.loops.transfer.run"
    DISPATCH = "dispatch", Scope.LOGIN, "workflows.loops.dispatch.run"
    POLLING = "polling", Scope.LOGIN, "workflows.loops.polling.run"
    BUNDLE = "bundle", Scope.LOGIN, "workflows.loops.bundle.run"
    POOL = "pool", Scope.LOGIN, "workflows.loops.pool.run"
    SCRIPTLET = "scriptlet", Scope.LOGIN, "workflows.pipelines.loop.run"
    REAP = "reap", Scope.LOGIN, "workflows.loops.reap.run"
    WDL = "wdl", Scope.LOGIN, "workflows.wdl.loop.run"
    RULES = "rules", Scope.LOGIN, "workflows.loops.rules.run"
    NOTIFY = "notify", Scope.GLOBAL, "workflows.loops.notify.run"
    TRENDS = "trends", Scope.GLOBAL, "workflows.loops.trends.run"
    CRAWLER = "crawler", Scope.LOGIN, "transfers.catalog.crawler.run"

    scope: Scope
    function: str

    def __new__(cls, value: str, scope: Scope, function: str) -> Self:
        loop = str.__new__(cls, value)
        loop._value_, loop.scope, loop.function = value, scope, function
        return loop


SCOPES: dict[str, Scope] = {loop: loop.scope for loop in Loop}
GLOBAL_LOOPS = [loop for loop in Loop if loop.scope == Scope.GLOBAL]
LOGIN_LOOPS = [loop for loop in Loop if loop.scope == Scope.LOGIN]
