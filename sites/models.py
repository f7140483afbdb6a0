import re
import socket
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator, RegexValidator
from django.db import models, transaction
from django.utils import timezone

from sites.batch import BatchSystem, batch_system_names, load_batch_system
from sites.shells import Shell
from sites.shells.local import LocalShell

# Left in a site's scratch directory for the compute node to fill in.
SCRATCH_VARIABLE = r"\$(?:([A-Za-z_][A-Za-z0-9_]*)|\{([A-Za-z_][A-Za-z0-9_]*)\})"


def slug(name: str) -> str:
    """A name made safe for a directory and for a batch system."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name).lstrip(".-")[:60] or "_"


def validate_directory(path: str) -> None:
    if not path.startswith("/") or path.strip("/") == "" or ".." in PurePosixPath(path).parts:
        raise ValidationError("must be an absolute path other than /, without ..")
    if not path.isprintable():
        raise ValidationError("must not hold control characters")
    if "{" in path.replace("{user}", ""):
        raise ValidationError("may hold no placeholder but {user}")


def validate_scratch(path: str) -> None:
    validate_directory(re.sub(SCRATCH_VARIABLE, "/variable", path))


def validate_disk_flag(flag: str) -> None:
    if not re.fullmatch(r"-[^\s{}]+\{mb\}[^\s{}]*", flag):
        raise ValidationError("must be one flag that holds {mb}, such as --tmp={mb}")


def validate_batch(name: str) -> None:
    if name not in batch_system_names():
        raise ValidationError(f"unknown batch system {name!r}; there are: {', '.join(batch_system_names())}")


class Site(models.Model):
    name = models.CharField(
        max_length=100,
        unique=True,
        validators=[RegexValidator(r"^\w[\w./-]*\Z", "may hold only letters, digits and _ . / -")],
    )
    batch = models.CharField("batch system", max_length=40, validators=[validate_batch])
    root = models.CharField(
        max_length=500,
        validators=[validate_directory],
        help_text="$SWIF_DIR, which the compute nodes must see. May hold {user}.",
    )
    default = models.BooleanField(default=False, help_text="Workflows that name no site run here.")
    logs = models.CharField(
        max_length=500,
        blank=True,
        validators=[validate_directory],
        help_text="Where logs go if a job names no path. May hold {user}. Default: $SWIF_DIR/logs/{user}.",
    )
    scratch = models.CharField(
        max_length=500,
        blank=True,
        validators=[validate_scratch],
        help_text="A directory on each compute node, in which jobs work. May hold {user} and $VARIABLES.",
    )
    env = models.JSONField(default=dict, blank=True, help_text="Variables for batch commands and jobs.")
    poll_interval = models.FloatField(
        null=True,
        blank=True,
        validators=[MinValueValidator(0.1)],
        help_text="Seconds between questions to the batch system while no job reports its end. Default: 30; local: 1.",
    )
    submit_timeout = models.FloatField(
        default=60,
        validators=[MinValueValidator(1)],
        help_text="Seconds after which a submission that nobody has heard of counts as not made.",
    )
    max_jobs = models.PositiveIntegerField(
        null=True, blank=True, validators=[MinValueValidator(1)], help_text="Most batch jobs per login at once."
    )
    cores = models.PositiveIntegerField(
        null=True,
        blank=True,
        validators=[MinValueValidator(1)],
        help_text="Cores that the local batch system may use. Default: all.",
    )
    disk_flag = models.CharField(
        max_length=200,
        blank=True,
        validators=[validate_disk_flag],
        help_text="The sbatch flag that asks for disk, such as --gres=disk:{mb}.",
    )
    projects = models.JSONField(default=dict, blank=True, help_text='Accounts by Auger project; "*" is any other.')
    tracks = models.JSONField(default=dict, blank=True, help_text='Partitions by Auger track; "*" is any other.')
    features = models.JSONField(default=dict, blank=True, help_text='Features by OS or node tag; "*" is any other.')
    pinned_to = models.CharField(
        max_length=255, blank=True, help_text="The only host whose workers may reach this site. Default: any."
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        if not self.pinned_to and load_batch_system(self.batch).runs_on_this_host:
            self.pinned_to = socket.gethostname()
        with transaction.atomic():
            super().save(*args, **kwargs)
            if self.default:
                Site.objects.exclude(id=self.id).update(default=False)

    def clean(self) -> None:
        self.env = self.env or {}
        if not isinstance(self.env, dict) or not all(
            re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and isinstance(value, str) and "\0" not in value
            for name, value in self.env.items()
        ):
            raise ValidationError({"env": "must map variable names to strings"})
        for key in ("projects", "tracks", "features"):
            setattr(self, key, table := getattr(self, key) or {})
            if not isinstance(table, dict) or not all(
                isinstance(value, str) and value.isprintable() and len(value) <= 100 for value in table.values()
            ):
                raise ValidationError({key: "must map names to names"})

    def translate(self, table: str, name: str) -> str:
        """What an Auger name in "projects", "tracks" or "features" is called here."""
        names = getattr(self, table)
        return names.get(name, names.get("*", name))

    @property
    def reachable_from_here(self) -> bool:
        return self.pinned_to in ("", socket.gethostname())


class Login(models.Model):
    """How to act as one user at one site."""

    class Method(models.TextChoices):
        SERVER = "server", "as the server's own Unix user"

    user = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="logins")
    site = models.ForeignKey(Site, on_delete=models.CASCADE, related_name="logins")
    method = models.CharField(max_length=20, choices=Method)
    polled_at = models.DateTimeField(null=True, editable=False)
    # Since when one or another of its loops has been held, without a break.
    held_since = models.DateTimeField(null=True, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["user", "site"], name="one_login_per_user_and_site")]

    def __str__(self) -> str:
        return f"{self.user} at {self.site}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        with transaction.atomic():
            super().save(*args, **kwargs)
            for loop in LOGIN_LOOPS:
                Lease.objects.get_or_create(loop=loop, scope=self.id, login=self)

    @property
    def root(self) -> str:
        """This login's $SWIF_DIR."""
        return self._expand(self.site.root)

    @property
    def log_root(self) -> str:
        return self._expand(self.site.logs or f"{self.root}/logs/{{user}}")

    @property
    def scratch(self) -> str:
        return self.site.scratch and self._expand(self.site.scratch)

    def _expand(self, path: str) -> str:
        return str(PurePosixPath(path.replace("{user}", slug(self.user.get_username()))))

    def shell(self) -> Shell:
        return LocalShell(self.site.env)

    def batch_system(self) -> BatchSystem:
        return load_batch_system(self.site.batch)(self.site, self.shell())

    def hold(self) -> "Lease | None":
        """The lease on which a fault of the site is holding this login, if any."""
        return self.leases.exclude(hold_reason="").first()


