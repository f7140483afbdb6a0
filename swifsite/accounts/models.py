"""Users and their credentials."""

import secrets
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from django.contrib.auth.models import AbstractUser
from django.core.exceptions import ValidationError
from django.db import models
from django.utils import timezone

from sites.db.fields import digest
from swifsite.accounts import subjects
from workflows.permissions import Right, Tier, may


class User(AbstractUser):
    # True for one account and NULL for the rest, so that the database allows only one.
    owns_server = models.BooleanField(
        null=True, unique=True, editable=False, help_text="Only this account's jobs run as the server's Unix user."
    )
    tier = models.CharField(max_length=10, choices=Tier, default=Tier.USER)
    single_sign_on = models.BooleanField(
        "single sign-on",
        default=False,
        help_text="Whoever has this user name at the CAS server, or in a certificate's subject, gets this account.",
    )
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

    def clean(self) -> None:
        super().clean()
        if self.owns_server and not may(self, Right.CONFIGURE):
            raise ValidationError(f"{self} owns the server, and must stay an active admin")

    def has_perm(self, perm: str, obj: object = None) -> bool:
        return may(self, Right.CONFIGURE)

    def has_module_perms(self, app_label: str) -> bool:
        return may(self, Right.CONFIGURE)

    def other_accounts(self) -> "models.QuerySet[User]":
        """Return the accounts that this user may act as. Inactive accounts and viewers give no rights."""
        return self.acts_as.filter(is_active=True).exclude(tier=Tier.VIEWER)

    @cached_property
    def account_ids(self) -> list[int]:
        return [self.id, *self.other_accounts().values_list("id", flat=True)]

    @cached_property
    def group_ids(self) -> list[int]:
        return list(self.groups.values_list("id", flat=True))


class Token(models.Model):
    """A client's credential. Only its digest is stored."""

    # A use is recorded at most this often, so that most reading requests write nothing.
    USE_PRECISION = timedelta(hours=1)
    # Django deletes by recursion, so a long enough chain could not be revoked.
    MOST_ANCESTORS = 10

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    used_at = models.DateTimeField("last used", null=True, editable=False)
    expires_at = models.DateTimeField(null=True, editable=False)
    # The token whose sign-in link began the session that made this one. This one does not outlive it.
    parent = models.ForeignKey(
        "self", on_delete=models.CASCADE, null=True, editable=False, related_name="children", verbose_name="ends with"
    )

    def __str__(self) -> str:
        return f"{self.user}: {self.name}"

    @classmethod
    def issue(cls, user: User, name: str, expires_at: datetime | None = None, parent: "Token | None" = None) -> str:
        secret = f"swif_{secrets.token_urlsafe(32)}"
        expires_at = min(filter(None, [expires_at, parent.expires_at if parent else None]), default=None)
        cls.objects.create(user=user, name=name, digest=digest(secret), expires_at=expires_at, parent=parent)
        return secret

    @classmethod
    def find(cls, secret: str) -> "Token | None":
        return cls.objects.select_related("user").filter(digest=digest(secret), user__is_active=True).first()

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    def count_ancestors(self) -> int:
        return 1 + self.parent.count_ancestors() if self.parent else 0

    def descendants(self) -> "list[Token]":
        found, generation = [], [self]
        while generation := list(Token.objects.filter(parent__in=generation).order_by("id")):
            found += generation
        return found

    def record_use(self) -> None:
        now = timezone.now()
        if self.used_at is None or now - self.used_at >= self.USE_PRECISION:
            Token.objects.filter(id=self.id).update(used_at=now)


class Certificate(models.Model):
    """Whoever shows the proxy a valid certificate with this subject is this user."""

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="certificates")
    subject = models.CharField(
        max_length=255,
        unique=True,
        validators=[subjects.validate],
        help_text="What follows subject= in: openssl x509 -noout -subject -nameopt RFC2253 -in FILE",
    )

    def __str__(self) -> str:
        return self.subject


class SignInLink(models.Model):
    LIFETIME = timedelta(hours=1)

    user = models.ForeignKey(User, on_delete=models.CASCADE, related_name="+")
    # Neither the link nor its session outlives the token that asked for it.
    token = models.ForeignKey(Token, on_delete=models.CASCADE, null=True, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    destination = models.CharField(max_length=200)
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"link for {self.user}"

    @classmethod
    def issue(cls, user: User, destination: str, token: Token | None = None) -> str:
        secret = secrets.token_urlsafe(24)
        cls.objects.filter(expires_at__lt=timezone.now()).delete()
        expires_at = timezone.now() + cls.LIFETIME
        cls.objects.create(
            user=user, token=token, digest=digest(secret), destination=destination, expires_at=expires_at
        )
        return secret

    @classmethod
    def redeem(cls, secret: str) -> "SignInLink | None":
        links = cls.objects.select_related("token").filter(expires_at__gt=timezone.now(), user__is_active=True)
        if (link := links.filter(digest=digest(secret)).first()) is None or (link.token and link.token.expired):
            return None
        # Of two requests with one link, only one deletes it.
        return link if cls.objects.filter(id=link.id).delete()[0] else None


class Guess(models.Model):
    """A recent try at a password that was wrong, or is being checked."""

    # Only a digest is stored, since people type their password as the name by mistake.
    name_digest = models.CharField(max_length=64, db_index=True)
    address = models.CharField(max_length=50, db_index=True)
    made_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return f"guess from {self.address}"
