"""The bodies of the data catalog's routes. workflows/formats/catalog.py reads the values in them."""

from collections.abc import Collection
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from transfers.catalog import metadata
from transfers.catalog.models import Container, Location, ScanStatus, Version
from transfers.catalog.search import LARGEST_PAGE
from transfers.catalog.search.query import MAX_LENGTH
from workflows.api.requests import Strict, account, text
from workflows.datasets import relatives
from workflows.formats.values import MAX_BIG_INT, MAX_PATH
from workflows.models import Origin
from workflows.models.product import NAMED, Basis
from workflows.permissions import Right, may

MAX_REGISTRATIONS = 10_000
MAX_SITES = 100
# MISMATCH follows from the sizes and checksums.
SEEN = [status for status in ScanStatus.values if status != ScanStatus.MISMATCH]


@extend_schema_field({"type": "object"})
class Items(s.JSONField):
    def __init__(self, **options: Any) -> None:
        help_text = 'Each value is text, a number or {"timestamp": "2026-03-01T12:00:00Z"}. null takes an item away.'
        super().__init__(help_text=help_text, **options)

    def to_representation(self, items: Any) -> Any:
        return {name: metadata.to_json(metadata.from_json(stored)) for name, stored in items.items()}


def amount() -> s.IntegerField:
    return s.IntegerField(min_value=0, max_value=MAX_BIG_INT, required=False)


class At(Strict):
    path = text(MAX_PATH, help_text="In the catalog. A dataset's may end with ;v=NUMBER, and else means its latest.")


class AtSite(At):
    site = text()


class Paging(Strict):
    page_size = s.IntegerField(min_value=1, max_value=LARGEST_PAGE, default=100)
    cursor = text(MAX_LENGTH, default="", allow_blank=True)


class Children(At, Paging):
    pass


class Generations(At):
    generations = s.IntegerField(min_value=1, max_value=relatives.MAX_GENERATIONS, default=relatives.MAX_GENERATIONS)


class DatasetSearch(Paging):
    path = s.ListField(child=text(MAX_PATH), default=list, help_text="Where to look, with wildcards. Default: /**")
    filter = text(MAX_LENGTH, default="", allow_blank=True, help_text="In the query language.")
    sort = s.ListField(child=text(), default=list, help_text="Fields, each with - before it for descending.")
    site = s.ListField(child=text(), default=list, max_length=MAX_SITES, help_text="With a location at any of these.")
    superseded = s.BooleanField(default=False, help_text="Those too. A filter that names the field also finds them.")


class Facts(Strict):
    size = amount()
    checksum = text(100, required=False)
    event_count = amount()
    run_min = amount()
    run_max = amount()


class NewPlace(Facts):
    resource = text(MAX_PATH, help_text="The file: an absolute path, perhaps under /mss, or a URL.")
    site = text(required=False, help_text="Any name. Default: the home site.")


class NewDataset(NewPlace):
    folder = text(MAX_PATH)
    group = text(required=False)
    name = text(required=False, help_text="Default: the file's, without its extension.")
    data_type = text()
    file_format = text(required=False, help_text="Default: the file's extension.")
    metadata = Items(required=False)
    version = s.IntegerField(required=False, help_text="Default: one more than the latest.")
    replace = s.BooleanField(required=False, help_text="Whether a version that has that number gives way.")


@extend_schema_field(NewDataset)
class UnreadDataset(s.JSONField):
    """A serializer for each of thousands would cost more than registering them."""


class NewDatasets(Strict):
    datasets = s.ListField(child=UnreadDataset(), min_length=1, max_length=MAX_REGISTRATIONS)
    user = account()
    attempt = s.IntegerField(
        min_value=0, max_value=MAX_BIG_INT, required=False, help_text="Their maker. Ignored unless it is the account's."
    )


class NewLocation(At, NewPlace):
    user = account()


class LocationChanges(AtSite, Facts):
    master = s.BooleanField(required=False)
    scan_status = s.ChoiceField(SEEN, required=False, help_text="For a crawler of your own.")


class MetadataChanges(At):
    metadata = Items()


class NewContainer(At):
    kind = s.ChoiceField(Container.Kind.choices, default=Container.Kind.FOLDER.value)
    description = s.CharField(max_length=2000, default="", allow_blank=True)
    metadata = Items(default=dict)
    user = account()


