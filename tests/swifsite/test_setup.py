import socket

import pytest
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from sites.models import Site
from swifsite.install import setup


def test_sites_follow_a_renamed_host_but_a_pin_to_another_stays(owner, monkeypatch):
    Site.objects.create(name="here", batch="local", root="/here")
    Site.objects.create(name="there", batch="local", root="/there", pinned_to="node7")
    setup._follow_host_name()
    monkeypatch.setattr(socket, "gethostname", lambda: "renamed")
    setup._follow_host_name()
    assert dict(Site.objects.values_list("name", "pinned_to")) == {"here": "renamed", "there": "node7"}


def test_a_database_that_a_later_version_has_migrated_is_refused(db):
    assert not setup.needs_migrating()
    MigrationRecorder(connection).record_applied("workflows", "9999_later")
    with pytest.raises(CommandError, match=r"later version of Swif, which has the migration workflows\.9999_later"):
        setup.needs_migrating()
