"""A user's login at a site, and the storage that it works in."""

import shlex
import socket
from dataclasses import replace
from datetime import UTC
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.db.models import Q
from django.utils import timezone

from sites.batch import BatchSystem, load_batch_system
from sites.batch.direct import Direct
from sites.db import encryption
from sites.db.prepared import PreparedModel
from sites.errors import SiteFault
from sites.models import validators
from sites.models.lease import Lease
from sites.models.loop import LOGIN_LOOPS
from sites.models.site import DEFAULT, Site, size, text
from sites.shells import Shell
from sites.shells.routes import Route, SshAccess
from sites.shells.ssh import known_hosts
from sites.shells.ssh.shell import not_connected, read_hops

# The method of a removed login that attempts still refer to. Adding its name again restores it.
REMOVED = ""


class Storage(PreparedModel):
    """A named root at a site. The one called "default" that has no user mirrors the site's own settings."""

    site = models.ForeignKey(Site, on_delete=models.CASCADE, related_name="storages")
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        null=True,
        blank=True,
        on_delete=models.CASCADE,
        related_name="storages",
        help_text="The only user who may use this storage. Default: everyone.",
    )
    # The user's id, or 0 for shared storage, since a unique index lets NULL repeat.
    scope = models.BigIntegerField(default=0, editable=False)
    name = models.CharField(max_length=100, validators=[validators.validate_name])
    root = models.CharField(
        max_length=500,
        validators=[validators.validate_directory],
        help_text="The $SWIF_DIR of workflows that use this storage. May hold {user}.",
    )
    quota = size("Most bytes of staged inputs and undelivered outputs, of all its users together.")
    globus_collection = text(
        validators.validate_collection, "The Globus collection that has the root. Default: the site's."
    )
    globus_path = text(validators.validate_globus_path, "The root as Globus sees it. Default: the same.")
    # Attempts wait for space that only undeliverable outputs could free.
    jammed = models.BooleanField(default=False, editable=False)

    class Meta:
        verbose_name_plural = "storage"
        constraints = [models.UniqueConstraint(fields=["site", "scope", "name"], name="one_storage_per_name")]

    def __str__(self) -> str:
        return f"{self.name} at {self.site}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        self.scope = self.user_id or 0
        super().save(*args, **kwargs)

    def root_of(self, login: "Login") -> str:
        """Return the login's $SWIF_DIR in this storage."""
        return login.own(self.root, shared=self.user_id is None)


