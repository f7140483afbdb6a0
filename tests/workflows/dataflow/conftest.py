import pytest

from sites.models import Site
from tests.harness import change


@pytest.fixture
def far(request, swif, site, tmp_path):
    """A second site, "far", whose files go by the mover that the parameter names, or else by sftp."""
    mover, root = getattr(request, "param", "sftp"), tmp_path / "far"
    change(site, home=True)
    more = {}
    if mover == "globus":
        globus = request.getfixturevalue("globus")
        root.mkdir()
        near = {"globus_path": "/swif dir", "globus_paths": {str(tmp_path): "/"}}
        change(site, globus_collection=globus.add_collection(tmp_path), **near)
        more = {"globus_collection": globus.add_collection(root), "globus_path": "/"}
        globus.link(swif.user)
    return Site.objects.create(name="far", batch="fake", root=str(root), mover=mover.replace("copy", ""), **more)
