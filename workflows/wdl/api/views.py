"""WDL runs: checking and adding them, pulling their images, sending their input files, and fetching their outputs."""

from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from workflows.actions import lifecycle
from workflows.actions.sites import images
from workflows.api.views import REPEATABLE, ApiRequest, OneWorkflow, checked, once
from workflows.formats.spec import OF_ONE_SITE
from workflows.permissions import Right, require
from workflows.wdl import actions, values
from workflows.wdl.api import serializers as bodies
from workflows.wdl.client_files import uploads
from workflows.wdl.client_files.downloads import Outputs, Span

BYTES = "application/octet-stream"


class WdlViewSet(viewsets.ViewSet):
    @extend_schema(
        request=bodies.NewWdlRun,
        parameters=[REPEATABLE],
        responses={201: bodies.AddedWdlRun},
        summary="Add a run of a WDL file to a workflow, whole or not at all",
    )
    def create(self, request: ApiRequest) -> Response:
        receipt, body = once(request), checked(bodies.NewWdlRun, request.data).validated_data
        given = (body["workflow"], body["wdl"], body.get("inputs", actions.Inputs()), body["site"], body["cache"])
        settings = {key: body[key] for key in OF_ONE_SITE if key in body}
        owner = lifecycle.find_account(request.user, body.get("user"))
        added = actions.add(
            request.user, *given, settings, receipt, on_host=body["on_host"], outdir=body["outdir"], owner=owner
        )
        return Response(bodies.AddedWdlRun(added).data, status.HTTP_201_CREATED)

    @extend_schema(request=bodies.WdlDocument, responses=bodies.WdlWarnings, summary="Check a WDL file, and its inputs")
    @action(["post"], detail=False)
    def validate(self, request: ApiRequest) -> Response:
        body = checked(bodies.WdlDocument, request.data).validated_data
        return Response({"warnings": actions.validate(body["wdl"], body.get("inputs"))})

    @extend_schema(request=bodies.WdlTemplate, responses=OpenApiTypes.OBJECT, summary="A template for its inputs")
    @action(["post"], detail=False)
    def template(self, request: ApiRequest) -> Response:
        body = checked(bodies.WdlTemplate, request.data).validated_data
        return Response(actions.template(body["wdl"], body["optional"]))

    @extend_schema(request=bodies.WdlDocument, responses=bodies.WdlPaths, summary="The paths that its inputs name")
    @action(["post"], detail=False, url_path="input-paths")
    def input_paths(self, request: ApiRequest) -> Response:
        body = checked(bodies.WdlDocument, request.data).validated_data
        found = actions.input_paths(body["wdl"], body.get("inputs", actions.Inputs()))
        return Response({"paths": [{"kind": kind, "path": path} for kind, path in found]})


class ImageViewSet(viewsets.ViewSet):
    @extend_schema(
        request=bodies.ImagePull,
        responses=bodies.ImageStanding,
        summary="Pull a container image afresh",
        description="Repeat the request, with the same token, until the state is no longer `pulling`.",
    )
    @action(["post"], detail=False)
    def pull(self, request: ApiRequest) -> Response:
        body = checked(bodies.ImagePull, request.data).validated_data
        found = images.pull(request.user, lifecycle.find_site(body["site"]), body["image"], body["token"])
        return Response(bodies.ImageStanding(found).data)


@extend_schema(parameters=[OpenApiParameter("user", description="An account whose delegate you are. Default: yours.")])
class UploadViewSet(viewsets.ViewSet):
    """Ask which contents are missing, send their pieces, and then give them names. Any request may be repeated."""

    request: ApiRequest

    @extend_schema(request=bodies.UploadSizes, responses=bodies.UploadOffsets, summary="Which files your store lacks")
    @action(["post"], detail=False)
    def missing(self, request: ApiRequest) -> Response:
        sizes = checked(bodies.UploadSizes, request.data).validated_data["sizes"]
        return Response({"offsets": uploads.missing(self._owner(), sizes)})

    @extend_schema(
        request={BYTES: OpenApiTypes.BINARY},
        responses={204: None},
        summary="Send pieces of files",
        description="Each is a line `SHA256 SIZE OFFSET LENGTH` and then LENGTH bytes. The first two are of the whole "
        "file, whose pieces must come in order.",
    )
    @action(["post"], detail=False, parser_classes=[bodies.PiecesParser])
    def pieces(self, request: ApiRequest) -> Response:
        pieces: Any = request.data
        uploads.write(self._owner(), pieces or [])
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(
        request=bodies.UploadFolders, responses={201: bodies.UploadedPaths}, summary="Give the files sent their names"
    )
    def create(self, request: ApiRequest) -> Response:
        folders = checked(bodies.UploadFolders, request.data).validated_data["folders"]
        paths = uploads.make_folders(self._owner(), [[uploads.Entry(**entry) for entry in each] for each in folders])
        return Response({"paths": paths}, status.HTTP_201_CREATED)

    def _owner(self) -> Any:
        owner = lifecycle.find_account(self.request.user, self.request.GET.get("user"))
        require(self.request.user, Right.CREATE, owner)
        return owner


class WdlOutputs(OneWorkflow):
    @extend_schema(responses=OpenApiTypes.OBJECT, summary="The outputs of its WDL runs, keyed workflow.output")
    @action(["get"], detail=True, url_path="wdl-outputs")
    def wdl_outputs(self, request: ApiRequest, pk: str) -> Response:
        return Response(actions.outputs(self.get_object(Right.SEE_DETAILS)))

    @extend_schema(responses=bodies.OutputFiles, summary="The files and directories of those outputs")
    @action(["get"], detail=True, url_path="wdl-files")
    def wdl_files(self, request: ApiRequest, pk: str) -> Response:
        outputs = self._outputs()
        plain = {name: values.plain(value) for name, value in outputs.values.items()}
        found = {"outputs": plain, "places": outputs.places, **vars(outputs.listing(outputs.places))}
        return Response(bodies.OutputFiles(found).data)

    @extend_schema(request=bodies.OutputPaths, responses=bodies.OutputChecksums, summary="Checksums of output files")
    @action(["post"], detail=True, url_path="wdl-checksums")
    def wdl_checksums(self, request: ApiRequest, pk: str) -> Response:
        paths = checked(bodies.OutputPaths, request.data).validated_data["paths"]
        return Response({"sha256": self._outputs().checksums(paths)})

    @extend_schema(
        request=bodies.OutputPieces,
        responses={(200, BYTES): OpenApiTypes.BINARY},
        summary="Pieces of output files, one after the other",
    )
    @action(["post"], detail=True, url_path="wdl-pieces")
    def wdl_pieces(self, request: ApiRequest, pk: str) -> HttpResponse:
        spans = [Span(**piece) for piece in checked(bodies.OutputPieces, request.data).validated_data["pieces"]]
        return HttpResponse(b"".join(self._outputs().read(spans)), content_type=BYTES)

    def _outputs(self) -> Outputs:
        return Outputs(self.request.user, actions.latest_runs(self.get_object(Right.DOWNLOAD)))
