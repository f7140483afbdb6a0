"""The files of WDL runs: uploading inputs, fetching outputs, and reading the files of a call."""

import re
from typing import IO, Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import exceptions, parsers, status, viewsets
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.response import Response

from sites.users import User
from workflows.actions import lifecycle
from workflows.api.serializers import Strict, amount, text, validated
from workflows.api.views import ApiRequest, OneWorkflow
from workflows.api.views.attempts import Log, OneAttempt
from workflows.api.views.workflows import WorkflowSerializer
from workflows.formats.values import MAX_PATH
from workflows.permissions import Right, require
from workflows.reports import logs
from workflows.wdl import actions, values
from workflows.wdl.api.runs import WdlPath
from workflows.wdl.calls import call_files
from workflows.wdl.client_files import MOST_FILES, PIECE_BYTES, uploads
from workflows.wdl.client_files.downloads import Outputs, Span

BYTES = "application/octet-stream"
SHA256 = "[0-9a-f]{64}"
PIECE_HEAD = re.compile(rf"({SHA256}) (\d{{1,18}}) (\d{{1,18}}) (\d{{1,18}})\n".encode())


class UploadSizes(Strict):
    sizes = s.DictField(child=amount(), help_text=f"Of up to {MOST_FILES} files, by their SHA-256 in hexadecimal.")

    def validate_sizes(self, sizes: dict[str, int]) -> dict[str, int]:
        if len(sizes) > MOST_FILES or not all(re.fullmatch(SHA256, key) for key in sizes):
            raise s.ValidationError(f"must have up to {MOST_FILES} keys, each a SHA-256 in lower case")
        return sizes


class UploadOffsets(s.Serializer):
    offsets = s.DictField(child=s.IntegerField(), help_text="For each that is lacking, the byte at which to go on.")


class UploadEntry(Strict):
    name = text(MAX_PATH, help_text="Its path in the folder.")
    sha256 = s.RegexField(rf"\A{SHA256}\Z", required=False, help_text="A directory has none.")
    executable = s.BooleanField(required=False)


class UploadFolders(Strict):
    folders = s.ListField(child=UploadEntry(many=True), help_text="Each has what is to lie in one directory.")


class UploadedPaths(s.Serializer):
    paths = s.ListField(child=s.CharField(), help_text="Where each folder lies at home.")


class PiecesParser(parsers.BaseParser):
    media_type = "application/octet-stream"

    def parse(self, stream: IO[bytes], media_type: str | None = None, parser_context: object = None) -> Any:
        pieces: list[uploads.Piece] = []
        bytes_left = PIECE_BYTES
        while line := stream.readline(200):
            if not (head := PIECE_HEAD.fullmatch(line)):
                raise exceptions.ParseError("a piece must begin with the line: SHA256 SIZE OFFSET LENGTH")
            if (bytes_left := bytes_left - (length := int(head[4]))) < 0 or len(pieces) == MOST_FILES:
                raise exceptions.ParseError(f"a request may have {MOST_FILES} pieces and {PIECE_BYTES} bytes at most")
            if len(content := stream.read(length)) < length:
                raise exceptions.ParseError("a piece is shorter than its line says")
            pieces.append(uploads.Piece(head[1].decode(), int(head[2]), int(head[3]), content))
        return pieces


@extend_schema(parameters=[OpenApiParameter("user", description="An account whose delegate you are. Default: yours.")])
class UploadViewSet(viewsets.ViewSet):
    """Ask which contents are missing, send their pieces, and then give them names. Any request may be repeated."""

    request: ApiRequest

    @extend_schema(request=UploadSizes, responses=UploadOffsets, summary="Which files your store lacks")
    @action(["post"], detail=False)
    def missing(self, request: ApiRequest) -> Response:
        sizes = validated(UploadSizes, request.data)["sizes"]
        return Response({"offsets": uploads.missing(self._owner(), sizes)})

    @extend_schema(
        request={BYTES: OpenApiTypes.BINARY},
        responses={204: None},
        summary="Send pieces of files",
        description="Each is a line `SHA256 SIZE OFFSET LENGTH` and then LENGTH bytes. The first two are of the whole "
        "file, whose pieces must come in order.",
    )
    @action(["post"], detail=False, parser_classes=[PiecesParser])
    def pieces(self, request: ApiRequest) -> Response:
        pieces: Any = request.data
        uploads.write(self._owner(), pieces or [])
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=UploadFolders, responses={201: UploadedPaths}, summary="Give the files sent their names")
    def create(self, request: ApiRequest) -> Response:
        folders = validated(UploadFolders, request.data)["folders"]
        paths = uploads.make_folders(self._owner(), [[uploads.Entry(**entry) for entry in each] for each in folders])
        return Response({"paths": paths}, status.HTTP_201_CREATED)

    def _owner(self) -> User:
        owner = lifecycle.find_account(self.request.user, self.request.GET.get("user"))
        require(self.request.user, Right.CREATE, owner)
        return owner


