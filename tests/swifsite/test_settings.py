import runpy

import pytest
from django.core.exceptions import ImproperlyConfigured

from swifsite import settings

pytestmark = pytest.mark.once


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SWIF_PUBLIC_URL", "swif.example.org"),
        ("SWIF_CAS_URL", "https://[cas"),
        ("SWIF_PRUNE_DAYS", "-1"),
        ("SWIF_ARCHIVE_DAYS", "nan"),
        ("SWIF_WORKERS", "many"),
        ("SWIF_CAS_VERSION", "4"),
        ("SWIF_NEW_USER_TIER", "admin"),
        ("SWIF_TRUSTED_PROXIES", "proxy.example.org"),
        ("SWIF_PROXY_SECRET", "without-an-address"),
    ],
)
def test_a_setting_that_cannot_work_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ImproperlyConfigured, match=name):
        runpy.run_path(settings.__file__)
