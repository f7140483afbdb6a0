"""Which login and storage a user's work takes at each site, and through which login their own files are reached."""

from dataclasses import dataclass

from django.db.models import Q

from sites.errors import SiteFault
from sites.models import DEFAULT, REMOVED, Login, Site, Storage


@dataclass(frozen=True)
class Place:
    login: Login
    storage: Storage


def places(user_id: int, login_name: str = "", storage_name: str = "") -> dict[int, Place]:
    """By site id. At a site that has none of the name that is asked for, the default serves."""
    logins = _logins(user_id, login_name)
    usable = Storage.objects.filter(Q(user=None) | Q(user_id=user_id), site_id__in=list(logins))
    # The best comes last.
    storages = sorted(
        usable.filter(name__in=[storage_name, DEFAULT]), key=lambda it: (it.name == storage_name, it.scope)
    )
    return {each.site_id: Place(logins[each.site_id], each) for each in storages}


def home_login(user_id: int, site: Site) -> Login | None:
    """The login that sees the user's own paths, for work at that site."""
    logins = _logins(user_id, "")
    if not site.is_remote and site.id in logins:
        return logins[site.id]
    home = Site.find_home()
    near = [login for login in logins.values() if not login.site.is_remote]
    return min(near, key=lambda login: (login.site != home, login.id), default=None)


def home_of(login: Login) -> Login:
    """The same, for a login that must have one to go on."""
    return _here(login, home_login(login.user_id, login.site) if login.site.is_remote else login, Site.find_home())


def tape_login_of(login: Login) -> Login | None:
    """The user's login at the tape library, or None if there is no library."""
    home = Site.find_home()
    if home is None or not (home.jget or home.jput):
        return None
    return _here(login, login if login.site_id == home.id else _logins(login.user_id, "").get(home.id), home)


def _here(login: Login, found: Login | None, home: Site | None) -> Login:
    if found is None:
        raise SiteFault(f"{login.user} has no login at the home site{f' {home}' if home else ''}, where the files are")
    if not found.site.reachable_from_here:
        raise SiteFault(f"the files are at {found.site}, which only {found.site.pinned_to} may reach")
    return found


def _logins(user_id: int, name: str) -> dict[int, Login]:
    logins = Login.objects.filter(user_id=user_id).exclude(method=REMOVED).select_related("site", "user")
    return {each.site_id: each for each in sorted(logins, key=lambda it: (it.name == name, it.name == DEFAULT, -it.id))}
