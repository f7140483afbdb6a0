"""A mover from another package needs only its entry point."""

from pathlib import Path

import pytest
from django.core.exceptions import ValidationError

from sites import selftest
from sites.models import Site
from tests.harness import change
from tests.pages import text
from tests.standins import mover as pigeon
from transfers.models import MoverTask

pytestmark = pytest.mark.once


def test_a_site_runs_a_workflow_through_it(swif, site, client, tmp_path, monkeypatch, request):
    change(site, home=True)
    far = Site(name="far", batch="fake", root=str(tmp_path / "far"), mover=pigeon.NAME)
    with pytest.raises(ValidationError, match="unknown mover 'carrier-pigeon'; there are: copy, globus, sftp\""):
        far.full_clean()
    pigeon.install(tmp_path / "packages", monkeypatch, request)
    with pytest.raises(ValidationError, match="a pigeon needs a LOFT"):
        far.full_clean()
    far.env = {"LOFT": "roof"}
    far.full_clean()
    far.save()
    steps = {step.name: step for step in selftest.SiteTest(far, far.logins.get()).run()}
    assert (steps["find the loft"].detail, steps["submit a job"].passed) == ("roof", True)
    client.force_login(swif.user)
    assert f'<option value="{pigeon.NAME}" selected>' in client.get(f"/admin/sites/site/{far.id}/change/").text

    Path("in").write_text("data")
    swif.add("a", "-site far -input in in -output out out", "tr a-z A-Z < in > out")
    swif("run w")
    gate = tmp_path / "gate"
    monkeypatch.setattr(pigeon, "SCRIPT", f"until [[ -e {gate} ]]; do sleep 0.02; done\n{pigeon.SCRIPT}")
    try:
        swif.step_until(MoverTask.objects.exists)
        assert "carrier pigeon to far" in text(client.get("/transfers/"))
    finally:
        gate.touch()
    swif.settle()
    assert (swif.progress(), Path("out").read_text()) == ({"a": "done"}, "DATA")
