from django.apps import AppConfig
from django.db.models.signals import post_save


class SwifsiteConfig(AppConfig):
    name = "swifsite"

    def ready(self) -> None:
        from swifsite.setup import give_owner_a_login

        post_save.connect(give_owner_a_login, sender="sites.Site")
