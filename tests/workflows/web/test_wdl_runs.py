"""The pages of a WDL run and its calls, and submitting one."""

import io
import json
import zipfile

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.pages import address, browser, buttons, confirm, links, listed, text
from tests.wdls import ADD, Wdl, document, task, workflow
from workflows.errors import Invalid
from workflows.models import Job, Workflow
from workflows.wdl.graph import outline
from workflows.wdl.models import Run
from workflows.wdl.web import drawing, sources

MARKUP = "<b>bold</b>"
SUB = document(ADD, workflow("call add { input: a = n }", "Int sum = add.sum", "Int n", name="sub"))
MAIN = document(
    'import "lib/sub.wdl"\n',
    task("check", "echo '~{word}'; [ ~{n} != 2 ]", "Int n  String word", "File said = stdout()"),
    workflow(
        """scatter (n in [1, 2]) { call sub.sub { input: n } }
        Int first = sub.sum[0]
        if (first < 0) { call sub.add as never { input: a = 0 } }
        call check { input: n = first, word }""",
        "File said = check.said  String same = word",
        "String word",
    ),
)


def test_a_run_and_its_calls_from_a_problem_to_the_outputs(swif):
    wdl, client = Wdl(swif), browser(swif)
    wdl.start(document(ADD, workflow("call add { input: a = 1 }")), name="earlier")
    wdl.start(MAIN, {"main.word": MARKUP}, imports={"lib/sub.wdl": SUB})
    summary = client.get(address())
    for words in [
        "3 calls so far · 1 cached",
        "scatter (n in [1, 2]) 2 shards",
        "not taken",
        "never skipped",
        "check problem",
        "must quote",
    ]:
        assert words in text(summary)
    assert listed(client.get(next(url for url, words in links(summary) if words == "add 2 done, 1 cached"))) == [
        "sub[0].add",
        "sub[1].add",
    ]
    cached = client.get(address("jobs/", call="sub.add", outcome="cached"))
    assert (listed(cached), "from add of earlier" in text(cached)) == (["sub[0].add"], True)
    hit = client.get(Job.objects.get(name="sub[0].add").get_absolute_url())
    assert (Job.objects.get(name="add").get_absolute_url(), "add") in links(hit)
    assert ("Found in the call cache" in text(hit), "Outputs sum 2" in text(hit), buttons(hit)) == (
        True,
        True,
        ["rollback"],
    )
    assert "check has a problem" in text(client.get(address("outputs/")))

    attempt = swif.attempt("check")
    call = client.get(attempt.job.get_absolute_url())
    assert {"retry", "modify", "bless", "rollback"} <= set(buttons(call))
    assert "Needs sub.add" in text(call)
    files = f"{attempt.get_absolute_url()}files/"
    assert {"script", "stdout", "rc"} <= set(text(client.get(files)).split())
    assert client.get(f"{files}rc/download").text.strip() == "1"
    assert "has no submitFile" in text(client.get(f"{files}submitFile/"))
    confirm(client, address("act/", action="bless", matching="yes", call="check"))
    swif.settle()

    assert "check" in text(client.get(address("timeline/", call="check"))).partition("Attempts")[2]
    assert "scatter (n in" in text(client.get(address("source/")))
    assert "workflow sub" in text(client.get(address("source/", file="lib/sub.wdl")))
    assert json.loads(client.get(address("inputs.json")).text) == {"main.word": MARKUP}
    outputs = client.get(address("outputs/"))
    assert (
        client.get(next(url for url, words in links(outputs) if words == "Download")).getvalue().decode()
        == f"{MARKUP}\n"
    )
    for url in [
        address("inputs/"),
        address("outputs/"),
        attempt.job.get_absolute_url(),
        attempt.get_absolute_url(),
        f"{files}script/",
    ]:
        page = client.get(url)
        assert (MARKUP in text(page), MARKUP in page.text) == (True, False)
    seen = text(browser(swif.person("passer")).get(address()))
    assert ("2 shards" in seen, "n in [1, 2]" in seen, "must quote" in seen) == (True, False, False)
    assert [client.get(address(run=run)).status_code for run in ("x", Run.objects.earliest("id").id)] == [404, 404]


