"""What looks right in an editor is read, or else named."""

from pathlib import Path

import pytest

from workflows.formats import rules


@pytest.mark.parametrize(
    ("line", "content"),
    [
        ("import -file f", '{"name":\u00a0"w", "jobs": []}'),
        ("add-jsub w -create -script f", '\n<Request>\n<Name name="ü"/><Project\u00a0name="p"/></Request>'),
        ("wdl-validate a.wdl -inputs f", '{\n"w.n":\u00a01}'),
    ],
)
def test_a_no_break_space_is_named(swif, line, content):
    Path("a.wdl").write_text("version 1.1\nworkflow w { input { Int n } }")
    Path("f").write_text(content)
    assert "there is a no-break space (U+00A0)" in swif.refusal(line)


def test_a_rule_s_words_may_have_capitals():
    assert rules.read_all([{"problems": ["slurm_failed"], "then": "Bless "}])[0]["then"] == "bless"
