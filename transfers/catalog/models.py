"""The catalog's models, including the tables that searches and the crawler use."""

from typing import Any

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from sites.db.fields import Flag, digest
from sites.db.text import MAX_KEY
from sites.models import Login

MAX_NAME = 255
MAX_WORD = 64
# What MySQL can index.
MAX_CONTAINER_PATH = 700
MAX_TEXT_VALUE = 256
BLOCK_SIZE = 1024


def path_key(path: str) -> str:
    return digest(path)[:32]


def _owner(**options: Any) -> models.ForeignKey:
    return models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.PROTECT, related_name="+", **options)


class ScanStatus(models.TextChoices):
    UNSCANNED = "UNSCANNED"
    OK = "OK", "OK"
    MISSING = "MISSING"
    # The size or checksum differs from the master's.
    MISMATCH = "MISMATCH"


class Container(models.Model):
    """A folder, or a group, which holds only datasets. The root has no row."""

    class Kind(models.TextChoices):
        FOLDER = "folder"
        GROUP = "group"

    kind = models.CharField(max_length=6, choices=Kind, default=Kind.FOLDER)
    parent = models.ForeignKey("self", null=True, on_delete=models.PROTECT, related_name="children", db_index=False)
    name = models.CharField(max_length=MAX_NAME)
    path = models.CharField(max_length=MAX_CONTAINER_PATH)
    depth = models.IntegerField(default=0)
    owner = _owner()
    description = models.TextField(blank=True)
    metadata = models.JSONField(default=dict)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["path"], name="one_container_per_path")]
        indexes = [models.Index(fields=["parent", "name"], name="container_name")]

    def __str__(self) -> str:
        return self.path

    def get_absolute_url(self) -> str:
        return reverse("catalog-folder", args=[self.id]) if self.id else reverse("catalog")


class Dataset(models.Model):
    container = models.ForeignKey(Container, on_delete=models.PROTECT, related_name="datasets", db_index=False)
    name = models.CharField(max_length=MAX_NAME)
    # Sorts run_2 before run_10. See sites/db/text.py.
    sort_name = models.CharField(max_length=MAX_KEY, blank=True)
    data_type = models.CharField(max_length=MAX_WORD)
    file_format = models.CharField(max_length=MAX_WORD, blank=True)
    owner = _owner()

    # The rest repeats the latest version and its master location, so that a search reads one table. See index.py.
    latest = models.ForeignKey(
        "Version", null=True, on_delete=models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False
    )
    version_number = models.IntegerField(default=0)
    registered_at = models.DateTimeField(default=timezone.now)
    superseded = Flag(default=False)
    site = models.CharField(max_length=100, blank=True)
    scan_status = models.CharField(max_length=10, choices=ScanStatus, default=ScanStatus.UNSCANNED)
    size = models.BigIntegerField(null=True)
    event_count = models.BigIntegerField(null=True)
    run_min = models.BigIntegerField(null=True)
    run_max = models.BigIntegerField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["container", "name"], name="one_dataset_per_name")]
        indexes = [
            models.Index(fields=[field], name=f"dataset_{field}")
            for field in (
                *("container", "name", "data_type", "file_format", "version_number", "registered_at", "superseded"),
                *("site", "scan_status", "size", "event_count", "run_min", "run_max", "sort_name"),
            )
        ] + [models.Index(fields=["container", "sort_name"], name="dataset_container_sort_name")]

    def __str__(self) -> str:
        return self.path

    def get_absolute_url(self) -> str:
        return reverse("dataset", args=[self.id])

    @property
    def path(self) -> str:
        return f"{self.container.path}/{self.name}"


class Version(models.Model):
    dataset = models.ForeignKey(Dataset, on_delete=models.CASCADE, related_name="versions", db_index=False)
    number = models.IntegerField()
    metadata = models.JSONField(default=dict)
    # The attempt that made it has been rolled back.
    superseded = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["dataset", "number"], name="one_version_per_number")]

    def __str__(self) -> str:
        return f"{self.dataset.path};v={self.number}"

    def get_absolute_url(self) -> str:
        return f"{reverse('dataset', args=[self.dataset_id])}?version={self.number}"