def test_arrows_pass_through_declarations_and_end_at_sections():
    def node(kind, name, *needs, **more):
        return {"id": name, "name": name, "kind": kind, "text": name, "needs": list(needs), **more}

    body = [
        node("call", "a"),
        node("declaration", "x", "a.out"),
        node("scatter", "s", "x", variable="i", body=[node("call", "b", "i"), node("call", "c", "b.out")]),
        node("if", "f", "a.out", body=[node("declaration", "y", "c.out")]),
        node("call", "d", "y"),
    ]
    plan = outline.Outline({"name": "w", "body": body})
    upstream = {head.id: {tail.id for tail in tails} for head, tails in drawing.flow_of(plan).upstream.items()}
    assert upstream == {"a": set(), "s": {"a"}, "b": set(), "c": {"b"}, "d": {"a", "c"}}
    [section], calls = drawing.draw(plan).sections, drawing.draw(plan).calls
    inside = [
        box.node.id for box in calls if 0 < box.x - section.x < section.width and 0 < box.y - section.y < section.height
    ]
    assert inside == ["b", "c"]


def sent(name, content):
    return SimpleUploadedFile(name, content if isinstance(content, bytes) else content.encode())


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, each in files.items():
            archive.writestr(name, each)
    return sent("all.zip", content.getvalue())


@pytest.mark.once
def test_a_submission_is_checked_mended_and_added(swif):
    client, windows = browser(swif), MAIN.replace("\n", "\r\n").encode("utf-16")
    refused = client.post("/submit/", {"file": sent("main.wdl", MAIN)})
    assert ("main.wdl:2" in text(refused), refused.context["marked"]) == (True, 2)
    files = {
        "wdl": sent("main.wdl", windows),
        "imports": [sent("sub.wdl", SUB)],
        "inputs": sent("in.json", '{\n"main.wort": ""}'),
    }
    checked = client.post("/submit/wdl/", files)
    assert "in.json:2: main.wort" in text(checked)
    fields = {field.name: field.value() or "" for field in checked.context["form"]} | {"run": "on"}
    assert "did you mean main.word" in text(client.post("/submit/wdl/add/", fields))
    assert "were lost" in text(client.post("/submit/wdl/add/", fields | {"sources": "[1]"}))
    assert not Workflow.objects.exists()
    for _ in range(2):
        client.post("/submit/wdl/add/", fields | {"inputs": '{"main.word": "a"}', "account": "m342"})
    run = Run.objects.get()
    assert (run.workflow.name, run.workflow.suspended, run.cache) == ("main", False, True)
    assert run.settings == {"account": "m342"}
    assert run.sources["files"] == {"main.wdl": MAIN, "lib/sub.wdl": SUB}


def test_imports_are_found_in_a_zip_file():
    packed = {
        "p/main.wdl": MAIN,
        "p/lib/sub.wdl": SUB,
        "p/old/sub.wdl": "",
        "__MACOSX/p/._main.wdl": b"\0",
        "p/README": b"\xff",
    }
    assert vars(sources.read(zipped(packed), [])) == {
        "main": "p/main.wdl",
        "files": {"p/main.wdl": MAIN, "p/lib/sub.wdl": SUB},
    }
    assert sources.read(sent("main.wdl", MAIN), [zipped(packed)]).files == {"main.wdl": MAIN, "lib/sub.wdl": SUB}
    for upload, said in [
        (zipped({"a.wdl": SUB, "b.wdl": SUB}), "could start at any of a.wdl, b.wdl"),
        (zipped({"a.txt": ""}), "has no .wdl file"),
        (zipped({"a.wdl": " " * 10**7}), "larger than the limit"),
        (sent("a.zip", "text"), "cannot be read as a zip file"),
        (sent("a.wdl", b"\xe9"), "not UTF-8"),
    ]:
        with pytest.raises(Invalid, match=said):
            sources.read(upload, [])
