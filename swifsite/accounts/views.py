from typing import Any

from django.contrib.auth import login
from django.contrib.auth.forms import AuthenticationForm
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, status
from rest_framework.response import Response
from rest_framework.views import APIView

from swifsite.accounts.models import SignInLink
from workflows.api.requests import Strict
from workflows.models import Workflow


class SignInLinkSerializer(Strict):
    workflow = serializers.IntegerField(required=False, write_only=True, help_text="The workflow to open, by id.")
    path = serializers.CharField(read_only=True, help_text="On this server. It works once, within an hour.")


class SignInLinks(APIView):
    @extend_schema(request=SignInLinkSerializer, responses={201: SignInLinkSerializer}, summary="Make a sign-in link")
    def post(self, request: Any) -> Response:
        body = SignInLinkSerializer(data=request.data)
        body.is_valid(raise_exception=True)
        destination = reverse("overview")
        if "workflow" in body.validated_data:
            workflow = get_object_or_404(Workflow.objects.listed(), id=body.validated_data["workflow"])
            destination = workflow.get_absolute_url()
        path = reverse("sign-in-link", args=[SignInLink.issue(request.user, destination)])
        return Response({"path": path}, status.HTTP_201_CREATED)


@never_cache
@require_GET
def follow_link(request: HttpRequest, secret: str) -> HttpResponse:
    if link := SignInLink.redeem(secret):
        login(request, link.user)
        return redirect(link.destination)
    if request.user.is_authenticated:
        return redirect("overview")
    return render(request, "registration/login.html", {"form": AuthenticationForm(), "link_expired": True}, status=403)
