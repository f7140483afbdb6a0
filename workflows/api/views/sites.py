from rest_framework import mixins, viewsets

from sites.models import Site
from workflows.api import responses


class SiteViewSet(mixins.ListModelMixin, viewsets.GenericViewSet):
    queryset = Site.objects.all()
    serializer_class = responses.SiteSerializer
