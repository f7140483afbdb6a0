"""Reads from Globus's errors what a collection demands of the user's session, which only a new sign-in can give."""

from __future__ import annotations

import re
from dataclasses import dataclass

import globus_sdk

MOST_NAMES = 20
# Applications have identities in this domain, and no person can sign in to it.
APPLICATIONS = "clients.auth.globus.org"


@dataclass(frozen=True)
class Demand:
    """The lists are comma-separated, as in the address of a sign-in. An empty demand asks only for a recent sign-in."""

    domains: str = ""
    identities: str = ""
    policies: str = ""
    mfa: bool = False

    def __str__(self) -> str:
        parts = [
            self.domains and f"with an identity from {self.domains.replace(',', ' or ')}",
            self.identities and f"as the identity {self.identities.replace(',', ' and ')}",
            self.policies and f"under the policy {self.policies.replace(',', ' and ')}",
            "with a second factor" if self.mfa else "",
        ]
        return f"a new sign-in {', '.join(filter(None, parts))}".rstrip()

    def query(self, identity: str) -> dict[str, str]:
        """Return the parameters to add to the address of a sign-in. `identity` is the one that is linked."""
        # Globus asks for a second factor only together with an identity or a domain.
        own_domain = identity.partition("@")[2] if self.mfa and not (self.identities or self.policies) else ""
        query = {
            "session_required_single_domain": self.domains or own_domain,
            "session_required_identities": self.identities,
            "session_required_policies": self.policies,
            "session_required_mfa": "true" if self.mfa else "",
            # Otherwise the browser's earlier sign-in would do, and a collection may find that too old.
            "prompt": "login",
        }
        return {name: value for name, value in query.items() if value}


def in_error(error: globus_sdk.GlobusAPIError) -> Demand | None:
    from globus_sdk.gare import to_gare

    if (gare := to_gare(error)) is None:
        return in_text(error.message or "")
    wanted = gare.authorization_parameters
    demand = Demand(
        _listed(wanted.session_required_single_domain),
        _listed(wanted.session_required_identities),
        _listed(wanted.session_required_policies),
        bool(wanted.session_required_mfa),
    )
    # An error that names only scopes asks for a consent, and not for a session.
    return None if wanted.required_scopes and demand == Demand() else demand


def scopes_in(error: globus_sdk.GlobusAPIError) -> list[str]:
    """Return the scopes for which the error asks consent."""
    from globus_sdk.gare import to_gare

    return (gare.authorization_parameters.required_scopes or []) if (gare := to_gare(error)) else []


def in_text(text: str) -> Demand | None:
    """Parse a collection's refusal as Globus quotes it: JSON that may be escaped once more, or cut short."""
    text = text.replace("\\", "")

    def names(key: str) -> str:
        found = re.search(rf'"{key}":\s*(\[[^]]*\]|"[^"]*")', text)
        return _listed(re.findall(r"[\w.-]+", found[1])) if found else ""

    demand = Demand(
        names("session_required_single_domain") or names("allowed_domains"),
        names("session_required_identities"),
        names("session_required_policies"),
        bool(re.search(r'"session_required_mfa":\s*true', text)),
    )
    return None if demand == Demand() else demand


def _listed(names: list[str] | None) -> str:
    return ",".join([name[:255] for name in names or () if name != APPLICATIONS][:MOST_NAMES])
