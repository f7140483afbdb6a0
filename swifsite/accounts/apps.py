from importlib import import_module

from django.apps import AppConfig
from django.contrib.admin import apps as admin_apps


class AccountsConfig(AppConfig):
    name = "swifsite.accounts"

    def ready(self) -> None:
        # The import sets its default settings. As an installed app it would add tables that we do not use.
        import_module("django_cas_ng")


class AdminConfig(admin_apps.AdminConfig):
    default = False
    default_site = "swifsite.accounts.admin_site.AdminSite"
