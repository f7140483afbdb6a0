"""Sending a run's input files to the store, and fetching its outputs."""

import hashlib
import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from sites.models import Login
from swifsite.client import ClientError, Unreachable
from swifsite.client import wdl as client
from swifsite.client.wdl import uploads
from tests.disk import write_files
from tests.pages import address, browser
from tests.wdls import document, task, workflow
from workflows.models import Workflow
from workflows.wdl import actions
from workflows.wdl.client_files import downloads
from workflows.wdl.files import layout
from workflows.wdl.models import Run

pytestmark = pytest.mark.once

BYTES = bytes(range(256)) * 4
ODD = "it's $(odd) \\ é*.txt"
PASS_ON = document(
    workflow(
        "",
        "Array[File] files = these  Directory tree = that  String name = basename(these[0])",
        "Array[File] these  Directory that",
    ),
    version="1.2",
)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(client, "PIECE_BYTES", 400)
    monkeypatch.setattr(downloads, "PIECE_BYTES", 400)


def contents(directory):
    found = {str(path.relative_to(directory)): path for path in Path(directory).rglob("*")}
    return {name: path.read_bytes() if path.is_file() else None for name, path in found.items()}


def upload(swif, *paths, kind="File"):
    places, counts = uploads.upload(swif.server, [{"kind": kind, "path": it} for it in paths], [str(Path.cwd())], None)
    return {path: Path(place) for path, place in places.items()}, counts["bytes_sent"]


def break_after(swif, monkeypatch, route, requests):
    send, left = swif.server.send, iter(range(requests))

    def breaking(method, path, *more):
        if path.endswith(route) and next(left, None) is None:
            raise Unreachable("the line is down")
        return send(method, path, *more)

    monkeypatch.setattr(swif.server, "send", breaking)


@pytest.fixture
def finished(swif):
    """A run whose outputs are its inputs, which came from a directory that is gone."""
    write_files(
        {"pc/a/x.dat": BYTES, f"pc/a/{ODD}": b"", "pc/b/x.dat": b"b", "pc/d/sub/run": b"#!", "pc/w.wdl": PASS_ON}
    )
    Path("pc/d/empty").mkdir()
    Path("pc/d/sub/run").chmod(0o755)
    Path("pc/in.json").write_text(json.dumps({"main.these": ["a/x.dat", f"a/{ODD}", "b/x.dat"], "main.that": "d/"}))
    assert swif.try_to("add-wdl w -wdl pc/w.wdl -inputs pc/in.json -upload").pairs["upload_bytes_sent"] == "1027"
    shutil.rmtree("pc")
    swif.settle()
    return swif("wdl-outputs w").json


FETCHED = {
    **dict.fromkeys(["main.files", "main.files/0", "main.files/1", "main.tree", "main.tree/d"]),
    **dict.fromkeys(["main.tree/d/empty", "main.tree/d/sub"]),
    **{"main.files/0/x.dat": BYTES, "main.files/1/x.dat": b"b", f"main.files/{ODD}": b"", "main.tree/d/sub/run": b"#!"},
}


def test_files_go_up_and_come_down_as_they_were(swif, finished):
    first, sibling, namesake = (Path(each["File"]) for each in Run.objects.get().inputs[""]["these"])
    assert first.is_relative_to(f"{Login.objects.get().results}/uploads")
    assert (first.parent == sibling.parent, first.parent == namesake.parent) == (True, False)
    assert "4 files" in swif("download w out").out
    fetched, out = contents("out"), Path("out").absolute()
    assert json.loads(fetched.pop("outputs.json")) == {
        "main.files": [f"{out}/main.files/{name}" for name in ("0/x.dat", ODD, "1/x.dat")],
        "main.tree": f"{out}/main.tree/d",
        "main.name": "x.dat",
    }
    assert fetched == FETCHED
    assert [name for name in fetched if fetched[name] is not None and os.access(out / name, os.X_OK)] == [
        "main.tree/d/sub/run"
    ]

    page = browser(swif)
    archive = zipfile.ZipFile(io.BytesIO(page.get(address("outputs/download")).getvalue()))
    archive.extractall("zip")
    assert json.loads(archive.read("outputs.json"))["main.tree"] == "main.tree/d"
    assert contents("zip") == FETCHED | {"outputs.json": archive.read("outputs.json")}
    assert page.get(address("outputs/download", path=finished["main.files"][0])).getvalue() == BYTES
    tree = page.get(address("outputs/download", path=finished["main.tree"])).getvalue()
    assert zipfile.ZipFile(io.BytesIO(tree)).namelist() == ["d/", "d/empty/", "d/sub/", "d/sub/run"]


