"""Form fields that the admin and the dashboard share."""

import json
from typing import Any

from django import forms
from django.forms.fields import InvalidJSONInput


class JSONField(forms.JSONField):
    """Django's field fails on huge numbers and deep nesting, and accepts half a surrogate pair."""

    def to_python(self, value: Any) -> Any:
        try:
            json.dumps(value := super().to_python(value), ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError):
            raise forms.ValidationError(self.error_messages["invalid"], code="invalid") from None
        return value

    def bound_data(self, data: object, initial: object) -> object:
        try:
            self.to_python(data)
        except forms.ValidationError:
            return InvalidJSONInput(data)
        return super().bound_data(data, initial)
