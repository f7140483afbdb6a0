"""Pulling a container image afresh, since its tag may have moved."""

from dataclasses import dataclass

from sites.containers import pulls
from sites.containers.names import parse
from sites.containers.pulls import State
from sites.errors import SiteFault
from sites.logins import sudo
from sites.logins.selection import places
from sites.models import Site
from sites.users import User
from workflows.errors import Invalid
from workflows.permissions import Right, require


@dataclass(frozen=True)
class Pull:
    site: str
    state: str
    digest: str


def pull(user: User, site: Site, image: str, token: str) -> Pull:
    """Start a pull on the first request with this token, and report its state on the later ones."""
    require(user, Right.CREATE, user)
    try:
        if not parse(image).uri:
            raise Invalid(f"{image} is used where it lies, so there is nothing to pull")
    except ValueError as error:
        raise Invalid(str(error)) from None
    if not site.has_containers:
        raise Invalid(f"{site} has no container runtime")
    sudo.apply_rule(user=user)
    if (place := places(user.id).get(site.id)) is None:
        raise Invalid(f"{user} has no login at {site}")
    if not site.reachable_from_here:
        raise Invalid(f"only {site.pinned_to} may reach {site}")
    standing = pulls.renew(place.login, image, token)
    if standing.state in (State.FAILED, State.HELD):
        raise (Invalid if standing.state == State.FAILED else SiteFault)(standing.error)
    found = pulls.digests(place.login, [image]) if standing.state == State.PRESENT else {}
    return Pull(site.name, standing.state.value, found.get(image, ""))
