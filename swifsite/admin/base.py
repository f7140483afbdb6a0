"""Base classes for admin pages that save and delete through actions, which may refuse."""

from types import ModuleType
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils.text import capfirst

from swifsite.accounts.models import User
from swifsite.admin.fields import SettingFieldsMixin
from workflows.errors import Invalid


class UncheckedForm(forms.ModelForm):
    """Leaves its instance unchanged. The action validates the input and fills in the row."""

    def _post_clean(self) -> None:
        return


class ActionAdmin(SettingFieldsMixin, admin.ModelAdmin):
    def save_by_action(self, user: User, obj: Any, form: forms.ModelForm) -> Any:
        """Save the object through its action, and return the saved row."""
        raise NotImplementedError

    def save_model(self, request: HttpRequest, obj: Model, form: forms.ModelForm, change: bool) -> None:
        assert request.user.is_authenticated
        try:
            vars(obj).update(vars(self.save_by_action(request.user, obj, form)))
        except PermissionDenied as error:
            raise Invalid(str(error)) from None

    def changeform_view(
        self, request: Any, object_id: str | None = None, form_url: str = "", extra_context: object = None
    ) -> HttpResponse:
        # Skip Django's transaction, since an action wakes the loops only once its own has committed.
        view = self._changeform_view  # type: ignore[attr-defined]
        try:
            return view(request, object_id, form_url, extra_context)
        except Invalid as error:
            request.refusal = error
            return view(request, object_id, form_url, extra_context)

    def get_form(self, request: HttpRequest, obj: Model | None = None, change: bool = False, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, obj, change, **kwargs)
        if (refusal := getattr(request, "refusal", None)) is None:
            return form

        by_field = getattr(refusal.__cause__, "message_dict", {})

        class Refused(form):
            def clean(self) -> None:
                for field in by_field.keys() & self.fields.keys():
                    self.add_error(field, by_field[field])
                if not self.errors:
                    self.add_error(None, f"{capfirst(str(refusal))}.")

        return Refused

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: object = None) -> HttpResponse:
        try:
            return self._delete_view(request, object_id, extra_context)  # type: ignore[attr-defined]
        except Invalid as error:
            return self._refuse(request, error)

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().response_action(request, *args, **kwargs)
        except Invalid as error:
            return self._refuse(request, error)

    def _refuse(self, request: HttpRequest, error: Invalid) -> HttpResponse:
        self.message_user(request, f"{capfirst(str(error))}.", messages.ERROR)
        return redirect(f"admin:{self.opts.app_label}_{self.opts.model_name}_changelist")


class RemovableAdmin(ActionAdmin):
    """For rows that history refers to. The action keeps the history, so Django need not list it."""

    # The module with `existing`, `may_change`, `check_removal` and `remove`.
    actions_module: ModuleType
    form = UncheckedForm

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return self.actions_module.existing()

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return super().has_change_permission(request) and (not obj or self.actions_module.may_change(request.user, obj))

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return self.has_change_permission(request, obj)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        try:
            for each in objs:
                self.actions_module.check_removal(request.user, each)
        except PermissionDenied as error:
            raise Invalid(f"{each}: {error}") from None
        return list(map(str, objs)), {self.opts.verbose_name_plural: len(objs)}, set(), []

    def delete_model(self, request: HttpRequest, obj: Model) -> None:
        self.actions_module.remove(request.user, obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet) -> None:
        for each in queryset:
            self.delete_model(request, each)
