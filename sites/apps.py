from django.apps import AppConfig
from django.db.models.signals import pre_migrate

from sites.database import use_exact_collation


class SitesConfig(AppConfig):
    name = "sites"

    def ready(self) -> None:
        pre_migrate.connect(use_exact_collation, sender=self)
