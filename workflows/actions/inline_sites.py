"""A site that is defined along with a workflow. It is stored on first use, and reused by name."""

from dataclasses import dataclass, replace

from django.core.exceptions import PermissionDenied
from django.db import IntegrityError, transaction

from sites.logins import access
from sites.models import DEFAULT, Login, Site, slug
from sites.users import User
from workflows.actions import lifecycle
from workflows.actions.sites import in_use, logins, storages
from workflows.errors import Invalid, NameTaken, NotFound
from workflows.formats.swif_json import WorkflowSpec
from workflows.models import Workflow
from workflows.permissions import Right, may, require

FLAGS = {
    "root": "-site-path",
    "globus_collection": "-site-globus-endpoint",
    "host": "-site-login-host",
    "host_keys": "-site-host-key",
}


@dataclass(frozen=True)
class InlineSite:
    path: str = ""
    globus_endpoint: str = ""
    login_user: str = ""
    login_host: str = ""
    host_key: str = ""

    @property
    def settings(self) -> dict[str, str]:
        """Return the values that were given, by the field names of Site."""
        root = self.path.rstrip("/") or self.path
        given = {"root": root, "globus_collection": self.globus_endpoint, "host": self.login_host}
        given["host_keys"] = self.host_key.strip()
        return {key: value for key, value in given.items() if value}


def create(user: User, owner: User, spec: WorkflowSpec, inline: InlineSite) -> tuple[Workflow, Login | None]:
    """Create the site, the login and the workflow, or none. Return the login too if it has a new key pair."""
    require(user, Right.CREATE, owner)
    if inline == InlineSite():
        return lifecycle.create(user, owner, spec), None
    if not spec.site:
        raise Invalid("a site that is defined with the workflow needs a name: -site-name")
    lifecycle.require_free_name(owner, spec.name)
    with transaction.atomic():
        site, new_login = _find_or_store_site(user, owner, spec.site, inline), None
        if inline.login_user:
            if (login := _find_login(owner, site, spec.login, inline.login_user)) is None:
                login = new_login = _add_login(user, owner, site, spec.login, inline.login_user)
            spec = replace(spec, login="" if login.name == DEFAULT else login.name)
        return lifecycle.create(user, owner, spec), new_login


def _find_or_store_site(user: User, owner: User, name: str, inline: InlineSite) -> Site:
    try:
        site = lifecycle.find_site(name)
    except NotFound as unknown:
        if not may(user, Right.ADD_SITES):
            raise PermissionDenied(f"{user} may not add sites: {unknown}") from None
        if not (inline.path and inline.login_host and inline.login_user):
            raise Invalid(f"the new site {name} needs -site-path, -site-login-host and -site-login-user") from None
        return _store(Site(name=name, batch="slurm"), inline.settings)
    if not (new := {key: value for key, value in inline.settings.items() if not _matches(site, owner, key, value)}):
        return site
    key = next(iter(new))
    differs = f"{FLAGS[key]} differs from what {site} has, which is {getattr(site, key) or 'none'}"
    if not may(user, Right.ADD_SITES):
        own = "; swif2 add-storage gives you a directory of your own" if key in storages.SETTINGS else ""
        raise PermissionDenied(f"{differs}, and {user} may not change sites{own}")
    if not site.is_remote:
        raise Invalid(f"{differs}; a site that sees users' own paths is changed with swifsite configure")
    if work := next(filter(None, map(in_use.live_work, site.logins.all())), ""):
        raise Invalid(f"{differs}, and the site is in use: {work}")
    return _store(site, new)


def _matches(site: Site, owner: User, key: str, value: str) -> bool:
    stored = getattr(site, key)
    if key == "root":
        return value in (stored.rstrip("/"), Login(user=owner).expand(stored))
    if key == "host_keys":
        return set(value.splitlines()) <= set(stored.splitlines())
    return value.lower() == stored.lower()


def _store(site: Site, settings: dict[str, str]) -> Site:
    vars(site).update(settings)
    if "globus_collection" in settings:
        site.mover = "globus"
    for line in settings.get("host_keys", "").splitlines():
        if not line.startswith("#") and len(line.split()) in (1, 2):
            raise Invalid("-site-host-key: must be a line of a known_hosts file: HOST TYPE KEY")
    access.default_known_hosts(site)
    with in_use.as_invalid(FLAGS | {"name": "-site-name"}):
        site.clean_fields()
        site.clean()
    try:
        site.save()
    except IntegrityError:
        raise NameTaken(f"the site {site} has just been added by someone else; try again") from None
    return site


def _find_login(owner: User, site: Site, name: str, unix_name: str) -> Login | None:
    candidates = logins.existing().filter(
        user=owner, site=site, unix_name=unix_name, **({"name": name} if name else {})
    )
    return min(candidates, key=lambda login: (login.name != DEFAULT, login.id), default=None)


def _add_login(user: User, owner: User, site: Site, name: str, unix_name: str) -> Login:
    has_default = logins.existing().filter(user=owner, site=site, name=DEFAULT).exists()
    name = name or (slug(unix_name) if has_default else DEFAULT)
    return logins.add(user, owner, site, name, logins.Changes(unix_name=unix_name, generate_key=True))
