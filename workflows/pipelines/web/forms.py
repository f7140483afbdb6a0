"""The forms for uploading a task, creating streams, rolling back with new arguments, and throttles."""

from typing import Any

from django import forms
from django.utils.text import capfirst

from workflows.errors import Invalid
from workflows.formats.values import MAX_BIG_INT
from workflows.pipelines import actions
from workflows.pipelines.formats.definition import Value
from workflows.pipelines.formats.variables import parse_arguments
from workflows.pipelines.models import Task
from workflows.web.filters import as_choices
from workflows.web.forms import Form, fields
from workflows.web.forms.confirmations import Confirmation
from workflows.web.forms.workflows import Upload

PREREQUISITE = "need-"
TYPES = {"integer": "An integer. ", "float": "A number. "}


class Arguments(forms.CharField):
    def __init__(self, label: str, help_text: str) -> None:
        widget = forms.TextInput({"placeholder": 'a=3, b="x,y"', "spellcheck": "false"})
        super().__init__(label=label, help_text=help_text, required=False, widget=widget)

    def clean(self, value: object) -> dict[str, str]:
        try:
            return parse_arguments(super().clean(value))
        except Invalid as error:
            raise forms.ValidationError(f"{capfirst(str(error))}.") from None


class NewArguments(Confirmation):
    arguments = Arguments(
        "New arguments", "Optional. They are added to each stream's own, and replace those of their names."
    )


class TaskUpload(Upload):
    file = forms.FileField(label="Task file", required=False, widget=forms.FileInput({"accept": ".xml,text/xml"}))
    # A browser forgets a chosen file when its form comes back, so the file's text comes back here.
    text = forms.CharField(
        label="Or its text",
        required=False,
        strip=False,
        help_text="It is not read if a file is chosen.",
        widget=forms.Textarea({"rows": 14, "spellcheck": "false", "wrap": "off"}),
    )
    filename = fields.line("", widget=forms.HiddenInput)
    site = fields.site("the default site", help_text="For the processes that name none.")
    directory: Any = None

    field_order = ["file", "text", "site", "owner"]


class NewStreams(Confirmation):
    first = forms.IntegerField(
        label="Id", min_value=-1, max_value=MAX_BIG_INT, required=False, help_text="Empty for the next one."
    )
    count = forms.IntegerField(label="How many", min_value=1, max_value=actions.MOST_STREAMS, initial=1)
    mode = forms.ChoiceField(choices=as_choices(actions.MODES))
    arguments = Arguments("Arguments", "They override the task's variables.")

    def __init__(self, task: Task, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, type in task.prerequisites.items():
            default = f"Empty for {task.variables[name]}" if task.variables.get(name) else ""
            self.fields[PREREQUISITE + name] = forms.CharField(
                label=name, required=name not in task.variables, help_text=TYPES.get(type, "") + default
            )
        if task.prerequisites:
            self.fields["arguments"].label = "More arguments"

    def prerequisites(self) -> list[forms.BoundField]:
        return [self[name] for name in self.fields if name.startswith(PREREQUISITE)]

    def all_arguments(self) -> dict[str, Value]:
        given = {field.label: value for field in self.prerequisites() if (value := self.cleaned_data[field.name])}
        return self.cleaned_data["arguments"] | given


class Throttle(Form):
    most = fields.limit("Most under way at once", "Empty lifts it, and 0 lets nothing more start.")
