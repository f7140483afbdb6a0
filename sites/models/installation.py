"""The rows that tell this database from another installation's, and from a later state of itself."""

from datetime import datetime

from django.contrib.auth import get_user_model
from django.db import models
from django.utils import timezone

from sites.db.fields import digest
from sites.db.prepared import PreparedModel
from sites.models.login import Login


class Installation(PreparedModel):
    """This table has one row."""

    class Doubt(models.TextChoices):
        UPGRADED = "upgraded", "the version before kept no serial numbers"
        COPIED = "copied", "SWIF_HOME is new, or a copy"
        RESTORED = "restored", "the database was restored from a backup"

    # The directories that this installation claims at the sites are marked with this key.
    key = models.CharField(max_length=32)
    # When it was upgraded from 0.1.0, which marked no directories. NULL if it was set up later.
    upgraded_at = models.DateTimeField(null=True, default=timezone.now)
    # Why, and since when, each login has to compare the database with its site before it does more there.
    doubt = models.CharField(max_length=10, choices=Doubt, blank=True)
    doubted_at = models.DateTimeField(null=True)
    ids_skipped_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.key

    @classmethod
    def get(cls) -> "Installation":
        return cls.objects.filter(id=1).first() or cls.objects.get_or_create(id=1, defaults={"key": _key()})[0]


def _key() -> str:
    """Derive the key from the first account, so that a backup from before there were keys gets the same one."""
    joined: datetime | None = get_user_model().objects.order_by("id").values_list("date_joined", flat=True).first()
    return digest((joined or timezone.now()).timestamp())[:32]


class Serial(PreparedModel):
    """A login's serial number. It is not a field of Login, because a form that saves a login would write it back."""

    login = models.OneToOneField(Login, primary_key=True, on_delete=models.CASCADE, related_name="serial")
    value = models.BigIntegerField(default=0)
    raised_at = models.DateTimeField(null=True)
    # The highest number seen at the site or in SWIF_HOME, if that was above `value`.
    seen = models.BigIntegerField(default=0)
    # The Installation.doubted_at for which the login last compared with its site.
    compared_for = models.DateTimeField(null=True)
    # Since when work has been waiting for that comparison.
    awaited_since = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"serial number {self.value} of login {self.login_id}"
