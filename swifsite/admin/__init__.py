"""The admin pages that call the engine's actions. Those of webhooks and notices are in this file."""

from django import forms
from django.contrib import admin
from django_q import admin as queue_admin

from sites.admin import OwnsRows, ReadOnly
from swifsite.admin import logins, sites  # noqa: F401
from workflows.models import Notice, Occasion, Webhook

# django-q2's pages would let someone delete a queued pass, or schedule any Python function.
admin.site.unregister([queue_admin.Schedule, queue_admin.Success, queue_admin.Failure, queue_admin.OrmQ])


class WebhookForm(forms.ModelForm):
    occasions = forms.MultipleChoiceField(
        choices=[(each.value, f"{each.value}: {each.label}") for each in Occasion],
        initial=Occasion.values,
        widget=forms.CheckboxSelectMultiple,
    )
    secret = forms.CharField(
        required=False,
        max_length=200,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="If set, each request is signed with it. It is never shown: leave this empty to keep it.",
    )
    remove_secret = forms.BooleanField(required=False)

    def clean(self) -> None:
        super().clean()
        if not self.cleaned_data.get("secret") and not self.cleaned_data["remove_secret"]:
            self.cleaned_data["secret"] = self.instance.secret


@admin.register(Webhook)
class WebhookAdmin(OwnsRows):
    form = WebhookForm
    list_display = ["name", "url", "occasions"]


@admin.register(Notice)
class NoticeAdmin(ReadOnly):
    list_display = ["created_at", "subject", "email", "webhook", "sent_at", "tries", "error"]
    list_select_related = ["webhook"]
