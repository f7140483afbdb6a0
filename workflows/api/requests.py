"""The bodies that the API accepts."""

import math
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from workflows.actions.jobs import LARGEST, Adjustment, Options
from workflows.actions.selection import Selector
from workflows.formats.spec import JobReader
from workflows.formats.values import MAX_BIG_INT, MAX_INT, MAX_NAME, MAX_PATH

MAX_JOBS_PER_REQUEST = 10_000


def text(limit: int = MAX_NAME, **options: Any) -> s.CharField:
    return s.CharField(max_length=limit, trim_whitespace=False, **options)


def limit(least: int = 0, *, allow_null: bool = True) -> s.IntegerField:
    return s.IntegerField(min_value=least, max_value=MAX_INT, required=False, allow_null=allow_null)


def cwd() -> s.CharField:
    return text(MAX_PATH, default="", allow_blank=True, help_text="The directory in which relative paths start.")


class Strict(s.Serializer):
    """A misspelt key must not be ignored: without its selector, an action would take every problem."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict) and (unknown := data.keys() - self.fields.keys()):
            raise s.ValidationError({"non_field_errors": [f"unknown key {min(unknown)!r}"]})
        return super().to_internal_value(data)


class NewWorkflow(Strict):
    name = text()
    site = text(required=False, help_text="Default: the default site.")
    max_concurrent = limit(allow_null=False)
    max_problems = limit()


class Run(Strict):
    max_concurrent = limit(allow_null=False)
    max_problems = limit()
    job_limit = limit()
    phase_limit = limit(-MAX_INT)


class Pause(Strict):
    cancel_attempts = s.BooleanField(default=False, help_text="Cancel live attempts; their jobs go back to pending.")


class ImportQuery(Strict):
    cwd = cwd()


@extend_schema_field({"type": "object", "required": ["command"], "additionalProperties": True})
class JobField(s.JSONField):
    """Left to workflows.formats, which is many times faster than a serializer and reads import files too."""


class NewJobs(Strict):
    workflow = text(help_text="The name of one of your workflows.")
    create_workflow = s.BooleanField(default=False, help_text="Create the workflow if there is none of that name.")
    cwd = cwd()
    jobs = s.ListField(
        child=JobField(), min_length=1, max_length=MAX_JOBS_PER_REQUEST, help_text="With the keys of an import file."
    )


class Select(Strict):
    """With no ids, names or patterns, every job that has a problem."""

    ids = s.ListField(child=s.IntegerField(min_value=0, max_value=MAX_BIG_INT), default=list)
    names = s.ListField(child=text(), default=list)
    patterns = s.ListField(child=text(1000), default=list, max_length=100, help_text="Each matches a whole name.")
    problems = s.ListField(
        child=text(), default=None, allow_null=True, max_length=100, help_text="Only these problems; if empty, any."
    )
    force = s.BooleanField(default=False, help_text="Do not wait for the old batch job to be confirmed gone.")

    def selector(self) -> Selector:
        return Selector(**{key: self.validated_data[key] for key in ("ids", "names", "patterns", "problems")})

    def options(self) -> Options:
        data = self.validated_data
        reader = JobReader(data.get("cwd", ""))
        return Options(
            resurrect=data.get("resurrect", False),
            force=data["force"],
            refresh_inputs=[reader.uri(uri) for uri in data.get("refresh_inputs", [])],
            adjustments={key: Adjustment(**data[key]) for key in LARGEST if key in data},
            settings={key: reader.log_path(data[key]) for key in ("stdout", "stderr") if key in data},
        )


class Retry(Select):
    resurrect = s.BooleanField(default=False, help_text="Take done and abandoned jobs too.")
    refresh_inputs = s.ListField(child=text(MAX_PATH), default=list, max_length=1000)
    cwd = cwd()


class Adjust(Strict):
    operation = s.ChoiceField(["add", "mult", "set"])
    value = s.FloatField(min_value=0, max_value=MAX_BIG_INT)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if math.isnan(attrs["value"]) or (attrs["operation"] == "mult" and not attrs["value"]):
            raise s.ValidationError("the factor must be a number above 0")
        return attrs


class Modify(Retry):
    ram_bytes = Adjust(required=False)
    disk_bytes = Adjust(required=False)
    time_secs = Adjust(required=False)
    stdout = text(MAX_PATH, required=False, allow_blank=True)
    stderr = text(MAX_PATH, required=False, allow_blank=True)


class LogQuery(Strict):
    stream = s.ChoiceField(["stdout", "stderr"], default="stdout")
    bytes = s.IntegerField(min_value=1, max_value=10**7, default=65536, help_text="How much of its end to return.")
