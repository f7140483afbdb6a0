"""The stand-in's Globus Auth: sign-ins, sessions, consents and tokens."""

import base64
import hashlib
import secrets
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass

AUTH = "auth.globus.org"
TRANSFER = "transfer.api.globus.org"
TRANSFER_SCOPE = f"urn:globus:auth:scope:{TRANSFER}:all"
SESSION_LISTS = ("session_required_single_domain", "session_required_identities", "session_required_policies")


class Refusal(Exception):
    def __init__(self, status, **body):
        self.status, self.body = status, body


@dataclass
class Token:
    identity: str
    server: str
    scope: str
    expires_at: float = float("inf")


def data_access(collection):
    return f"https://auth.globus.org/scopes/{collection}/data_access"


class Auth:
    def __init__(self, confidential):
        self.client_id = str(uuid.uuid4())
        self.secret = secrets.token_hex(16) if confidential else ""
        self.lifetime = 48 * 3600
        self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}
        # By identity: the scopes that it has allowed, and how often it has signed in.
        self.consents, self.sign_ins = defaultdict(set), defaultdict(int)
        # By identity: the domains, identities and policies that its session has met, each as (name, with MFA).
        self.sessions = defaultdict(set)
        # Those that were met too long ago. Only a sign-in with prompt=login meets them anew.
        self.stale = defaultdict(set)
        self.refreshes = 0

    def authorize(self, query, identity):
        if query.get("client_id") != self.client_id or query.get("response_type") != "code":
            raise Refusal(400, error="invalid_request")
        if not self.secret and query.get("code_challenge_method") != "S256":
            raise Refusal(400, error="invalid_request")
        self._add_to_session(query, identity)
        self.consents[identity] |= set(query["scope"].translate(str.maketrans("[]*", "   ")).split())
        self.sign_ins[identity] += 1
        self.codes[code := secrets.token_hex(15)] = (identity, query)
        return code

    def token(self, form, authorization):
        self._check_client(form, authorization)
        if form["grant_type"] == "refresh_token":
            if not (grant := self.refresh_tokens.get(form["refresh_token"])):
                raise Refusal(400, error="invalid_grant")
            self.refreshes += 1
            return self._issue(grant) | {"refresh_token": form["refresh_token"], "other_tokens": []}
        identity, query = self.codes.pop(form["code"], (None, {}))
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        proven = "code_challenge" not in query or query["code_challenge"] == proof.decode().rstrip("=")
        if not identity or not proven or form["redirect_uri"] != query["redirect_uri"]:
            raise Refusal(401, error="invalid_grant")
        issued = []
        for server, scope in [(AUTH, "openid"), (TRANSFER, TRANSFER_SCOPE)]:
            if scope in query["scope"]:
                issued.append(self._issue(grant := Token(identity, server, scope)))
                if query.get("access_type") == "offline":
                    issued[-1]["refresh_token"] = f"refresh-{secrets.token_hex(16)}"
                    self.refresh_tokens[issued[-1]["refresh_token"]] = grant
        return issued[0] | {"other_tokens": issued[1:], "state": query["state"]}

    def revoke(self, form, authorization):
        self._check_client(form, authorization)
        self.access_tokens.pop(form["token"], None)
        self.refresh_tokens.pop(form["token"], None)
        return {"active": False}

    def identify(self, authorization, server):
        token = self.access_tokens.get(authorization.removeprefix("Bearer "))
        if not token or token.server != server or token.expires_at < time.time():
            raise Refusal(401, code="AuthenticationFailed", message="Token is not active")
        return token.identity

    def meets(self, identity, demand):
        """`demand` is Globus's authorization_parameters. One of its domains will do."""
        met = {name for name, mfa in self.sessions[identity] if mfa or not demand.get("session_required_mfa")}
        domains, identities, policies = (set(demand.get(key, ())) for key in SESSION_LISTS)
        if not (domains or identities or policies):
            return bool(met) or not demand
        return (not domains or bool(domains & met)) and identities | policies <= met

    def _add_to_session(self, query, identity):
        domains, identities, policies = (list(filter(None, query.get(key, "").split(","))) for key in SESSION_LISTS)
        mfa = query.get("session_required_mfa") == "true"
        if mfa and not (domains or identities):
            raise Refusal(400, error="invalid_request")
        names = {*domains[:1], *identities, *policies}
        if query.get("prompt") == "login":
            self.stale[identity] -= names
        self.sessions[identity] |= {(name, mfa) for name in names - self.stale[identity]}

    def _issue(self, grant):
        token = f"access-{secrets.token_hex(16)}"
        self.access_tokens[token] = Token(grant.identity, grant.server, grant.scope, time.time() + self.lifetime)
        return {
            "access_token": token,
            "resource_server": grant.server,
            "scope": grant.scope,
            "expires_in": self.lifetime,
            "token_type": "Bearer",
        }

    def _check_client(self, form, authorization):
        basic = "Basic " + base64.b64encode(f"{self.client_id}:{self.secret}".encode()).decode()
        if not (authorization == basic if self.secret else form.get("client_id") == self.client_id):
            raise Refusal(401, error="invalid_client")
