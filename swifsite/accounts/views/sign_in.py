"""Signing in by password, CAS, certificate or link, and signing out."""

import secrets
from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.views import LoginView, LogoutView, RedirectURLMixin
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.crypto import constant_time_compare
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from swifsite.accounts import cas, certificates, password_limit, sessions
from swifsite.accounts.external import Refused
from swifsite.accounts.forms import SignInForm
from swifsite.accounts.models import SignInLink
from swifsite.accounts.proxy import server_url, verified_subject

CAS_STATE = "cas_state"


def other_methods(request: HttpRequest) -> dict[str, object]:
    """Return what the sign-in page offers beside a password."""
    methods: dict[str, object] = {"cas": bool(settings.CAS_SERVER_URL)}
    if subject := verified_subject(request):
        try:
            methods["certificate_holder"] = certificates.holder(subject)
        except Refused as error:
            methods["certificate_trouble"] = str(error)
    return methods


def refuse(request: HttpRequest, trouble: object, destination: str = "", status: int = 403) -> HttpResponse:
    context = {"form": SignInForm(request), "trouble": str(trouble), "next": destination, **other_methods(request)}
    return render(request, "registration/login.html", context, status=status)


class SignIn(LoginView):
    form_class = SignInForm

    def get(self, request: HttpRequest, *args: object, **kwargs: object) -> HttpResponse:
        if request.user.is_authenticated:
            return HttpResponseRedirect(self.get_success_url())
        return super().get(request, *args, **kwargs)

    def post(self, request: HttpRequest, *args: object, **kwargs: object) -> HttpResponse:
        try:
            return super().post(request, *args, **kwargs)
        except password_limit.TooMany as error:
            response = refuse(request, error, self.get_redirect_url(), 429)
            response["Retry-After"] = error.headers["Retry-After"]
            return response

    def get_context_data(self, **kwargs: object) -> dict[str, object]:
        return super().get_context_data(**kwargs) | other_methods(self.request)


class SignOut(LogoutView):
    def post(self, request: HttpRequest, *args: object, **kwargs: object) -> HttpResponse:
        response = super().post(request, *args, **kwargs)
        if verified_subject(request):
            request.session[certificates.SET_ASIDE] = True
        return response


class WithCertificate(RedirectURLMixin, View):
    """Signs in by certificate again after signing out."""

    next_page = "overview"

    def post(self, request: HttpRequest) -> HttpResponse:
        if not verified_subject(request):
            return refuse(request, "your browser showed no certificate", self.get_redirect_url())
        request.session.pop(certificates.SET_ASIDE, None)
        return HttpResponseRedirect(self.get_success_url())


@method_decorator(never_cache, name="dispatch")
class WithCas(RedirectURLMixin, View):
    """Sends the browser to the CAS server, which sends it back here with a ticket."""

    next_page = "overview"

    def get(self, request: HttpRequest) -> HttpResponse:
        if not settings.CAS_SERVER_URL:
            raise Http404
        destination = self.get_redirect_url()
        if not (ticket := request.GET.get("ticket")):
            state = request.session.setdefault(CAS_STATE, secrets.token_urlsafe(16))
            return redirect(cas.sign_in_url(self.service(state, destination)))
        # A ticket is good for one service URL, so nobody can sign this browser in with a ticket of their own.
        state = request.session.get(CAS_STATE, "")
        if not state or not constant_time_compare(state, request.GET.get("state", "")):
            if request.user.is_authenticated:
                return HttpResponseRedirect(self.get_success_url())
            return refuse(request, "that sign-in did not begin in this browser; try again", destination)
        try:
            user = cas.holder(ticket, self.service(state, destination))
        except (Refused, cas.Unavailable) as error:
            return refuse(request, error, destination, 403 if isinstance(error, Refused) else 502)
        del request.session[CAS_STATE]
        login(request, user)
        return HttpResponseRedirect(self.get_success_url())

    def service(self, state: str, destination: str) -> str:
        query = {"state": state, "next": destination} if destination else {"state": state}
        return f"{server_url(self.request)}{reverse('sign-in-cas')}?{urlencode(query)}"


@never_cache
@require_GET
def follow_link(request: HttpRequest, secret: str) -> HttpResponse:
    if link := SignInLink.redeem(secret):
        sessions.begin(request, link)
        return redirect(link.destination)
    if request.user.is_authenticated:
        return redirect("overview")
    return refuse(request, "that link has expired or has been used")
