"""An account's logins at sites, signing in to them, and its link to Globus."""

from datetime import datetime

from django.db.models import QuerySet
from django.views.decorators.debug import sensitive_variables
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, status, viewsets
from rest_framework import serializers as s
from rest_framework.decorators import action
from rest_framework.response import Response

from sites.models import DEFAULT, Login
from sites.shells.ssh.prompts import LONGEST_ANSWER, MOST_PROMPTS
from sites.users import User
from workflows.actions import lifecycle
from workflows.actions.sites import connections, globus, logins
from workflows.api import filters
from workflows.api.serializers import Strict, place_name, text, validated
from workflows.api.views import ApiRequest, OfOneAccount, once, repeatable
from workflows.formats.values import MAX_PATH
from workflows.permissions import Right, require


class LoginSerializer(s.ModelSerializer):
    user = s.CharField(source="user.username")
    site = s.CharField(source="site.name")
    name = place_name()
    method = s.CharField(help_text="ssh, sudo or server.")
    host = s.SerializerMethodField(help_text="Empty unless it is reached by ssh.")
    jump_hosts = s.SerializerMethodField()
    fingerprint = s.SerializerMethodField()
    has_certificate = s.BooleanField(source="certificate", read_only=True)
    interactive = s.BooleanField(help_text="Whether signing in takes a password or a code.")
    connected_since = s.SerializerMethodField(help_text="Of the connection that was made with one, while it lasts.")
    held_since = s.DateTimeField(source="blocked_since", read_only=True, allow_null=True)
    hold_reason = s.SerializerMethodField(help_text="Why its work is held; empty if it is not.")

    class Meta:
        model = Login
        fields = [
            *("id", "user", "site", "name", "method", "unix_name", "host", "public_key", "fingerprint"),
            *("key_file", "agent", "has_certificate", "expires_at", "hold_reason", "held_since", "polled_at"),
            *("jump_hosts", "interactive", "connected_since"),
        ]

    def get_host(self, login: Login) -> str:
        return login.host or login.site.host if login.method == Login.Method.SSH else ""

    def get_jump_hosts(self, login: Login) -> str:
        return login.jump_hosts or login.site.jump_hosts if login.method == Login.Method.SSH else ""

    def get_connected_since(self, login: Login) -> datetime | None:
        return login.kept_since if login.kept_on else None

    def get_fingerprint(self, login: Login) -> str:
        return logins.fingerprint(login)

    def get_hold_reason(self, login: Login) -> str:
        reasons = [login.awaits_connection, *(lease.block_reason for lease in login.leases.all())]
        return "; ".join(dict.fromkeys(filter(None, reasons)))


class Tested(s.Serializer):
    works = s.BooleanField()
    detail = s.CharField(help_text="As whom and where it connected, or why not.")


class Prompt(s.Serializer):
    text = s.CharField()
    echo = s.BooleanField(help_text="Whether the answer may be shown as it is typed.")


class SignInStep(s.Serializer):
    state = s.CharField(help_text="asking, connected or failed.")
    id = s.CharField(help_text="While it is asking: what to send as `step`, with the answers.")
    asker = s.CharField(help_text="USER@HOST, which may be a jump host.")
    text = s.CharField(help_text="That host's banner and instructions.")
    prompts = Prompt(many=True, help_text="If there are none, show the text and go on with no answers.")
    detail = s.CharField(help_text="Why it failed, or as whom and where it is connected.")
    kept = s.BooleanField(help_text="Whether the connection is kept. It is not if the key was enough.")


