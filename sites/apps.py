from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.db.models.signals import pre_migrate

from sites.db import sqlite_write_lock, text
from sites.db.fields import register_integer_in, use_exact_collation
from sites.db.planner import forget_statistics


class SitesConfig(AppConfig):
    name = "sites"

    def ready(self) -> None:
        register_integer_in()
        pre_migrate.connect(use_exact_collation, sender=self)
        pre_migrate.connect(forget_statistics, sender=self)
        connection_created.connect(sqlite_write_lock.install)
        connection_created.connect(text.install)