class Loop(models.TextChoices):
    ANALYSIS = "analysis"
    CONDITION = "condition"
    TRANSFER = "transfer"
    DISPATCH = "dispatch"
    POLLING = "polling"
    REAP = "reap"
    RULES = "rules"
    NOTIFY = "notify"
    TRENDS = "trends"


# These see every workflow at once. The others run once for each login.
GLOBAL_LOOPS = [Loop.ANALYSIS, Loop.NOTIFY, Loop.TRENDS]
LOGIN_LOOPS = [loop for loop in Loop if loop not in GLOBAL_LOOPS]


class Lease(models.Model):
    """The right to run one loop for one login, and when that is next due."""

    loop = models.CharField(max_length=20)
    login = models.ForeignKey(Login, null=True, on_delete=models.CASCADE, related_name="leases")
    # The login's id, or 0: a unique index lets NULL repeat.
    scope = models.BigIntegerField(default=0)

    wakeups = models.BigIntegerField(default=0)
    due_at = models.DateTimeField(default=timezone.now, db_index=True)
    queued_until = models.DateTimeField(default=timezone.now)

    epoch = models.BigIntegerField(default=0)
    holder_host = models.CharField(max_length=255, blank=True)
    holder_pid = models.IntegerField(null=True)
    expires_at = models.DateTimeField(default=timezone.now)

    # Holds are per loop, so that a submit limit does not stop polling, and a good poll does not lift the limit.
    hold_reason = models.TextField(blank=True)
    held_until = models.DateTimeField(default=timezone.now)
    faults = models.IntegerField(default=0)

    finished_at = models.DateTimeField(null=True)
    duration = models.FloatField(null=True)
    error = models.TextField(blank=True)
    # Of all its passes so far.
    passes = models.BigIntegerField(default=0)
    busy_secs = models.FloatField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["loop", "scope"], name="one_lease_per_loop_and_login")]

    def __str__(self) -> str:
        return f"{self.loop} for {self.login}" if self.login else self.loop

    def lag(self, now: datetime) -> float:
        """For how many seconds a pass has been due, with no worker on it."""
        return max(0.0, (now - max(self.due_at, self.expires_at, self.held_until)).total_seconds())


class Hold(models.Model):
    """An operator's word that nothing is to be submitted to a site for a time. What runs there goes on."""

    site = models.ForeignKey(Site, on_delete=models.CASCADE, related_name="holds")
    reason = models.CharField(max_length=300)
    starts_at = models.DateTimeField()
    ends_at = models.DateTimeField(null=True, db_index=True)
    placed_by = models.CharField(max_length=150)

    class Meta:
        ordering = ["starts_at", "id"]

    def __str__(self) -> str:
        start = "" if self.begun else f" from {self.starts_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        end = f" until {self.ends_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if self.ends_at else ""
        return f"{self.site} is held by {self.placed_by}{start}{end}: {self.reason}"

    @property
    def begun(self) -> bool:
        return self.starts_at <= timezone.now()


class Message(models.Model):
    """A line of the message log. sites/messages.py writes them."""

    class Level(models.IntegerChoices):
        INFO = 20, "info"
        WARNING = 30, "warning"
        ERROR = 40, "error"

    # The last of the `times` that it was said.
    at = models.DateTimeField(db_index=True)
    times = models.IntegerField(default=1)
    level = models.IntegerField(choices=Level)
    # A loop's name, "operator" or "watchdog".
    source = models.CharField(max_length=20)
    site = models.ForeignKey(Site, null=True, on_delete=models.CASCADE, related_name="+")
    login = models.ForeignKey(Login, null=True, on_delete=models.CASCADE, related_name="+")
    text = models.TextField()

    def __str__(self) -> str:
        return self.text
