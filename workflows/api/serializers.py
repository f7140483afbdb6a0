"""How request bodies are parsed and checked, and the fields that the serializers of several subjects share."""

from itertools import chain
from typing import IO, Any, TypeVar

from rest_framework import exceptions, parsers
from rest_framework import serializers as s

from workflows.formats.values import MAX_BIG_INT, MAX_INT, MAX_NAME, MAX_PATH, UNSTORABLE, Json, show

S = TypeVar("S", bound=s.Serializer)

COUNTS = {"type": "object", "additionalProperties": {"type": "integer"}}
MAX_DEPTH = 32
TOO_DEEP = f"the JSON is nested too deeply; the limit is {MAX_DEPTH} levels"


class JSONParser(parsers.JSONParser):
    def parse(self, stream: IO[bytes], media_type: str | None = None, parser_context: Json = None) -> Json:
        try:
            data = super().parse(stream, media_type, parser_context)
        except RecursionError:
            raise exceptions.ParseError(TOO_DEEP) from None
        _check_keys_and_depth(data)
        return data


def _check_keys_and_depth(data: Json) -> None:
    """Refuse invalid keys, which serializers do not check, and nesting that would overflow later recursion."""
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(MAX_DEPTH):
        for each in level:
            if isinstance(each, dict) and UNSTORABLE.search("".join(each)):
                raise exceptions.ParseError(f"the key {show(next(filter(UNSTORABLE.search, each)))} is not valid text")
        inner = chain.from_iterable(each.values() if isinstance(each, dict) else each for each in level)
        level = [each for each in inner if isinstance(each, (dict, list))]
    if level:
        raise exceptions.ParseError(TOO_DEEP)


def checked(shape: type[S], data: object) -> S:
    serializer = shape(data=data)
    serializer.is_valid(raise_exception=True)
    return serializer


def validated(shape: type[s.Serializer], data: object) -> dict[str, Json]:
    return checked(shape, data).validated_data


def place_name() -> s.CharField:
    """Return a name field without the model's pattern, in which OpenAPI would take a letter to mean only A to Z."""
    return s.CharField()


def amount(**options: Any) -> s.IntegerField:
    return s.IntegerField(min_value=0, max_value=MAX_BIG_INT, **options)


def text(limit: int = MAX_NAME, **options: Any) -> s.CharField:
    return s.CharField(max_length=limit, trim_whitespace=False, **options)


def limit(least: int = 0, *, allow_null: bool = True) -> s.IntegerField:
    return s.IntegerField(min_value=least, max_value=MAX_INT, required=False, allow_null=allow_null)


def cwd() -> s.CharField:
    return text(MAX_PATH, default="", allow_blank=True, help_text="The directory in which relative paths start.")


def replace() -> s.BooleanField:
    return s.BooleanField(required=False, help_text="The workflow's outputs overwrite other files, and keep none.")


def account() -> s.CharField:
    return text(required=False, help_text="An account whose delegate you are. Default: your own.")


class Strict(s.Serializer):
    # A misspelt key must not be ignored: an action that loses its selector would apply to every problem job.
    def to_internal_value(self, data: Json) -> Json:
        if isinstance(data, dict) and (unknown := data.keys() - self.fields.keys()):
            raise s.ValidationError({"non_field_errors": [f"unknown key {min(unknown)!r}"]})
        return super().to_internal_value(data)


class DryRun(Strict):
    dry_run = s.BooleanField(default=False, help_text="Answer as if it were done, and change nothing.")
