"""A command for a site that is held up, until long after another worker has taken its pass over."""

from datetime import timedelta
from pathlib import Path

import pytest

from sites.shells import Shell
from sites.shells.local import LocalShell

pytestmark = pytest.mark.once


def stall(swif, monkeypatch, owner, method, words, meanwhile):
    """Once, before a call that has those words. Returns a list that is empty once it has happened."""
    real, waiting = getattr(owner, method), [True]

    def stalling(shell, *arguments, **keywords):
        if waiting and words in repr(arguments):
            waiting.clear()
            swif(meanwhile)
            swif.clock.shift(timedelta(seconds=13))
            swif.settle(3)
        return real(shell, *arguments, **keywords)

    monkeypatch.setattr(owner, method, stalling)
    return waiting


def test_a_worker_that_wakes_up_makes_no_directory_for_an_attempt_that_is_gone(swif, cluster, monkeypatch):
    swif.add("j")
    waiting = stall(swif, monkeypatch, Shell, "ask", "wrapper=", "abandon-jobs w j")
    swif.run()
    assert (waiting, swif.progress(), cluster.jobs, swif.leftovers()) == ([], {"j": "abandoned"}, [], [])


def test_a_copy_that_starts_late_does_not_replace_a_newer_output(swif, monkeypatch):
    # Outside the attempt's directory, so that it is still there for the late copy.
    swif.add(
        "j",
        "",
        f"echo $SWIF_JOB_ATTEMPT_ID > {Path.cwd()}/out$SWIF_JOB_ATTEMPT_ID"
        f" && swif2 output {Path.cwd()}/out$SWIF_JOB_ATTEMPT_ID {Path.cwd()}/result",
    )
    waiting = stall(swif, monkeypatch, LocalShell, "execute", "copy_verified", "modify-jobs w j -time 1h")
    swif.run()
    assert (waiting, swif.progress(), swif.leftovers()) == ([], {"j": "done"}, [])
    assert (swif.attempt("j").number, Path("result").read_text()) == (2, f"{swif.attempt('j').id}\n")
