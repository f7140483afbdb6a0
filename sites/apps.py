from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_migrate

from sites import text, turnstile
from sites.database import forget_statistics, use_exact_collation


class SitesConfig(AppConfig):
    name = "sites"

    def ready(self) -> None:
        pre_migrate.connect(use_exact_collation, sender=self)
        pre_migrate.connect(forget_statistics, sender=self)
        connection_created.connect(turnstile.install)
        connection_created.connect(text.install)
