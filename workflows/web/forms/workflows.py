"""The forms for workflows, their jobs and rules, and holds on sites."""

from collections.abc import Mapping, Sequence
from typing import Any

from django import forms
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Group
from django.utils.text import capfirst

from sites.units import TIME_UNITS
from sites.users import User
from workflows.actions.edits import OF_LATEST_ATTEMPT
from workflows.errors import Invalid
from workflows.formats import patterns, resources
from workflows.formats.values import MAX_COMMAND, MAX_INT, MAX_NAME, MAX_PATH
from workflows.models import Rule, SiteJob
from workflows.models.choices import PROBLEM_CODES
from workflows.models.rule import RESOURCE_FLAGS
from workflows.models.workflow import MAX_PRIORITY
from workflows.web.forms import Form
from workflows.web.forms.confirmations import Confirmation, Counting
from workflows.web.forms.fields import SIZES, Adjustment, Amount, Command, Flags, checkbox, limit, line, moment, site
from workflows.web.tags import counted, duration, number, size

PLACES = ("account", "partition", "constraint")
# The form for modifying shows the present requests of this many jobs.
JOBS_READ = 500


def factors(query: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the initial values of Resources' fields, for the factors that a link suggests."""
    return {key: ["mult", query[key], ""] for key in RESOURCE_FLAGS if query.get(key)}


class Resources(Form):
    ram_bytes = Adjustment("Memory", SIZES)
    time_secs = Adjustment("Time", TIME_UNITS)
    disk_bytes = Adjustment("Disk", SIZES)


class ModifyResources(Confirmation, Resources):
    cores = forms.IntegerField(label="Cores", min_value=1, max_value=MAX_INT, required=False)

    # The values that the first jobs have now, by SiteJob's field names.
    current: dict[str, set[Any]]
    # How many of those jobs have no value for each resource.
    unset: dict[str, int]
    # The settings that are not offered, each with the reason. The action refuses them.
    fixed: Mapping[str, str] = {}

    def start_from(self, job_ids: Sequence[int]) -> None:
        rows = SiteJob.objects.filter(job_id__in=job_ids[:JOBS_READ])
        found: Any = rows.values(*resources.FIELDS, *PLACES, **OF_LATEST_ATTEMPT)
        asked = [row | resources.adjustable(row, row) for row in found]
        self.current = {key: {row[key] for row in asked} - {None, ""} for key in (*resources.LARGEST, *PLACES)}
        self.unset = {key: sum(row[key] is None for row in asked) for key in resources.LARGEST}
        for key, show in {"ram_bytes": size, "disk_bytes": size, "time_secs": duration, "cores": number}.items():
            ends = dict.fromkeys(show(end(self.current[key])) for end in (min, max) if self.current[key])
            others = f", and not set for {counted(self.unset[key], 'job')}" * bool(self.unset[key])
            self.fields[key].help_text = f"Now {' to '.join(ends)}{others}." if ends else "Now not set."

    def clean(self) -> None:
        changes = {key: change for key in resources.LARGEST if (change := self.cleaned_data.get(key))}
        for key in ("ram_bytes", "time_secs"):
            # Adding to no limit would give the job a tight one.
            if key in changes and changes[key]["operation"] == "add" and self.unset[key]:
                self.add_error(key, "A job that has no such limit has nothing to add to. Choose “set to”.")
        others = {key for key, value in self.given.items() if value} - {*changes, *Confirmation.base_fields}
        if changes and not others and not self.errors and all(self._keeps(*each) for each in changes.items()):
            self.add_error(None, "That changes nothing. To run a job again as it is, choose Retry.")

    def _keeps(self, key: str, change: Mapping[str, Any]) -> bool:
        """Return whether every counted job is known to have that value already."""
        all_read = 0 < len(self.cleaned_data["counted"].ids) <= JOBS_READ and not self.unset[key]
        return all_read and {resources.Adjustment(**change).apply(old) == old for old in self.current[key]} == {True}

    def clean_cores(self) -> dict[str, object] | None:
        return {"operation": "set", "value": cores} if (cores := self.cleaned_data["cores"]) else None


class ModifyAnything(ModifyResources):
    account = line("Account")
    partition = line("Partition")
    constraint = line("Constraint")
    site = site("as it is")
    more_batch_flags = Flags(label="More sbatch flags", max_length=MAX_PATH, required=False)
    old_directory = line("Outputs that go under", MAX_PATH)
    new_directory = line("go instead under", MAX_PATH)
    command = Command(label="Command", max_length=MAX_COMMAND, required=False, widget=forms.Textarea({"rows": 3}))

    def start_from(self, job_ids: Sequence[int]) -> None:
        super().start_from(job_ids)
        for key in PLACES:
            self.fields[key].widget.attrs["placeholder"] = ", ".join(sorted(self.current[key])[:3])
        # A single job's command is filled in, so that it can be corrected.
        if len(job_ids) == 1:
            commands = SiteJob.objects.filter(job_id=job_ids[0]).values_list("command", flat=True)
            self.initial["command"] = commands.first()

    def clean_command(self) -> str:
        return self.cleaned_data["command"] if "command" in self.changed_data else ""

    def says_what_runs(self) -> bool:
        names = self.fields.keys() - ModifyResources.base_fields.keys()
        return any(self[name].errors or (name != "command" and self[name].value()) for name in names)

    def clean(self) -> None:
        super().clean()
        old, new = (self.cleaned_data.get(name) for name in ("old_directory", "new_directory"))
        if bool(old) != bool(new):
            self.add_error("new_directory" if old else "old_directory", "Give both directories, or neither.")
        elif old:
            self.cleaned_data["redirect"] = {old: new}


class NewRule(Counting, Resources):
    problems = forms.MultipleChoiceField(
        label="For the problems",
        choices=[(code, code) for code in PROBLEM_CODES],
        required=False,
        widget=forms.CheckboxSelectMultiple({"class": "codes"}),
        help_text="With none ticked, any but USER_CANCEL.",
    )
    exit_code = forms.IntegerField(label="Only with the exit code", min_value=0, max_value=255, required=False)
    log_matches = line("Only if the log matches", patterns.MAX_LENGTH, strip=False, help_text="A regular expression.")
    then = forms.ChoiceField(label="Then", choices=[(each, each) for each in Rule.Then.values])
    max_attempts = limit(
        "Most attempts",
        "If empty, it tries 4 times, or as often as reaches a ceiling. But with no change to the request,"
        " bless and abandon then act at the first failure.",
        1,
    )
    backoff_secs = Amount("Wait before each retry", {"min": 60, "s": 1, "h": 3600})
    max_ram_bytes = Amount("Memory at most", SIZES)
    max_time_secs = Amount("Time at most", TIME_UNITS)
    max_disk_bytes = Amount("Disk at most", SIZES)

    def draft(self) -> Rule:
        """Return an unsaved rule from the fields that are valid so far, to count the jobs that it would take."""
        self.full_clean()
        keys = self.given.keys() & {"problems", "exit_code", "log_matches", "then", "max_attempts"}
        changes = {key: self.given[key] for key in self.given.keys() & RESOURCE_FLAGS.keys()}
        return Rule(**{key: self.given[key] for key in keys}, adjustments=changes)

    def clean_log_matches(self) -> str:
        try:
            return patterns.compile_pattern(self.cleaned_data["log_matches"]).pattern
        except Invalid as error:
            raise forms.ValidationError(f"{capfirst(str(error))}.") from None


class Limits(Form):
    max_concurrent = limit("Attempts at once", "The most that are active at a time.", required=True)
    max_problems = limit("Problem limit", "Nothing starts while this many jobs have problems. Empty for none.")
    job_limit = limit("Job limit", "Only this many jobs start. Empty for none.")
    phase_limit = limit("Phase limit", "No job of a later phase starts. Empty for none.", -MAX_INT)
    priority = forms.TypedChoiceField(
        label="Priority",
        coerce=int,
        help_text="Each step doubles its share of the places at a full site. Only operators raise it above 0.",
    )
    bundle_secs = Amount(
        "Bundles",
        TIME_UNITS,
        help_text="How long one Slurm job may run jobs, which then share its SLURM_JOB_ID. 0 for no bundles, and "
        "empty to leave it to the site.",
    )
    replace = checkbox("Overwrite files", "Its outputs keep none of the files that they replace.")

    def __init__(self, *args: Any, highest_priority: int, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Only changed fields are saved, so that another user's changes meanwhile are kept.
        for field in self.fields.values():
            field.show_hidden_initial = True
        steps = range(highest_priority, -MAX_PRIORITY - 1, -1)
        priority = self.fields["priority"]
        assert isinstance(priority, forms.ChoiceField)
        priority.choices = [(step, f"{step:+}" if step else "0") for step in steps]


class Pause(Counting):
    cancel_attempts = forms.BooleanField(required=False, help_text="They go back to pending, and start afresh.")


class Share(Form):
    group = forms.ModelChoiceField(
        Group.objects.order_by("name"),
        to_field_name="name",
        empty_label="nobody",
        required=False,
        help_text="An admin makes groups, and says who is in them.",
    )


class NewHold(Form):
    reason = forms.CharField(max_length=300, help_text="Everyone whose jobs wait is shown this.")
    starts_at = moment("From", "Empty for now.")
    ends_at = moment("Until", "Empty for until it is released.")


class RunAs(Form):
    """Lets a delegate choose the owner. An account that they may no longer act as is refused, and not replaced."""

    owner = forms.ModelChoiceField(
        get_user_model().objects.none(), label="Run as", to_field_name="username", empty_label=None, required=False
    )

    def __init__(self, *args: Any, user: User, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial["owner"] = self.initial.get("owner") or user
        owner: Any = self.fields["owner"]
        owner.queryset = get_user_model().objects.filter(id__in=user.account_ids).order_by("username")
        if len(user.account_ids) == 1 and self.data.get("owner") in (None, "", user.username):
            del self.fields["owner"]


class Upload(RunAs):
    file = forms.FileField(label="Workflow file", help_text="SWIF's JSON, Auger's text or XML, or an SRS task.")
    directory = line("Directory", MAX_PATH, help_text="Where the file's relative paths start, if it has any.")
    site = site("as the file says")

    field_order = ["file", "directory", "site", "owner"]


class Publish(Form):
    name = forms.CharField(max_length=MAX_NAME, strip=False)
    run = checkbox("Run it at once", "Otherwise it stays suspended.")
