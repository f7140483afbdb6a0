"""The data catalog. Its routes take catalog paths in place of ids. workflows.formats.catalog reads the values."""

from collections.abc import Callable, Collection
from typing import Any

from drf_spectacular.utils import PolymorphicProxySerializer, extend_schema, extend_schema_field
from rest_framework import serializers as s
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from sites.users import User
from transfers.catalog import metadata, tree
from transfers.catalog.models import Container, Location, ScanStatus, Version
from transfers.catalog.search import LARGEST_PAGE, Search
from transfers.catalog.search.query import MAX_LENGTH
from workflows import plugins
from workflows.actions import lifecycle
from workflows.api import filters
from workflows.api.serializers import Strict, account, amount, text, validated
from workflows.api.views import ApiRequest, once, repeatable
from workflows.datasets import actions, lineage, relatives
from workflows.errors import Invalid
from workflows.formats import catalog as formats
from workflows.formats.values import MAX_PATH, Json
from workflows.models import Attempt, Origin
from workflows.models.product import NAMED, Basis
from workflows.permissions import Right, may, require

MAX_REGISTRATIONS = 10_000
MAX_SITES = 100
# A client cannot report MISMATCH, which follows from the sizes and checksums.
SEEN = [status for status in ScanStatus.values if status != ScanStatus.MISMATCH]


@extend_schema_field({"type": "object"})
class Items(s.JSONField):
    def __init__(self, **options: Any) -> None:
        help_text = 'Each value is text, a number or {"timestamp": "2026-03-01T12:00:00Z"}. null takes an item away.'
        super().__init__(help_text=help_text, **options)

    def to_representation(self, items: Json) -> Json:
        return {name: metadata.to_json(metadata.from_json(stored)) for name, stored in items.items()}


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
    size = amount(required=False)
    checksum = text(100, required=False)
    event_count = amount(required=False)
    run_min = amount(required=False)
    run_max = amount(required=False)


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
    attempt = amount(required=False, help_text="Their maker. Ignored unless it is the account's.")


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


ENTRY = PolymorphicProxySerializer("Entry", [ContainerSerializer, DatasetDetailSerializer], None)


class ByName(filters.Pages):
    ordering = "name"


def _read(shape: type[s.Serializer], data: object) -> dict[str, Json]:
    given = dict(validated(shape, data))
    return given | {"path": formats.label(given["path"])} if issubclass(shape, At) else given


def _write(
    request: ApiRequest, shape: type[s.Serializer], work: Callable[..., Json], code: int = status.HTTP_200_OK
) -> Response:
    guard, body = once(request), _read(shape, request.data)
    return Response(guard.do(lambda: work(**body)), code)


