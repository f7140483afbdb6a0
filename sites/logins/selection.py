"""Choosing the login and storage for a user's work at each site, and the login that reaches their files."""

from dataclasses import dataclass

from django.db.models import Q

from sites.errors import SiteFault
from sites.models import DEFAULT, REMOVED, Login, Site, Storage


@dataclass(frozen=True)
class Place:
    login: Login
    storage: Storage


def places(user_id: int, login_name: str = "", storage_name: str = "") -> dict[int, Place]:
    """Return the login and storage to use, by site id. A site that lacks the given name uses its default."""
    logins = _logins(user_id, login_name)
    usable = Storage.objects.filter(Q(user=None) | Q(user_id=user_id), site_id__in=list(logins))
    # The preferred storage sorts last, and so wins in the dictionary.
    storages = sorted(
        usable.filter(name__in=[storage_name, DEFAULT]), key=lambda each: (each.name == storage_name, each.scope)
    )
    return {each.site_id: Place(logins[each.site_id], each) for each in storages}


def home_login(user_id: int, site: Site) -> Login | None:
    """Return the login that sees the user's own paths, for work at the given site."""
    logins = _logins(user_id, "")
    if not site.is_remote and site.id in logins:
        return logins[site.id]
    home = Site.find_home()
    near = [login for login in logins.values() if not login.site.is_remote]
    return min(near, key=lambda login: (login.site != home, login.id), default=None)


def home_of(login: Login) -> Login:
    """Return the home login for work under this login, or raise SiteFault."""
    return _reachable(login, home_login(login.user_id, login.site) if login.site.is_remote else login, Site.find_home())


def tape_login_of(login: Login) -> Login | None:
    """Return the user's login at the tape library, or None if there is no library."""
    home = Site.find_home()
    if home is None or not (home.jget or home.jput):
        return None
    return _reachable(login, login if login.site_id == home.id else _logins(login.user_id, "").get(home.id), home)


def _reachable(login: Login, found: Login | None, home: Site | None) -> Login:
    if found is None:
        raise SiteFault(f"{login.user} has no login at the home site{f' {home}' if home else ''}, where the files are")
    if not found.site.reachable_from_here:
        raise SiteFault(f"the files are at {found.site}, which only {found.site.pinned_to} may reach")
    return found


def _logins(user_id: int, name: str) -> dict[int, Login]:
    logins = Login.objects.filter(user_id=user_id).exclude(method=REMOVED).select_related("site", "user")
    best_last = sorted(logins, key=lambda login: (login.name == name, login.name == DEFAULT, -login.id))
    return {login.site_id: login for login in best_last}
