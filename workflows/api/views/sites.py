from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, status, viewsets
from rest_framework.response import Response

from sites.limits.holds import not_over
from sites.models import Site, SiteHold
from workflows.actions import lifecycle
from workflows.actions.sites import holds
from workflows.api import requests, responses
from workflows.api.views import REPEATABLE, ApiRequest, ById, checked, once


class SiteViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    queryset = Site.objects.all()
    serializer_class = responses.SiteSerializer


@extend_schema_view(list=extend_schema(summary="The holds that are in force or to come"))
class HoldViewSet(mixins.ListModelMixin, ById):
    serializer_class = responses.HoldSerializer

    def get_queryset(self) -> QuerySet[SiteHold]:
        return not_over().select_related("site")

    @extend_schema(request=requests.NewHold, parameters=[REPEATABLE], summary="Submit nothing to a site for a time")
    def create(self, request: ApiRequest) -> Response:
        receipt, body = once(request), checked(requests.NewHold, request.data).validated_data
        site = lifecycle.find_site(body.pop("site"))
        shown = receipt.do(lambda: self.get_serializer(holds.place(request.user, site, **body)).data)
        return Response(shown, status.HTTP_201_CREATED)

    @extend_schema(summary="Release a site, or call off a hold that is to come")
    def destroy(self, request: ApiRequest, pk: str) -> Response:
        holds.release(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)
