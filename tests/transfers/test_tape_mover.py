import hashlib
import os
import secrets
import shutil
import signal
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from django.core.exceptions import ValidationError

from sites.errors import SiteFault
from sites.models import Login
from sites.models.validators import validate_tape_command
from swifsite.accounts.models import User
from tests.standins.tape import Library
from transfers.models import MoverTask
from transfers.movers import Move
from transfers.movers.tape import stubs
from transfers.movers.tape.mover import TapeMover
from transfers.sources import Source

pytestmark = pytest.mark.once

ODD = "/mss/a b/it's $(touch x) & [*] é"


def md5(content):
    return f"md5:{hashlib.md5(content).hexdigest()}"


@pytest.fixture
def library(tmp_path):
    library = Library(tmp_path / "tape & co")
    yield library
    library.release()


@pytest.fixture
def home(site, owner, library):
    login = Login.objects.select_related("site").get(site=site, user=owner)
    for name, value in library.settings.items():
        setattr(login.site, name, value)
    return login


@pytest.fixture(params=["pairs", "directory"])
def form(request, home):
    if request.param == "directory":
        for name in ("jget", "jput"):
            setattr(home.site, name, getattr(home.site, name).replace("-m {pairs}", "{sources} {directory}"))
    return request.param


def reads(home, *paths):
    found = stubs(home, paths)
    return [
        Move(n, path, f"{home.spool}/in/{n}", f"{home.spool}/in/{n}.part", it.size, it.stamp, it.checksum)
        for n, (path, it) in enumerate(found.items())
    ]


def writes(home, files):
    moves = []
    for n, (path, content) in enumerate(files):
        source = Path(home.spool, "out", str(n), Path(path).name)
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_bytes(content)
        moves.append(Move(n, str(source), path, "", len(content), checksum=md5(content) if n % 2 else ""))
    return moves


def start(home, kind, moves):
    token = secrets.token_hex(8)
    task = MoverTask.objects.create(
        login=home, home=home, kind=kind, inbound=kind == "read", token=token, root=home.root
    )
    TapeMover(home, home).start(task, moves)
    return task


def finish(home, task, moves):
    mover = TapeMover(home, home)
    progress = mover.follow({task: moves}, wait=50)[task]
    assert not progress.running
    mover.forget({task: [move for move in moves if move.id not in progress.results]})
    return progress


def run(home, kind, moves):
    return finish(home, start(home, kind, moves), moves)


def errors(progress):
    return {n: (it.error, it.transient) for n, it in progress.results.items() if it.error}


def spooled(home):
    return sorted(str(path.relative_to(home.spool)) for path in Path(home.spool).rglob("*") if not path.is_dir())


def until(condition):
    give_up = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def use_script(home, tmp_path, text):
    (tmp_path / "command").write_text(text)
    home.site.jget = home.site.jput = f"bash {tmp_path / 'command'} {{pairs}}"


def test_a_stub_says_where_a_file_is(home, library):
    library.add(ODD, b"hello", "V7", 42, cached=True)
    library.add("/mss/short", b"hello", "V7", 43, cached=True)
    library.in_cache("/mss/short").write_bytes(b"hel")
    library.add("/mss/cold", b"", "V8", 0)
    found = stubs(home, [ODD, "/mss/short", "/mss//./cold"])
    assert [replace(it, stamp="") for it in found.values()] == [
        Source(5, checksum=md5(b"hello"), volume="V7", position=42, cached=True),
        Source(5, checksum=md5(b"hello"), volume="V7", position=43),
        Source(0, checksum=md5(b""), volume="V8"),
    ]
    home.site.tape_cache = ""
    assert not stubs(home, [ODD])[ODD].cached


def test_a_stamp_changes_only_with_the_file(home, library):
    library.add("/mss/f", b"one", "V1", 1)
    stub, first = library.stub("/mss/f"), stubs(home, ["/mss/f"])["/mss/f"]
    clean = stub.read_text()
    for text in (
        f"{clean}dup.md5={'0' * 32}\ndup.volser=D1\ndup.size=9\ndup.filePosition=7\nnew key=1\nno pair\n",
        "\ufeff" + clean.replace("\n", "\r\n"),
        "\n " + clean.replace("=", " =\t").replace("\n", " \n\n  ").rstrip(),
    ):
        stub.write_bytes(text.encode())
        assert stubs(home, ["/mss/f"]) == {"/mss/f": first}
    stub.write_text(clean.replace("V1", "V2"))
    assert stubs(home, ["/mss/f"]) == {"/mss/f": replace(first, volume="V2")}
    library.add("/mss/f", b"two", "V1", 1)
    assert stubs(home, ["/mss/f"])["/mss/f"].stamp != first.stamp