def test_a_download_goes_on_after_a_break_and_mends_what_is_damaged(swif, finished, monkeypatch):
    def interrupted():
        with monkeypatch.context() as patch:
            break_after(swif, patch, "wdl-pieces/", 1)
            assert "the line is down" in swif.refusal("download w out")
        assert not Path("out/main.files/0/x.dat").exists()

    interrupted()
    assert swif("download w out -display json").json == {"files": 4, "bytes": 1027, "bytes_fetched": 627}
    assert swif("download w out -display json").json["bytes_fetched"] == 0
    Path("out/main.files/0/x.dat").unlink()
    Path("out/main.files/1/x.dat").write_text("c")
    interrupted()
    [partial] = Path("out/.swif-partial").iterdir()
    partial.write_bytes(b"?" * 400)
    swif("download w out")
    assert contents("out").items() >= FETCHED.items()

    Path(finished["main.files"][0]).unlink()
    assert "x.dat': No such file" in swif.refusal("download w rest")
    assert (Path("rest/main.files/1/x.dat").exists(), Path("rest/outputs.json").exists()) == (True, False)
    assert browser(swif).get(address("outputs/download")).status_code == 404


def test_only_outputs_are_read_and_only_the_directory_is_written(swif, finished, monkeypatch):
    write_files({"other": b"other", "elsewhere/kept": b""})
    route, tree = f"workflows/{Workflow.objects.get().id}", finished["main.tree"]
    for path in [str(Path("other").absolute()), f"{tree}/../../.whole", f"{tree}x", "other"]:
        with pytest.raises(ClientError, match="not among the outputs"):
            swif.server.fetch(f"{route}/wdl-pieces/", pieces=[{"path": path, "offset": 0, "length": 1}])
        with pytest.raises(ClientError, match="not among the outputs"):
            swif.server.post(f"{route}/wdl-checksums/", paths=[path])
        assert browser(swif).get(address("outputs/download", path=path)).status_code == 404
    Path("out").mkdir()
    Path("out/main.files").symlink_to("../elsewhere")
    assert "is in the way" in swif.refusal("download w out")
    found = actions.final_values(Run.objects.get())
    monkeypatch.setattr(actions, "final_values", lambda run: found)
    for local in ["../elsewhere/x", str(Path("elsewhere/x").absolute()), "outputs.json"]:
        place = layout.Place("main.files", "File", finished["main.files"][0], local)
        monkeypatch.setattr(layout, "places", lambda _, place=place: [place])
        assert "no place for an output" in swif.refusal("download w out")
    assert contents("elsewhere") == {"kept": b""}


