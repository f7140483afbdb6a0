"""Applying a [pools.NAME] table, with its node classes."""

from sites.loops.leases import retry_at
from sites.models import Site
from sites.pools.models import NodeClass, Pool
from swifsite.config.tables import ConfigError, Table, about, fill, holds_tables, own_fields

POOL_SITES = ["site", "slurm"]


def apply(name: str, table: Table) -> tuple[Pool, bool]:
    pool = Pool.objects.filter(name=name).first() or Pool(name=name)
    is_new = pool.id is None
    with about(f"pool {name}"):
        classes = table.pop("classes", {})
        for key in POOL_SITES:
            if key in table:
                setattr(pool, key, _named_site(key, table.pop(key)))
        fill(pool, table, own_fields(pool), other_keys=[*POOL_SITES, "classes"])
        pool.full_clean()
        pool.save()
        if not holds_tables(classes) or not (classes or pool.classes.exists()):
            raise ConfigError("classes: expected one table [pools.NAME.classes.CLASS] for each kind of node")
        for each, settings in classes.items():
            with about(f"class {each}"):
                node_class = pool.classes.filter(name=each).first() or NodeClass(pool=pool, name=each)
                fill(node_class, settings, own_fields(node_class))
                node_class.full_clean()
                node_class.save()
    retry_at(pool.site)
    return pool, is_new


def _named_site(key: str, name: object) -> Site:
    if isinstance(name, str) and (site := Site.objects.filter(name=name).first()):
        return site
    raise ConfigError(f"{key}: there is no site {name!r}; there are: {', '.join(map(str, Site.objects.all()))}")
