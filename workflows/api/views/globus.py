"""A user's link to Globus."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers as s
from rest_framework import status, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from workflows.actions.sites import globus
from workflows.api.serializers import Strict, text, validated
from workflows.api.views import ApiRequest, once, repeatable
from workflows.formats.values import MAX_PATH


class GlobusLink(s.Serializer):
    configured = s.BooleanField(help_text="Whether the server can use Globus.")
    linked = s.BooleanField()
    identity = s.CharField()
    linked_at = s.DateTimeField(allow_null=True)
    trouble = s.CharField(help_text="Why you must sign in again, if you must.")


class GlobusAddress(s.Serializer):
    url = s.CharField()


class GlobusCode(Strict):
    code = text(MAX_PATH)


@extend_schema(responses=GlobusLink)
class GlobusViewSet(viewsets.ViewSet):
    @extend_schema(summary="Whether your account is linked to Globus")
    @action(["get"], detail=False)
    def link(self, request: ApiRequest) -> Response:
        return Response(GlobusLink(globus.status(request.user)).data)

    @extend_schema(responses={204: None}, summary="Forget your tokens, and revoke them")
    @link.mapping.delete
    def unlink(self, request: ApiRequest) -> Response:
        globus.unlink(request.user)
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=None, responses=GlobusAddress, summary="The address at which to sign in")
    @action(["post"], detail=False)
    def begin(self, request: ApiRequest) -> Response:
        return Response({"url": globus.begin(request.user)})

    @repeatable("Hand in the code that Globus showed", GlobusCode)
    @action(["post"], detail=False)
    def finish(self, request: ApiRequest) -> Response:
        guard, body = once(request), validated(GlobusCode, request.data)
        # This is outside the idempotency record's transaction, which would stay open while Globus answers.
        if guard.earlier() is None:
            globus.finish(request.user, body["code"])
            guard.do(lambda: True)
        return self.link(request)
