"""Checking WDL documents, adding runs of them, and describing their calls."""

from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers as s
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from workflows.actions import lifecycle
from workflows.api.serializers import Strict, account, text, validated
from workflows.api.views import ApiRequest, once, repeatable
from workflows.formats.spec import OF_ONE_SITE
from workflows.formats.values import MAX_PATH, Json
from workflows.models import Outcome
from workflows.wdl import actions, values
from workflows.wdl.models import Call


def file_text(**options: Any) -> s.CharField:
    return s.CharField(trim_whitespace=False, allow_blank=True, **options)


class WdlSources(Strict):
    main = text(MAX_PATH, help_text="Which of the files is run.")
    files = s.DictField(
        child=file_text(), help_text="Texts by path. An import is looked for among them, relative to its importer."
    )

    def validate(self, data: dict[str, Json]) -> actions.Sources:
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

    def validate(self, data: dict[str, Json]) -> actions.Inputs:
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
    id = s.IntegerField()
    name = s.CharField()
    workflow = s.IntegerField(source="workflow.id")
    workflow_name = s.CharField(source="workflow.name")
    user = s.CharField(source="workflow.owner")


class WdlPath(s.Serializer):
    kind = s.CharField(help_text="File or Directory.")
    path = s.CharField()


class WdlPaths(s.Serializer):
    paths = WdlPath(many=True)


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

    def get_inputs(self, call: Call) -> dict[str, Json]:
        return {name: values.plain(value) for name, value in call.inputs.items()}

    def get_outputs(self, call: Call) -> dict[str, Json] | None:
        named = call.outputs.get("values")
        return named and {name: values.plain(value) for name, value in named.items()}

    @extend_schema_field(CacheOrigin(allow_null=True))
    def get_cached_from(self, call: Call) -> dict[str, Json] | None:
        return CacheOrigin(call.result).data if call.result and call.job.outcome == Outcome.CACHED else None


class WdlViewSet(viewsets.ViewSet):
    @repeatable("Add a run of a WDL file to a workflow, whole or not at all", NewWdlRun, {201: AddedWdlRun})
    def create(self, request: ApiRequest) -> Response:
        guard, body = once(request), validated(NewWdlRun, request.data)
        given = (body["workflow"], body["wdl"], body.get("inputs", actions.Inputs()), body["site"], body["cache"])
        settings = {key: body[key] for key in OF_ONE_SITE if key in body}
        owner = lifecycle.find_account(request.user, body.get("user"))
        added = actions.add(
            request.user, *given, settings, guard, on_host=body["on_host"], outdir=body["outdir"], owner=owner
        )
        return Response(AddedWdlRun(added).data, status.HTTP_201_CREATED)

    @extend_schema(request=WdlDocument, responses=WdlWarnings, summary="Check a WDL file, and its inputs")
    @action(["post"], detail=False)
    def validate(self, request: ApiRequest) -> Response:
        body = validated(WdlDocument, request.data)
        return Response({"warnings": actions.validate(body["wdl"], body.get("inputs"))})

    @extend_schema(request=WdlTemplate, responses=OpenApiTypes.OBJECT, summary="A template for its inputs")
    @action(["post"], detail=False)
    def template(self, request: ApiRequest) -> Response:
        body = validated(WdlTemplate, request.data)
        return Response(actions.template(body["wdl"], body["optional"]))

    @extend_schema(request=WdlDocument, responses=WdlPaths, summary="The paths that its inputs name")
    @action(["post"], detail=False, url_path="input-paths")
    def input_paths(self, request: ApiRequest) -> Response:
        body = validated(WdlDocument, request.data)
        found = actions.input_paths(body["wdl"], body.get("inputs", actions.Inputs()))
        return Response({"paths": [{"kind": kind, "path": path} for kind, path in found]})