class OutputPlace(WdlPath):
    output = s.CharField()
    local = s.CharField(help_text="Where it goes, in the directory to which the outputs are fetched.")


class OutputEntry(s.Serializer):
    path = s.CharField()
    local = s.CharField()
    size = s.IntegerField(allow_null=True, help_text="A directory has none.")
    executable = s.BooleanField()


class OutputFiles(s.Serializer):
    outputs = s.DictField()
    places = OutputPlace(many=True, help_text="The Files and Directories among the outputs.")
    entries = OutputEntry(many=True, help_text="Those, and all that lies in them.")
    troubles = s.ListField(child=s.CharField(), help_text="What cannot be read, and why.")


class OutputPaths(Strict):
    paths = s.ListField(child=text(MAX_PATH), max_length=MOST_FILES)


class OutputChecksums(s.Serializer):
    sha256 = s.DictField(child=s.CharField(), help_text="By path.")


class OutputPiece(Strict):
    path = text(MAX_PATH)
    offset = amount()
    length = amount()


class OutputPieces(Strict):
    pieces = s.ListField(child=OutputPiece(), max_length=MOST_FILES, help_text=f"Of {PIECE_BYTES} bytes at most.")


class OutputViewSet(OneWorkflow):
    serializer_class = WorkflowSerializer

    @extend_schema(responses=OpenApiTypes.OBJECT, summary="The outputs of its WDL runs, keyed workflow.output")
    @action(["get"], detail=True, url_path="wdl-outputs")
    def wdl_outputs(self, request: ApiRequest, pk: str) -> Response:
        return Response(actions.outputs(self.get_object(Right.SEE_DETAILS)))

    @extend_schema(responses=OutputFiles, summary="The files and directories of those outputs")
    @action(["get"], detail=True, url_path="wdl-files")
    def wdl_files(self, request: ApiRequest, pk: str) -> Response:
        outputs = self._outputs()
        plain = {name: values.plain(value) for name, value in outputs.values.items()}
        found = {"outputs": plain, "places": outputs.places, **vars(outputs.listing(outputs.places))}
        return Response(OutputFiles(found).data)

    @extend_schema(request=OutputPaths, responses=OutputChecksums, summary="Checksums of output files")
    @action(["post"], detail=True, url_path="wdl-checksums")
    def wdl_checksums(self, request: ApiRequest, pk: str) -> Response:
        paths = validated(OutputPaths, request.data)["paths"]
        return Response({"sha256": self._outputs().checksums(paths)})

    @extend_schema(
        request=OutputPieces,
        responses={(200, BYTES): OpenApiTypes.BINARY},
        summary="Pieces of output files, one after the other",
    )
    @action(["post"], detail=True, url_path="wdl-pieces")
    def wdl_pieces(self, request: ApiRequest, pk: str) -> HttpResponse:
        spans = [Span(**piece) for piece in validated(OutputPieces, request.data)["pieces"]]
        return HttpResponse(b"".join(self._outputs().read(spans)), content_type=BYTES)

    def _outputs(self) -> Outputs:
        return Outputs(self.request.user, actions.latest_runs(self.get_object(Right.DOWNLOAD)))


class CallFileQuery(Strict):
    name = s.ChoiceField(call_files.NAMES)
    offset = amount(required=False, help_text="Default: so that the reading ends with the file.")
    bytes = s.IntegerField(min_value=1, max_value=logs.PIECE_BYTES, default=10**6)


class CallFiles(s.Serializer):
    sizes = s.DictField(child=s.IntegerField(), help_text="Of those that are there, by name.")


class CallFileViewSet(OneAttempt):
    @extend_schema(responses=CallFiles, summary="Which of a WDL call's script, rc and other files it has")
    @action(["get"], detail=True)
    def files(self, request: ApiRequest, pk: str) -> Response:
        return Response({"sizes": call_files.sizes(request.user, self.get_object())})

    @extend_schema(parameters=[CallFileQuery], responses=Log, summary="A part of one of those")
    @action(["get"], detail=True)
    def file(self, request: ApiRequest, pk: str) -> Response:
        attempt, query = self.get_object(), validated(CallFileQuery, request.query_params)
        log = call_files.read(request.user, attempt, query["name"], query["bytes"], query.get("offset"))
        return Response(Log(log).data)
