from django.apps import AppConfig
from django.conf import settings
from django.core.checks import Tags, register
from django.db.models.signals import post_save


class SwifsiteConfig(AppConfig):
    name = "swifsite"

    def ready(self) -> None:
        from swifsite.install import checks
        from swifsite.install.setup import site_was_saved, user_was_saved

        register(checks.of_settings, Tags.security, deploy=True)
        register(checks.of_database, Tags.database, deploy=True)
        post_save.connect(site_was_saved, sender="sites.Site")
        post_save.connect(user_was_saved, sender=settings.AUTH_USER_MODEL)
