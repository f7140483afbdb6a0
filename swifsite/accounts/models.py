import secrets
from datetime import timedelta

from django.contrib.auth.models import AbstractUser
from django.db import models
from django.utils import timezone

from sites.database import digest


class User(AbstractUser):
    # True for one account and NULL for the rest, so that the database allows only one.
    owns_server = models.BooleanField(
        null=True, unique=True, editable=False, help_text="Only this account's jobs run as the server's Unix user."
    )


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
