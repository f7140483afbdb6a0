import django.db
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workflows.errors import Invalid
from workflows.pipelines.formats import expressions
from workflows.pipelines.formats.scalars import typed

pytestmark = pytest.mark.once


class Pipeline:
    secret = "hidden"

    def getStream(self):
        return 42

    def getCurrentStream(self):
        return self

    def getProcessInstance(self, name):
        if name != "split":
            raise KeyError(f"no process\n{name}")
        return self

    def getVariable(self, name):
        return self.getVariables().get(name)

    def getVariables(self):
        return {"chunks": 3}

    def getIdPath(self):
        return [7, 42]

    def getBroken(self):
        raise django.db.OperationalError("gone")

    def setVariable(self, name, value):
        pytest.fail("an expression changed something")


NAMES = {"n": 7, "x": 2.5, "s": "Run-12", "RUN": typed("007"), "no": "false", "order": 1, "nullable": 2}
NAMES |= {"big": "a" * 60_000, "pipeline": Pipeline()}


def look_up(name):
    if name not in NAMES:
        raise Invalid(f"no {name}")
    return NAMES[name]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plain $HOME $(date) {a} $", "plain $HOME $(date) {a} $"),
        ("${n}", 7),
        ("${ x }", 2.5),
        ("${n} ", "7 "),
        ("$${n}${n}$HOME}", "$77$HOME}"),
        (r"\${HOME} ${n} a\b", r"${HOME} 7 a\b"),
        ('${n == 7 ? " -p ${s} " : nothing}', " -p Run-12 "),
        ("""${'a}"${"b'${n + 1}"}'}""", "a}\"b'8"),
        (r'${"\"\${n}\t\d"}', '"${n}\t\\d'),
        ('${"${n}"}', "7"),
        ('${""}', ""),
        ("${1 + 2 * 3 - -4}", 11),
        ("${(1 + 2) * 3 - 4 - 1}", 4),
        ("${n / 2} ${-n / 2} ${n / 2.0} ${-n % 4} ${x % 2} ${n div 2} ${n mod 2}", "3 -3 3.5 -3 0.5 3 1"),
        ('${"6" * n}', 42),
        ("${s + n + 1}", "Run-1271"),
        ("${RUN + 1} ${RUN} ${'r' + RUN} ${RUN.length()}", "8 007 r007 3"),
        ("${n == '7.0'} ${n eq 'x'} ${'7' == '07'} ${no == false} ${1 == true}", "true false false true false"),
        ("${n != null} ${null == null} ${n ne 7}", "true true false"),
        ("${n < 10} ${'7' < '10'} ${n lt '10'} ${n >= 7 and n le 7}", "true false true true"),
        ("${true || nothing} ${false && nothing} ${not no} ${!n or ''}", "true false true false"),
        ("${0 ? 1 : no ? 2 : 3}", 3),
        ("${order + nullable}", 3),
        ("${pipeline.stream}", 42),
        ("${pipeline.getCurrentStream.getIdPath()[0]} ${pipeline.getCurrentStream().idPath.get(1)}", "7 42"),
        ('${pipeline.processInstance("split").getVariable("chunks")}', 3),
        ("${pipeline.variables.chunks + pipeline.variables['chunks'] + pipeline.idPath.size()}", 8),
        ("${size(s)} ${size(pipeline.idPath)} ${empty('')} ${empty(pipeline.getVariable('v'))}", "6 2 true true"),
        ('${format(n, "r%06d")}', "r000007"),
        ('${format(RUN, "%s %d")}', "007 7"),
        ('${format(x, "%.0f|%7.2f|%-5s|%.1e|%%")}', "3|   2.50|2.5  |2.5e+00|%"),
        ('${format(1234567, "%,d %+d %X")} ${format(-n, "%04d")}', "1,234,567 +1234567 12D687 -007"),
        ('${format(4.0, "%d")} ${format(s, "%.3S")}', "4 RUN"),
        ("${s.substring(4).intValue() + s.indexOf('-') + s.lastIndexOf('1')}", 19),
        ("${s.toLowerCase().replace('-', '_').concat(s.charAt(0))}", "run_12R"),
        ("${s.startsWith('Run') && s.endsWith(12) && s.contains('-') && s.equalsIgnoreCase('RUN-12')}", "true"),
        (r"${s.replaceAll('(\d)', '<$1>')} ${s.replaceFirst('\d', '')} ${s.matches('R.*')}", "Run-<1><2> Run-2 true"),
        ("${'a,b,,'.split(',').size()} ${s.split('(-)')[1]} ${' a '.trim()}", "2 12 a"),
    ],
)
def test_values(text, expected):
    found = expressions.evaluate(text, look_up)
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("${n", "a } or a quote is missing"),
        ('${"a}', "a } or a quote is missing"),
        ("${}", "unexpected '}'"),
        ("${n = 1}", "unexpected '= 1}'"),
        ("${n eqn}", "unexpected 'eqn}'"),
        ("${fromat(n, 'x')}", "unknown function 'fromat'; did you mean format?"),
        ("${format(n)}", "format takes a value and a pattern"),
        ("${99999999999999999999}", "is too large"),
        ("${" + "-" * 60 + "1}", "is nested more than 50 deep"),
        ("${n}" * 2501, "is longer than 10000 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_broken_ones_are_found_without_any_values(text, message):
    with pytest.raises(Invalid, match=r"^broken expression ") as caught:
        expressions.check(text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a${nothing}", "'a${nothing}': no nothing"),
        ("${pipeline.getVariable('v')}", "\"${pipeline.getVariable('v')}\": gives null"),
        ("a ${pipeline}", "gives an object"),
        ("${pipeline.getVariable('v').trim()}", "null has no trim"),
        ("${pipeline.getSteam()}", "unknown method 'getSteam'; did you mean getStream?"),
        ("${pipeline.processInstance('x')}", "no process"),
        ("${pipeline.getStream(1)}", "getStream: "),
        ("${pipeline.idPath[2]}", "there is no item 2 in a list of 2"),
        ("${pipeline.setVariable('a', 1)}", "unknown method"),
        ("${pipeline.secret}", "unknown method"),
        ("${pipeline.__class__}", "unknown method"),
        ("${pipeline.__getattribute__('secret')}", "unknown method"),
        ("${pipeline.idPath.pop()}", "unknown method"),
        ("${s.format(pipeline)}", "unknown method"),
        ("${s.trim(1)}", "trim does not take 1 argument"),
        ("${s.substring(9)}", "has no characters from 9"),
        ("${s.matches('(')}", "is not a regular expression"),
        ("${s.replaceAll('R', '$2')}", "names a group"),
        ("${n / 0}", "division by zero"),
        ("${s - 1}", "'Run-12' is not a number"),
        ("${format(x, '%d')}", "2.5 is not a whole number"),
        ("${format(n, '%q')}", "unknown conversion '%q'"),
        ("${format(n, '%999999999d')}", "is wider than 200"),
        ("${9999999999 * 9999999999}", "a number is too large"),
        ("${1e308 * 10}", "a number is too large"),
        ("${big + big}", "longer than 100000 characters"),
        ("${big.replace('a', big)}", "longer than 100000 characters"),
        ("${format(big, '%s%s')}", "longer than 100000 characters"),
        ("${big.replaceAll('.+', '$0$0')}", "longer than 100000 characters"),
        ("${big.matches('(a|aa)+\\1b')}", "the pattern takes too long"),
        ("${big.length()}" * 100, "too much work"),
        ("${pipeline.stream}" * 501, "too much work"),
    ],
    ids=lambda text: text[:40],
)
def test_errors(text, message):
    with pytest.raises(Invalid) as caught:
        expressions.evaluate(text, look_up)
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_fault_of_the_database_is_not_the_users():
    with pytest.raises(django.db.OperationalError):
        expressions.evaluate("${pipeline.broken}", look_up)