class Location(models.Model):
    version = models.ForeignKey(Version, on_delete=models.CASCADE, related_name="locations", db_index=False)
    # Free text. It need not be one of our sites.
    site = models.CharField(max_length=100)
    # An absolute path, which is on tape if it lies under /mss, or a URL.
    path = models.TextField()
    path_key = models.CharField(max_length=32)
    # NULL once another version has been registered at the same place, whose file is the one that lies there now.
    current = Flag(null=True, default=True)
    master = models.BooleanField(default=False)
    # The user who registered the path. The crawler looks at the file as that user.
    owner = _owner(db_index=False, db_constraint=False)
    created_at = models.DateTimeField(default=timezone.now)

    scan_status = models.CharField(max_length=10, choices=ScanStatus, default=ScanStatus.UNSCANNED)
    scan_note = models.TextField(blank=True)
    scanned_at = models.DateTimeField(null=True)
    size = models.BigIntegerField(null=True)
    checksum = models.CharField(max_length=100, blank=True)
    event_count = models.BigIntegerField(null=True)
    run_min = models.BigIntegerField(null=True)
    run_max = models.BigIntegerField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["version", "site"], name="one_location_per_site"),
            models.UniqueConstraint(fields=["path_key", "site", "current"], name="one_location_per_file"),
        ]
        indexes = [models.Index(fields=["site"], name="location_site")]

    def __str__(self) -> str:
        return f"{self.path}@{self.site}"


class Attribute(models.Model):
    """One item of the metadata of a dataset's latest version, as a search reads it."""

    pk = models.CompositePrimaryKey("dataset_id", "name")
    dataset = models.ForeignKey(
        Dataset, on_delete=models.CASCADE, related_name="+", db_constraint=False, db_index=False
    )
    name = models.CharField(max_length=MAX_WORD)
    # From metadata.sort_key.
    value = models.CharField(max_length=MAX_TEXT_VALUE + 1)

    class Meta:
        indexes = [models.Index(fields=["name", "value", "dataset"], name="attribute_value")]

    def __str__(self) -> str:
        return f"{self.name} of dataset {self.dataset_id}"


class Block(models.Model):
    """The datasets whose ids, divided by BLOCK_SIZE, give its number. A search skips the blocks that cannot matter."""

    number = models.BigIntegerField(primary_key=True)
    # Every name that the block's datasets have had, each followed by a slash.
    names = models.TextField()

    def __str__(self) -> str:
        return f"block {self.number}"


class Span(models.Model):
    """The least and the greatest sort key that a field has had in a block. It never narrows."""

    block = models.BigIntegerField(db_index=True)
    field = models.CharField(max_length=MAX_WORD + 1)
    low = models.CharField(max_length=MAX_TEXT_VALUE + 1)
    high = models.CharField(max_length=MAX_TEXT_VALUE + 1)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["field", "block"], name="one_span_per_field")]

    def __str__(self) -> str:
        return f"{self.field} in block {self.block}"


class Scan(models.Model):
    """A location that the crawler has yet to look at, or to look at again."""

    location = models.OneToOneField(Location, on_delete=models.CASCADE, related_name="scan")
    owner = _owner(db_index=False, db_constraint=False)
    # NULL until one of the owner's crawlers has worked out which login sees the file.
    login = models.ForeignKey(Login, null=True, on_delete=models.SET_NULL, related_name="+")
    due_at = models.DateTimeField(default=timezone.now)
    tries = models.IntegerField(default=0)
    # The file is there, and so large that its checksum is left to a detached task.
    summing = Flag(default=False)

    class Meta:
        indexes = [models.Index(fields=["owner", "login", "summing", "due_at"], name="scan_due")]

    def __str__(self) -> str:
        return f"scan of location {self.location_id}"
