"""Form fields for settings as people type them: sizes, times, lists and mappings."""

import json
import shlex
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django import forms
from django.contrib.admin.options import BaseModelAdmin
from django.db import models
from django.http import HttpRequest

from sites.forms import JSONField
from sites.units import exact
from swifsite.client import units
from swifsite.config.tables import read_time

EXAMPLES = {
    "env": "SLURM_CONF=/etc/slurm/slurm.conf",
    "sbatch_flags": "--nodes=1 --qos=regular",
    "sbatch_required": "account time",
    "sbatch_omitted": "mem",
    "projects": "gluex=halld",
    "tracks": "debug=priority",
    "features": "centos7=el7",
    "aliases": "SLAC SLAC_XROOT",
    "container_flags": "--writable-tmpfs",
    "references": "/data/genomes /data/indexes",
    "globus_paths": "/work=/expphy/work",
    "keep_for": "alice bob",
    "sbatch": "--qos=regular",
}


class SizeField(forms.IntegerField):
    """Bytes, or a size such as 10TB."""

    widget = forms.TextInput

    def prepare_value(self, value: object) -> object:
        return exact("_bytes", value) if isinstance(value, int) else value

    def to_python(self, value: str | None) -> int | None:
        try:
            return units.size(value) if value and value.strip() else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class TimeField(forms.Field):
    """A time such as 4h."""

    def prepare_value(self, value: object) -> object:
        return exact("_secs", value.total_seconds()) if isinstance(value, timedelta) else value

    def to_python(self, value: str | None) -> timedelta | None:
        try:
            return read_time(value) if value and value.strip() else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class Words(JSONField):
    """A list, as the words of a command line. JSON is read too."""

    hint = "Words with blanks between them, such as"

    def read(self, text: str) -> object:
        return [word.rstrip(",") for word in shlex.split(text)]

    def write(self, value: Any) -> str:
        return shlex.join(value)

    def to_python(self, value: str | None) -> Any:
        text = (value or "").strip()
        try:
            return super().to_python(text if text.startswith(("[", "{")) else json.dumps(self.read(text)))
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def bound_data(self, data: object, initial: object) -> object:
        return data

    def prepare_value(self, value: object) -> Any:
        if value is None or isinstance(value, str):
            return value
        with suppress(forms.ValidationError):
            if self.to_python(text := self.write(value)) == value:
                return text
        return super().prepare_value(value)


class Pairs(Words):
    hint = "One NAME=VALUE on each line, such as"

    def read(self, text: str) -> object:
        pairs = {}
        for line in filter(str.strip, text.splitlines()):
            name, equals, value = (part.strip() for part in line.strip().removeprefix("export ").partition("="))
            if not (name and equals):
                raise ValueError(f"{line[:60]!r} is not NAME=VALUE")
            if name in pairs:
                raise ValueError(f"{name} is given twice")
            pairs[name] = value[1:-1] if value[1:] and value[0] == value[-1] in "'\"" else value
        return pairs

    def write(self, value: Any) -> str:
        return "\n".join(f"{name}={each}" for name, each in value.items())


class SettingFieldsMixin(BaseModelAdmin):
    def formfield_for_dbfield(self, db_field: models.Field, request: HttpRequest, **kwargs: Any) -> forms.Field | None:
        if isinstance(db_field, models.JSONField):
            kind, rows = (Pairs, 3) if db_field.default is dict else (Words, 1)
            # The model's example is for the sites file.
            about = str(db_field.help_text).partition("Such as")[0]
            return db_field.formfield(
                form_class=kind,
                widget=forms.Textarea({"rows": rows, "class": "vLargeTextField"}),
                help_text=f"{about} {kind.hint} <code>{EXAMPLES[db_field.name]}</code>",
                show_hidden_initial=False,
            )
        if isinstance(db_field, models.BigIntegerField):
            return db_field.formfield(form_class=SizeField, widget=forms.TextInput({"placeholder": "250GB"}))
        if isinstance(db_field, models.DurationField):
            return db_field.formfield(form_class=TimeField, widget=forms.TextInput({"placeholder": "4h"}))
        return super().formfield_for_dbfield(db_field, request, **kwargs)
