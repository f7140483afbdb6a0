from pathlib import Path

import pytest

from tests.harness import change
from tests.wdls import COPY, document, task, text_of, workflow
from transfers.models import Transfer
from workflows.wdl import limits
from workflows.wdl.calls import call_files

pytestmark = pytest.mark.once


def write(texts):
    for name, text in texts.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def test_inputs_keep_their_names_and_their_siblings(wdl):
    write({"a/x.bam": "first", "a/x.bam.bai": "index", "a/x.bam.md5": "sum", "b/x.bam": "second", "b/tool": "echo hi"})
    Path("b/tool").chmod(0o755)
    command = """
      cat '~{one}' '~{two}' "$(realpath '~{one}').bai" '~{derived}'; echo
      basename "$(realpath '~{two}')"; '~{tool}'; ls "$(dirname '~{one}')"
    """
    more = 'File derived = one + ".md5"  File? absent = one + ".csi"'
    outputs = "Array[String] said = read_lines(stdout())  Boolean has = defined(absent)  File same = two"
    look = task("look", command, "File one  File index  File two  File tool", outputs, more=more)
    given = {"look.one": "a/x.bam", "look.index": "a/x.bam.bai", "look.two": "b/x.bam", "look.tool": "b/tool"}
    found = wdl.run(document(look), given)
    assert found["said"] == ["firstsecondindexsum", "x.bam", "hi", "x.bam", "x.bam.bai", "x.bam.md5"]
    assert (found["has"], Path(found["same"]).name, text_of(found["same"])) == (False, "x.bam", "second")


def test_outputs_may_be_links_optional_or_oddly_named_and_globs_are_in_shell_order(wdl, swif):
    odd = "a b'$(c)*?[d]#%20;\\ü\t-.txt"
    command = """
      mkdir deep dir.txt; echo real > deep/real; ln -s deep/real link; ln -s "$PWD/link" absolute
      for name in b B a 10 9 .hidden; do echo $name > $name.txt; done; touch x.fa x.fq x.fz
      echo odd > "deep/$(cat '~{write_lines([odd])}')"; echo "$PWD/a.txt" > list; echo new > $'deep/new\\nline'
    """
    outputs = """
      Array[File] links = ["link", "absolute"]  File? none = "none"  Array[File?] some = ["a.txt", "none"]
      Array[File] texts = glob("*.txt")  Array[File] braces = glob("x.f{q,a}")  Array[File] empty = glob("*.none")
      File strange = "deep/" + odd  Array[File] listed = read_lines("list")  Float kb = size(texts, "KB")
      File made = write_json(length(texts))  Array[File] lines = glob("deep/new*")
    """
    body = "call make { input: odd }  call copy { input: file = make.lines[0] }"
    names = ["links", "none", "some", "texts", "braces", "empty", "strange", "listed", "kb", "made"]
    types = ["Array[File]", "File?", "Array[File?]", *["Array[File]"] * 3, "File", "Array[File]", "Float", "File"]
    passed = "  ".join(f"{type} {name} = make.{name}" for type, name in zip(types, names, strict=True))
    text = document(
        task("make", command, "String odd", outputs), COPY, workflow(body, f"{passed} File c = copy.out", "String odd")
    )
    found = wdl.run(text, {"main.odd": odd})
    assert swif.leftovers() == []
    assert text_of(found["links"]) == ["real\n"] * 2
    assert (found["none"], found["some"][1], found["empty"], found["kb"]) == (None, None, [], 0.011)
    assert text_of(found["texts"]) == ["10\n", "9\n", "B\n", "a\n", "b\n"]
    assert [Path(each).name for each in found["braces"]] == ["x.fq", "x.fa"]
    assert (Path(found["strange"]).name, text_of(found["strange"])) == (odd, "odd\n")
    assert text_of([*found["listed"], found["made"], found["c"]]) == ["a\n", "5", "new\n"]


