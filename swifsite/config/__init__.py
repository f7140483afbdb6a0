"""`swifsite configure`: creating sites, pools and webhooks from a TOML file."""

import re
import tomllib
from pathlib import Path

from django.db import transaction

from sites.loops.leases import retry_at
from sites.models import Site
from sites.pools.models import NodeClass, Pool
from swifsite.client import ClientError
from swifsite.client.text_files import read_text
from swifsite.config import sites
from swifsite.config.tables import ConfigError, Table, about, holds_tables, store, truth
from workflows.formats.values import odd_character
from workflows.models import Webhook

__all__ = ["ConfigError", "configure"]

POOL_SITES = ["site", "slurm"]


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
            *(_pool(*each) for each in pool_tables.items()),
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


def _pool(name: str, table: Table) -> tuple[Pool, bool]:
    pool = Pool.objects.filter(name=name).first() or Pool(name=name)
    is_new = pool.id is None
    with about(f"pool {name}"):
        classes = table.pop("classes", {})
        for key in POOL_SITES:
            if key in table:
                setattr(pool, key, _named_site(key, table.pop(key)))
        store(pool, table, other_keys=[*POOL_SITES, "classes"])
        if not holds_tables(classes) or not (classes or pool.classes.exists()):
            raise ConfigError("classes: expected one table [pools.NAME.classes.CLASS] for each kind of node")
        for each, settings in classes.items():
            with about(f"class {each}"):
                store(pool.classes.filter(name=each).first() or NodeClass(pool=pool, name=each), settings)
    retry_at(pool.site)
    return pool, is_new


def _named_site(key: str, name: object) -> Site:
    if isinstance(name, str) and (site := Site.objects.filter(name=name).first()):
        return site
    raise ConfigError(f"{key}: there is no site {name!r}; there are: {', '.join(map(str, Site.objects.all()))}")


def _webhook(name: str, table: Table) -> tuple[Webhook, bool]:
    webhook = Webhook.objects.filter(name=name).first() or Webhook(name=name)
    is_new = webhook.id is None
    with about(f"webhook {name}"):
        store(webhook, table)
    return webhook, is_new
