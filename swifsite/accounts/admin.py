"""The admin's pages for users, groups and tokens."""

from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin.widgets import FilteredSelectMultiple
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.forms import AdminUserCreationForm
from django.contrib.auth.models import Group
from django.db import transaction
from django.db.models import Count, Field, QuerySet
from django.http import HttpRequest

from sites.admin import OwnsRows, ReadOnly
from swifsite.accounts.models import Certificate, Token, User
from workflows.actions.sites import in_use


class NewUserForm(AdminUserCreationForm):
    usable_password = None  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["password1"].help_text = "Leave it empty for someone who signs in another way."

    def clean(self) -> Any:
        given = self.data.get("password1") or self.data.get("password2")
        self.cleaned_data["usable_password"] = "true" if given else "false"
        return super().clean()


class CertificateInline(admin.TabularInline):
    model = Certificate
    extra = 0

    def formfield_for_dbfield(self, db_field: Field, request: HttpRequest, **kwargs: Any) -> forms.Field | None:
        if db_field.name == "subject":
            kwargs["widget"] = forms.TextInput({"size": 80, "placeholder": "CN=Some Name,O=Example Lab,C=US"})
        return super().formfield_for_dbfield(db_field, request, **kwargs)


@admin.register(User)
class UserAdmin(OwnsRows, auth_admin.UserAdmin):
    add_form = NewUserForm
    inlines = [CertificateInline]
    list_display = ["username", "email", "tier", "is_active", "single_sign_on", "last_login"]
    list_filter = ["tier", "is_active", "groups"]
    filter_horizontal = ["groups", "delegates"]
    add_fieldsets = [
        (None, {"fields": ["username", "email", "tier", "groups"]}),
        ("Signing in", {"fields": ["single_sign_on", "password1", "password2"]}),
    ]
    fieldsets = [
        (None, {"fields": ["username", "first_name", "last_name", "email"]}),
        ("Rights", {"fields": ["tier", "groups", "delegates"]}),
        ("Signing in", {"fields": ["is_active", "single_sign_on", "password", "last_login", "date_joined"]}),
    ]

    def get_readonly_fields(self, request: HttpRequest, obj: User | None = None) -> list[str]:
        fixed = ["last_login", "date_joined"]
        if obj and obj.owns_server:
            fixed += ["tier", "is_active"]
        # The name is part of the paths of the user's directories at each site.
        if obj and obj.logins.exists():
            fixed += ["username"]
        return fixed

    def get_form(self, request: HttpRequest, obj: User | None = None, change: bool = False, **kwargs: Any) -> Any:
        help_texts = {
            "groups": "A workflow can be shared with a group.",
            "is_active": "Untick it to refuse every password, token and certificate of this account.",
        }
        form: Any = super().get_form(request, obj, change=change, help_texts=help_texts, **kwargs)
        if obj and "delegates" in form.base_fields:
            form.base_fields["delegates"].queryset = User.objects.exclude(id=obj.id).order_by("username")
        return form

    def save_model(self, request: HttpRequest, obj: User, form: forms.ModelForm, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if obj.is_active and "is_active" in form.changed_data:
            transaction.on_commit(lambda: in_use.retry_work([obj.id], obj.logins.all()))

    def has_delete_permission(self, request: HttpRequest, obj: User | None = None) -> bool:
        return not (obj and obj.owns_server) and super().has_delete_permission(request, obj)


class GroupForm(forms.ModelForm):
    members = forms.ModelMultipleChoiceField(
        User.objects.order_by("username"), required=False, widget=FilteredSelectMultiple("members", is_stacked=False)
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.id:
            self.initial["members"] = list(self.instance.user_set.all())


admin.site.unregister(Group)


@admin.register(Group)
class GroupAdmin(admin.ModelAdmin):
    form = GroupForm
    fields = ["name", "members"]
    list_display = ["name", "size"]
    search_fields = ["name"]
    ordering = ["name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Group]:
        return super().get_queryset(request).annotate(size=Count("user"))

    @admin.display(description="members", ordering="size")
    def size(self, group: Any) -> int:
        return group.size

    def save_related(self, request: HttpRequest, form: forms.ModelForm, formsets: object, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        form.instance.user_set.set(form.cleaned_data["members"])


@admin.register(Token)
class TokenAdmin(ReadOnly):
    actions = ["revoke"]
    list_display = ["name", "user", "created_at", "used_at", "expires_at"]
    fields = ["name", "user", "created_at", "used_at", "expires_at", "parent"]
    search_fields = ["name", "user__username"]

    def get_actions(self, request: HttpRequest) -> dict[str, Any]:
        return {name: action for name, action in super().get_actions(request).items() if name != "delete_selected"}

    def has_delete_permission(self, request: HttpRequest, obj: Token | None = None) -> bool:
        return admin.ModelAdmin.has_delete_permission(self, request, obj)

    @admin.action(description="Revoke the selected tokens", permissions=["delete"])
    def revoke(self, request: HttpRequest, tokens: QuerySet[Token]) -> None:
        self.log_deletions(request, tokens)
        count = tokens.delete()[1].get(Token._meta.label, 0)
        self.message_user(request, f"Revoked {count} token{'s' * (count != 1)}.")
