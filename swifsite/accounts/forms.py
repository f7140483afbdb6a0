"""The forms for signing in and for the profile page."""

from datetime import timedelta
from typing import Any

from django import forms
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm
from django.http import QueryDict
from django.utils import timezone

from swifsite.accounts import password_limit
from swifsite.accounts.models import Token, User
from workflows.permissions import Right, may
from workflows.web.decorators import PageRequest


class SignInForm(AuthenticationForm):
    error_messages = AuthenticationForm.error_messages | {"invalid_login": "The user name or the password is wrong."}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, label_suffix="", **kwargs)
        self.fields["username"].label = "User name"

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        return password_limit.limited(self.request, self.cleaned_data["username"], super().clean)  # type: ignore[arg-type]


class PasswordForm(PasswordChangeForm):
    def __init__(self, request: PageRequest, *args: Any, **kwargs: Any) -> None:
        super().__init__(request.user, *args, **kwargs)
        self.request = request

    def clean_old_password(self) -> str:
        return password_limit.limited(self.request, self.request.user.username, super().clean_old_password)


class ProfileForm(forms.Form):
    def __init__(self, user: User, data: QueryDict | None) -> None:
        super().__init__(data, label_suffix="")
        self.user = user

    def add_error(self, field: str | None, error: Any) -> None:
        super().add_error(field, error)
        # The form may be far down the page, and the focus brings it into view.
        if field:
            self.fields[field].widget.attrs["autofocus"] = True


class TokenForm(ProfileForm):
    name = forms.CharField(label="New token", max_length=100, widget=forms.TextInput({"placeholder": "What it is for"}))
    days = forms.TypedChoiceField(
        label="Expires",
        choices=[("", "never"), (7, "in a week"), (30, "in 30 days"), (90, "in 90 days"), (365, "in a year")],
        coerce=int,
        required=False,
    )

    def __init__(self, user: User, data: QueryDict | None, parent: Token | None) -> None:
        super().__init__(user, data)
        self.parent = parent

    def clean_name(self) -> str:
        if self.parent and self.parent.count_ancestors() >= Token.MOST_ANCESTORS:
            raise forms.ValidationError("Too many tokens have been made from one another. Sign in without a link.")
        # Unique names keep a second click from making another token.
        if self.user.tokens.filter(name=(name := self.cleaned_data["name"])).exists():
            raise forms.ValidationError("You have a token of that name.")
        return name

    def save(self) -> str:
        days = self.cleaned_data["days"]
        expires_at = timezone.now() + timedelta(days) if days else None
        return Token.issue(self.user, self.cleaned_data["name"], expires_at, self.parent)


class DelegateForm(ProfileForm):
    delegate = forms.CharField(
        label="New delegate",
        max_length=150,
        widget=forms.TextInput({"placeholder": "User name", "autocapitalize": "none", "autocomplete": "off"}),
    )

    def clean_delegate(self) -> User:
        name = self.cleaned_data["delegate"]
        if (delegate := User.objects.filter(username=name, is_active=True).first()) is None:
            raise forms.ValidationError(f"There is no user named {name}.")
        if delegate.id == self.user.id:
            raise forms.ValidationError("That is you.")
        if not may(delegate, Right.CREATE, delegate):
            raise forms.ValidationError(f"{name} is a viewer, and can act as nobody.")
        return delegate

    def save(self) -> User:
        self.user.delegates.add(self.cleaned_data["delegate"])
        return self.cleaned_data["delegate"]


class EmailForm(forms.ModelForm):
    class Meta:
        model = User
        fields = ["email"]
        labels = {"email": "Address"}
        help_texts = {"email": "Notifications that you ask for from now on go here, unless you name another."}