def test_directories_go_in_and_out_whole(wdl):
    write({"data/top.txt": "top", "data/sub/.inner": "inner", "beside.txt": "!"})
    Path("data/empty").mkdir()
    command = "cp -R '~{given}' copy; ln -s ../top.txt copy/sub/link; cat '~{given}/../beside.txt' '~{top}'"
    outputs = 'Directory out = "copy"  String said = read_string(stdout())  Float bytes = size(out)'
    more = 'File top = join_paths(given, "top.txt")'
    again = task("again", "cd '~{given}'; find . | sort", "Directory given", "Array[String] all = read_lines(stdout())")
    body = "call dup { input: given, beside }  call again { input: given = dup.out }"
    passed = "Array[String] all = again.all  String said = dup.said  Float bytes = dup.bytes"
    parts = [task("dup", command, "Directory given  File beside", outputs, more=more), again]
    text = document(*parts, workflow(body, passed, "Directory given  File beside"), version="1.2")
    assert wdl.run(text, {"main.given": "data/", "main.beside": "beside.txt"}) == {
        "all": [".", "./empty", "./sub", "./sub/.inner", "./sub/link", "./top.txt"],
        "said": "!top",
        "bytes": 11.0,
    }


def test_an_input_that_lies_in_a_directory_input_is_found_inside_it(wdl):
    write({"run/lane/reads": "r", "run/sheet": "s", "lone/first": "1", "lone/below/second": "2"})
    command = """
      test '~{reads}' = '~{run}/lane/reads' -a '~{lane}' = '~{run}/lane' && cat '~{reads}' '~{run}/sheet' '~{second}'
    """
    more = 'File second = sub(first, "first$", "below/second")'
    inputs = "File reads  Directory lane  Directory run  File first"
    look = task("look", command, inputs, "String said = read_string(stdout())", more=more)
    given = {"look.reads": "run/lane/reads", "look.lane": "run/lane", "look.run": "run", "look.first": "lone/first"}
    assert wdl.run(document(look, version="1.2"), given) == {"said": "rs2"}


def test_a_workflow_reads_and_writes_files_and_a_task_s_list_has_its_own_paths(wdl):
    write({"table.tsv": "a\t1\r\nb\t2\r\n", "one": "1", "two": "2"})
    cat = task(
        "cat", "xargs -d '\\n' cat < '~{write_lines(files)}'", "Array[File] files", "String all = read_string(stdout())"
    )
    body = """
      Array[Array[String]] rows = read_tsv(table)
      File list = write_lines(rows[1])
      File named = "one"
      File? absent = "three"
      call cat { input: files = [named, "two", list] }
    """
    outputs = "String all = cat.all  File kept = list  Boolean has = defined(absent)  Float bytes = size(list)"
    found = wdl.run(document(cat, workflow(body, outputs, "File table")), {"main.table": "table.tsv"})
    assert found | {"kept": text_of(found["kept"])} == {"all": "12b\n2", "kept": "b\n2\n", "has": False, "bytes": 4}


def test_reference_data_is_used_where_it_lies_and_tape_is_staged(wdl, site, library, tmp_path):
    write({"ref/genome.fa": "ACGT"})
    change(site, references=[f"{tmp_path}/ref"])
    library.add("/mss/raw/run1.dat", b"tape", "V1", 1)
    look = task(
        "look",
        "echo '~{genome}'; cat '~{raw}'",
        "File genome  File raw",
        "Array[String] said = read_lines(stdout())",
        more="Float n = size(raw)",
    )
    found = wdl.run(document(look), {"look.genome": "ref/genome.fa", "look.raw": "mss:/mss/raw/run1.dat"})
    assert found == {"said": [f"{tmp_path}/ref/genome.fa", "tape"]}
    assert [each.remote for each in Transfer.objects.filter(direction="input")] == ["mss:/mss/raw/run1.dat"]


def test_a_call_s_files_outlive_its_directory(wdl, swif):
    wdl.run(document(task("t", "echo out; echo err >&2; exit 3", runtime="returnCodes: 3")))
    attempt = swif.attempt("t")
    assert not Path(attempt.directory).exists()
    texts = {
        name: call_files.read(swif.user, attempt, name, 1000).text for name in call_files.sizes(swif.user, attempt)
    }
    assert texts.pop("script").endswith("\necho out; echo err >&2; exit 3\n")
    assert texts == {"stdout": "out\n", "stderr": "err\n", "rc": "3\n"}


def test_too_large_a_file_is_not_read(wdl, monkeypatch):
    monkeypatch.setattr(limits, "READ_BYTES", 10**6)
    wdl.start(document(task("t", "yes | head -c 1000001 > big", outputs='String s = read_string("big")')))
    code, details = wdl.problem("t")
    assert (code, details.endswith("/big: It is larger than the limit of 1 MB for reading")) == (
        "SWIF_OUTPUT_FAIL",
        True,
    )
