"""Splits the arguments of a QuerySet's methods into values and a hashable shape, and puts them together again."""

from collections.abc import Callable, Iterator, KeysView, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db import models
from django.db.models.expressions import Combinable

# The function that makes an object again, and then its arguments. Those that are tuples are shapes too.
Shape = tuple[Any, ...]
# Returns an argument's shape, and appends its values to the list.
Describe = Callable[[Any, list[Any]], Shape]

# Longer texts and lists are data, which would give each query a shape of its own.
LONGEST_CONSTANT = 32
COLLECTIONS = (list, tuple, set, frozenset, dict, KeysView)
# This stands for the next of the values.
VALUE = ("value",)


class Shapeless(Exception):
    """An argument is neither a value nor a constant, so Django must build the query each time."""


class Ids(list[int]):
    """The value of an `__in` lookup."""


class OneId(Ids):
    """Such a value with one member, as is usual in a chain of jobs."""


def make(shape: Shape, values: Iterator[Any]) -> Any:
    if shape is VALUE:
        return next(values)
    function, *parts = shape
    return function(*(make(each, values) if type(each) is tuple else each for each in parts))


def of_call(
    target: Any, method: str, args: Sequence[Any], kwargs: Mapping[str, Any], values: list[Any], named: Describe
) -> Shape:
    """Describe a call of the target's method. `named` describes each keyword argument."""
    parts = [of_argument(each, values) for each in args] + [named(each, values) for each in kwargs.values()]
    return (_call, target, method, ",".join(kwargs), *parts)


def of_lookup(value: Any, values: list[Any]) -> Shape:
    """Describe what a field is compared with."""
    value = value.pk if isinstance(value, models.Model) and value.pk is not None else value
    # Django answers a comparison with a larger number itself.
    if type(value) is int and abs(value) < 2**63:
        values.append(value)
        return VALUE
    if isinstance(value, COLLECTIONS) and value:
        ids = Ids(each.pk if isinstance(each, models.Model) else each for each in value)
        if set(map(type, ids)) == {int}:
            values.append(OneId(ids) if len(ids) == 1 else ids)
            return VALUE
    return of_argument(value, values)


def of_new_value(value: Any, values: list[Any]) -> Shape:
    """Describe what a field is set to."""
    if isinstance(value, Combinable | models.Model | models.QuerySet):
        return of_argument(value, values)
    # A JSONField stores None in a way of its own.
    if value is None:
        return (_constant, None, None)
    values.append(value)
    return VALUE


def of_argument(value: Any, values: list[Any]) -> Shape:
    if value is None or isinstance(value, int) or (isinstance(value, str) and len(value) <= LONGEST_CONSTANT):
        return (_constant, type(value), value)
    if isinstance(value, datetime):
        values.append(value)
        return VALUE
    if isinstance(value, models.Q):
        children = (
            (_pair, each[0], of_lookup(each[1], values)) if isinstance(each, tuple) else of_argument(each, values)
            for each in value.children
        )
        return (_condition, value.connector, value.negated, *children)
    if isinstance(value, COLLECTIONS) and not isinstance(value, dict) and len(value) <= LONGEST_CONSTANT:
        return (_list, *(of_argument(each, values) for each in value))
    if isinstance(value, models.QuerySet) and (shape := getattr(value, "shape", None)):
        values += value.shape_values  # type: ignore[attr-defined]
        return shape
    if isinstance(value, models.BooleanField):
        return (models.BooleanField,)
    # Django too takes two expressions to be equal if these are.
    if isinstance(value, Combinable | models.Expression) and (made_with := getattr(value, "_constructor_args", None)):
        args, kwargs = made_with
        return of_call(type(value), "", args, kwargs, values, of_argument)
    raise Shapeless


def _call(target: Any, method: str, names: str, *arguments: Any) -> Any:
    keys = names.split(",") if names else []
    count = len(arguments) - len(keys)
    function = getattr(target, method) if method else target
    return function(*arguments[:count], **dict(zip(keys, arguments[count:], strict=True)))


def _constant(kind: type | None, value: Any) -> Any:
    """Return the value. Its type is in the shape because 1 equals True."""
    return value


def _condition(connector: str, negated: bool, *children: Any) -> models.Q:
    return models.Q(*children, _connector=connector, _negated=negated)


def _pair(name: str, value: Any) -> tuple[str, Any]:
    return name, value


def _list(*items: Any) -> list[Any]:
    return list(items)
