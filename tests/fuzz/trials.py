"""What the fuzz tests share: awkward values, a limit on work, and a list of what went wrong."""

import os
import signal
import traceback
from contextlib import contextmanager
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings

# With a number here, each run draws other input, and that many times as much.
SEEDS = int(os.environ.get("SWIF_TEST_SEEDS", "0"))
# Of the processor, so that a busy machine makes no difference. It is there to end a hang, not to judge speed.
HANG_SECONDS = 10
ROOT = str(Path(__file__).parents[2])

# What the two databases, JSON, int(), strptime() and the file system each treat in a way of their own.
TEXTS = [
    *("", " ", "a\0b", "\ud800", "a\nb", "\N{GRINNING FACE}İß%_\\'\"", "²", "/../{user}{0}[(*"),
    *("9" * 5000, "-1", "9" * 19, "1e999", "nan", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"),
    *("x" * 255, "/" + "\N{GRINNING FACE}" * 3999, "(" * 999),
]
NUMBERS = [-1, 0, 2**31 - 1, 2**31, 10**18, 2**63, -(2**63) - 1, 10**400, 0.5, 1e308]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


OTHER_TYPES = [None, True, 7, "x", [], {}, [None], {"\ud800\0": "\ud800\0"}, nested(300)]


class Hang(BaseException):
    """No Exception, which the code under test might catch."""


@contextmanager
def no_hang():
    def give_up(*_):
        raise Hang

    before = signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def examples(count):
    """Hypothesis's settings. Nothing is shrunk, since a run goes on past a failure, to find the next."""
    return settings(
        max_examples=count * (SEEDS or 1),
        derandomize=not SEEDS,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


class Findings:
    """For each way of failing, the shortest input that showed it."""

    def __init__(self):
        self.found = {}
        self.tried = 0

    @contextmanager
    def trying(self, *given):
        self.tried += 1
        try:
            with no_hang():
                yield
        except (Exception, Hang) as error:
            frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename.startswith(ROOT)]
            frames = frames[:-1] if isinstance(error, Hang) else frames
            place = f"{frames[-1].filename.removeprefix(ROOT)}:{frames[-1].lineno}"
            # A check of the test's own is in one place, whatever it is about.
            key = (type(error).__name__, place, given[0] if isinstance(error, AssertionError) else "")
            shown = f"{ascii(str(error))[:400]} from {', '.join(_shortened(each) for each in given)}"
            self.found[key] = min(self.found.get(key, shown), shown, key=len)

    def check(self):
        print(f"{self.tried} inputs were tried")
        assert self.tried
        assert not self.found, "\n".join(
            f"{kind} at {place}: {shown}" for (kind, place, _), shown in self.found.items()
        )


def _shortened(value):
    shown = ascii(value)
    return shown if len(shown) < 400 else f"{shown[:250]}...{shown[-150:]}"
