"""Who is notified of what, and the messages to send."""

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.utils import timezone

from workflows.models.workflow import Workflow


class Occasion(models.TextChoices):
    DONE = "done", "every job is done or abandoned"
    STALLED = "stalled", "nothing more can happen without a person"
    PROBLEM = "problem", "a problem has a new cause, and no rule takes it"
    HELD = "held", "a fault of a site holds up its work"
    FAILED = "failed", "a stream of a pipeline has failed"


class Subscription(models.Model):
    workflow = models.ForeignKey(Workflow, on_delete=models.CASCADE, related_name="subscriptions", db_index=False)
    occasion = models.CharField(max_length=10, choices=Occasion)
    email = models.CharField(max_length=254)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["workflow", "occasion", "email"], name="one_subscription")]

    def __str__(self) -> str:
        return f"{self.email} when {self.occasion}"


def all_occasions() -> list[str]:
    return list(Occasion.values)


class Webhook(models.Model):
    """A URL that is notified of these occasions in every workflow."""

    name = models.CharField(max_length=100, unique=True)
    url = models.CharField(
        "URL",
        max_length=1000,
        help_text="The address to which each notice is posted.",
        validators=[
            RegexValidator(r"^https?://[\w\[][!-~]*\Z", "must begin with http:// or https://, and hold no blank")
        ],
    )
    occasions = models.JSONField(default=all_occasions, help_text=f"Any of: {', '.join(Occasion.values)}.")
    secret = models.CharField(max_length=200, blank=True, help_text="If set, each request is signed with it.")
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        if not isinstance(self.occasions, list) or not all(each in Occasion.values for each in self.occasions):
            raise ValidationError({"occasions": f"must be a list of: {', '.join(Occasion.values)}"})


class Notice(models.Model):
    """One message to one recipient. The row stays after sending, so that no occasion is announced twice."""

    # NULL for a message about a user's credentials.
    workflow = models.ForeignKey(Workflow, null=True, on_delete=models.CASCADE, related_name="notices", db_index=False)
    occasion = models.CharField(max_length=10)
    # A digest of the occasion, its particulars and the recipient.
    key = models.CharField(max_length=64)
    email = models.CharField(max_length=254, blank=True)
    webhook = models.ForeignKey(Webhook, null=True, on_delete=models.CASCADE, related_name="+")
    subject = models.TextField()
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    # NULL once it is sent or given up.
    due_at = models.DateTimeField(null=True, default=timezone.now, db_index=True)
    tries = models.IntegerField(default=0)
    sent_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["workflow", "key"], name="one_notice_per_occasion")]

    def __str__(self) -> str:
        return self.subject