def test_what_is_no_stub_has_a_reason(home, library, tmp_path):
    library.add("/mss/d/f", b"x", "V1", 1)
    good = library.stub("/mss/d/f").read_text()
    (tmp_path / "outside").write_text(good)
    library.stub("/mss/out").symlink_to(tmp_path)
    library.stub("/mss/alias").symlink_to("d/f")
    library.stub("/mss/text").write_text("size=a[$(touch x)]\n")
    library.stub("/mss/long").write_text(good + "x" * 20000)
    library.stub("/mss/sum").write_text(good + "md5=xyz\n")
    with library.stub("/mss/huge").open("w") as sparse:
        sparse.truncate(2**36)
    os.mkfifo(library.stub("/mss/pipe"))
    expected = {
        "/mss/alias": "",
        "/mss/no/such": "No such file or directory",
        "/mss": "Is a directory",
        "/mss/d": "Is a directory",
        "/mss/d/f/g": "Not a directory",
        "/mss/text": "Not a tape stub: it has no valid size",
        "/mss/sum": "Not a tape stub: it has no valid md5",
        "/mss/long": "Not a tape stub",
        "/mss/huge": "Not a tape stub",
        "/mss/pipe": "Not a tape stub",
        "/mss/out/outside": "A symbolic link leads out of the tape library",
        "/mss/out/new": "A symbolic link leads out of the tape library",
        "/mss/../../outside": "Not a path under /mss",
        "/mssx/f": "Not a path under /mss",
        "/mss/a\nb": "Not a path under /mss",
    }
    found = stubs(home, expected)
    assert {path: it.error for path, it in found.items()} == expected
    assert [path for path, it in found.items() if it.absent] == ["/mss/no/such"]


def test_missing_stubs_are_the_sites_fault(home):
    home.site.tape_stubs += "/unmounted"
    with pytest.raises(SiteFault, match="stubs cannot be read"):
        stubs(home, ["/mss/f"])
    assert "stubs cannot be read" in run(home, "write", writes(home, [("/mss/f", b"x")])).fault


def test_thousands_of_stubs_take_few_processes(home, library, tmp_path):
    for n in range(300):
        library.add(f"/mss/run/{n}", b"x" * n, f"V{n % 7}", n, cached=n % 2)
    # Any other program is not found.
    (tools := tmp_path / "tools").mkdir()
    for name in ("stat", "realpath"):
        (tools / name).write_text(f'#!/bin/sh\necho >>{tmp_path}/runs\nexec /usr/bin/{name} "$@"\n')
        (tools / name).chmod(0o755)
    home.site.env = {"PATH": str(tools)}
    found = list(stubs(home, [f"/mss/run/{n}" for n in range(2500)]).values())
    assert [(it.size, it.position, it.cached) for it in found[:300]] == [(n, n, n % 2) for n in range(300)]
    assert [it.absent for it in found[300:]] == [True] * 2200
    assert len((tmp_path / "runs").read_text()) < 20


def test_a_read_takes_one_mount_and_passes_over_the_cache(home, library, form):
    files = {"/mss/z": b"z", "/mss/hot": b"hot", "/mss/rotten": b"good", ODD: b"odd", "/mss/empty": b""}
    for n, (path, content) in enumerate(files.items()):
        library.add(path, content, "V1", n, cached=n in (1, 2))
    library.in_cache("/mss/rotten").write_bytes(b"evil")
    moves = reads(home, *files)
    progress = run(home, "read", moves)
    assert [progress.results[move.id].checksum for move in moves] == [md5(content) for content in files.values()]
    assert [Path(move.destination).read_bytes() for move in moves] == list(files.values())
    assert (library.mounts, library.reads) == (["V1"], ["/mss/z", "/mss/rotten", ODD, "/mss/empty"])
    assert spooled(home) == [f"in/{n}" for n in range(5)]
    # As after a crash that lost the results.
    assert run(home, "read", moves).results == progress.results
    assert library.calls == ["jget"]


def test_equal_base_names_do_not_collide(home, library, form):
    paths = ["/mss/a/f", "/mss/b/f", "/mss/b/g"]
    for n, path in enumerate(paths):
        library.add(path, path.encode(), "V1", n)
    moves = reads(home, *paths)
    run(home, "read", moves)
    assert [Path(move.destination).read_text() for move in moves] == paths
    assert len(library.calls) == {"pairs": 1, "directory": 2}[form]


