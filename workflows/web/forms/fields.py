"""The fields of the pages' forms, such as an amount with its unit."""

import math
import shlex
from decimal import Decimal
from typing import Any

from django import forms

from sites.models import Site
from sites.units import SIZE_UNITS
from workflows.formats.values import MAX_BIG_INT, MAX_INT, MAX_NAME

SIZES = {unit: SIZE_UNITS[unit] for unit in ("GB", "MB", "TB")}
LARGEST_FACTOR = 100


class Parts(forms.MultiWidget):
    template_name = "parts/amount.html"

    def decompress(self, value: object) -> list[None]:
        return [None] * len(self.widgets)


class Amount(forms.MultiValueField):
    """A number and its unit."""

    def __init__(self, label: str, units: dict[str, int], *before: forms.Field, **options: Any) -> None:
        self.units = units
        number = forms.FloatField(min_value=0, max_value=10**9, required=False)
        parts = [*before, number, forms.ChoiceField(choices=[(unit, unit) for unit in units], required=False)]
        for part, name in zip(reversed(parts), ("unit", "amount", "change"), strict=False):
            part.widget.attrs["aria-label"] = f"{label}: {name}"
        widget = Parts([part.widget for part in parts])
        super().__init__(parts, label=label, widget=widget, required=False, require_all_fields=False, **options)

    def prepare_value(self, value: object) -> object:
        if not isinstance(value, int):
            return value
        scales = sorted((scale, unit) for unit, scale in self.units.items())
        scale, unit = max(
            (each for each in scales if value >= each[0] and value * 1000 % each[0] == 0), default=scales[0]
        )
        return [f"{Decimal(value) / scale:f}", unit]

    def compress(self, values: list[Any]) -> object:
        number, unit = values or (None, "")
        if number is not None and not unit:
            raise forms.ValidationError("Choose a unit.")
        return None if number is None else min(math.ceil(round(number * self.units[unit], 3)), MAX_BIG_INT)


class Adjustment(Amount):
    def __init__(self, label: str, units: dict[str, int]) -> None:
        choices = [("set", "set to"), ("mult", "multiply by"), ("add", "add")]
        super().__init__(label, units, forms.ChoiceField(choices=choices))

    def compress(self, values: list[Any]) -> object:
        operation, number, unit = values or ("", None, "")
        if number is None:
            return None
        if not number:
            raise forms.ValidationError("Give a number above 0, or leave it empty.")
        if operation == "mult" and number > LARGEST_FACTOR:
            raise forms.ValidationError(f"A factor can be at most {LARGEST_FACTOR}. For an amount, choose “set to”.")
        return {"operation": operation, "value": number if operation == "mult" else super().compress([number, unit])}


class Flags(forms.CharField):
    def clean(self, value: object) -> list[str] | None:
        try:
            return shlex.split(super().clean(value)) or None
        except ValueError as error:
            raise forms.ValidationError(f"{error}.") from None


class Command(forms.CharField):
    def to_python(self, value: object) -> str:
        # Browsers end each line of a text area with CR LF, which a shell would take for part of the line.
        return (super().to_python(value) or "").replace("\r\n", "\n")

    def has_changed(self, initial: object, data: object) -> bool:
        return self.to_python(data) != self.to_python(initial)


def line(label: str, limit: int = MAX_NAME, **options: Any) -> forms.CharField:
    return forms.CharField(label=label, max_length=limit, required=False, **options)


def limit(label: str, help_text: str, least: int = 0, *, required: bool = False) -> forms.IntegerField:
    return forms.IntegerField(label=label, help_text=help_text, min_value=least, max_value=MAX_INT, required=required)


def checkbox(label: str, help_text: str = "", *, initial: bool | None = None) -> forms.BooleanField:
    return forms.BooleanField(label=label, help_text=help_text, initial=initial, required=False)


def moment(label: str, help_text: str) -> forms.DateTimeField:
    widget = forms.DateTimeInput({"type": "datetime-local"})
    return forms.DateTimeField(label=label, help_text=help_text, required=False, widget=widget)


def site(empty_label: str, **options: Any) -> forms.ModelChoiceField:
    sites = Site.objects.all()
    return forms.ModelChoiceField(sites, to_field_name="name", empty_label=empty_label, required=False, **options)
