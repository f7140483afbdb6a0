"""Sites from a TOML file."""

import math
import tomllib
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models, transaction

from sites.models import Site


class ConfigError(Exception):
    pass


def configure(path: Path) -> list[tuple[Site, bool]]:
    """Create or update the file's sites, all or none. Returns each with whether it is new."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(error.strerror) from None
    except ValueError as error:
        raise ConfigError(f"not valid TOML in UTF-8: {error}") from None
    tables = document.pop("sites", None)
    if document:
        raise ConfigError(f"unknown key {next(iter(document))!r}; sites go under [sites.NAME]")
    if not tables or not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise ConfigError("expected one table [sites.NAME] for each site")
    defaults = [name for name, table in tables.items() if table.get("default") is True]
    if len(defaults) > 1:
        raise ConfigError(f"only one site can be the default, not {' and '.join(defaults)}")
    with transaction.atomic():
        return [_configure_site(name, table) for name, table in tables.items()]


def _configure_site(name: str, table: dict[str, Any]) -> tuple[Site, bool]:
    site = Site.objects.filter(name=name).first() or Site(name=name)
    is_new = site.id is None
    fields = {field.name: field for field in Site._meta.fields if field.name not in ("id", "name")}
    for key, value in table.items():
        if key not in fields:
            raise ConfigError(f"site {name}: unknown key {key!r}; there are: {', '.join(fields)}")
        if isinstance(fields[key], models.CharField) and not isinstance(value, str):
            raise ConfigError(f"site {name}: {key}: must be a string")
        if isinstance(fields[key], models.IntegerField) and type(value) is not int:
            raise ConfigError(f"site {name}: {key}: must be a whole number")
        if isinstance(value, float) and not math.isfinite(value):
            raise ConfigError(f"site {name}: {key}: must be a finite number")
        setattr(site, key, str(Path(value).expanduser()) if key in ("root", "logs") and value[:2] == "~/" else value)
    try:
        site.full_clean()
    except ValidationError as error:
        key, messages = next(iter(error.message_dict.items()))
        message = messages[0] if key in table or key == "name" else "is required"
        raise ConfigError(f"site {name}: {key}: {message}") from None
    site.save()
    return site, is_new
