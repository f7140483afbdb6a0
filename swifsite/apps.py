from django.apps import AppConfig
from django.conf import settings
from django.db.models.signals import post_save


class SwifsiteConfig(AppConfig):
    name = "swifsite"

    def ready(self) -> None:
        from swifsite.setup import site_was_saved, user_was_saved

        post_save.connect(site_was_saved, sender="sites.Site")
        post_save.connect(user_was_saved, sender=settings.AUTH_USER_MODEL)
