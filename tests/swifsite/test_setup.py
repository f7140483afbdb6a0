import socket

from sites.models import Site
from swifsite import setup


def test_sites_follow_a_renamed_host_but_a_pin_to_another_stays(owner, monkeypatch):
    Site.objects.create(name="here", batch="local", root="/here")
    Site.objects.create(name="there", batch="local", root="/there", pinned_to="node7")
    setup._follow_host_name()
    monkeypatch.setattr(socket, "gethostname", lambda: "renamed")
    setup._follow_host_name()
    assert dict(Site.objects.values_list("name", "pinned_to")) == {"here": "renamed", "there": "node7"}
