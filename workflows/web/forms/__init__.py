"""The pages' forms and their fields. workflows.actions checks the values again, as it does the API's."""

from typing import Any

from django import forms


class Form(forms.Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"label_suffix": "", **kwargs})

    @property
    def given(self) -> dict[str, Any]:
        """Return the cleaned values that are not empty."""
        return {name: value for name, value in self.cleaned_data.items() if value not in (None, "")}
