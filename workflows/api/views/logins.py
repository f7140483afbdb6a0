"""A user's logins, their storage, and their link to Globus."""

from django.db.models import QuerySet
from django.views.decorators.debug import sensitive_variables
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, status, viewsets
from rest_framework.decorators import action
from rest_framework.response import Response

from sites.models import Login, Storage
from sites.users import User
from workflows.actions import lifecycle
from workflows.actions.sites import connections, globus, logins, storages
from workflows.api import filters, requests, responses
from workflows.api.views import REPEATABLE, ApiRequest, OfOneAccount, checked, once
from workflows.errors import Invalid
from workflows.permissions import Right, require


@extend_schema_view(list=extend_schema(summary="An account's logins, and their health"))
class LoginViewSet(mixins.RetrieveModelMixin, OfOneAccount):
    queryset = logins.existing().prefetch_related("leases")
    serializer_class = responses.LoginSerializer
    filterset_class = filters.PlaceFilter

    def of(self, owner: User, rows: QuerySet[Login]) -> QuerySet[Login]:
        return logins.of(self.request.user, owner).prefetch_related("leases")

    def get_object(self) -> Login:
        login = super().get_object()
        require(self.request.user, Right.SEE_LOGINS, login.user)
        return login

    @extend_schema(request=requests.NewLogin, parameters=[REPEATABLE], summary="Add a login")
    def create(self, request: ApiRequest) -> Response:
        receipt, body = once(request), checked(requests.NewLogin, request.data).validated_data
        owner, site = (
            lifecycle.find_account(request.user, body.pop("user", None)),
            lifecycle.find_site(body.pop("site")),
        )
        login = logins.add(request.user, owner, site, body.pop("name"), logins.Changes(**body), receipt)
        return Response(self.get_serializer(login).data, status.HTTP_201_CREATED)

    @extend_schema(request=requests.LoginChanges, parameters=[REPEATABLE], summary="Change it, and lift its holds")
    def partial_update(self, request: ApiRequest, pk: str) -> Response:
        receipt, body = once(request), checked(requests.LoginChanges, request.data).validated_data
        login = logins.modify(request.user, self.get_object(), logins.Changes(**body), receipt)
        return Response(self.get_serializer(login).data)

    @extend_schema(summary="Remove it, and erase its key")
    def destroy(self, request: ApiRequest, pk: str) -> Response:
        logins.remove(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=None, responses=responses.Tested, summary="Connect, and say as whom, or why not")
    @action(["post"], detail=True)
    def test(self, request: ApiRequest, pk: str) -> Response:
        return Response(responses.Tested(logins.test(request.user, self.get_object())).data)

    # It takes no Idempotency-Key, since a receipt has a digest of the body. The step's id makes a repeat harmless.
    @extend_schema(request=requests.Answers, responses=responses.SignInStep, summary="Sign in by answering prompts")
    @action(["post"], detail=True)
    @sensitive_variables()
    def connect(self, request: ApiRequest, pk: str) -> Response:
        login = self.get_object()
        require(request.user, Right.CONNECT, login.user)
        connections.require_privacy(request)
        body = checked(requests.Answers, request.data).validated_data
        return Response(
            responses.SignInStep(connections.connect(request.user, login, body["step"], body["answers"])).data
        )

    @extend_schema(request=None, responses={204: None}, summary="Close the connection that was made by answering")
    @action(["post"], detail=True)
    def disconnect(self, request: ApiRequest, pk: str) -> Response:
        connections.disconnect(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


@extend_schema_view(list=extend_schema(summary="An account's own storage, and the shared"))
class StorageViewSet(mixins.RetrieveModelMixin, OfOneAccount):
    queryset = storages.existing()
    serializer_class = responses.StorageSerializer
    filterset_class = filters.PlaceFilter

    def of(self, owner: User, rows: QuerySet[Storage]) -> QuerySet[Storage]:
        return storages.of(self.request.user, owner)

    def get_object(self) -> Storage:
        storage = super().get_object()
        require(self.request.user, Right.SEE_LOGINS, storage.user or self.request.user)
        return storage

    @extend_schema(request=requests.NewStorage, parameters=[REPEATABLE], summary="Add a named root at a site")
    def create(self, request: ApiRequest) -> Response:
        receipt, body = once(request), checked(requests.NewStorage, request.data).validated_data
        if body["shared"] and "user" in body:
            raise Invalid("storage is either shared or one user's")
        owner = None if body["shared"] else lifecycle.find_account(request.user, body.get("user"))
        storage = storages.add(request.user, owner, lifecycle.find_site(body["site"]), body["name"], body, receipt)
        return Response(self.get_serializer(storage).data, status.HTTP_201_CREATED)

    @extend_schema(request=requests.StorageChanges, summary="Change it")
    def partial_update(self, request: ApiRequest, pk: str) -> Response:
        body = checked(requests.StorageChanges, request.data).validated_data
        return Response(self.get_serializer(storages.modify(request.user, self.get_object(), body)).data)

    @extend_schema(summary="Remove it")
    def destroy(self, request: ApiRequest, pk: str) -> Response:
        storages.remove(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


@extend_schema(responses=responses.GlobusLink)
class GlobusViewSet(viewsets.ViewSet):
    @extend_schema(summary="Whether your account is linked to Globus")
    @action(["get"], detail=False)
    def link(self, request: ApiRequest) -> Response:
        return Response(responses.GlobusLink(globus.status(request.user)).data)

    @extend_schema(responses={204: None}, summary="Forget your tokens, and revoke them")
    @link.mapping.delete
    def unlink(self, request: ApiRequest) -> Response:
        globus.unlink(request.user)
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=None, responses=responses.GlobusAddress, summary="The address at which to sign in")
    @action(["post"], detail=False)
    def begin(self, request: ApiRequest) -> Response:
        return Response({"url": globus.begin(request.user)})

    @extend_schema(request=requests.GlobusCode, parameters=[REPEATABLE], summary="Hand in the code that Globus showed")
    @action(["post"], detail=False)
    def finish(self, request: ApiRequest) -> Response:
        receipt, body = once(request), checked(requests.GlobusCode, request.data).validated_data
        # Not inside the receipt's transaction, which would be open for as long as Globus takes.
        if receipt.earlier() is None:
            globus.finish(request.user, body["code"])
            receipt.do(lambda: True)
        return self.link(request)
