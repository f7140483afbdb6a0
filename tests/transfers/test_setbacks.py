"""An error of Swif's over one file stops no other."""

from pathlib import Path

import pytest

from sites.models import Message
from tests.harness import change
from transfers.loops import task_results, transfer
from transfers.movers.copy.mover import CopyMover
from transfers.movers.tape.mover import TapeMover
from transfers.quotas import spool
from transfers.staging import copies, versions

pytestmark = pytest.mark.once


def has_bad(rows):
    return any(each.remote.endswith("bad") for each in rows)


# Where the error comes, and how to tell from the arguments that they concern the bad file.
BUGS = {
    "examining": (versions, "number", lambda _, sources: any(uri.endswith("bad") for uri in sources)),
    "admitting": (copies, "admit", lambda _, __, inputs: has_bad(inputs)),
    "opening": (transfer, "_input_move", lambda each, _: has_bad([each])),
    "starting": (CopyMover, "script", lambda _, __, moves: any(it.source.endswith("bad") for it in moves)),
    "settling": (task_results, "_outcome", lambda _, each, __: has_bad([each])),
    "spooling": (spool._Spool, "serve", lambda _, files: files[0].file.uri.endswith("bad")),
    "reading": (TapeMover, "script", lambda _, __, moves: any(it.source.endswith("bad") for it in moves)),
}


@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.sampled("settling")
def test_the_file_is_set_aside_until_the_error_is_gone(swif, site, library, monkeypatch, bug):
    place, name, is_bad = BUGS[bug]
    sound, broken = getattr(place, name), [True]

    def function(*arguments):
        if broken and is_bad(*arguments):
            raise ValueError("no such luck")
        return sound(*arguments)

    monkeypatch.setattr(place, name, function)
    change(site, quota=1000)
    for volume, file in enumerate(["bad", "good"]):
        Path(file).write_text(file)
        library.add(f"/mss/{file}", file.encode(), f"V{volume}", 1)
        swif.add(file, f"-input in {'/mss/' * (bug in ('spooling', 'reading'))}{file}")
    swif("run w")
    swif.step_until(lambda: swif.progress()["good"] == "done" and "no such luck" in swif.why("bad"))
    assert "bad" in Message.objects.filter(text__endswith="ValueError: no such luck").latest("at").text
    broken.clear()
    swif.clock.shift(300)
    swif.step_until(lambda: swif.progress()["bad"] == "done")
    assert swif.attempt("bad").number == 1