@extend_schema(tags=["catalog"])
class CatalogViewSet(viewsets.ViewSet):
    request: ApiRequest

    @extend_schema(parameters=[DatasetSearch], responses=DatasetPage, summary="Search the latest versions")
    @action(["get"], detail=False)
    def datasets(self, request: ApiRequest) -> Response:
        page = self._search(**_read(DatasetSearch, request.query_params))
        following = replace_query_param(request.build_absolute_uri(), "cursor", page["cursor"])
        return Response(page | {"next": following if page["cursor"] else None})

    @extend_schema(request=DatasetSearch, responses=DatasetPage, summary="The same, for a long query")
    @action(["post"], detail=False)
    def search(self, request: ApiRequest) -> Response:
        return Response(self._search(**_read(DatasetSearch, request.data)))

    @repeatable(
        "Register datasets or new versions, all or none, with the folders and groups that they need",
        NewDatasets,
        {201: Registered},
    )
    @datasets.mapping.post
    def register(self, request: ApiRequest) -> Response:
        guard, body = once(request), _read(NewDatasets, request.data)
        owner, datasets, attempt = self._account(body.get("user", "")), body["datasets"], body.get("attempt")
        sources = _sources(request.user, owner, attempt)

        def work() -> Json:
            site, registrations = actions.default_site(), []
            for number, dataset in enumerate(datasets, 1):
                try:
                    registrations.append(formats.registration(dataset, site))
                except Invalid as error:
                    raise Invalid(f"dataset {number}: {error}" if datasets[1:] else str(error)) from None
            versions = actions.register(request.user, owner, registrations, attempt, sources)
            return Registered({"datasets": versions}).data

        return Response(guard.do(work), status.HTTP_201_CREATED)

    @extend_schema(parameters=[At], responses={204: None}, summary="Remove a dataset, or one version; no file")
    @datasets.mapping.delete
    def remove_dataset(self, request: ApiRequest) -> Response:
        actions.remove_dataset(request.user, _read(At, request.query_params)["path"])
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(parameters=[At], responses=ENTRY, summary="A folder, a group or a version of a dataset")
    @action(["get"], detail=False)
    def entry(self, request: ApiRequest) -> Response:
        return Response(self._entry(_read(At, request.query_params)["path"]))

    @extend_schema(parameters=[Children], responses=ContainerPage, summary="What a folder has of these")
    @action(["get"], detail=False)
    def containers(self, request: ApiRequest) -> Response:
        with actions.reading(request.user):
            children = tree.children(tree.container(_read(Children, request.query_params)["path"]))
        shown = (pages := ByName()).paginate_queryset(children.select_related("owner"), request)
        return Response(ContainerPage({"next": pages.get_next_link(), "results": shown}).data)

    @repeatable("Make a folder or a group, and the folders above it", NewContainer, {201: ContainerSerializer})
    @containers.mapping.post
    def make_container(self, request: ApiRequest) -> Response:
        def work(path: str, kind: str, description: str, metadata: Json, user: str = "") -> Json:
            path, items = formats.folder(path), formats.metadata(metadata)
            made = actions.make_container(request.user, self._account(user), path, kind, description, items)
            return ContainerSerializer(made).data

        return _write(request, NewContainer, work, status.HTTP_201_CREATED)

    @extend_schema(parameters=[At], responses={204: None}, summary="Remove an empty folder or group")
    @containers.mapping.delete
    def remove_container(self, request: ApiRequest) -> Response:
        actions.remove_container(request.user, _read(At, request.query_params)["path"])
        return Response(status=status.HTTP_204_NO_CONTENT)

    @repeatable("Set metadata", MetadataChanges, ENTRY)
    @action(["post"], detail=False)
    def metadata(self, request: ApiRequest) -> Response:
        def work(**keys: Json) -> Json:
            actions.add_metadata(request.user, [formats.further_metadata(keys)])
            return self._entry(keys["path"])

        return _write(request, MetadataChanges, work)

    @repeatable("Say that a version also lies at another site", NewLocation, {201: DatasetDetailSerializer})
    @action(["post"], detail=False)
    def locations(self, request: ApiRequest) -> Response:
        def work(user: str = "", **keys: Json) -> Json:
            place = formats.further_location(keys, actions.default_site())
            actions.add_locations(request.user, self._account(user), [place])
            return self._entry(keys["path"])

        return _write(request, NewLocation, work, status.HTTP_201_CREATED)

    @repeatable(
        "Make a location the master, or say what is known of its file", LocationChanges, DatasetDetailSerializer
    )
    @locations.mapping.patch
    def edit_location(self, request: ApiRequest) -> Response:
        def work(path: str, site: str, **facts: Json) -> Json:
            actions.edit_location(request.user, path, site, facts)
            return self._entry(path)

        return _write(request, LocationChanges, work)

    @extend_schema(parameters=[AtSite], responses={204: None}, summary="Remove a location; not its file")
    @locations.mapping.delete
    def remove_location(self, request: ApiRequest) -> Response:
        given = _read(AtSite, request.query_params)
        actions.remove_location(request.user, given["path"], given["site"])
        return Response(status=status.HTTP_204_NO_CONTENT)

    @repeatable("Have the crawler look again at a dataset, or at those of yours in and below a folder", At, Rescanned)
    @action(["post"], detail=False)
    def rescan(self, request: ApiRequest) -> Response:
        return _write(request, At, lambda path: {"locations": actions.rescan(request.user, path)})

    @extend_schema(parameters=[Generations], responses=Lineage, summary="Ancestors and descendants")
    @action(["get"], detail=False)
    def lineage(self, request: ApiRequest) -> Response:
        given = _read(Generations, request.query_params)
        with actions.reading(request.user):
            arguments = tree.version(given["path"]), given["generations"]
        found = {"ancestors": relatives.ancestors(*arguments), "descendants": relatives.descendants(*arguments)}
        return Response(Lineage(found).data)

    def _search(self, path: list[str], site: list[str], page_size: int, cursor: str, **asked: Json) -> Json:
        with actions.reading(self.request.user):
            page = Search(path, sites=site, **asked).page(page_size, cursor)
        return DatasetPage({"next": None, "cursor": page.next, "results": page.versions}).data

    def _entry(self, path: str) -> Json:
        with actions.reading(self.request.user):
            entry = tree.entry(path)
        shape = ContainerSerializer if isinstance(entry, Container) else DatasetDetailSerializer
        return shape(entry, context={"request": self.request}).data

    def _account(self, name: str) -> User:
        return lifecycle.find_account(self.request.user, name)


def _sources(user: User, owner: User, attempt_id: int | None) -> lineage.Sources:
    """Return what the datasets that the attempt registers were made from. No transaction may be open."""
    require(user, Right.REGISTER, owner)
    attempt = Attempt.objects.filter(id=attempt_id or 0, workflow__owner=owner, workflow__deleted=False).first()
    if attempt is None or Origin.objects.filter(attempt_id=attempt.id).exists():
        return lineage.NO_SOURCES
    return plugins.of(attempt.workflow).lineage_sources(attempt)
