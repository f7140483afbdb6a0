import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workflows.errors import Invalid
from workflows.pipelines.formats.scalars import typed
from workflows.pipelines.formats.variables import (
    Layer,
    Scope,
    check_arguments,
    check_prerequisites,
    parse_arguments,
)

pytestmark = pytest.mark.once


def scope(task, arguments=None, process=None, **objects):
    return Scope([Layer(task, False), Layer(arguments or {}, True), Layer(process or {}, False)], objects)


def refusal(function, *arguments):
    with pytest.raises(Invalid) as caught:
        function(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "as_json"),
    [("3", "3"), ("007", "7"), ("+4", "4"), (" 5 ", "5"), ("0.200", "0.2"), ("1e5", "100000.0"), ("-.5", "-0.5")],
)
def test_a_number_remembers_how_it_was_written(text, as_json):
    assert (json.dumps(typed(text)), str(typed(text))) == (as_json, text)


@pytest.mark.parametrize("text", ["", " ", "nan", "inf", "1_000", "0x1f", "1e999", "1.2.3", "٣", "9" * 19, "9" * 5000])
def test_other_texts_are_strings(text):
    assert typed(text) is text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a=3,b=2.5,c="x,y"', {"a": "3", "b": "2.5", "c": "x,y"}),
        (' a = 007 , b=" x " ,, c=,d="",', {"a": "007", "b": " x ", "c": "", "d": ""}),
        ('cut=e>1 && k=="x",a=1,a=2', {"cut": 'e>1 && k=="x"', "a": "2"}),
        (" ", {}),
    ],
)
def test_arguments(text, expected):
    assert parse_arguments(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a=x,y", "argument 'y' is not NAME=VALUE; a value with commas needs double quotes"),
        ('a="x,b="y"', "a quoted value must end at its second quote"),
        ('a="x', "a quoted value must end at its second quote"),
        ("a b=1", "'a b' cannot be a variable's name"),
        ("=1", "'' cannot be a variable's name"),
        ("a=\0", "is not valid text"),
        ("a=" + "x" * 100_001, "argument a: is longer than 100000 characters"),
        (",".join(f"a{n}=1" for n in range(1001)), "more than 1000 arguments"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_arguments(text, message):
    assert message in refusal(parse_arguments, text)


def test_arguments_from_json():
    found = check_arguments({"a": 1, "b": 2.5, "c": "007", "d": True, "e": typed("1.10")})
    assert json.dumps(found) == '{"a": 1, "b": 2.5, "c": "007", "d": "true", "e": "1.10"}'


@pytest.mark.parametrize("value", [None, [1], {}, float("nan"), float("inf"), 2**63, "\0", "\ud800"], ids=ascii)
def test_bad_values_from_json(value):
    assert refusal(check_arguments, {"a": value}).startswith("argument a: ")


def test_bad_mappings_from_json():
    assert "must be names with values" in refusal(check_arguments, ["a"])
    assert "cannot be a variable's name" in refusal(check_arguments, {"a;b": 1})
    assert "in all" in refusal(check_arguments, dict.fromkeys("abcdef", "x" * 100_000))


def test_prerequisites():
    wanted = {"run": "integer", "cut": "float", "tag": "string", "any": ""}
    good = {"run": "007", "cut": 1, "tag": 5, "any": "", "extra": 1}
    check_prerequisites(wanted, good)
    assert refusal(check_prerequisites, wanted, {"run": 1, "any": 1}) == "missing prerequisites: cut, tag"
    assert (
        refusal(check_prerequisites, wanted, good | {"run": "1.5"}) == "prerequisite run must be an integer, not '1.5'"
    )
    assert refusal(check_prerequisites, wanted, good | {"cut": "x"}) == "prerequisite cut must be a number, not 'x'"


def test_the_strongest_layer_counts_even_in_a_weaker_ones_text():
    found = scope({"out": "${root}/${band}", "root": "/a", "band": "g"}, {"root": "/b", "band": "i"}, {"band": "r"})
    assert (found.text("out"), found.names()) == ("/b/r", ["out", "root", "band"])


def test_arguments_are_not_expanded():
    assert scope({"b": "${a}!"}, {"a": "${b}"}).resolve_all() == ({"a": "${b}", "b": "${b}!"}, {})


def test_a_job_gets_the_text_and_arithmetic_the_number():
    task = {"same": "${RUN}", "joined": "x${RUN}", "next": "${RUN + 1}", "digits": "${RUN}0", "v": "1.10", "w": "${v}"}
    found = scope(task | {"padded": '${format(next, "%03d")}'}, {"RUN": "007"})
    assert [found.text(name) for name in found.names()] == ["007", "x007", "8", "0070", "1.10", "1.10", "008", "007"]
    assert [found.value(name) for name in found.names()] == [7, "x007", 8, 70, 1.1, 1.1, "008", 7]
    assert found.expand("${RUN}") == "007"


def test_a_variables_own_name_means_its_earlier_value():
    layers = [Layer({"path": "${root}", "root": "/a"}, False), Layer({"path": "${path}:/b"}, False)]
    assert Scope([*layers, Layer({}, True), Layer({"path": "${path}:/c"}, False)], {}).text("path") == "/a:/b:/c"


def test_each_bad_variable_fails_alone_and_by_name():
    found = scope({"good": "1", "a": "${b}", "b": "${god}", "c": "${d}", "d": "${c}", "e": "${e}"})
    assert found.resolve_all() == (
        {"good": "1"},
        {
            "a": "variable b, which a needs: '${god}': unknown variable 'god'; did you mean good?",
            "b": "variable b: '${god}': unknown variable 'god'; did you mean good?",
            "c": "variable c is circular: c -> d -> c",
            "d": "variable d is circular: d -> c -> d",
            "e": "variable e: '${e}': refers to itself, and has no earlier value",
        },
    )
    assert list(found.resolve_all()[0]) == ["good"]
    assert refusal(found.expand, "run ${x}") == "'run ${x}': unknown variable 'x'"


def test_objects_are_made_and_variables_worked_out_once_and_only_if_needed():
    calls = []

    class Pipeline:
        def __init__(self):
            calls.append("made")

        def getStream(self):
            calls.append("asked")
            return 4

    task = {"id": "${pipeline.stream}", "twice": "${id + id}", "next": "${pipeline.stream + 1}", "plain": "x"}
    found = scope(task, pipeline=Pipeline, datacatalog=pytest.fail)
    assert (found.text("plain"), calls) == ("x", [])
    assert found.resolve_all()[0] == {"id": "4", "twice": "8", "next": "5", "plain": "x"}
    assert calls == ["made", "asked", "asked"]


@pytest.mark.parametrize(
    ("count", "form", "message"),
    [
        (30, "${NEXT}${NEXT}", "longer than 100000 characters"),
        (60, "${NEXT}", "more than 50 deep"),
        (45, "${" + "!" * 40 + "NEXT}", "nested too deeply"),
    ],
    ids=["doubling", "long", "deep"],
)
def test_chains_of_variables_are_bounded(count, form, message):
    task = {f"v{n}": form.replace("NEXT", f"v{n + 1}") for n in range(count)} | {f"v{count}": "x"}
    assert message in refusal(scope(task).text, "v0")


@settings(deadline=None, database=None)
@given(st.text('ab=," \n1') | st.text())
def test_any_text_gives_arguments_or_one_line(text):
    assert str(typed(text)) == text
    try:
        found, message = parse_arguments(text), ""
    except Invalid as error:
        found, message = None, str(error)
    assert len(message.splitlines()) == 1 if found is None else check_arguments(found) == found


TEXTS = st.lists(st.sampled_from(["${a}", "${b}", "${c}", "${a ? b : 1}", "0", "x", "${"]), max_size=3).map("".join)


@settings(deadline=None, database=None)
@given(st.lists(st.builds(Layer, st.dictionaries(st.sampled_from("abc"), TEXTS), st.booleans()), max_size=3))
def test_a_variable_does_not_depend_on_what_was_asked_before(layers):
    texts, errors = Scope(layers, {}).resolve_all()
    assert {name: Scope(layers, {}).text(name) for name in texts} == texts
    assert {name: refusal(Scope(layers, {}).text, name) for name in errors} == errors
