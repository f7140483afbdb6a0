"""The admin's pages for webhooks and notices, and a site's default rules on its page."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django_q import admin as queue_admin

from sites.admin import OwnsRows, ReadOnly, SiteAdmin
from sites.models import Site
from swifsite.config import read_rules
from workflows.actions.rules import set_defaults
from workflows.errors import Invalid
from workflows.models import Notice, Occasion, Webhook

# Their pages would let someone delete a queued pass, or schedule any Python function.
admin.site.unregister([queue_admin.Schedule, queue_admin.Success, queue_admin.Failure, queue_admin.OrmQ])


class SiteForm(forms.ModelForm):
    default_rules = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 4, "cols": 100}),
        help_text="One on each line, as the flags of swif2 add-rule.",
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.id:
            self.initial["default_rules"] = "\n".join(rule.flags for rule in self.instance.rules.all())

    def clean_default_rules(self) -> list[dict[str, Any]]:
        try:
            return read_rules([line for line in self.cleaned_data["default_rules"].splitlines() if line.strip()])
        except Invalid as error:
            raise forms.ValidationError(str(error)) from None


admin.site.unregister(Site)


@admin.register(Site)
class SiteWithRulesAdmin(SiteAdmin):
    form = SiteForm
    fieldsets = [*SiteAdmin.fieldsets, ("Rules", {"fields": ["default_rules"]})]

    def save_model(self, request: HttpRequest, obj: Site, form: forms.ModelForm, change: bool) -> None:
        super().save_model(request, obj, form, change)
        set_defaults(obj, form.cleaned_data["default_rules"])


class WebhookForm(forms.ModelForm):
    occasions = forms.MultipleChoiceField(
        choices=[(each.value, f"{each.value}: {each.label}") for each in Occasion],
        initial=Occasion.values,
        widget=forms.CheckboxSelectMultiple,
    )


@admin.register(Webhook)
class WebhookAdmin(OwnsRows):
    form = WebhookForm
    list_display = ["name", "url", "occasions"]


@admin.register(Notice)
class NoticeAdmin(ReadOnly):
    list_display = ["created_at", "subject", "email", "webhook", "sent_at", "tries", "error"]
    list_select_related = ["webhook"]