class ContainerSerializer(s.ModelSerializer):
    owner = s.CharField(source="owner.username", default="")
    metadata = Items()

    class Meta:
        model = Container
        fields = ["kind", "path", "name", "description", "metadata", "owner"]


class LocationSerializer(s.ModelSerializer):
    resource = s.CharField(source="path")
    replaced = s.SerializerMethodField(help_text="Another version has since been registered at the same place.")

    class Meta:
        model = Location
        fields = ["site", "resource", "master", "replaced", "scan_status", "scan_note", "scanned_at"]
        fields += ["size", "checksum", "event_count", "run_min", "run_max"]

    def get_replaced(self, location: Location) -> bool:
        return not location.current


class VersionSerializer(s.ModelSerializer):
    path = s.CharField(source="dataset.path")
    version = s.IntegerField(source="number")

    class Meta:
        model = Version
        fields = ["path", "version", "superseded", "created_at"]


class DatasetSerializer(VersionSerializer):
    kind = s.CharField(default="dataset")
    name = s.CharField(source="dataset.name")
    data_type = s.CharField(source="dataset.data_type")
    file_format = s.CharField(source="dataset.file_format")
    owner = s.CharField(source="dataset.owner.username")
    metadata = Items()
    locations = LocationSerializer(many=True)

    class Meta:
        model = Version
        fields = ["kind", *VersionSerializer.Meta.fields, "name", "data_type", "file_format", "owner"]
        fields += ["metadata", "locations"]


class OriginSerializer(s.ModelSerializer):
    user = s.CharField(source="owner.username")
    inputs = s.SerializerMethodField(help_text="Empty unless you may see the account's files.")
    inferred_inputs = s.SerializerMethodField(help_text="Those of them that the job did not declare.")

    class Meta:
        model = Origin
        exclude = ["owner", "stream"]

    def get_inputs(self, origin: Origin) -> list[str]:
        return self._paths(origin, Basis.values)

    def get_inferred_inputs(self, origin: Origin) -> list[str]:
        return self._paths(origin, [Basis.UPSTREAM, *NAMED])

    def _paths(self, origin: Origin, bases: Collection[str]) -> list[str]:
        if not may(self.context["request"].user, Right.SEE_FILES, origin.owner):
            return []
        ingredients = origin.ingredients.filter(basis__in=bases).exclude(path="")
        return list(ingredients.order_by("id").values_list("path", flat=True))


class DatasetDetailSerializer(DatasetSerializer):
    versions = s.SerializerMethodField(help_text="The numbers of all the dataset's.")
    made_by = OriginSerializer(source="product.origin", allow_null=True)

    class Meta:
        model = Version
        fields = [*DatasetSerializer.Meta.fields, "versions", "made_by"]

    def get_versions(self, version: Version) -> list[int]:
        return list(version.dataset.versions.order_by("number").values_list("number", flat=True))


class Paged(s.Serializer):
    next = s.URLField(allow_null=True)


class DatasetPage(Paged):
    cursor = s.CharField(help_text="That of the next page, or empty.")
    results = DatasetSerializer(many=True)


class ContainerPage(Paged):
    results = ContainerSerializer(many=True)


class Registered(s.Serializer):
    datasets = VersionSerializer(many=True)


class RelativeSerializer(s.Serializer):
    dataset = VersionSerializer(source="version")
    generation = s.IntegerField(help_text="1 for a parent or a child.")
    through = s.CharField(help_text="The version, one generation nearer, through which it is related.")
    inferred = s.BooleanField(help_text="False if the job that links those two declared the file as an input.")
    basis = s.ChoiceField(Basis.choices, help_text="How that link is known.")
    why = s.CharField(source="basis.label", help_text="The same in words.")


class RelativesSerializer(s.Serializer):
    found = RelativeSerializer(many=True)
    complete = s.BooleanField(help_text=f"False if there are further generations, or over {relatives.MAX_RELATIVES}.")


class Lineage(s.Serializer):
    ancestors = RelativesSerializer()
    descendants = RelativesSerializer()


class Rescanned(s.Serializer):
    locations = s.IntegerField()
