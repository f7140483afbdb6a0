"""Encrypts the secrets in the database with the server's secret key, which is kept outside it."""

import base64

from cryptography.fernet import Fernet, InvalidToken
from django.utils.crypto import salted_hmac

from sites.errors import SiteFault


def seal(secret: str) -> str:
    return secret and _cipher().encrypt(secret.encode()).decode()


def unseal(sealed: str) -> str:
    try:
        return sealed and _cipher().decrypt(sealed).decode()
    except InvalidToken:
        raise SiteFault(
            "a stored secret cannot be read, because this host's SWIF_HOME/secret-key is not the one that sealed it"
        ) from None


def _cipher() -> Fernet:
    # The salt is part of every stored secret, so it must never change.
    return Fernet(base64.urlsafe_b64encode(salted_hmac("sites.vault", "", algorithm="sha256").digest()))