def test_each_read_is_settled_by_itself(home, library, form):
    paths = [f"/mss/{name}" for name in ("good", "unreadable", "corrupt", "removed", "replaced")]
    for n, path in enumerate(paths):
        library.add(path, b"data", "V1", n)
    moves = reads(home, *paths)
    library.make_unreadable(paths[1])
    library.corrupt(paths[2])
    library.stub(paths[3]).unlink()
    library.add(paths[4], b"else", "V1", 9)
    progress = run(home, "read", moves)
    assert errors(progress) == {
        1: (f"jget: {library.stub(paths[1])}: medium error", False),
        2: (f"/mss/corrupt came from tape with the checksum {md5(b'e`u`')}, not {md5(b'data')}", True),
        3: ("No such file or directory", False),
        4: ("/mss/replaced has been replaced on tape", True),
    }
    assert (progress.fault, spooled(home)) == ("", ["in/0"])


@pytest.mark.parametrize("kind", ["read", "write"])
def test_a_command_that_names_no_file_is_the_librarys_fault(home, library, kind):
    library.add("/mss/f", b"data", "V1", 1)
    moves = reads(home, "/mss/f") if kind == "read" else writes(home, [("/mss/new", b"data")])
    before = spooled(home)
    library.take_down()
    for command, reason in [
        (None, "the tape library does not answer"),
        ("no-such-program {pairs}", "no-such-program: not found"),
        ("false {pairs}", "failed: exit code 1"),
        ("", "the home site has no j"),
    ]:
        if command is not None:
            home.site.jget = home.site.jput = command
        progress = run(home, kind, moves)
        assert reason in progress.fault
        assert (progress.results, spooled(home)) == ({}, before)


def test_an_error_blames_only_the_file_that_it_names(home, library, tmp_path):
    for n, path in enumerate(["/mss/f1", "/mss/f1.idx"]):
        library.add(path, b"data", "V1", n)
    use_script(home, tmp_path, 'echo "Pending $1"; echo "ERROR no access to $3."; exit 1')
    progress = run(home, "read", reads(home, "/mss/f1", "/mss/f1.idx"))
    assert (progress.fault, list(progress.results)) == ("", [1])
    assert errors(progress) == {1: (f"ERROR no access to {library.stub('/mss/f1.idx')}.", False)}


def test_an_exit_code_of_zero_proves_nothing(home, library, tmp_path):
    library.add("/mss/f", b"data", "V1", 1)
    use_script(home, tmp_path, ': >"$2"')
    assert errors(run(home, "read", reads(home, "/mss/f"))) == {0: ("jget ended without moving all of /mss/f", True)}
    assert spooled(home) == []
    use_script(home, tmp_path, "")
    progress = run(home, "write", writes(home, [("/mss/new", b"x")]))
    assert errors(progress) == {0: ("jput ended without moving all of /mss/new", True)}


def test_a_killed_read_leaves_nothing(home, library):
    library.add("/mss/f", b"data", "V1", 1)
    library.hold()
    moves = reads(home, "/mss/f")
    task = start(home, "read", moves)
    until(lambda: spooled(home))
    assert TapeMover(home, home).follow({task: moves})[task].running
    jget = next(it for it in psutil.process_iter(["cmdline"]) if task.token in " ".join(it.info["cmdline"] or ()))
    os.killpg(os.getpgid(jget.pid), signal.SIGKILL)
    progress = finish(home, task, moves)
    assert (progress.results, progress.fault, spooled(home)) == ({}, "", [])


def test_writes_are_verified_and_may_be_repeated(home, library, form):
    files = [("/mss/new/a", b"a"), (ODD, b"odd"), ("/mss/new/b", b"")]
    moves = writes(home, files)
    for _ in range(2):
        progress = run(home, "write", moves)
        assert {n: (it.size, it.checksum) for n, it in progress.results.items()} == {
            n: (len(content), md5(content)) for n, (_, content) in enumerate(files)
        }
    assert [(path, library.read(path)) for path, _ in files] == files
    assert len(library.calls) == {"pairs": 1, "directory": 2}[form]
    assert len(spooled(home)) == 3


def test_each_write_is_settled_by_itself(home, library, tmp_path):
    library.add("/mss/taken", b"theirs", "V1", 1)
    library.stub("/mss/out").symlink_to(tmp_path)
    library.make_unreadable("/mss/refused")
    library.corrupt("/mss/corrupt")
    names = ["good", "taken", "refused", "changed", "corrupt", "cancelled", "out/f", "../f", "good"]
    moves = writes(home, [(f"/mss/{name}", b"data") for name in names])
    Path(moves[3].source).write_bytes(b"else")
    moves[5] = replace(moves[5], cancelled=True)
    progress = run(home, "write", moves)
    assert errors(progress) == {
        1: ("File already exists on tape: /mss/taken", False),
        2: (f"jput: {library.stub('/mss/refused')}: medium error", False),
        3: (f"{moves[3].source} is gone from the spool, or has changed there", True),
        4: (f"/mss/corrupt is on tape as 4 bytes with {md5(b'e`u`')}, which is not what was sent", False),
        5: ("cancelled", False),
        6: ("A symbolic link leads out of the tape library", False),
        7: ("Not a path under /mss: '/mss/../f'", False),
    }
    assert (progress.fault, 8 in progress.results) == ("", False)
    assert (library.writes, library.read("/mss/taken")) == (["/mss/good", "/mss/corrupt"], b"theirs")