ATOMS = [*NAMES, "null", "true", "0", "1e308", "9223372036854775807", "''", "'('", "'$1'", "pipeline.idPath"]
ATOMS += ["pipeline.variables", "'%s'", "'%,08.3f'", "'%#x'", "'% e'", "'%-05d'", "'%'"]
FORMS = [f"({{}} {sign} {{}})" for sign in ("+", "-", "*", "/", "%", "==", "<", "&&", "or")]
FORMS += [f"{{}}.{name}({{}})" for name in ("get", "substring", "split", "indexOf", "charAt", "equals", "getVariable")]
FORMS += ["format({}, {})", "{}[{}]", "-{}", "size({})", "{}.stream", "{}.intValue()", "s.replaceAll({}, {})"]
SOUND = st.recursive(
    st.sampled_from(ATOMS), lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner), max_leaves=4
)


@settings(max_examples=400, deadline=None, database=None)
@given(SOUND | st.text("${}\"'\\ n1.(),?:[]-\n") | st.text())
def test_any_text_gives_a_value_or_one_line(inside):
    try:
        value, message = expressions.evaluate("${" + inside + "}", look_up), ""
    except Invalid as error:
        value, message = None, str(error)
    assert isinstance(value, int | float | str) or len(message.splitlines()) == 1
