"""An account's storage: the named roots at sites."""

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, status
from rest_framework import serializers as s
from rest_framework.response import Response

from sites.models import Storage
from sites.users import User
from workflows.actions import lifecycle
from workflows.actions.sites import storages
from workflows.api import filters
from workflows.api.serializers import Strict, place_name, text, validated
from workflows.api.views import ApiRequest, OfOneAccount, once, repeatable
from workflows.errors import Invalid
from workflows.formats.values import MAX_BIG_INT, MAX_PATH
from workflows.permissions import Right, require


class StorageSerializer(s.ModelSerializer):
    user = s.CharField(source="user.username", allow_null=True, help_text="Null if it is everyone's.")
    site = s.CharField(source="site.name")
    name = place_name()

    class Meta:
        model = Storage
        fields = ["id", "user", "site", "name", *storages.SETTINGS]
        validators: list[object] = []


class StorageChanges(Strict):
    root = text(MAX_PATH, required=False, help_text="$SWIF_DIR. May hold {user}.")  # type: ignore[assignment]
    quota = s.IntegerField(min_value=1, max_value=MAX_BIG_INT, required=False, allow_null=True, help_text="In bytes.")
    globus_collection = text(required=False, allow_blank=True, help_text="Default: the site's.")
    globus_path = text(MAX_PATH, required=False, allow_blank=True, help_text="The root as Globus sees it.")


class NewStorage(StorageChanges):
    site = text()
    name = text()
    user = text(required=False, help_text="For administrators: whose it is. Default: your own.")
    shared = s.BooleanField(default=False, help_text="For administrators: it is everyone's.")


@extend_schema_view(list=extend_schema(summary="An account's own storage, and the shared"))
class StorageViewSet(mixins.RetrieveModelMixin, OfOneAccount[Storage]):
    queryset = storages.existing()
    serializer_class = StorageSerializer
    filterset_class = filters.PlaceFilter

    def owned_by(self, owner: User, rows: QuerySet[Storage]) -> QuerySet[Storage]:
        return storages.of(self.request.user, owner)

    def get_object(self) -> Storage:
        storage = super().get_object()
        require(self.request.user, Right.SEE_LOGINS, storage.user or self.request.user)
        return storage

    @repeatable("Add a named root at a site", NewStorage)
    def create(self, request: ApiRequest) -> Response:
        guard, body = once(request), validated(NewStorage, request.data)
        if body["shared"] and "user" in body:
            raise Invalid("storage is either shared or one user's")
        owner = None if body["shared"] else lifecycle.find_account(request.user, body.get("user"))
        storage = storages.add(request.user, owner, lifecycle.find_site(body["site"]), body["name"], body, guard)
        return Response(self.get_serializer(storage).data, status.HTTP_201_CREATED)

    @extend_schema(request=StorageChanges, summary="Change it")
    def partial_update(self, request: ApiRequest, pk: str) -> Response:
        body = validated(StorageChanges, request.data)
        return Response(self.get_serializer(storages.modify(request.user, self.get_object(), body)).data)

    @extend_schema(summary="Remove it")
    def destroy(self, request: ApiRequest, pk: str) -> Response:
        storages.remove(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)
