"""swif2 stale, and rolling back what it lists."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
from django.urls import reverse

from tests.workflows.dataflow.jobs import job, runs, words
from transfers.models import Transfer
from workflows.dataflow import stale
from workflows.models import Job, Workflow


def listed(swif):
    return {each["name"]: "; ".join(each["reasons"]) for each in swif("stale w -display json").json}


def test_each_kind_is_listed_with_its_reason_and_rolled_back_with_what_it_affects(swif, client, tmp_path):
    for name in ("grows", "edited", "touched", "purged"):
        Path(name).write_text("raw\n")
    readers = [job(name, name, f"{name}.out") for name in ("grows", "edited", "touched", "purged")]
    others = [job("gone", "", "gone"), job("altered", "", "altered"), job("setup", "", "setup")]
    others += [job("after", antecedents=["setup"]), job("reads", "setup", antecedents=["setup"])]
    swif.load([*readers, *others, job("below", "grows.out", "below")])
    swif.run()
    assert swif("rollback w -stale").out == "Reset 0 jobs\n"
    # The test's clock is ahead of the file system's.
    Transfer.objects.update(finished_at=datetime.fromtimestamp(Path("below").stat().st_ctime, UTC))
    swif("retry-jobs w setup -resurrect")
    swif.settle()

    Path("grows").write_text("raw\nmore\n")
    for name, text in (("edited", "RAW\n"), ("altered", "ALTERED\n"), ("touched.out", "raw\ntouched\n")):
        before = Path(name).stat()
        Path(name).write_text(text)
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    Path("touched").touch(), Path("purged").unlink(), Path("gone").unlink()
    assert listed(swif) == {
        "grows": f"its input {tmp_path}/grows has changed since it was read, from 4 to 9 bytes",
        "edited": f"its input {tmp_path}/edited has changed since it was read",
        "gone": f"its output {tmp_path}/gone is gone",
        "altered": f"its output {tmp_path}/altered is altered",
        "after": "its antecedent setup ran again",
    }
    client.force_login(swif.user)
    page = client.get(reverse("stale", args=[Workflow.objects.get().id])).text
    assert ("Roll back 5 jobs" in page, "Its antecedent setup ran again" in page) == (True, True)

    swif("rollback w -stale")
    swif.settle()
    twice = {name for name, count in runs().items() if count == 2}
    assert twice == {"grows", "edited", "gone", "altered", "after", "below", "setup"}
    assert (words("below"), listed(swif)) == ("raw more grows below", {})


@pytest.mark.once
def test_a_long_list_comes_in_parts_and_an_output_that_was_not_made_again_shows(swif, monkeypatch, tmp_path):
    swif.load([job("w", "", "f"), job("r", "f"), job("r2", "f")])
    swif.run()
    swif("modify-jobs w w -resurrect -command true")
    swif.settle(70)
    swif("bless-jobs w")
    swif.settle()
    monkeypatch.setattr(stale, "LOOK_SECONDS", -1)
    monkeypatch.setattr(stale, "id_chunks", lambda jobs: ([each.id] for each in jobs.order_by("id")))
    assert stale.scan(Workflow.objects.get()).after == Job.objects.get(name="w").id
    why = f"its input {tmp_path}/f is an older file; it was to come from w, which was blessed without delivering it"
    assert listed(swif) == {"r": why, "r2": why}
    assert "-stale takes no JOB" in swif.refusal("rollback w r -stale")


@pytest.mark.once
def test_an_output_whose_name_is_not_text(swif, tmp_path):
    swif.add("odd", f"-output match:*.txt {tmp_path}/d", r"echo x > $(printf 'caf\351').txt")
    swif.run()
    next(Path("d").iterdir()).unlink()
    assert listed(swif) == {"odd": rf"its output {tmp_path}/d/caf\xe9.txt is gone"}
