"""Outputs whose names are not UTF-8."""

import os
from pathlib import Path

import pytest

from transfers import names
from workflows.audit import outputs
from workflows.models import Event

ODD = r"odd=$(printf 'caf\351'); "


def delivered():
    top = os.fsencode(Path("results"))
    paths = (os.path.join(parent, name) for parent, _, files in os.walk(top) for name in files)  # noqa: PTH118
    return {path.removeprefix(top + b"/"): Path(os.fsdecode(path)).read_text() for path in paths}


def test_they_are_delivered_under_their_own_bytes_and_shown_readably(swif, client, tmp_path):
    command = ODD + (
        r"echo 1 > $odd.txt; echo 2 > 'caf\xe9.txt'; mkdir -p tree/$odd; echo 3 > tree/$odd/in; echo 4 > $odd; "
        f"swif2 output $odd {tmp_path}/results/added/$odd"
    )
    swif.add("a", "-output 'match:*.txt' results -output tree results/tree", command)
    swif.run()
    assert delivered() == {
        b"caf\xe9.txt": "1\n",
        rb"caf\xe9.txt": "2\n",
        b"tree/caf\xe9/in": "3\n",
        b"added/caf\xe9": "4\n",
    }
    assert swif.progress() == {"a": "done"}
    assert r"results/added/caf\xe9" in swif("status w -transfers").out
    client.force_login(swif.user)
    assert r"results/added/caf\xe9" in client.get(swif.attempt("a").job.get_absolute_url()).text
    attempt = swif.attempt("a")
    assert [each for look in outputs.checks(attempt.login, attempt.created_at, True) for each in look()] == []


@pytest.mark.slow
def test_one_that_is_missing_is_named(swif, tmp_path):
    swif.add("a", "", ODD + f"swif2 output $odd {tmp_path}/results/")
    swif.run()
    swif.settle(70)
    assert swif.attempt("a").details == r"Not made: caf\xe9"


@pytest.mark.slow
def test_one_is_delivered_and_left_out_of_the_catalog(swif):
    swif.add("a", "-output 'match:*.txt' results -catalog /Runs", ODD + "echo 1 > $odd.txt")
    swif.run()
    assert swif.progress() == {"a": "done"}
    assert Event.objects.filter(reason__endswith=r"caf\xe9.txt is not in the catalog: its path is not UTF-8").exists()


@pytest.mark.parametrize("name", [b"\xff", rb"\xff" + b"\xff", b"\\\xe9\\", "é".encode() + b"\xe9"])
def test_the_stored_form_gives_the_name_back(name):
    stored = names.escape(name.decode(errors="surrogateescape"))
    assert (stored.isprintable(), names.unescape(stored).encode(errors="surrogateescape")) == (True, name)
