"""Finds movers by the entry point group `swif.movers`. Their whole interface is `transfers.movers.Mover`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import TYPE_CHECKING

from sites.errors import SiteFault

if TYPE_CHECKING:
    from sites.models import Login, Site

# Makes a temporary directory under a given one at the site, which holds a small file named `run`.
Scratch = Callable[[str], AbstractContextManager[str]]
# The name of a step of `swifsite test-site`, and a function that returns what it found or raises SiteFault.
SelftestSteps = Iterator[tuple[str, Callable[[], str]]]


class SiteMover:
    """The part of a mover that a site's validation, its selftest and the pages use."""

    # Whether a site may name it as its `mover`.
    serves_sites = True
    # What pages call its tasks, by their kind, where the kind itself would not do.
    labels: dict[str, str] = {}

    @classmethod
    def check_site(cls, site: "Site") -> None:
        """Raise ValidationError if the site lacks a setting that this mover needs."""

    @classmethod
    def selftest_steps(cls, login: "Login", scratch: Scratch) -> SelftestSteps:
        yield from ()


@cache
def installed() -> dict[str, EntryPoint]:
    return {each.name: each for each in entry_points(group="swif.movers")}


def load_mover(name: str) -> type[SiteMover]:
    if name not in installed():
        raise SiteFault(f"the mover {name} is not installed")
    return installed()[name].load()


def site_mover_names() -> list[str]:
    return sorted(name for name in installed() if load_mover(name).serves_sites)
