"""The data catalog. Its routes take paths in the catalog, as users know things by those."""

from collections.abc import Callable
from typing import Any

from drf_spectacular.utils import PolymorphicProxySerializer, extend_schema
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response
from rest_framework.serializers import Serializer
from rest_framework.utils.urls import replace_query_param

from sites.users import User
from transfers.catalog import tree
from transfers.catalog.models import Container
from transfers.catalog.search import Search
from workflows import plugins
from workflows.actions import lifecycle
from workflows.api import catalog_bodies as bodies
from workflows.api.filters import Pages
from workflows.api.views import REPEATABLE, ApiRequest, checked, once
from workflows.datasets import actions, lineage, relatives
from workflows.errors import Invalid
from workflows.formats import catalog as formats
from workflows.models import Attempt, Origin
from workflows.permissions import Right, require

ENTRY = PolymorphicProxySerializer("Entry", [bodies.ContainerSerializer, bodies.DatasetDetailSerializer], None)


class ByName(Pages):
    ordering = "name"


def _read(shape: type[Serializer], data: Any) -> dict[str, Any]:
    given = dict(checked(shape, data).validated_data)
    return given | {"path": formats.label(given["path"])} if issubclass(shape, bodies.At) else given


def _write(
    request: ApiRequest, shape: type[Serializer], work: Callable[..., Any], code: int = status.HTTP_200_OK
) -> Response:
    receipt, body = once(request), _read(shape, request.data)
    return Response(receipt.do(lambda: work(**body)), code)


