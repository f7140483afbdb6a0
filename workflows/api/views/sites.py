"""Sites, their holds, and the container images that are pulled to them."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, status, viewsets
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.response import Response

from sites.limits.holds import not_over
from sites.models import Site, SiteHold
from workflows.actions import lifecycle
from workflows.actions.sites import holds, images
from workflows.api.serializers import Strict, place_name, text, validated
from workflows.api.views import ApiRequest, ById, once, repeatable
from workflows.formats.values import MAX_PATH


class SiteSerializer(s.ModelSerializer):
    name = place_name()
    mover = s.CharField(source="moves_by", help_text="How files get there, such as copy, sftp or globus.")

    class Meta:
        model = Site
        fields = ["name", "batch", "default", "host", "mover"]


class HoldSerializer(s.ModelSerializer):
    site = s.CharField(source="site.name")

    class Meta:
        model = SiteHold
        fields = ["id", "site", "reason", "starts_at", "ends_at", "placed_by"]


class NewHold(Strict):
    site = text()
    reason = s.CharField(max_length=300)
    starts_at = s.DateTimeField(required=False, help_text="Default: now.")
    ends_at = s.DateTimeField(required=False, allow_null=True, help_text="Default: when it is released.")


class ImagePull(Strict):
    image = text(MAX_PATH)
    site = text(default="", allow_blank=True)
    token = s.RegexField(r"\A[0-9A-Za-z]{1,64}\Z", help_text="Of your choosing. There is one pull for each.")


class ImageStanding(s.Serializer):
    site = s.CharField()
    state = s.CharField(help_text="pulling, present, or left_to_node if the next job is to pull it.")
    digest = s.CharField(help_text="Once it is present.")


class SiteViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    queryset = Site.objects.all()
    serializer_class = SiteSerializer


@extend_schema_view(list=extend_schema(summary="The holds that are in force or to come"))
class HoldViewSet(mixins.ListModelMixin, ById):
    serializer_class = HoldSerializer

    def get_queryset(self) -> QuerySet[SiteHold]:
        return not_over().select_related("site")

    @repeatable("Submit nothing to a site for a time", NewHold)
    def create(self, request: ApiRequest) -> Response:
        guard, body = once(request), validated(NewHold, request.data)
        site = lifecycle.find_site(body.pop("site"))
        shown = guard.do(lambda: self.get_serializer(holds.place(request.user, site, **body)).data)
        return Response(shown, status.HTTP_201_CREATED)

    @extend_schema(summary="Release a site, or call off a hold that is to come")
    def destroy(self, request: ApiRequest, pk: str) -> Response:
        holds.release(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


class ImageViewSet(viewsets.ViewSet):
    @extend_schema(
        request=ImagePull,
        responses=ImageStanding,
        summary="Pull a container image afresh",
        description="Repeat the request, with the same token, until the state is no longer `pulling`.",
    )
    @action(["post"], detail=False)
    def pull(self, request: ApiRequest) -> Response:
        body = validated(ImagePull, request.data)
        found = images.pull(request.user, lifecycle.find_site(body["site"]), body["image"], body["token"])
        return Response(ImageStanding(found).data)
