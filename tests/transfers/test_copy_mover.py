"""Small files are checked together, and one that goes wrong must cost the others nothing."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from tests.harness import change
from transfers.models import Transfer
from transfers.movers.copy.mover import SMALL_BYTES

pytestmark = pytest.mark.once

NAMES = ["plain", "back\\slash", "-dash", "two words", "empty", "large"]


@pytest.fixture
def front(site, tmp_path):
    """Puts lines of shell before or after a program."""
    (tmp_path / "bin").mkdir()
    change(site, env={"PATH": f"{tmp_path}/bin:/usr/bin:/bin"})

    def put(program, before=":", after=":"):
        script = f'#!/bin/bash\n{before}\n{shutil.which(program)} "$@" || exit\n{after}\n'
        (tmp_path / "bin" / program).write_text(script)
        (tmp_path / "bin" / program).chmod(0o755)

    return put


def copy_all(swif):
    """Each job passes a file through. Returns the contents by name."""
    contents = {name: name.encode() + b"\0" for name in NAMES} | {"empty": b"", "large": bytes(SMALL_BYTES + 1)}
    for directory in ("in", "out"):
        Path(directory).mkdir()
    for name, content in contents.items():
        Path("in", name).write_bytes(content)
    files = {side: [[{"local": side, "remote": f"{side}/{name}"}] for name in NAMES] for side in ("in", "out")}
    rows = zip(NAMES, files["in"], files["out"], strict=True)
    swif.load([{"name": name, "command": "cat in > out", "inputs": a, "outputs": b} for name, a, b in rows])
    swif.run()
    return contents


def delivered():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


def test_each_file_has_its_own_checksum_and_size(swif, front, tmp_path):
    front("md5sum", f"echo >> {tmp_path}/calls")
    contents = copy_all(swif)
    assert delivered() == contents
    for transfer in Transfer.objects.all():
        content = contents[Path(transfer.remote).name]
        assert (transfer.checksum, transfer.size) == (f"md5:{hashlib.md5(content).hexdigest()}", len(content))
    # Each way, one for the large file and one for the rest. On a busy machine the outputs may go in two tasks.
    assert 4 <= len((tmp_path / "calls").read_text()) <= 6 < 2 * len(NAMES)


@pytest.mark.parametrize("harm", ['echo more >> "$4"', 'rm "$4"', "exit 1"], ids=["damaged", "gone", "refused"])
def test_a_bad_copy_is_never_delivered(swif, front, harm):
    front("cp", after=f'[[ $(head -c 5 "$3" | tr -d "\\0") != plain || $4 != */out/.swif-* ]] || {harm}')
    contents = copy_all(swif)
    del contents["plain"]
    assert delivered() == contents
    assert swif.progress() == dict.fromkeys(contents, "done") | {"plain": "SWIF_OUTPUT_FAIL"}


def many_outputs(swif, commands):
    """One job makes a file with each command, and all go to one directory."""
    command = "; ".join(line.format(f"out/{name}") for name, line in commands.items())
    swif.add("a", "-output out out", f"umask 022; mkdir out; {command}")


def test_short_texts_for_one_directory_cost_no_process_each(swif, front, tmp_path):
    for program in ("cp", "mv", "mkdir", "md5sum", "stat", "sync", "rm"):
        front(program, f'[[ "$*" != *{tmp_path}/out/* ]] || echo {program} >> {tmp_path}/calls')
    many_outputs(swif, {f"{n}": f"echo {n} > {{}}" for n in range(40)})
    swif.run()
    assert delivered() == {f"{n}": b"%d\n" % n for n in range(40)}
    assert sorted(Path("calls").read_text().split()) == ["md5sum", "mkdir", "mv", "rm", "stat", "sync"]


def test_files_that_are_renamed_together_keep_their_bytes_and_modes(swif):
    commands = {
        "odd": r"printf ' \\\001\177\377%%s\n\n' > {}",
        "binary": r"printf 'a\0b' > {}",
        "long": "seq 20000 > {}",
        "private": "echo > {0}; chmod 600 {0}",
        "program": "echo > {0}; chmod 750 {0}",
    }
    many_outputs(swif, commands)
    swif.run()
    long = "".join(f"{n + 1}\n" for n in range(20000)).encode()
    expected = {"odd": b" \\\1\177\377%s\n\n", "binary": b"a\0b", "long": long, "private": b"\n", "program": b"\n"}
    assert delivered() == expected
    assert [Path("out", name).stat().st_mode & 0o777 for name in commands] == [0o644, 0o644, 0o644, 0o600, 0o750]


def test_a_file_that_appears_just_before_the_renaming_is_kept(swif, front, tmp_path):
    front("mv", f"[[ $2 != -t ]] || echo theirs > {tmp_path}/out/3")
    many_outputs(swif, {f"{n}": "echo ours > {}" for n in range(5)})
    swif.run()
    assert [path.read_text() for path in sorted(Path("out").glob("[0-9]"))] == ["ours\n"] * 5
    assert [path.read_text() for path in Path("out").glob(".swif-kept/*/*")] == ["theirs\n"]


def test_a_task_that_is_killed_with_files_in_its_stage_leaves_nothing(swif, front, tmp_path):
    front("sync", f"! mkdir {tmp_path}/killed 2>/dev/null || kill -KILL $PPID $$")
    many_outputs(swif, {f"{n}": f"echo {n} > {{}}" for n in range(5)})
    swif.run()
    swif.step_until(lambda: swif.progress() == {"a": "done"})
    assert (Path("killed").exists(), delivered()) == (True, {f"{n}": b"%d\n" % n for n in range(5)})


def test_a_host_that_has_no_process_to_spare_fails_no_file(swif, front):
    # That is how bash ends at a limit, which does not bind root and which it first tries for 15 s.
    full = Path("full").absolute()
    front("cp", f"[[ ! -e {full} ]] || {{ echo 'script: fork: Resource temporarily unavailable' >&2; exit 254; }}")
    full.touch()
    Path("in").write_text("data")
    swif.add("a", "-input in in -output out out", "cat in > out")
    swif.run()
    swif.until(lambda: "files cannot be moved: fork: Resource" in swif.why("a"))
    full.unlink()
    swif.settle(200)
    assert (swif.progress(), {each.tries for each in Transfer.objects.all()}) == ({"a": "done"}, {0})


def test_a_staged_copy_is_not_as_old_as_its_source(swif):
    """A purge would take it for a file that has long been unused."""
    Path("in").write_text("data")
    os.utime("in", (1, 1))
    swif.add("a", "-input in in -output out out", "stat -Lc '%X %Y' in > out")
    swif.run()
    assert min(map(int, Path("out").read_text().split())) > 1
