"""Damaged input gives a result or the parser's own error, on one line, and soon."""

import re
import time

import pytest
from hypothesis import given

from swifsite.client import ClientError
from tests.fuzz import damage
from tests.fuzz.parsers import PARSERS, Parser
from tests.fuzz.trials import examples

pytestmark = pytest.mark.once


def refusal(parser, text):
    try:
        parser.read(text)
    except parser.errors as error:
        return error
    return None


def attempt(parser, text):
    error = refusal(parser, text)
    # ValueError is the own error of some, but these are Python's.
    assert not isinstance(error, UnicodeError), error
    assert type(error) is not ValueError or "set_int_max_str_digits" not in str(error), "too many digits for int()"
    # The clients join a message's lines.
    assert isinstance(error, ClientError) or "\n" not in str(error), "a message of several lines"


@pytest.mark.parametrize("count", [15, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PARSERS)
def test_damaged_examples(name, count, findings):
    parser = PARSERS[name]
    for sample in parser.samples:
        parser.read(sample)
    texts = damage.damaged_text(parser.samples)

    @examples(count)
    @given(texts | damage.damaged_json(parser.samples) if parser.is_json else texts)
    def run(text):
        with findings.trying(name, text):
            attempt(parser, text)

    run()
    findings.check()


@pytest.mark.slow
@pytest.mark.parametrize("name", PARSERS)
def test_work_grows_no_faster_than_the_input(name, findings):
    pump(name, PARSERS[name], findings)
    findings.check()


@pytest.mark.slow
def test_a_pattern_that_backtracks_would_be_found(findings):
    pump("amount", Parser(re.compile(r"\d+\s*[a-z]*\s*").fullmatch, (), ["1 h"]), findings)
    with pytest.raises(AssertionError, match="repeats take"):
        findings.check()


def pump(name, parser, findings):
    """Four times the input must not cost eight times the work again and again, until that is half a second."""
    for before, piece, after in damage.pumps(parser.samples):
        with findings.trying(name, before[-30:], piece, after[:30]):
            last = 0
            for count in (1000, 4000, 16_000, 64_000, 256_000):
                began = time.process_time()
                attempt(parser, before + piece * count + after)
                if (seconds := time.process_time() - began) < 8 * last or seconds < 0.001:
                    break
                assert not last or seconds < 0.5, f"{count} repeats take {seconds:.1f} s"
                last = seconds
        if len(findings.found) > 3 or any(kind == "Hang" for kind, *_ in findings.found):
            break
