"""The two steps of submitting a WDL run: its files, and then its inputs and settings."""

from typing import Any

from django import forms
from django.core.files import File

from sites.forms import JSONField
from workflows.formats.values import MAX_NAME, MAX_PATH
from workflows.wdl import limits
from workflows.wdl.actions import Sources
from workflows.web.forms.fields import checkbox, line, site
from workflows.web.forms.workflows import RunAs


class ManyFilesInput(forms.FileInput):
    allow_multiple_selected = True


class ManyFiles(forms.FileField):
    widget = ManyFilesInput

    def clean(self, data: list[File] | None, initial: File | None = None) -> list[File]:
        return [super(ManyFiles, self).clean(each, initial) for each in data or ()]


class WdlUpload(RunAs):
    wdl = forms.FileField(label="WDL file", help_text="Or a zip file that has it, with all that it imports.")
    imports = ManyFiles(required=False, allow_empty_file=True, help_text="WDL files, or a zip file of them.")
    inputs = forms.FileField(
        required=False, allow_empty_file=True, help_text="A JSON file. Without one, you fill in a template."
    )

    field_order = ["wdl", "imports", "inputs", "owner"]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # The fields get ids of their own, since another form on the page has an `owner` too.
        super().__init__(*args, auto_id="wdl_%s", **kwargs)


class NewRun(RunAs):
    # The browser keeps the files between the two steps, so there is no draft to discard.
    sources = JSONField(widget=forms.HiddenInput)
    key = line("", widget=forms.HiddenInput)
    inputs_name = line("", MAX_PATH, widget=forms.HiddenInput)
    inputs = line(
        "Inputs", limits.INPUTS_BYTES, strip=False, widget=forms.Textarea({"rows": 12, "spellcheck": "false"})
    )
    directory = line("Directory", MAX_PATH, help_text="Where the inputs' relative paths start, at the home site.")
    name = forms.CharField(label="Workflow", max_length=MAX_NAME, strip=False, help_text="It is created if need be.")
    site = site("the workflow's, or the default")
    account = line("Account", help_text="Slurm's, for the calls that name none.")
    partition = line("Partition")
    constraint = line("Constraint")
    cache = checkbox("Use the call cache", initial=True)
    on_host = checkbox("Run on the host", "No task runs in its container image.")
    outdir = line(
        "Outputs", MAX_PATH, help_text="Where the final outputs go, at the home site. Default: ~/swif-outputs"
    )
    run = checkbox("Run it at once", "Otherwise a new one stays suspended.")

    def clean_sources(self) -> Sources:
        match self.cleaned_data["sources"]:
            case {"main": str(main), "files": dict(files)} if all(isinstance(each, str) for each in files.values()):
                return Sources(main, files)
        raise forms.ValidationError("The WDL files were lost on the way. Choose them again.")

    def clean_directory(self) -> str:
        if (directory := self.cleaned_data["directory"]) and not directory.startswith("/"):
            raise forms.ValidationError("It must begin with /.")
        return directory
