"""A site and its settings. The reference of settings is generated from the fields' help texts."""

import difflib
import re
import socket
from collections.abc import Callable
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models, transaction

from sites import movers
from sites.batch import batch_system_names, load_batch_system, sbatch_flags
from sites.db.prepared import PreparedModel
from sites.models import validators

# The name of the login and the storage that a workflow uses if it names none.
DEFAULT = "default"
DEFAULT_STAGE_AHEAD = 500
MOUNTABLE_PATH = re.compile(r"(/(?!\.\.?(/|\Z))[^/:,\0]+)+/?")


def count(help_text: str) -> "models.IntegerField[int | None, int | None]":
    return models.PositiveIntegerField(null=True, blank=True, validators=[MinValueValidator(1)], help_text=help_text)


def size(help_text: str) -> "models.IntegerField[int | None, int | None]":
    return models.BigIntegerField(null=True, blank=True, validators=[MinValueValidator(1)], help_text=help_text)


def text(validator: Callable[[str], None], help_text: str, default: str = "") -> "models.CharField[str, str]":
    return models.CharField(max_length=500, blank=True, default=default, validators=[validator], help_text=help_text)


def json(kind: type, help_text: str) -> models.JSONField:
    return models.JSONField(default=kind, blank=True, help_text=help_text)