class LoginChanges(Strict):
    method = s.ChoiceField(Login.Method.values, required=False, help_text="Only an administrator gives sudo.")
    unix_name = text(required=False)
    key = text(logins.MAX_KEY, required=False, help_text="A private key, in OpenSSH's form or PEM.")
    passphrase = text(logins.MAX_PASSPHRASE, required=False, allow_blank=True, help_text="Used once, and not kept.")
    generate_key = s.BooleanField(default=False, help_text="Have the server make a key pair.")
    no_key = s.BooleanField(default=False, help_text="Have none: you sign in with a password or a code.")
    host = text(required=False, allow_blank=True, help_text="HOST[:PORT]. Empty, to have the site's.")
    jump_hosts = text(500, required=False, allow_blank=True, help_text="As for ssh -J. Empty, to have the site's.")
    certificate = text(logins.MAX_KEY, required=False, allow_blank=True, help_text="Empty, to have none.")
    key_file = text(MAX_PATH, required=False, help_text="For the server's owner: a private key on the server.")
    agent = s.BooleanField(default=False, help_text="For the server's owner: use the server's ssh-agent.")


class NewLogin(LoginChanges):
    """It is by ssh, and gets a new key pair, unless the request says otherwise."""

    site = text()
    name = text(default=DEFAULT)
    user = text(required=False, help_text="For administrators: whose it is. Default: your own.")


class Answers(Strict):
    """With neither key, a sign-in begins."""

    step = text(64, default="", help_text="The id of the step whose prompts these answer.")
    answers = s.ListField(
        child=text(LONGEST_ANSWER, allow_blank=True),
        max_length=MOST_PROMPTS,
        default=list,
        help_text="One for each prompt. They go to the host, and are not kept.",
    )


@extend_schema_view(list=extend_schema(summary="An account's logins, and their health"))
class LoginViewSet(mixins.RetrieveModelMixin, OfOneAccount[Login]):
    queryset = logins.existing().prefetch_related("leases")
    serializer_class = LoginSerializer
    filterset_class = filters.PlaceFilter

    def owned_by(self, owner: User, rows: QuerySet[Login]) -> QuerySet[Login]:
        return logins.of(self.request.user, owner).prefetch_related("leases")

    def get_object(self) -> Login:
        login = super().get_object()
        require(self.request.user, Right.SEE_LOGINS, login.user)
        return login

    @repeatable("Add a login", NewLogin)
    def create(self, request: ApiRequest) -> Response:
        guard, body = once(request), validated(NewLogin, request.data)
        owner = lifecycle.find_account(request.user, body.pop("user", None))
        site = lifecycle.find_site(body.pop("site"))
        login = logins.add(request.user, owner, site, body.pop("name"), logins.Changes(**body), guard)
        return Response(self.get_serializer(login).data, status.HTTP_201_CREATED)

    @repeatable("Change it, and lift its holds", LoginChanges)
    def partial_update(self, request: ApiRequest, pk: str) -> Response:
        guard, body = once(request), validated(LoginChanges, request.data)
        login = logins.modify(request.user, self.get_object(), logins.Changes(**body), guard)
        return Response(self.get_serializer(login).data)

    @extend_schema(summary="Remove it, and erase its key")
    def destroy(self, request: ApiRequest, pk: str) -> Response:
        logins.remove(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=None, responses=Tested, summary="Connect, and say as whom, or why not")
    @action(["post"], detail=True)
    def test(self, request: ApiRequest, pk: str) -> Response:
        return Response(Tested(logins.test(request.user, self.get_object())).data)

    # No Idempotency-Key here: its record would hold a digest of the answers. The step's id makes a repeat harmless.
    @extend_schema(request=Answers, responses=SignInStep, summary="Sign in by answering prompts")
    @action(["post"], detail=True)
    @sensitive_variables()
    def connect(self, request: ApiRequest, pk: str) -> Response:
        login = self.get_object()
        require(request.user, Right.CONNECT, login.user)
        connections.require_privacy(request)
        body = validated(Answers, request.data)
        return Response(SignInStep(connections.connect(request.user, login, body["step"], body["answers"])).data)

    @extend_schema(request=None, responses={204: None}, summary="Close the connection that was made by answering")
    @action(["post"], detail=True)
    def disconnect(self, request: ApiRequest, pk: str) -> Response:
        connections.disconnect(request.user, self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)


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
