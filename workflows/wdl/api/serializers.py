"""The bodies of the routes for WDL runs and their files."""

import re
from typing import IO, Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import exceptions, parsers
from rest_framework import serializers as s

from workflows.api.requests import Strict, account, text
from workflows.formats.values import MAX_BIG_INT, MAX_PATH
from workflows.models import Outcome
from workflows.reports import logs
from workflows.wdl import actions, values
from workflows.wdl.calls import call_files
from workflows.wdl.client_files import MOST_FILES, PIECE_BYTES, uploads
from workflows.wdl.models import Call

SHA256 = "[0-9a-f]{64}"
PIECE_HEAD = re.compile(rf"({SHA256}) (\d{{1,18}}) (\d{{1,18}}) (\d{{1,18}})\n".encode())


def amount(**options: Any) -> s.IntegerField:
    return s.IntegerField(min_value=0, max_value=MAX_BIG_INT, **options)


def file_text(**options: Any) -> s.CharField:
    return s.CharField(trim_whitespace=False, allow_blank=True, **options)


class WdlSources(Strict):
    main = text(MAX_PATH, help_text="Which of the files is run.")
    files = s.DictField(
        child=file_text(), help_text="Texts by path. An import is looked for among them, relative to its importer."
    )

    def validate(self, data: dict[str, Any]) -> actions.Sources:
        return actions.Sources(**data)


class WdlInputs(Strict):
    name = text(MAX_PATH, required=False, help_text="What messages call the inputs file.")
    bases = s.ListField(
        child=text(MAX_PATH), max_length=10, default=list, help_text="Where at home a relative path is looked for."
    )
    uploaded = s.DictField(
        child=text(MAX_PATH), default=dict, help_text="Where paths, as the inputs have them, now lie at home."
    )
    text = file_text(required=False, help_text="The inputs file as it is, so that errors have lines.")

    def validate(self, data: dict[str, Any]) -> actions.Inputs:
        return actions.Inputs(**data)


class WdlDocument(Strict):
    wdl = WdlSources()
    inputs = WdlInputs(required=False)


class NewWdlRun(WdlDocument):
    workflow = text(help_text="Its name. It is created if it is not there.")
    user = account()
    site = text(default="", allow_blank=True)
    cache = s.BooleanField(default=True, help_text="Whether calls may take their results from the call cache.")
    on_host = s.BooleanField(default=False, help_text="Run every command on the host, and not in its task's image.")
    outdir = text(
        MAX_PATH, default="", allow_blank=True, help_text="Where at home the final outputs go. Default: ~/swif-outputs."
    )
    account = text(required=False, help_text="For the calls that name none; so are the next two.")
    partition = text(required=False)
    constraint = text(required=False)


class WdlTemplate(Strict):
    wdl = WdlSources()
    optional = s.BooleanField(default=False, help_text="Include the inputs that may be left out.")


class WdlWarnings(s.Serializer):
    warnings = s.ListField(child=s.CharField())


class AddedWdlRun(WdlWarnings):
    id = s.IntegerField(source="run.id")
    name = s.CharField(source="run.name")
    workflow = s.IntegerField(source="run.workflow.id")
    workflow_name = s.CharField(source="run.workflow.name")
    user = s.CharField(source="run.workflow.owner")


class CacheOrigin(s.Serializer):
    workflow_name = s.CharField()
    job_name = s.CharField()
    job_id = s.IntegerField(help_text="The job may have been deleted.")
    made_at = s.DateTimeField()
    ran_in = s.CharField(help_text="The image, or host.")
    image_digest = s.CharField()


class WdlCall(s.Serializer):
    run = s.IntegerField(source="run_id")
    name = s.CharField(source="node", help_text="After the names of the sub-workflow calls that it is in.")
    inputs = s.SerializerMethodField()
    outputs = s.SerializerMethodField(help_text="Null until it is done.")
    runtime = s.DictField(source="plan.runtime", allow_null=True)
    cached_from = s.SerializerMethodField(help_text="What made its outputs, if they are from the call cache.")

    def get_inputs(self, call: Call) -> dict[str, Any]:
        return {name: values.plain(value) for name, value in call.inputs.items()}

    def get_outputs(self, call: Call) -> dict[str, Any] | None:
        named = call.outputs.get("values")
        return named and {name: values.plain(value) for name, value in named.items()}

    @extend_schema_field(CacheOrigin(allow_null=True))
    def get_cached_from(self, call: Call) -> dict[str, Any] | None:
        return CacheOrigin(call.result).data if call.result and call.job.outcome == Outcome.CACHED else None


class ImagePull(Strict):
    image = text(MAX_PATH)
    site = text(default="", allow_blank=True)
    token = s.RegexField(r"\A[0-9A-Za-z]{1,64}\Z", help_text="Of your choosing. There is one pull for each.")


class ImageStanding(s.Serializer):
    site = s.CharField()
    state = s.CharField(help_text="pulling, present, or left_to_node if the next job is to pull it.")
    digest = s.CharField(help_text="Once it is present.")


class CallFileQuery(Strict):
    name = s.ChoiceField(call_files.NAMES)
    offset = amount(required=False, help_text="Default: so that the reading ends with the file.")
    bytes = s.IntegerField(min_value=1, max_value=logs.PIECE_BYTES, default=10**6)


class CallFiles(s.Serializer):
    sizes = s.DictField(child=s.IntegerField(), help_text="Of those that are there, by name.")


class WdlPath(s.Serializer):
    kind = s.CharField(help_text="File or Directory.")
    path = s.CharField()


class WdlPaths(s.Serializer):
    paths = WdlPath(many=True)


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

    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        pieces: list[uploads.Piece] = []
        room = PIECE_BYTES
        while line := stream.readline(200):
            if not (head := PIECE_HEAD.fullmatch(line)):
                raise exceptions.ParseError("a piece must begin with the line: SHA256 SIZE OFFSET LENGTH")
            if (room := room - (length := int(head[4]))) < 0 or len(pieces) == MOST_FILES:
                raise exceptions.ParseError(f"a request may have {MOST_FILES} pieces and {PIECE_BYTES} bytes at most")
            if len(content := stream.read(length)) < length:
                raise exceptions.ParseError("a piece is shorter than its line says")
            pieces.append(uploads.Piece(head[1].decode(), int(head[2]), int(head[3]), content))
        return pieces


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
