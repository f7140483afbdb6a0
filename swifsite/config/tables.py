"""Filling a row from a TOML table, with errors that say where in the file they are."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models

from swifsite.client import units
from workflows.errors import Invalid

Table = dict[str, Any]


class ConfigError(Exception):
    pass


def holds_tables(tables: object) -> bool:
    return isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())


@contextmanager
def about(title: str) -> Iterator[None]:
    """Prefix errors with the title of the table that they are in."""
    try:
        yield
    except (ConfigError, Invalid) as error:
        raise ConfigError(f"{title}: {error}") from None
    except ValidationError as error:
        raise ConfigError(f"{title}: {explain(error, {})}") from None


def explain(error: ValidationError, keys: Mapping[str, str]) -> str:
    field, (first, *_) = next(iter(error.error_dict.items()))
    return f"{keys.get(field, field)}: {'is required' if first.code in ('blank', 'null') else first.messages[0]}"


def own_fields(row: models.Model) -> dict[str, str]:
    fields = (field for field in row._meta.fields if field.editable and not field.is_relation)
    return {field.name: field.name for field in fields if field.name not in ("id", "name")}


def fill(row: models.Model, table: Table, fields: Mapping[str, str], other_keys: Sequence[str] = ()) -> None:
    """Set the row's fields from the table. `fields` maps each key to its field."""
    for key, value in table.items():
        if key not in fields:
            raise ConfigError(f"unknown key {key!r}; there are: {', '.join([*fields, *other_keys])}")
        try:
            field = row._meta.get_field(fields[key])
            assert isinstance(field, models.Field)
            setattr(row, field.name, _read(field, value))
        except ValueError as error:
            raise ConfigError(f"{key}: {error}") from None


def store(row: models.Model, table: Table, other_keys: Sequence[str] = ()) -> None:
    """Set the row's own fields from the table, then validate and save it."""
    fill(row, table, own_fields(row), other_keys)
    row.full_clean()
    row.save()


def truth(value: object) -> object:
    """Return the boolean that the value spells, or else the value."""
    return {"true": True, "yes": True, "false": False, "no": False}.get(str(value).strip().lower(), value)


def _coerce(field: models.Field, value: object) -> object:
    """Convert a value to its field's type, so that quotes and capitals do not matter."""
    if field.name == "env" and isinstance(value, dict):
        return {name: str(each) if type(each) is int else each for name, each in value.items()}
    if isinstance(field, models.CharField) and type(value) is int:
        return str(value)
    if not isinstance(value, str) or isinstance(field, models.TextField):
        return value
    word = value.strip().lower()
    if field.choices or field.name in ("batch", "mover"):
        return word
    if isinstance(field, models.BooleanField):
        return truth(value)
    with suppress(ValueError):
        if isinstance(field, models.IntegerField):
            return units.integer(word)
        if isinstance(field, models.FloatField):
            return float(word)
    return value


def _read(field: models.Field, value: Any) -> object:
    value = _coerce(field, value)
    # TOML has no null.
    if field.null and str(value).lower() == "none":
        return None
    if isinstance(field, models.BigIntegerField) and isinstance(value, str):
        return units.size(value)
    if isinstance(field, models.DurationField):
        return None if field.null and str(value).lower() == "off" else read_time(value)
    if isinstance(field, models.CharField | models.TextField) and not isinstance(value, str):
        raise ValueError("must be a string")
    if isinstance(field, models.IntegerField) and type(value) is not int:
        raise ValueError("must be a whole number")
    if isinstance(field, models.BooleanField) and not isinstance(value, bool):
        raise ValueError("must be true or false")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("must be a finite number")
    if isinstance(field, models.FloatField) and (type(value) not in (int, float) or abs(value) > 10**18):
        raise ValueError("must be a number, of at most 18 digits")
    return value


def read_time(given: object) -> timedelta:
    # A bare number would be minutes to Slurm and seconds to swif2.
    if not isinstance(given, str) or given.strip().isdecimal():
        raise ValueError('must be a time with its unit, such as "30min" or "4h"')
    return timedelta(seconds=min(units.seconds(given), 10**10))
