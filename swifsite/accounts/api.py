"""The API for the current account, its tokens and sign-in links."""

from functools import partial

from django.conf import settings
from django.contrib.auth import authenticate
from django.shortcuts import get_object_or_404
from django.urls import reverse
from drf_spectacular.utils import extend_schema
from rest_framework import exceptions, serializers, status
from rest_framework.response import Response
from rest_framework.views import APIView

from swifsite.accounts import password_limit, sessions
from swifsite.accounts.models import SignInLink, Token, User
from workflows.api.serializers import Strict, validated
from workflows.api.views import ApiRequest
from workflows.errors import Invalid
from workflows.models import Workflow
from workflows.permissions import Tier


class SignInLinkSerializer(Strict):
    workflow = serializers.IntegerField(required=False, write_only=True, help_text="The workflow to open, by id.")
    path = serializers.CharField(
        read_only=True, help_text="On this server. It works once, within an hour, while your token does."
    )
    url = serializers.CharField(
        read_only=True, allow_null=True, help_text="The same at SWIF_PUBLIC_URL, if that is set."
    )


class SignInLinks(APIView):
    @extend_schema(request=SignInLinkSerializer, responses={201: SignInLinkSerializer}, summary="Make a sign-in link")
    def post(self, request: ApiRequest) -> Response:
        body = validated(SignInLinkSerializer, request.data)
        destination = reverse("overview")
        if "workflow" in body:
            workflow = get_object_or_404(Workflow.objects.listed(), id=body["workflow"])
            destination = workflow.get_absolute_url()
        path = reverse(
            "sign-in-link", args=[SignInLink.issue(request.user, destination, sessions.token_behind(request))]
        )
        url = settings.SWIF_PUBLIC_URL + path if settings.SWIF_PUBLIC_URL else None
        return Response({"path": path, "url": url}, status.HTTP_201_CREATED)


class AccountSerializer(serializers.Serializer):
    name = serializers.CharField(source="username")
    tier = serializers.ChoiceField(Tier.choices)
    email = serializers.CharField()
    groups = serializers.SerializerMethodField()
    acts_as = serializers.SerializerMethodField(help_text="The accounts whose delegate you are.")

    def get_groups(self, user: User) -> list[str]:
        return sorted(group.name for group in user.groups.all())

    def get_acts_as(self, user: User) -> list[str]:
        return sorted(account.username for account in user.other_accounts())


class Me(APIView):
    @extend_schema(responses=AccountSerializer, summary="Who you are")
    def get(self, request: ApiRequest) -> Response:
        return Response(AccountSerializer(request.user).data)


class NewTokenSerializer(Strict):
    user = serializers.CharField(write_only=True, max_length=150)
    password = serializers.CharField(write_only=True, trim_whitespace=False)
    name = serializers.CharField(write_only=True, max_length=100, help_text="How your profile page lists it.")
    token = serializers.CharField(read_only=True, help_text="It cannot be shown again.")


class Tokens(APIView):
    authentication_classes = []
    permission_classes = []

    @extend_schema(
        request=NewTokenSerializer, responses={201: NewTokenSerializer}, summary="Trade a password for a token"
    )
    def post(self, request: ApiRequest) -> Response:
        body = validated(NewTokenSerializer, request.data)
        check = partial(authenticate, request, username=body["user"], password=body["password"])
        try:
            user = password_limit.limited(request, body["user"], check)
        except password_limit.TooMany as error:
            return Response({"detail": str(error)}, status.HTTP_429_TOO_MANY_REQUESTS, headers=error.headers)
        if user is None:
            raise exceptions.PermissionDenied("the user name or the password is wrong")
        return Response({"token": Token.issue(user, body["name"])}, status.HTTP_201_CREATED)


class CurrentToken(APIView):
    @extend_schema(responses={204: None}, summary="Revoke the token that this request bears")
    def delete(self, request: ApiRequest) -> Response:
        if not isinstance(request.auth, Token):
            raise Invalid("this request bears no token")
        request.auth.delete()
        return Response(status=status.HTTP_204_NO_CONTENT)
