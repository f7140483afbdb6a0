"""`swifsite configure`: creating sites, pools and webhooks from a TOML file."""

import re
import tomllib
from pathlib import Path

from django.db import transaction

from sites.models import Site
from sites.pools.models import Pool
from swifsite.client import ClientError
from swifsite.client.text_files import read_text
from swifsite.config import pools, sites
from swifsite.config.tables import ConfigError, Table, about, fill, holds_tables, own_fields, truth
from workflows.formats.values import odd_character
from workflows.models import Webhook

__all__ = ["ConfigError", "configure"]


def configure(path: Path) -> list[tuple[Site | Pool | Webhook, bool]]:
    """Apply the file, all or nothing. Return each row with whether it is new."""
    document = _parse(path)
    site_tables, pool_tables, webhooks = kinds = [document.pop(kind, {}) for kind in ("sites", "pools", "webhooks")]
    if document:
        known = "[sites.NAME], [pools.NAME] and [webhooks.NAME]"
        raise ConfigError(f"unknown key {next(iter(document))!r}; there are {known}")
    if not any(kinds) or not all(map(holds_tables, kinds)):
        raise ConfigError("expected one table [sites.NAME] for each site, and the like for each pool and webhook")
    for key, role in [("default", "the default"), ("home", "home")]:
        if len(names := [name for name, table in site_tables.items() if truth(table.get(key)) is True]) > 1:
            raise ConfigError(f"only one site can be {role}, not {' and '.join(names)}")
    with transaction.atomic():
        return [
            *(sites.apply(*each) for each in site_tables.items()),
            *(pools.apply(*each) for each in pool_tables.items()),
            *(_webhook(*each) for each in webhooks.items()),
        ]


def _parse(path: Path) -> Table:
    try:
        text = read_text(str(path))
    except ClientError as error:
        raise ConfigError(str(error).removeprefix(str(path)).lstrip(": ")) from None
    try:
        # Text that was copied from a web page has no-break spaces, which no setting is meant to hold.
        return tomllib.loads(text := re.sub("[\u00a0\u2007\u202f]", " ", text))
    except ValueError as error:
        place = re.search(r"at line (\d+), column (\d+)\)$", str(error))
        odd = odd_character(text, int(place[1]), int(place[2])) if place else ""
        raise ConfigError(f"not valid TOML: {error}{odd}") from None
    except RecursionError:
        raise ConfigError("it is nested too deeply") from None


def _webhook(name: str, table: Table) -> tuple[Webhook, bool]:
    webhook = Webhook.objects.filter(name=name).first() or Webhook(name=name)
    is_new = webhook.id is None
    with about(f"webhook {name}"):
        fill(webhook, table, own_fields(webhook))
        webhook.full_clean()
    webhook.save()
    return webhook, is_new