@extend_schema(tags=["catalog"])
class CatalogViewSet(viewsets.ViewSet):
    request: ApiRequest

    @extend_schema(
        parameters=[bodies.DatasetSearch], responses=bodies.DatasetPage, summary="Search the latest versions"
    )
    @action(["get"], detail=False)
    def datasets(self, request: ApiRequest) -> Response:
        page = self._search(**_read(bodies.DatasetSearch, request.query_params))
        following = replace_query_param(request.build_absolute_uri(), "cursor", page["cursor"])
        return Response(page | {"next": following if page["cursor"] else None})

    @extend_schema(request=bodies.DatasetSearch, responses=bodies.DatasetPage, summary="The same, for a long query")
    @action(["post"], detail=False)
    def search(self, request: ApiRequest) -> Response:
        return Response(self._search(**_read(bodies.DatasetSearch, request.data)))

    @extend_schema(
        request=bodies.NewDatasets,
        responses={201: bodies.Registered},
        parameters=[REPEATABLE],
        summary="Register datasets or new versions, all or none, with the folders and groups that they need",
    )
    @datasets.mapping.post
    def register(self, request: ApiRequest) -> Response:
        receipt, body = once(request), _read(bodies.NewDatasets, request.data)
        owner, datasets, attempt = self._account(body.get("user", "")), body["datasets"], body.get("attempt")
        sources = _sources(request.user, owner, attempt)

        def work() -> Any:
            site, registrations = actions.default_site(), []
            for number, dataset in enumerate(datasets, 1):
                try:
                    registrations.append(formats.registration(dataset, site))
                except Invalid as error:
                    raise Invalid(f"dataset {number}: {error}" if datasets[1:] else str(error)) from None
            versions = actions.register(request.user, owner, registrations, attempt, sources)
            return bodies.Registered({"datasets": versions}).data

        return Response(receipt.do(work), status.HTTP_201_CREATED)

    @extend_schema(parameters=[bodies.At], responses={204: None}, summary="Remove a dataset, or one version; no file")
    @datasets.mapping.delete
    def remove_dataset(self, request: ApiRequest) -> Response:
        actions.remove_dataset(request.user, _read(bodies.At, request.query_params)["path"])
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(parameters=[bodies.At], responses=ENTRY, summary="A folder, a group or a version of a dataset")
    @action(["get"], detail=False)
    def entry(self, request: ApiRequest) -> Response:
        return Response(self._entry(_read(bodies.At, request.query_params)["path"]))

    @extend_schema(parameters=[bodies.Children], responses=bodies.ContainerPage, summary="What a folder has of these")
    @action(["get"], detail=False)
    def containers(self, request: ApiRequest) -> Response:
        with actions.reading(request.user):
            children = tree.children(tree.container(_read(bodies.Children, request.query_params)["path"]))
        shown = (pages := ByName()).paginate_queryset(children.select_related("owner"), request)
        return Response(bodies.ContainerPage({"next": pages.get_next_link(), "results": shown}).data)

    @extend_schema(
        request=bodies.NewContainer,
        responses={201: bodies.ContainerSerializer},
        parameters=[REPEATABLE],
        summary="Make a folder or a group, and the folders above it",
    )
    @containers.mapping.post
    def make_container(self, request: ApiRequest) -> Response:
        def work(path: str, kind: str, description: str, metadata: Any, user: str = "") -> Any:
            path, items = formats.folder(path), formats.metadata(metadata)
            made = actions.make_container(request.user, self._account(user), path, kind, description, items)
            return bodies.ContainerSerializer(made).data

        return _write(request, bodies.NewContainer, work, status.HTTP_201_CREATED)

    @extend_schema(parameters=[bodies.At], responses={204: None}, summary="Remove an empty folder or group")
    @containers.mapping.delete
    def remove_container(self, request: ApiRequest) -> Response:
        actions.remove_container(request.user, _read(bodies.At, request.query_params)["path"])
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=bodies.MetadataChanges, responses=ENTRY, parameters=[REPEATABLE], summary="Set metadata")
    @action(["post"], detail=False)
    def metadata(self, request: ApiRequest) -> Response:
        def work(**keys: Any) -> Any:
            actions.add_metadata(request.user, [formats.further_metadata(keys)])
            return self._entry(keys["path"])

        return _write(request, bodies.MetadataChanges, work)

    @extend_schema(
        request=bodies.NewLocation,
        responses={201: bodies.DatasetDetailSerializer},
        parameters=[REPEATABLE],
        summary="Say that a version also lies at another site",
    )
    @action(["post"], detail=False)
    def locations(self, request: ApiRequest) -> Response:
        def work(user: str = "", **keys: Any) -> Any:
            place = formats.further_location(keys, actions.default_site())
            actions.add_locations(request.user, self._account(user), [place])
            return self._entry(keys["path"])

        return _write(request, bodies.NewLocation, work, status.HTTP_201_CREATED)

    @extend_schema(
        request=bodies.LocationChanges,
        responses=bodies.DatasetDetailSerializer,
        parameters=[REPEATABLE],
        summary="Make a location the master, or say what is known of its file",
    )
    @locations.mapping.patch
    def edit_location(self, request: ApiRequest) -> Response:
        def work(path: str, site: str, **facts: Any) -> Any:
            actions.edit_location(request.user, path, site, facts)
            return self._entry(path)

        return _write(request, bodies.LocationChanges, work)

    @extend_schema(parameters=[bodies.AtSite], responses={204: None}, summary="Remove a location; not its file")
    @locations.mapping.delete
    def remove_location(self, request: ApiRequest) -> Response:
        given = _read(bodies.AtSite, request.query_params)
        actions.remove_location(request.user, given["path"], given["site"])
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(
        request=bodies.At,
        responses=bodies.Rescanned,
        parameters=[REPEATABLE],
        summary="Have the crawler look again at a dataset, or at those of yours in and below a folder",
    )
    @action(["post"], detail=False)
    def rescan(self, request: ApiRequest) -> Response:
        return _write(request, bodies.At, lambda path: {"locations": actions.rescan(request.user, path)})

    @extend_schema(parameters=[bodies.Generations], responses=bodies.Lineage, summary="Ancestors and descendants")
    @action(["get"], detail=False)
    def lineage(self, request: ApiRequest) -> Response:
        given = _read(bodies.Generations, request.query_params)
        with actions.reading(request.user):
            arguments = tree.version(given["path"]), given["generations"]
        found = {"ancestors": relatives.ancestors(*arguments), "descendants": relatives.descendants(*arguments)}
        return Response(bodies.Lineage(found).data)

    def _search(self, path: list[str], site: list[str], page_size: int, cursor: str, **asked: Any) -> dict[str, Any]:
        with actions.reading(self.request.user):
            page = Search(path, sites=site, **asked).page(page_size, cursor)
        return bodies.DatasetPage({"next": None, "cursor": page.next, "results": page.versions}).data

    def _entry(self, path: str) -> Any:
        with actions.reading(self.request.user):
            entry = tree.entry(path)
        shape = bodies.ContainerSerializer if isinstance(entry, Container) else bodies.DatasetDetailSerializer
        return shape(entry, context={"request": self.request}).data

    def _account(self, name: str) -> Any:
        return lifecycle.find_account(self.request.user, name)


def _sources(user: User, owner: User, attempt_id: int | None) -> lineage.Sources:
    """What the datasets that the attempt registers were made from. Call it with no transaction open."""
    require(user, Right.REGISTER, owner)
    attempt = Attempt.objects.filter(id=attempt_id or 0, workflow__owner=owner, workflow__deleted=False).first()
    if attempt is None or Origin.objects.filter(attempt_id=attempt.id).exists():
        return lineage.NO_SOURCES
    return plugins.of(attempt.workflow).lineage_sources(attempt)
