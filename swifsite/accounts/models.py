import secrets
from datetime import timedelta
from functools import cached_property
from typing import Any

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone

from sites.database import digest
from workflows.permissions import Right, Tier, may


class User(AbstractUser):
    # True for one account and NULL for the rest, so that the database allows only one.
    owns_server = models.BooleanField(
        null=True, unique=True, editable=False, help_text="Only this account's jobs run as the server's Unix user."
    )
    tier = models.CharField(max_length=10, choices=Tier, default=Tier.USER)
    delegates = models.ManyToManyField(
        "self",
        symmetrical=False,
        blank=True,
        related_name="acts_as",
        help_text="People who may do to this account's workflows all that it may, and create more.",
    )

    def save(self, *args: Any, **kwargs: Any) -> None:
        # The tier decides. Django's two flags follow it, and `createsuperuser` sets it through them.
        if self._state.adding and self.is_superuser:
            self.tier = Tier.ADMIN
        self.is_staff = self.is_superuser = self.tier == Tier.ADMIN
        super().save(*args, **kwargs)

    def has_perm(self, perm: str, obj: Any = None) -> bool:
        return may(self, Right.CONFIGURE)

    def has_module_perms(self, app_label: str) -> bool:
        return may(self, Right.CONFIGURE)

    @cached_property
    def account_ids(self) -> list[int]:
        """Its own, and those of the accounts whose delegate it is. Nobody gets more from an account than it has."""
        return [self.id, *self.acts_as.filter(is_active=True).exclude(tier=Tier.VIEWER).values_list("id", flat=True)]

    @cached_property
    def group_ids(self) -> list[int]:
        return list(self.groups.values_list("id", flat=True))


class Token(models.Model):
    """A client's credential. Only its digest is stored."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    def __str__(self) -> str:
        return f"{self.user}: {self.name}"

    @classmethod
    def issue(cls, user: User, name: str) -> str:
        secret = f"swif_{secrets.token_urlsafe(32)}"
        cls.objects.create(user=user, name=name, digest=digest(secret))
        return secret

    @classmethod
    def user_of(cls, secret: str) -> User | None:
        return User.objects.filter(tokens__digest=digest(secret), is_active=True).first()


class SignInLink(models.Model):
    LIFETIME = timedelta(hours=1)

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    destination = models.CharField(max_length=200)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"link for {self.user}"

    @classmethod
    def issue(cls, user: User, destination: str) -> str:
        secret = secrets.token_urlsafe(24)
        cls.objects.filter(expires_at__lt=timezone.now()).delete()
        cls.objects.create(
            user=user, digest=digest(secret), destination=destination, expires_at=timezone.now() + cls.LIFETIME
        )
        return secret

    @classmethod
    def redeem(cls, secret: str) -> "SignInLink | None":
        link = cls.objects.filter(digest=digest(secret), expires_at__gt=timezone.now(), user__is_active=True).first()
        # Of two requests with one link, only one deletes it.
        return link if link and cls.objects.filter(id=link.id).delete()[0] else None
