"""The settings of a pool and of its node classes."""

import math
import re
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.core.validators import BaseValidator, MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.urls import reverse

from sites.batch import sbatch_flags
from sites.db.fields import digest
from sites.db.prepared import PreparedModel
from sites.models import DEFAULT, Login, Site, validators
from sites.models.site import text
from sites.pools.packing import UNCOUNTED_DISK, NodeType, Size

MOST_NODES = 10_000
# Raise this when a change makes running pilots unfit for new jobs. They are then drained.
PILOT_VERSION = 2
# The sbatch options that a class's own settings give, or that would make a pilot anything but one whole node.
OWN_OPTION = re.compile(
    r"time|time-min|mem|mem-per-\w+|cpus-per-task|nodes|ntasks[\w-]*|exclusive|oversubscribe|job-name|output|error"
    r"|chdir|requeue"
)

validate_name = RegexValidator(r"^\w[\w./-]*\Z", "may hold only letters, digits and _ . / -")
validate_word = RegexValidator(r"^[!-~]+\Z", "must be one word")


def between(least: int | timedelta, most: int | timedelta, words: str = "") -> list[BaseValidator]:
    message = f"must be {words or f'from {least} to {most:,}'}"
    return [MinValueValidator(least, message), MaxValueValidator(most, message)]


def mebibytes(size: int) -> int:
    return math.ceil(size / sbatch_flags.MIB)


class Pool(PreparedModel):
    name = models.CharField(max_length=100, unique=True, validators=[validate_name])
    site = models.OneToOneField(
        Site,
        on_delete=models.PROTECT,
        related_name="pool",
        verbose_name="HTCondor site",
        help_text="Where the jobs are submitted.",
        error_messages={"unique": "that site has a pool already"},
    )
    slurm = models.ForeignKey(
        Site, on_delete=models.PROTECT, related_name="+", verbose_name="Slurm site", help_text="Where nodes are rented."
    )
    config = text(
        validators.validate_file,
        "HTCondor's configuration for workers, as the nodes see it. Default: the HTCondor site's CONDOR_CONFIG.",
    )
    master = text(validators.validate_file, "condor_master, as the nodes see it. Default: on the HTCondor site's PATH.")
    tokens = text(validators.validate_directory, "The directory of a worker's token. May hold {user}.")
    idle = models.DurationField(
        default=timedelta(minutes=5),
        validators=between(timedelta(seconds=1), timedelta(days=1), 'from "1s" to "24h"'),
        help_text="How long a node stays without work.",
    )
    keep_for = models.JSONField(
        default=list, blank=True, help_text="Accounts that keep each class's least nodes. Default: the server's owner."
    )
    paused = models.BooleanField(default=False, help_text="Rent nothing, and return each node when its jobs end.")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("pool", args=[self.id])

    def clean(self) -> None:
        for field, batch in [("site", "htcondor"), ("slurm", "slurm")]:
            if (site := getattr(self, field, None)) and site.batch != batch:
                raise ValidationError({field: f"the batch system of {site} is {site.batch}, and must be {batch}"})
        if self.site_id and self.slurm_id and self.slurm.pinned_to not in ("", self.site.pinned_to):
            raise ValidationError({"slurm": f"{self.slurm} is pinned to {self.slurm.pinned_to}; pin {self.site} there"})
        self.keep_for = self.keep_for or []
        if not isinstance(self.keep_for, list) or not all(isinstance(name, str) for name in self.keep_for):
            raise ValidationError({"keep_for": 'must be a list of accounts, such as ["alice"]'})
        accounts = Login.user.field.related_model._default_manager
        for name in self.keep_for:
            if not accounts.filter(username=name).exists():
                raise ValidationError({"keep_for": f"there is no account {name!r}"})

    def stands_by_for(self, login: Login) -> bool:
        chosen = login.user.get_username() in self.keep_for if self.keep_for else bool(login.user.owns_server)
        return chosen and login.name == DEFAULT and not self.paused


class NodeClass(models.Model):
    pool = models.ForeignKey(Pool, on_delete=models.CASCADE, related_name="classes")
    name = models.CharField(max_length=40, validators=[validate_name])
    cores = models.IntegerField(validators=between(1, 100_000), help_text="The cores of one node.")
    memory = models.BigIntegerField(
        validators=between(10**8, 10**15, 'a size from "100MB" to "1000TB"'),
        help_text='The memory of one node, such as "64GB".',
    )
    time = models.DurationField(
        "wall time",
        validators=between(timedelta(minutes=1), timedelta(days=365), 'a time from "1min" to "365days"'),
        help_text='For how long a node is rented, such as "8h".',
    )
    gpus = models.IntegerField("GPUs", default=0, validators=between(0, 1000), help_text="The GPUs of one node.")
    disk = models.BigIntegerField(
        null=True,
        blank=True,
        validators=between(10**8, 10**15, 'a size from "100MB" to "1000TB"'),
        help_text="Default: jobs' requests for disk are not counted.",
    )
    least = models.IntegerField(
        default=0, validators=between(0, MOST_NODES), help_text="Nodes that each account in keep_for has, even idle."
    )
    most = models.IntegerField(validators=between(0, MOST_NODES), help_text="Nodes of all users together.")
    account = text(validate_word, "May hold {user}. Default: each user's own default in Slurm.")
    partition = text(validate_word, "The Slurm partition.")
    constraint = text(validate_word, "The Slurm feature.")
    sbatch = models.JSONField("sbatch flags", default=list, blank=True, help_text='Such as ["--qos=regular"].')

    class Meta:
        ordering = ["gpus", "memory", "cores", "time", "id"]
        verbose_name_plural = "node classes"
        constraints = [models.UniqueConstraint(fields=["pool", "name"], name="one_class_per_name")]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if self.least and self.most is not None and self.least > self.most:
            raise ValidationError({"least": f"is more than most, which is {self.most}"})
        self.sbatch = self.sbatch or []
        if not isinstance(self.sbatch, list) or not all(
            isinstance(flag, str) and flag and flag.isprintable() for flag in self.sbatch
        ):
            raise ValidationError({"sbatch": 'must be a list of words, such as ["--qos=regular"]'})
        for option in sbatch_flags.parse(self.sbatch):
            flag = option.words[0]
            # sbatch would take a stray word for the script.
            if re.match(r"-[^= ]* ", flag) or not option.name:
                raise ValidationError({"sbatch": f'{flag!r} is not one flag; write them as ["--qos=regular", ...]'})
            if OWN_OPTION.fullmatch(option.name) or option.name in sbatch_flags.UNUSABLE:
                raise ValidationError({"sbatch": f"{flag} cannot be used: a pilot is one node, of the class's size"})
        if reason := sbatch_flags.why_unusable(self.sbatch):
            raise ValidationError({"sbatch": reason})

    @property
    def wall_secs(self) -> int:
        """Return the wall time, rounded up to whole minutes as Slurm does."""
        return 60 * math.ceil(self.time.total_seconds() / 60)

    @property
    def kind(self) -> NodeType:
        disk = mebibytes(self.disk) if self.disk else UNCOUNTED_DISK
        return NodeType(self.id, Size(self.gpus, mebibytes(self.memory), self.cores, disk), self.wall_secs, self.most)

    @property
    def recipe(self) -> str:
        """Return a digest of every setting that affects a pilot."""
        pool, asked = self.pool, (self.account, self.partition, self.constraint, self.sbatch)
        paths = pool.config, pool.master, pool.tokens
        return digest(PILOT_VERSION, self.id, *self.kind.size, self.wall_secs, *asked, pool.slurm_id, *paths)