class Login(PreparedModel):
    """How to act as one user at one site."""

    class Method(models.TextChoices):
        SERVER = "server", "as the server's own Unix user"
        SUDO = "sudo", "through sudo"
        SSH = "ssh", "through ssh"

    user = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="logins")
    site = models.ForeignKey(Site, on_delete=models.CASCADE, related_name="logins")
    name = models.CharField(max_length=100, default=DEFAULT, validators=[validators.validate_name])
    method = models.CharField(max_length=20, choices=Method)
    unix_name = models.CharField(
        "Unix name",
        max_length=100,
        blank=True,
        validators=[validators.validate_unix_name],
        help_text="The Unix user to act as at the site.",
    )
    # Whether the site's sudo_name made the login, and keeps it up to date.
    by_rule = models.BooleanField(default=False, editable=False)

    # An OpenSSH private key without a passphrase, sealed by sites/db/encryption.py.
    sealed_key = models.TextField(blank=True, editable=False)
    public_key = models.TextField(blank=True, editable=False)
    certificate = models.TextField(blank=True, editable=False)
    # These two use the server's own credentials, so they work only for its owner.
    key_file = text(
        validators.validate_file,
        "A private key on the server, without a passphrase. KEY-cert.pub is used if it exists.",
    )
    agent = models.BooleanField(default=False, help_text="Whether to sign in with the server's ssh-agent.")
    # When the ssh certificate expires, and the last expiry of which the user was warned.
    expires_at = models.DateTimeField(null=True, editable=False, db_index=True)
    warned_of = models.DateTimeField(null=True, editable=False)

    host = text(validators.validate_host_and_port, "The login host as HOST[:PORT]. Default: the site's.")
    jump_hosts = text(validators.validate_jump_hosts, "Jump hosts, as for ssh -J. Default: the site's.")

    # Signing in takes the user's answers, so Swif never tries by itself.
    interactive = models.BooleanField(default=False, editable=False)
    # The server host that keeps the user's connection, and when its workers last saw it open.
    kept_on = models.CharField(max_length=255, blank=True, db_index=True, editable=False)
    kept_seen_at = models.DateTimeField(null=True, editable=False)
    # This stays set after the connection ends, until the user has been notified.
    kept_since = models.DateTimeField(null=True, editable=False)

    created_at = models.DateTimeField(default=timezone.now, editable=False)
    polled_at = models.DateTimeField(null=True, editable=False)
    # Since when at least one of the login's loops has been blocked.
    blocked_since = models.DateTimeField("held since", null=True, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "site", "name"], name="one_login_per_name")]

    def __str__(self) -> str:
        return f"{self.user} at {self.site}" + ("" if self.name == DEFAULT else f" ({self.name})")

    def save(self, *args: Any, **kwargs: Any) -> None:
        with transaction.atomic():
            super().save(*args, **kwargs)
            Lease.objects.bulk_create(map(self.new_lease, LOGIN_LOOPS), ignore_conflicts=True)

    def new_lease(self, loop: str) -> Lease:
        return Lease(loop=loop, scope=self.id, login=self, user_id=self.user_id, site_id=self.site_id)

    @property
    def tag(self) -> str:
        """A mark that tells this login's batch jobs from all others, even another installation's."""
        return f"{self.id}-{self.created_at.astimezone(UTC):%Y%m%d%H%M%S%f}"

    def storages(self) -> models.QuerySet[Storage]:
        """Return the storage that the login may use, the user's own first."""
        return Storage.objects.filter(Q(user=None) | Q(user_id=self.user_id), site_id=self.site_id).order_by("-scope")

    @cached_property
    def storage(self) -> Storage:
        return self.storages().filter(name=DEFAULT)[0]

    @property
    def root(self) -> str:
        """The $SWIF_DIR of a workflow that names no storage."""
        return self.storage.root_of(self)

    @property
    def log_root(self) -> str:
        return self.logs_under(self.root)

    def logs_under(self, root: str) -> str:
        return self.own(self.site.logs) if self.site.logs else self.expand(f"{root}/logs/{{user}}")

    @property
    def results(self) -> str:
        """The user's WDL store, if this login is at the home site."""
        return self.own(self.site.results) if self.site.results else self.expand(f"{self.root}/results/{{user}}")

    @property
    def images(self) -> str:
        """The directory of the images that are not shared with other users."""
        return f"{self.root}/images"

    @property
    def scratch(self) -> str:
        return self.site.scratch and self.expand(self.site.scratch)

    @property
    def spool(self) -> str:
        if not (spool := self.site.spool):
            return f"{self.root}/spool"
        # Not even the owner's files lie in the shared directory itself: another user could take their names first.
        return self.own(spool if "{user}" in spool or not self.user.owns_server else f"{spool}/user-{{user}}")

    def expand(self, path: str) -> str:
        return _expand(path, self.user.get_username())

    def own(self, path: str, *, shared: bool = True) -> str:
        """Return the login's directory under a setting. Only the owner uses a path without {user} unchanged."""
        # Another login of the same user may be another Unix user, who cannot enter the first one's directory.
        part = "" if self.name == DEFAULT or not shared else f"login-{validators.slug(self.name)}"
        if shared and "{user}" not in path and not self.user.owns_server:
            part = f"user-{{user}}+{part}" if part else "user-{user}"
        return self.expand(f"{path}/{part}")

    def route(self) -> Route:
        if not self.user.is_active:
            raise SiteFault(f"the account {self.user} is not active")
        site, owner = self.site, bool(self.user.owns_server)
        if self.method == self.Method.SSH:
            if self.kept_on not in ("", socket.gethostname()):
                raise SiteFault(f"only {self.kept_on} has the connection of {self}, and this is not that host")
            return Route(site.env, ssh=self.ssh_access())
        if self.method == self.Method.SUDO and self.unix_name:
            return Route(site.env, sudo=self.unix_name)
        if self.method == self.Method.SERVER and site.host:
            raise SiteFault(f"{site} is reached through {site.host}, and {self.user} has no ssh login there")
        if self.method == self.Method.SERVER and owner:
            return Route(site.env)
        if self.method == REMOVED:
            raise SiteFault(f"the login {self} has been removed")
        raise SiteFault(f"{self.user} may not act as the server's own Unix user")

    def ssh_access(self) -> SshAccess:
        owner = bool(self.user.owns_server)
        try:
            hosts = self.hosts()
        except ValidationError as error:
            raise SiteFault(f"the login's own hosts are no longer allowed: {error.messages[0]}") from None
        return replace(
            hosts,
            key=encryption.unseal(self.sealed_key),
            certificate=self.certificate,
            key_file=self.key_file if owner else "",
            agent=self.agent and owner,
            interactive=self.interactive,
            connection_name=self.connection_name,
            flags=self.flags,
        )

    def hosts(self) -> SshAccess:
        """Return the login's hosts, without credentials. Raises ValidationError if they are not allowed."""
        site = self.site
        usual = SshAccess(site.host, site.port, self.unix_name, site.jump_hosts, site.known_hosts, site.host_keys)
        if not (self.host or self.jump_hosts):
            return usual
        own = replace(usual, jump_hosts=self.jump_hosts or site.jump_hosts)
        field = "jump_hosts"
        try:
            read_hops(own.jump_hosts, "")
            field = "host"
            for hop in read_hops(self.host, ""):
                own = replace(own, host=hop.host, port=hop.port)
        except SiteFault as fault:
            raise ValidationError({field: str(fault)}) from None
        if not self.user.owns_server:
            known_hosts.check_allowed(own, usual)
        return own

    @property
    def address(self) -> str:
        """The HOST[:PORT] at which the login signs in."""
        return self.host or self.site.host + ("" if self.site.port == 22 else f":{self.site.port}")

    @property
    def connection_name(self) -> str:
        """The keeper's name for the connection. It changes with the user and the hosts."""
        return f"{self.user_id} {self.tag} {self.unix_name} {self.address} {self.jump_hosts or self.site.jump_hosts}"

    @property
    def flags(self) -> str:
        """The flags that name this login to swif2."""
        return shlex.join(["-site", self.site.name, *([] if self.name == DEFAULT else ["-name", self.name])])

    @property
    def awaits_connection(self) -> str:
        """Why the login must wait for its user to connect, or ""."""
        return not_connected(self.flags) if self.interactive and not self.kept_on else ""

    def shell(self) -> Shell:
        return self.route().shell(str(settings.SWIF_HOME))

    def batch_system(self, direct: bool = False) -> BatchSystem:
        return (Direct if direct else load_batch_system(self.site.batch))(self.site, self.shell(), self.tag)

    def blocked_lease(self) -> Lease | None:
        """Return a lease of this login that a fault of the site is blocking, if there is one."""
        return self.leases.exclude(block_reason="").first()


@lru_cache(maxsize=1024)
def _expand(path: str, username: str) -> str:
    return str(PurePosixPath(path.replace("{user}", validators.slug(username))))
