import subprocess
from importlib.resources import files

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workflows.errors import Invalid
from workflows.pipelines.formats import summary_file
from workflows.pipelines.formats.summary_file import Summary

pytestmark = pytest.mark.once
LINES = r"""Pipeline.events: 1
# Pipeline.hidden: 1
! Pipeline.hidden: 2
Host: node7
PipelineOther.x: 1

  Pipeline.events = 0012
Pipeline.path C:\new\table\
Pipeline.cut:=a: b
Pipeline.empty
PipelineCreateStream.chunk.3: a=1
PipelineCreateStream.chunk.-1 a=2, b="x,y"
PipelineCreateStream.chunk.-1 a=2, b="x,y"
PipelineCreateStream.chunk.003=a=4
PipelineCreateStream.other-one.0:
"""


@pytest.mark.parametrize("text", [LINES, "\ufeff" + LINES.replace("\n", " \r\n"), LINES.rstrip()], ids=range(3))
def test_lines(text):
    twin = ("chunk", -1, {"a": "2", "b": "x,y"})
    assert summary_file.read(text) == Summary(
        {"events": "0012", "path": "C:\\new\\table\\", "cut": "=a: b", "empty": ""},
        [("chunk", 3, {"a": "4"}), twin, twin, ("other-one", 0, {})],
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Pipeline.: 1", "'' cannot be a variable's name"),
        ("Pipeline.a: \0", "variable a: '\\x00' is not valid text"),
        ("PipelineCreateStream.chunk: a=1", "'chunk' must be SUBTASK.ID"),
        ("PipelineCreateStream.chunk.-2: a=1", "'chunk.-2' must be SUBTASK.ID"),
        (f"PipelineCreateStream.chunk.{'9' * 19}:", "with an id of up to 18 digits"),
        ("PipelineCreateStream.chunk.1: a", "argument 'a' is not NAME=VALUE"),
    ],
)
def test_errors_name_the_line(line, message):
    with pytest.raises(Invalid, match=r"^line 2: ") as caught:
        summary_file.read(f"Host: a\r\n{line}\n")
    assert message in str(caught.value)


def test_limits(monkeypatch):
    monkeypatch.setattr(summary_file, "MAX_SUBSTREAMS", 2)
    with pytest.raises(Invalid, match="line 3: a job can create at most 2 substreams"):
        summary_file.read("PipelineCreateStream.s.-1\n" * 3)
    with pytest.raises(Invalid, match="line 1001: a job can set at most 1000 variables"):
        summary_file.read("".join(f"Pipeline.v{n}: 1\n" for n in range(1001)))


@settings(deadline=None, database=None)
@given(st.lists(st.sampled_from(["Pipeline.", "PipelineCreateStream.", "a.1", ":", "=", " ", "\n"]) | st.text()))
def test_any_text_gives_a_summary_or_one_line(pieces):
    try:
        found, message = summary_file.read("".join(pieces)), ""
    except Invalid as error:
        found, message = None, str(error)
    assert found or (message.startswith("line ") and len(message.splitlines()) == 1)


@pytest.fixture
def run(tmp_path):
    """Runs a program as a job does, from another directory and with no environment."""
    programs = tmp_path / "an attempt/.swif/bin"
    programs.mkdir(parents=True)
    for name in ("pipelineSet", "pipelineCreateStream"):
        (programs / name).write_text(files("workflows.pipelines.launch").joinpath(f"programs/{name}.sh").read_text())
        (programs / name).chmod(0o755)
    return lambda name, *words, **env: subprocess.run(
        [programs / name, *words], cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )


def test_the_programs_write_what_is_read(run, tmp_path):
    for words in (
        ("pipelineSet", "note", "100%s", "\\n", "$(é)\t*"),
        ("pipelineSet", "flag", "-n"),
        ("pipelineSet", "empty"),
        ("pipelineCreateStream", "chunk", "-1", 'a="x,y",', "b=2"),
        ("pipelineCreateStream", "chunk", "0"),
    ):
        assert run(*words).returncode == 0
    assert summary_file.read((tmp_path / "an attempt/pipeline_summary").read_text()) == Summary(
        {"note": "100%s \\n $(é)\t*", "flag": "-n", "empty": ""},
        [("chunk", -1, {"a": "x,y", "b": "2"}), ("chunk", 0, {})],
    )


def test_the_programs_write_where_the_environment_says(run, tmp_path):
    run("pipelineSet", "a", "1", PIPELINE_SUMMARY="here")
    run("pipelineCreateStream", "s", "1", "a=1", PIPELINE_SUMMARY="here")
    assert (tmp_path / "here").read_text() == "Pipeline.a: 1\nPipelineCreateStream.s.1: a=1\n"
    assert run("pipelineSet", "a", "1", PIPELINE_SUMMARY="missing/here").returncode == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["pipelineSet"], "usage"),
        (["pipelineSet", "a b", "1"], "a name holds only"),
        (["pipelineSet", "a" * 65, "1"], "at most 64"),
        (["pipelineSet", "a", "1\nPipeline.b: 2"], "line break"),
        (["pipelineSet", "a", "1\r"], "line break"),
        (["pipelineCreateStream", "s"], "usage"),
        (["pipelineCreateStream", "s.t", "1"], "name holds only"),
        (["pipelineCreateStream", "s", "-2"], "the id must be"),
        (["pipelineCreateStream", "s", "9" * 19], "at most 18 digits"),
        (["pipelineCreateStream", "s", "1", "a=1\n"], "line break"),
    ],
)
def test_the_programs_refuse_what_could_not_be_read(run, tmp_path, words, message):
    result = run(*words)
    assert (result.returncode, message in result.stderr) == (1, True)
    assert not (tmp_path / "an attempt/pipeline_summary").exists()
