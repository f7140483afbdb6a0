"""Registers the catalog app, and creates its lock row after each migration."""

from django.apps import AppConfig
from django.db.models.signals import post_migrate


def make_lock(**kwargs: object) -> None:
    """Create the row in advance. On MySQL, writers that all found it missing and created it could deadlock."""
    from transfers.catalog.index import CATALOG_LOCK
    from transfers.models import Lock

    Lock.objects.get_or_create(owner_id=CATALOG_LOCK)


class CatalogConfig(AppConfig):
    name = "transfers.catalog"

    def ready(self) -> None:
        post_migrate.connect(make_lock, sender=self)
