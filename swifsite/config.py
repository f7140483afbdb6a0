"""Sites, their default rules, and webhooks, from a TOML file."""

import math
import shlex
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from django.db import models, transaction

from sites.models import Site
from swifsite.client import ClientError
from swifsite.client.arguments import Command
from swifsite.client.commands.standing_orders import RULE, rule_from
from workflows.actions.rules import set_defaults
from workflows.errors import Invalid
from workflows.formats import rules
from workflows.models import Webhook

M = TypeVar("M", Site, Webhook)


class ConfigError(Exception):
    pass


def configure(path: Path) -> list[tuple[Site | Webhook, bool]]:
    """Create or update what the file describes, all or nothing. Returns each with whether it is new."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(error.strerror) from None
    except ValueError as error:
        raise ConfigError(f"not valid TOML in UTF-8: {error}") from None
    sites, webhooks = document.pop("sites", {}), document.pop("webhooks", {})
    if document:
        raise ConfigError(f"unknown key {next(iter(document))!r}; there are [sites.NAME] and [webhooks.NAME]")
    if not (sites or webhooks) or not all(map(_holds_tables, (sites, webhooks))):
        raise ConfigError("expected one table [sites.NAME] for each site, and [webhooks.NAME] for each webhook")
    defaults = [name for name, table in sites.items() if table.get("default") is True]
    if len(defaults) > 1:
        raise ConfigError(f"only one site can be the default, not {' and '.join(defaults)}")
    with transaction.atomic():
        return [*(_site(*each) for each in sites.items()), *(_store(Webhook, *each) for each in webhooks.items())]


def read_rules(given: Any) -> list[dict[str, Any]]:
    """Each is the flags of `swif2 add-rule`, or has the keys that it would have in an import file."""
    if not isinstance(given, list):
        raise Invalid("must be a list")
    return rules.read_all([_from_flags(rule) if isinstance(rule, str) else rule for rule in given])


def _from_flags(flags: str) -> dict[str, Any]:
    try:
        return rule_from(Command("add-rule", "", "", print, RULE, "W -problems CODE").parse(shlex.split(flags)))
    except (ClientError, ValueError) as error:
        raise Invalid(f"{flags!r}: {error}") from None


def _holds_tables(tables: Any) -> bool:
    return isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())


def _site(name: str, table: dict[str, Any]) -> tuple[Site, bool]:
    defaults = table.pop("rules", None)
    site, is_new = _store(Site, name, table)
    try:
        if defaults is not None:
            set_defaults(site, read_rules(defaults))
    except Invalid as error:
        raise ConfigError(f"site {name}: rules: {error}") from None
    return site, is_new


def _store(model: type[M], name: str, table: dict[str, Any]) -> tuple[M, bool]:
    row = model.objects.filter(name=name).first() or model(name=name)
    is_new, title = row.id is None, f"{model._meta.model_name} {name}"
    editable: list[Any] = [field for field in model._meta.get_fields() if field.editable]
    fields: dict[str, Any] = {field.name: field for field in editable if field.name not in ("id", "name")}
    for key, value in table.items():
        if key not in fields:
            raise ConfigError(
                f"{title}: unknown key {key!r}; there are: {', '.join([*fields, *['rules'] * (model is Site)])}"
            )
        if isinstance(fields[key], models.CharField) and not isinstance(value, str):
            raise ConfigError(f"{title}: {key}: must be a string")
        if isinstance(fields[key], models.IntegerField) and type(value) is not int:
            raise ConfigError(f"{title}: {key}: must be a whole number")
        if isinstance(value, float) and not math.isfinite(value):
            raise ConfigError(f"{title}: {key}: must be a finite number")
        setattr(row, key, str(Path(value).expanduser()) if key in ("root", "logs") and value[:2] == "~/" else value)
    try:
        row.full_clean()
    except ValidationError as error:
        key, messages = next(iter(error.message_dict.items()))
        raise ConfigError(
            f"{title}: {key}: {messages[0] if key in table or key == 'name' else 'is required'}"
        ) from None
    row.save()
    return row, is_new