def test_a_stub_gets_its_own_name_and_not_that_of_the_file_in_the_spool(home, library, form):
    [move] = writes(home, [("/mss/a/old", b"data")])
    assert errors(run(home, "write", [replace(move, destination="/mss/b/new")])) == {}
    assert library.writes == ["/mss/b/new"]


def test_a_directory_that_is_refused_fails_only_its_own_files(home, library, form):
    library.close_directory("/mss/theirs")
    library.stub("/mss/theirs/mine").mkdir()
    paths = ["/mss/theirs/f", "/mss/theirs/new/f", "/mss/theirs/mine/f"]
    progress = run(home, "write", writes(home, [(path, b"data") for path in paths]))
    refusal = (f"jput: no permission to write in {library.stub('/mss/theirs')}", False)
    assert (errors(progress), progress.fault, library.writes) == ({0: refusal, 1: refusal}, "", paths[2:])


def test_a_write_waits_for_the_request_of_a_jput_that_was_killed(home, library, form):
    library.request_write("/mss/a/first")
    moves = writes(home, [("/mss/a/first", b"one"), ("/mss/a/second", b"two")])
    progress = run(home, "write", moves)
    assert (list(progress.results), errors(progress), library.writes) == ([1], {}, ["/mss/a/second"])
    assert progress.fault.startswith("jput waits for an earlier request")
    library.add("/mss/a/first", b"one", "V1", 1)
    assert run(home, "write", moves[:1]).results[0].checksum == md5(b"one")


@pytest.mark.parametrize(
    "line", ["jput {pairs}", "jput -m {sources} {directory}", "jput {directory} {sources}", "/bin/jget -n -m {pairs}"]
)
def test_a_form_that_the_manual_does_not_have_is_refused(line):
    with pytest.raises(ValidationError):
        validate_tape_command(line)


def test_a_write_can_be_cancelled_until_its_command_starts(home, library):
    home.site.jput = home.site.jput.replace("-m {pairs}", "{sources} {directory}")
    library.hold()
    moves = writes(home, [("/mss/a/f", b"a"), ("/mss/b/f", b"b")])
    task = start(home, "write", moves)
    until(lambda: library.calls)
    TapeMover(home, home).follow({task: [replace(move, cancelled=True) for move in moves]})
    library.release()
    assert errors(finish(home, task, moves)) == {1: ("cancelled", False)}
    assert library.writes == ["/mss/a/f"]


@pytest.mark.slurm
def test_everything_is_done_as_the_files_owner(site, request):
    top = Path(tempfile.mkdtemp(dir=os.environ["TESTBED_DIR"]))
    request.addfinalizer(lambda: shutil.rmtree(top))
    top.chmod(0o1777)
    library, name = Library(top / "library"), os.environ["TESTBED_OTHER_USER"]
    for field, value in {**library.settings, "root": str(top)}.items():
        setattr(site, field, value)
    site.save()
    home = Login.objects.create(user=User.objects.create_user("alice"), site=site, method="sudo", unix_name=name)
    for n, path in enumerate(["/mss/open", "/mss/secret", "/mss/closed/f"]):
        library.add(path, b"data", "V1", n, cached=True)
    for closed in (library.in_cache("/mss/open"), library.stub("/mss/secret"), library.stub("/mss/closed")):
        closed.chmod(0o700)
    found = stubs(home, ["/mss/secret", "/mss/closed/f", "/mss/closed/no/such"])
    assert set(found.values()) == {Source(error="Permission denied")}
    [read] = reads(home, "/mss/open")
    assert errors(run(home, "read", [read, replace(read, id=1, source="/mss/secret")])) == {
        1: ("Permission denied", False)
    }
    file = Path(read.destination)
    assert (library.reads, file.owner(), file.stat().st_mode & 0o777) == (["/mss/open"], name, 0o600)
    moves = [Move(n, str(file), path, "", 4) for n, path in enumerate(["/mss/new/0", "/mss/closed/0"])]
    assert errors(run(home, "write", moves)) == {1: ("Permission denied: /mss/closed/0", False)}
    assert library.read("/mss/new/0") == b"data"
