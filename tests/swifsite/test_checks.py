from ipaddress import ip_network

import pytest
from django.db import connection

from sites.db import encryption
from swifsite.install import checks


@pytest.mark.once
@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("SWIF_PUBLIC_URL", "http://swif.example.org", "swif.W001"),
        ("SWIF_TRUSTED_PROXIES", [], "swif.W002"),
        ("SWIF_PROXY_SECRET", "THE-SECRET", "swif.W003"),
        ("DEFAULT_FROM_EMAIL", "swif@localhost", "swif.W005"),
    ],
)
def test_each_unsafe_setting_is_named(settings, name, value, warning):
    settings.SWIF_PUBLIC_URL, settings.SWIF_TRUSTED_PROXIES = "https://swif.example.org", [ip_network("::1")]
    settings.SWIF_PROXY_SECRET, settings.DEFAULT_FROM_EMAIL = "5" * 64, "swif@example.org"
    setattr(settings, name, value)
    assert {each.id for each in checks.of_settings()} == {warning, *["swif.W004"] * (connection.vendor == "sqlite")}


def test_a_secret_key_that_is_open_or_another_s_is_noticed(site, settings):
    def found():
        return {each.id for each in checks.of_database(["default"]) + checks.of_settings()} & {"swif.W006", "swif.W014"}

    site.logins.update(sealed_key=encryption.seal("a key"))
    (key := settings.SWIF_HOME / "secret-key").touch(0o600)
    assert found() == set()
    settings.SECRET_KEY = "another"
    key.chmod(0o640)
    assert found() == {"swif.W006", "swif.W014"}
