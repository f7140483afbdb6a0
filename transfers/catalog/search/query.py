"""Reads the query language of query.lark into conditions."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any

from django.db.models import Q
from django.utils import timezone
from lark import Lark, Token, Tree, UnexpectedInput

from transfers.catalog import metadata
from transfers.catalog.errors import Refused
from transfers.catalog.metadata import NUMERIC, TEXT, TIME
from transfers.catalog.models import path_key
from transfers.catalog.search import conditions, fields
from transfers.catalog.search.conditions import AllOf, AnyOf, Condition, Term, all_of, any_of, equal
from transfers.catalog.search.fields import BOOLEAN, MAX_NUMBER, Field, MetadataField

MAX_LENGTH = 20_000
MAX_DEPTH = 10
MAX_COMPARISONS = 100

ORDERINGS = {"LT": "lt", "LE": "lte", "GT": "gt", "GE": "gte"}
TYPES = {str: TEXT, int: NUMERIC, float: NUMERIC, datetime: TIME, bool: BOOLEAN}
TYPE_NAMES = {TEXT: "text, in quotes", NUMERIC: "a number", TIME: "a date", BOOLEAN: "true or false"}
# How a syntax error describes each terminal that could have come next.
EXPECTED = {
    "NAME": "the name of a field",
    "EQ": "an operator such as ==",
    "STRING": "a value (text goes in quotes)",
    "_TO": "the rest of a range, such as 1:5",
    "COMMA": "a comma or )",
    "RPAR": "&&, || or )",
    "_AND": "&& or ||",
}


class BadQuery(Refused):
    def __init__(self, problem: str, position: int) -> None:
        super().__init__(f"the query, at character {position + 1}: {problem}")
        self.problem, self.position = problem, position


def parse(text: str) -> Condition:
    if len(text) > MAX_LENGTH:
        raise Refused(f"the query is longer than {MAX_LENGTH} characters")
    if unstorable := re.search("[\0\ud800-\udfff]", text):
        raise BadQuery(f"{unstorable[0]!a} is not valid text", unstorable.start())
    return _condition(_tree(text), 0) if text.strip() else AllOf()


@cache
def _parser() -> Lark:
    return Lark.open_from_package(__package__, "query.lark", parser="lalr")


def _tree(text: str) -> Tree[Token]:
    parser, end, names = _parser().parse_interactive(text), 0, 0
    try:
        for token in parser.lexer_thread.lex(parser.parser_state):
            if (names := names + (token.type == "NAME")) > MAX_COMPARISONS:
                raise BadQuery(f"a query can have at most {MAX_COMPARISONS} comparisons", token.start_pos or 0)
            parser.feed_token(token)
            end = token.end_pos or 0
        return parser.feed_token(Token("$END", ""))
    except UnexpectedInput:
        rest, acceptable = text[end:].lstrip(), parser.accepts()
        expected = next((words for terminal, words in EXPECTED.items() if terminal in acceptable), "a list or a range")
        if "STRING" in acceptable and rest.startswith(("'", '"')):
            raise BadQuery("this quote is never closed", len(text) - len(rest)) from None
        found = repr(rest.split()[0][:30]) if rest else "the end"
        raise BadQuery(f"expected {expected}, not {found}", len(text) - len(rest)) from None


def _condition(tree: Tree[Any], depth: int) -> Condition:
    if tree.data in ("all", "any"):
        if depth == MAX_DEPTH:
            first = tree
            while isinstance(first, Tree):
                first = first.children[0]
            raise _error(first, f"a query can nest at most {MAX_DEPTH} deep")
        return (all_of if tree.data == "all" else any_of)(*(_condition(part, depth + 1) for part in tree.children))
    return _comparison(tree.data, *tree.children)


def _comparison(form: str, name: Any, operator: Any, *values: Any) -> Condition:
    try:
        field = fields.named(str(name))
    except Refused as refusal:
        raise _error(name, str(refusal)) from None
    if form == "among":
        return _among(field, values, negated=operator is not None)
    if form == "between":
        low, high = values[0].children
        if operator:
            return AnyOf((_ordered(field, "lt", low), _ordered(field, "gt", high)))
        return all_of(_ordered(field, "gte", low), _ordered(field, "lte", high))
    if operator.type in ORDERINGS:
        return _ordered(field, ORDERINGS[operator.type], values[0])
    if operator.type in ("MATCHES", "DIFFERS"):
        return _matches(field, values[0], negated=operator.type == "DIFFERS")
    if values[0].type == "NULL":
        return equal(field, None) if operator.type == "EQ" else Term(field, Q((f"{field.column}__isnull", False)))
    return _among(field, values, negated=operator.type == "NE")


def _among(field: Field, tokens: Sequence[Token], *, negated: bool) -> Condition:
    values = [_value(field, token) for token in tokens]
    if isinstance(field, MetadataField):
        # Metadata given as the string "run=5" is stored as text, so a number also matches its text.
        spelled = [str(token) for token in tokens if token.type == "NUMBER" and field.type == TEXT]
        # A scriptlet's 007 is stored as a number and shown as text, so such a text also matches its number.
        texts = [value for value in values if isinstance(value, str)]
        numbers = [metadata.number(text) for text in texts if str(metadata.number(text)) != text]
        values = [metadata.sort_key(value) for value in (*values, *spelled, *numbers) if value is not None]
    if negated and len(values) == 1 and field.type == TEXT and field != fields.RESOURCE:
        # Values that differ from the usual one are rare, and an index finds them on either side of it.
        return AnyOf(tuple(Term(field, Q((f"{field.column}__{side}", values[0]))) for side in ("lt", "gt")))
    if field == fields.RESOURCE:
        q = Q(path_key__in=[path_key(value.removeprefix("mss:")) for value in values])
    elif field.type == NUMERIC and not isinstance(field, MetadataField):
        # Only whole numbers can match, and the ORM would round any other.
        q = Q((f"{field.column}__in", [value for value in values if value == int(value)]))
    else:
        q = Q((f"{field.column}__in", values))
    return _negation(field, q) if negated else Term(field, q)


def _ordered(field: Field, lookup: str, token: Token) -> Term:
    value = _value(field, token)
    if isinstance(field, MetadataField):
        key = metadata.sort_key(value)
        # The range stops where values of another type begin.
        end = Q(value__gte=key[0]) if lookup.startswith("l") else Q(value__lt=chr(ord(key[0]) + 1))
        return Term(field, Q((f"value__{lookup}", key)) & end)
    if isinstance(value, float) and value < 0 and lookup in ("gt", "lte"):
        # The ORM rounds these towards zero.
        value //= 1
    return Term(field, Q((f"{field.column}__{lookup}", value)), indexed=field != fields.RESOURCE)


def _matches(field: Field, token: Token, *, negated: bool) -> Term:
    if token.type != "STRING":
        raise _error(token, "a pattern goes in quotes")
    pattern = re.sub(r"\*+", "*", _as_stored(field, _text(token)))
    indexed = not pattern.startswith(("*", "?")) and field != fields.RESOURCE
    if isinstance(field, MetadataField):
        q = conditions.matching("value", TEXT + pattern)
        return Term(field, conditions.beginning("value", TEXT) & ~q if negated else q, indexed and not negated)
    if field.type != TEXT:
        raise _error(token, f"{field.name} is {TYPE_NAMES[field.type]}, which no pattern matches")
    q = conditions.matching(field.column, pattern)
    return _negation(field, q) if negated else Term(field, q, indexed)


def _negation(field: Field, q: Q) -> Term:
    """Negate a condition. As in SQL, a dataset with no value does not match."""
    return Term(field, ~q & Q((f"{field.column}__isnull", False)), indexed=False)


def _value(field: Field, token: Token) -> Any:
    """Convert a literal to the field's type. Metadata whose name implies no type takes the literal's type."""
    if token.type == "NULL":
        raise _error(token, "null goes only with == and !=")
    value = _literal(token)
    if isinstance(value, str) and field.type in (NUMERIC, TIME):
        value = metadata.number(value) if field.type == NUMERIC else _moment(value)
    if isinstance(field, MetadataField) and value is not None:
        return int(value) if isinstance(value, bool) else value
    if field.type == TEXT and token.type == "NUMBER":
        return str(token)
    if TYPES.get(type(value)) != field.type:
        raise _error(token, f"{field.name} is {TYPE_NAMES[field.type]}, not {token[:30]}")
    if field.type == NUMERIC and abs(value) > MAX_NUMBER:
        raise _error(token, f"{token[:30]} is too large")
    return _as_stored(field, value)


def _as_stored(field: Field, value: Any) -> Any:
    """Upper-case a scan status, which the pages show in lower case."""
    return value.upper() if field == fields.SCAN_STATUS else value


def _literal(token: Token) -> Any:
    if token.type == "BOOLEAN":
        return token.lower() == "true"
    if token.type == "STRING":
        return _text(token)
    value = metadata.number(token) if token.type == "NUMBER" else _moment(token.lstrip("dDtTsS")[1:-1])
    if value is None:
        raise _error(token, f"{token[:40]} is {'too large' if token.type == 'NUMBER' else 'not an ISO 8601 date'}")
    return value


def _moment(text: str) -> datetime | None:
    """Parse a time in the current zone, which is the viewer's on a page and UTC elsewhere."""
    return metadata.timestamp(text, timezone.get_current_timezone())


def _text(token: Token) -> str:
    return re.sub(r"""\\([\\'"])""", r"\1", token[1:-1])


def _error(token: Token, problem: str) -> BadQuery:
    return BadQuery(problem, token.start_pos or 0)