class Site(PreparedModel):
    class ForeignOptions(models.TextChoices):
        DROP = "drop", "drop: run the job without them"
        REFUSE = "refuse", "refuse: fail the process"
        PASS = "pass", "pass: give them to sbatch all the same"
        DROP_ALL = "drop-all", "drop-all: use no task's options, even Slurm's"

    class Containers(models.TextChoices):
        NONE = "none", "none: commands run on the host"
        APPTAINER = "apptainer", "Apptainer or Singularity"
        PODMAN_HPC = "podman-hpc", "podman-hpc"
        SHIFTER = "shifter", "Shifter"

    name = models.CharField(
        max_length=100,
        unique=True,
        validators=[RegexValidator(r"^\w[\w./-]*\Z", "may hold only letters, digits and _ . / -")],
    )
    batch = models.CharField(
        "batch system",
        max_length=40,
        validators=[validators.validate_batch],
        help_text="The batch system: local, slurm, htcondor, or one that a package adds.",
    )
    root = models.CharField(
        max_length=500,
        validators=[validators.validate_directory],
        help_text="The site's $SWIF_DIR, which every login host and compute node must see. May hold {user}.",
    )
    default = models.BooleanField(default=False, help_text="Whether workflows that name no site run here.")
    logs = text(
        validators.validate_directory,
        "Where logs go if a job names no path. May hold {user}. Default: $SWIF_DIR/logs/{user}.",
    )
    scratch = text(
        validators.validate_scratch,
        "A directory on each compute node, in which jobs work. May hold {user} and $VARIABLES.",
    )
    env = json(dict, "Variables for batch commands and jobs. A PATH here replaces the whole PATH.")
    setup = models.TextField(
        blank=True,
        validators=[validators.validate_setup],
        help_text="Lines of bash that run on the node before each job, such as: module load apptainer",
    )
    poll_interval = models.FloatField(
        null=True,
        blank=True,
        validators=[MinValueValidator(0.1)],
        help_text="Seconds between a login's queries to the batch system. Default: 30; htcondor: 15; local: 1.",
    )
    submit_timeout = models.FloatField(
        default=60,
        validators=[MinValueValidator(1)],
        help_text="Seconds after which a submission that has left no trace counts as not made.",
    )
    max_jobs = count("Most batch jobs per login at once. Default: no limit.")
    bundle = models.DurationField(
        null=True,
        blank=True,
        validators=[validators.validate_bundle],
        help_text='How long a bundle lasts, such as "30min", for workflows that do not say. Default: no bundles.',
    )
    cores = count("Cores that the local batch system may use. Default: all.")
    disk_flag = models.CharField(
        max_length=200,
        blank=True,
        validators=[validators.validate_disk_flag],
        help_text="The sbatch flag that asks for disk, such as --gres=disk:{mb}. Default: none is passed.",
    )
    sbatch_flags = json(list, 'Flags for every job, which it may override. Such as ["--nodes=1"].')
    sbatch_required = json(list, 'Options without which a job is refused. Such as ["account", "time"].')
    sbatch_omitted = json(list, 'Options that are never passed on. Such as ["mem"].')
    cluster = text(validators.validate_cluster, "The Slurm cluster, as for sbatch -M. Default: the login host's own.")
    projects = json(dict, 'The account for each Auger project; "*" is any other.')
    tracks = json(dict, 'The partition for each Auger track; "*" is any other.')
    features = json(dict, 'The feature for each OS or node tag; "*" is any other.')
    aliases = json(list, "The site's other names in task files and the catalog.")
    foreign_options = models.CharField(
        max_length=10,
        choices=ForeignOptions,
        default=ForeignOptions.DROP,
        help_text="What becomes of a task's batchOptions that were written for another batch system.",
    )
    containers = models.CharField(
        max_length=10, choices=Containers, default=Containers.NONE, help_text="The runtime for jobs that name an image."
    )
    container_flags = json(list, "More flags for running a container.")
    images = text(
        validators.validate_shared_directory,
        "Where the server's owner keeps Apptainer images for all users. Nobody else may be able to write there.",
    )
    references = json(list, "Directories of read-only data, which are mounted and never staged.")
    results = text(
        validators.validate_directory,
        "At home: the store of WDL calls' outputs. May hold {user}. Default: $SWIF_DIR/results/{user}.",
    )
    results_days = count("At home: days after their last use at which outputs leave the store. Default: never.")
    pinned_to = models.CharField(
        max_length=255, blank=True, help_text="The only host whose workers may reach this site. Default: any."
    )
    max_active = count("Most attempts at once, shared fairly among all users. Default: no limit.")
    stage_ahead = count(
        "Most attempts per login that have inputs and are not yet submitted. Default: twice max_jobs, or 500."
    )
    quota = size("Most bytes of staged inputs and undelivered outputs under the root, of all users together.")

    host = text(validators.validate_host, "The login host, for ssh. Default: the server's own host.")
    port = models.PositiveIntegerField(
        default=22, validators=[MinValueValidator(1), MaxValueValidator(65535)], help_text="The login host's ssh port."
    )
    jump_hosts = text(validators.validate_jump_hosts, "Jump hosts, as for ssh -J: [USER@]HOST[:PORT], with commas.")
    known_hosts = text(
        validators.validate_file,
        "A file on the server with the hosts' keys. Default: ~/.ssh/known_hosts, unless there are host_keys.",
    )
    host_keys = models.TextField(
        blank=True,
        help_text="The hosts' keys, as lines of a known_hosts file. A user's login may use any of these hosts.",
    )
    sudo_name = text(validators.validate_sudo_rule, "Gives everyone a sudo login under this Unix name, such as {user}.")
    sudo_min_uid = models.PositiveIntegerField(default=1000, help_text="The lowest uid to which sudo_name applies.")

    mover = models.CharField(
        max_length=40,
        blank=True,
        validators=[validators.validate_mover],
        help_text="What moves files. Default: sftp if there is a host and this is not home, else copy.",
    )
    globus_collection = text(
        validators.validate_collection, "The Globus collection that has the root, and at home users' own paths."
    )
    globus_path = text(
        validators.validate_globus_path, "The root as Globus sees it. May hold {user}. Default: the same."
    )
    globus_paths = json(
        dict, "At home: directories, and their Globus paths. If set, Globus sees only these and the root."
    )

    home = models.BooleanField(default=False, help_text="Whether users' own paths and the tape library are here.")
    jget = text(validators.validate_tape_command, "The command that reads from tape, such as: jget -m {pairs}")
    jput = text(validators.validate_tape_command, "The command that writes to tape, such as: jput -m {pairs}")
    tape_stubs = text(validators.validate_directory, "The directory of the tape stubs, which jobs call /mss.", "/mss")
    tape_cache = text(validators.validate_directory, "The disk cache that mirrors /mss, if any.", "/cache")
    tape_reads = models.PositiveIntegerField(
        default=2, validators=[MinValueValidator(1)], help_text="Most volumes that one login reads at once."
    )
    spool = text(
        validators.validate_directory,
        "The directory that files pass through, to and from tape. May hold {user}. Default: $SWIF_DIR/spool.",
    )
    spool_quota = size("Most bytes in the spool, of all users together.")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def save(self, *args: Any, **kwargs: Any) -> None:
        if not self.pinned_to and load_batch_system(self.batch).runs_on_this_host:
            self.pinned_to = socket.gethostname()
        if self.home and not self.mover:
            # Store the mover, so that it does not change if another site becomes home.
            self.mover = "copy"
        with transaction.atomic():
            super().save(*args, **kwargs)
            if self.default:
                Site.objects.exclude(id=self.id).update(default=False)
            if self.home:
                Site.objects.exclude(id=self.id).update(home=False)
            same = {name: getattr(self, name) for name in ("root", "quota", "globus_collection", "globus_path")}
            self.storages.update_or_create(user=None, name=DEFAULT, defaults=same)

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
        self._clean_sbatch()
        self._clean_list("aliases", bool, "names")
        self._clean_list("container_flags", str.isprintable, 'words, such as ["--writable-tmpfs"]')
        self._clean_list("references", MOUNTABLE_PATH.fullmatch, "absolute paths, without colons or commas")
        self.references = [path.rstrip("/") for path in self.references]
        self.globus_paths = self.globus_paths or {}
        if not isinstance(self.globus_paths, dict) or not all(
            isinstance(path, str) and path.startswith("/") for pair in self.globus_paths.items() for path in pair
        ):
            raise ValidationError({"globus_paths": "must map absolute paths to absolute paths"})
        if self.host and self.batch in batch_system_names() and load_batch_system(self.batch).runs_on_this_host:
            raise ValidationError({"host": f"the batch system {self.batch} runs jobs on the server's own host"})
        if self.home and self.is_remote:
            raise ValidationError({"mover": "the home site sees users' own paths, so its mover is copy"})
        if self.moves_by in movers.installed():
            movers.load_mover(self.moves_by).check_site(self)
        if self.sudo_name and self.host and self.is_remote:
            raise ValidationError({"sudo_name": "sudo cannot reach a remote site"})
        if (self.jget or self.jput) and self.is_remote:
            raise ValidationError({"jget" if self.jget else "jput": "the tape library belongs to the home site"})

    def _clean_list(self, key: str, is_valid: Callable[[str], object], expected: str) -> None:
        setattr(self, key, words := getattr(self, key) or [])
        if not isinstance(words, list) or not all(isinstance(word, str) and word and is_valid(word) for word in words):
            raise ValidationError({key: f"must be a list of {expected}"})

    def _clean_sbatch(self) -> None:
        self._clean_list("sbatch_flags", str.isprintable, 'words, such as ["--nodes=1"]')
        for key in ("sbatch_required", "sbatch_omitted"):
            self._clean_list(key, str.isprintable, 'words, such as ["mem"]')
        if joined := [word for word in self.sbatch_flags if re.match(r"-[\w-]+\s|-.*\s--?[A-Za-z]", word)]:
            example = '["--nodes=1", "-p", "main"]'
            raise ValidationError({"sbatch_flags": f"{joined[0]!r} must be split, one word each, as in {example}"})
        if reason := sbatch_flags.why_unusable(self.sbatch_flags):
            raise ValidationError({"sbatch_flags": reason})
        for key in ("sbatch_required", "sbatch_omitted"):
            # Each may be written as "mem", "--mem" or "-N".
            options = [sbatch_flags.parse([it if it[0] == "-" else f"--{it}"])[0] for it in getattr(self, key)]
            if odd := [it for it in options if it.value is not None or not re.fullmatch(r"\w[\w-]+", it.name)]:
                raise ValidationError({key: f'{odd[0].words[0]} is not the name of one option, such as "mem"'})
            setattr(self, key, [option.name for option in options])
            # Any other name may be an option of the site's own.
            for name in set(getattr(self, key)) - sbatch_flags.NAMES:
                alike = [each for each in sbatch_flags.NAMES if each[0] == name[0]]
                for meant in difflib.get_close_matches(name, alike, n=1, cutoff=0.65):
                    raise ValidationError({key: f"sbatch has no option --{name}; did you mean {meant}?"})
        if both := set(self.sbatch_omitted) & {*self.sbatch_required, *sbatch_flags.options_in(self.sbatch_flags)}:
            raise ValidationError({"sbatch_omitted": f"--{min(both)} is in sbatch_required or sbatch_flags too"})

    @property
    def moves_by(self) -> str:
        return self.mover or ("sftp" if self.host and not self.home else "copy")

    @property
    def is_remote(self) -> bool:
        """Whether the site cannot see users' own paths."""
        return self.moves_by != "copy"

    @property
    def has_containers(self) -> bool:
        return self.containers != self.Containers.NONE

    @property
    def most_staged_ahead(self) -> int:
        return self.stage_ahead or (2 * self.max_jobs if self.max_jobs else DEFAULT_STAGE_AHEAD)

    @classmethod
    def find_home(cls) -> "Site | None":
        """Return the home site. By default it is the local site with tape, else the default, else the oldest."""
        near = [site for site in cls.objects.all() if not site.is_remote]
        return min(
            near,
            key=lambda site: (not site.home, not (site.jget or site.jput), not site.default, site.id),
            default=None,
        )

    @classmethod
    def by_any_name(cls) -> dict[str, "Site"]:
        """Return the sites by name and by alias. A name wins over another site's alias."""
        sites = list(cls.objects.all())
        return {alias: site for site in sites for alias in site.aliases} | {site.name: site for site in sites}

    def translate(self, table: str, name: str) -> str:
        """Map an Auger name through the site's "projects", "tracks" or "features"."""
        names = getattr(self, table)
        return names.get(name, names.get("*", name))

    @property
    def reachable_from_here(self) -> bool:
        return self.pinned_to in ("", socket.gethostname())
