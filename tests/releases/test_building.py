import socket
from importlib.metadata import version

import pytest

from sites.pools.models import Pilot
from tests.releases import snapshot
from tests.releases.lab import Lab
from transfers.models import Transfer
from workflows.models import Attempt, Job
from workflows.pipelines.models import Stream
from workflows.pipelines.statuses import OF_STREAMS
from workflows.wdl.models import Call

STATES = [(Job, "state"), (Job, "progress"), (Job, "outcome"), (Attempt, "state"), (Transfer, "state")]
STATES += [(Call, "state"), (Pilot, "state")]


@pytest.mark.once
@pytest.mark.slow
def test_a_lab_has_work_in_every_state(swif, cluster, library, monkeypatch, request):
    """With --write-snapshot, it is stored as this version's."""
    monkeypatch.setattr(socket, "gethostname", lambda: "server")
    Lab(swif, cluster, library, monkeypatch).build()
    lacking = {
        (model.__name__, state)
        for model, field in STATES
        for state, _ in model._meta.get_field(field).choices
        if not model.objects.filter(**{field: state}).exists()
    }
    assert (lacking, set(Stream.objects.values_list("status", flat=True))) == (set(), set(OF_STREAMS))
    if request.config.getoption("--write-snapshot"):
        path = snapshot.STORED / f"{version('swif')}.jsonl"
        snapshot.write(path, cluster, token=swif.server.token, jobs=snapshot.jobs_of(swif))
