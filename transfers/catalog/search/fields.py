"""The fields that a query can name or sort by, and the table in which each is found."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db.models import Exists, F, OuterRef, Q, QuerySet, Subquery

from transfers.catalog import metadata
from transfers.catalog.errors import Refused
from transfers.catalog.metadata import NUMERIC, TEXT, TIME
from transfers.catalog.models import MAX_WORD, Attribute, Dataset, Location

BOOLEAN = "b"
MAX_NUMBER = 2**63 - 1
# Reaches metadata that has the name of a built-in field.
METADATA_PREFIX = "metadata."


@dataclass(frozen=True)
class Field:
    """A column of the dataset itself. In the methods, `q` is a condition on `rows()`."""

    name: str
    column: str
    type: str = TEXT

    # The column of rows() with the dataset's id.
    link = "id"

    def rows(self) -> QuerySet:
        return Dataset.objects.all()

    def test(self, q: Q) -> Q:
        """Convert `q` to a condition that is checked for one dataset at a time."""
        return q

    def lead(self, q: Q) -> Q:
        """Convert `q` to a condition on datasets from which the database can start its search."""
        return q

    def value(self) -> F | Subquery:
        return F(self.column)

    @property
    def is_optional(self) -> bool:
        return bool(getattr(Dataset._meta.get_field(self.column), "null", False))


class MetadataField(Field):
    link = "dataset_id"
    is_optional = True

    def rows(self) -> QuerySet:
        return Attribute.objects.filter(name=self.name)

    def test(self, q: Q) -> Q:
        return Q(Exists(self.rows().filter(q, dataset_id=OuterRef("id"))))

    def lead(self, q: Q) -> Q:
        return Q(id__in=self.rows().filter(q).values(self.link))

    def value(self) -> F | Subquery:
        return Subquery(self.rows().filter(dataset_id=OuterRef("id")).values(self.column))


class LocationField(Field):
    """A condition on this field holds if it holds for any location of the latest version."""

    link = "version__dataset_id"

    def rows(self) -> QuerySet:
        return Location.objects.all()

    def test(self, q: Q) -> Q:
        return Q(Exists(self.rows().filter(q, version_id=OuterRef("latest_id"))))

    def lead(self, q: Q) -> Q:
        return Q(id__in=self.rows().filter(q).values(self.link)) & self.test(q)


ID = Field("id", "id", NUMERIC)
NAME = Field("name", "name")
NATURAL_NAME = Field("name", "sort_name")
SCAN_STATUS = Field("scanStatus", "scan_status")
CONTAINER = Field("container", "container_id", NUMERIC)
OWNER = Field("owner", "owner__username")
RESOURCE = LocationField("resource", "path")
ANY_SITE = LocationField("sites", "site")
SUPERSEDED = Field("superseded", "superseded", BOOLEAN)
SORTABLE = [
    NAME,
    Field("dataType", "data_type"),
    Field("fileFormat", "file_format"),
    Field("versionId", "version_number", NUMERIC),
    Field("created", "registered_at", TIME),
    SUPERSEDED,
    Field("site", "site"),
    SCAN_STATUS,
    Field("size", "size", NUMERIC),
    Field("eventCount", "event_count", NUMERIC),
    Field("runMin", "run_min", NUMERIC),
    Field("runMax", "run_max", NUMERIC),
]
BUILT_IN = {field.name.lower(): field for field in [*SORTABLE, OWNER, RESOURCE]}
OLD_NAMES = {"datasetname": "name", "filesizebytes": "size", "numberevents": "eventcount", "version": "versionid"}


def named(name: str) -> Field:
    """Return the field with this name. Built-in names ignore case, and any other name is metadata."""
    if built_in := BUILT_IN.get(OLD_NAMES.get(name.lower(), name.lower())):
        return built_in
    name = name.removeprefix(METADATA_PREFIX)
    if len(name) > MAX_WORD or not re.fullmatch(metadata.NAME, name):
        raise Refused(f"{name[:MAX_WORD]!a} is not the name of a field")
    return MetadataField(name, "value", metadata.type_by_name(name))


class Hit(NamedTuple):
    value: Any
    id: int


@dataclass(frozen=True)
class Order:
    """Datasets without a value come last, and those with equal values come by id. Cursors are signed with its repr."""

    field: Field
    descending: bool = False

    @property
    def sign(self) -> int:
        return -1 if self.descending else 1

    def by(self, *columns: str) -> list[str]:
        return [f"-{column}" if self.descending else column for column in dict.fromkeys(columns)]

    def past(self, hit: Hit, column: str, link: str) -> Q:
        beyond = "lt" if self.descending else "gt"
        later = Q((f"{column}__{beyond}", hit.value)) | Q((f"{link}__{beyond}", hit.id))
        return Q((f"{column}__{beyond}e", hit.value)) & later

    def sorted(self, hits: Iterable[Hit]) -> list[Hit]:
        distinct = set(hits)
        valued = sorted((hit for hit in distinct if hit.value is not None), reverse=self.descending)
        return valued + sorted((hit for hit in distinct if hit.value is None), key=lambda hit: hit.id * self.sign)

    def precedes(self, first: Hit, second: Hit) -> bool:
        return self.sorted([first, second])[0] != second