def test_an_upload_goes_on_after_a_break_and_leaves_earlier_ones_alone(swif, monkeypatch):
    write_files({"big": BYTES, "twin": BYTES, "note": b"first"})
    with monkeypatch.context() as patch:
        break_after(swif, patch, "uploads/pieces/", 2)
        with pytest.raises(Unreachable):
            upload(swif, "big")
    store = Path(Login.objects.get().results, "uploads")
    assert ([path.parent.name for path in store.rglob("*") if path.is_file()], store.stat().st_mode & 0o77) == (
        [".partial"],
        0,
    )
    before, sent = upload(swif, "big", "twin", "note", "/not/here")
    assert (sent, list(before), before["twin"].read_bytes()) == (224 + 5, ["big", "note", "twin"], BYTES)
    assert upload(swif, "big", "twin", "note") == (before, 0)
    Path("note").write_text("second")
    Path("twin").chmod(0o755)
    after, sent = upload(swif, "big", "twin", "note")
    assert (sent, before["note"].read_text(), after["note"].read_text()) == (6, "first", "second")
    assert [each["twin"].stat().st_mode & 0o777 for each in (before, after)] == [0o444, 0o555]
    # A site's purge takes files, and leaves their directories.
    after["big"].unlink()
    assert upload(swif, "big", "twin", "note")[0]["big"].read_bytes() == BYTES


def test_an_input_that_lies_in_another_stays_there(swif):
    write_files({"d/sub/a": b"a"})
    paths = [{"kind": "File", "path": "d/sub/a"}, {"kind": "Directory", "path": "d"}]
    places, _ = uploads.upload(swif.server, paths, [str(Path.cwd())], None)
    assert places["d/sub/a"] == f"{places['d']}/sub/a"


def test_what_cannot_be_uploaded_is_named(swif):
    write_files({"file": b"", "loop/a": b""})
    Path("loop/again").symlink_to(".")
    os.mkfifo("pipe")
    for path, kind, said in [
        ("file", "Directory", "is a file"),
        ("loop", "File", "is a directory"),
        ("loop", "Directory", "loop/again is a link to a directory that holds it"),
        ("pipe", "File", "not a regular file"),
    ]:
        with pytest.raises(ClientError, match=said):
            upload(swif, path, kind=kind)
    sha256 = hashlib.sha256(b"right").hexdigest()
    for pieces, said in [
        (f"{sha256} 5 0 5\nwrong", "does not have the checksum"),
        (f"{sha256} 5 2 3\nght", "have not come"),
        (f"{sha256} 5 0 6\nrights", "has only 5"),
        (f"{sha256} 5 0 5\nri", "shorter"),
        (f"{sha256} 5 0 99999999\n", "at most"),
        ("../a 1 0 1\na", "must begin with"),
    ]:
        with pytest.raises(ClientError, match=said):
            swif.server.send_bytes("uploads/pieces/", pieces.encode())
    for name, said in [("a", "has not been sent"), ("../a", "not a plain path"), ("/a", "not a plain path")]:
        with pytest.raises(ClientError, match=said):
            swif.server.post("uploads/", folders=[[{"name": name, "sha256": sha256}]])
    assert [path for path in Path(swif.root).rglob("*") if path.is_file()] == []


def test_only_names_that_collide_get_numbers():
    named = {"w.a": [{"File": path} for path in ("/1/x", "/2/X", "/1/x", "/1/y", "/1/0")], "w.b": {"File": "/1/x"}}
    assert [place.local for place in layout.places(named)] == ["w.a/1/x", "w.a/2/X", "w.a/y", "w.a/0", "w.b/x"]


@pytest.mark.slow
def test_a_call_runs_on_uploaded_files_and_its_outputs_come_down(swif):
    use = task("use", "'~{tool}' '~{data}' > out.txt", "File tool  File data", 'Pair[File, Int] made = ("out.txt", 1)')
    flow = workflow("call use { input: tool, data }", "Pair[File, Int] made = use.made", "File tool  File data")
    write_files({"pc/tool": '#!/bin/sh\ncat "$1" "$1"', "pc/d": "a", "w.wdl": document(use, flow)})
    Path("pc/tool").chmod(0o755)
    swif.server.add_wdl("w", "w.wdl", {"main.tool": "pc/tool", "main.data": Path("pc/d")}, upload=True)
    shutil.rmtree("pc")
    swif.run()
    steps = []
    made = swif.server.download("w", "out", lambda *step: steps.append(step))["outputs"]["main.made"]
    assert (Path(made["left"]).read_text(), made["right"], steps[-1]) == ("aa", 1, ("Downloading", 2, 2))
