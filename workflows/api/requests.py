"""The bodies that the API accepts."""

import math
from dataclasses import fields
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers as s

from sites.models import DEFAULT, Login
from sites.shells.ssh.prompts import LONGEST_ANSWER, MOST_PROMPTS
from workflows.actions.edits import Edits
from workflows.actions.jobs import Options
from workflows.actions.lifecycle import find_site
from workflows.actions.sites import logins
from workflows.formats import patterns, values
from workflows.formats.spec import JobReader
from workflows.formats.values import MAX_BIG_INT, MAX_INT, MAX_NAME, MAX_PATH
from workflows.models import Occasion, Rule
from workflows.models.workflow import MAX_PRIORITY
from workflows.selection.selector import Selector

MAX_JOBS_PER_REQUEST = 10_000


def text(limit: int = MAX_NAME, **options: Any) -> s.CharField:
    return s.CharField(max_length=limit, trim_whitespace=False, **options)


def limit(least: int = 0, *, allow_null: bool = True) -> s.IntegerField:
    return s.IntegerField(min_value=least, max_value=MAX_INT, required=False, allow_null=allow_null)


def cwd() -> s.CharField:
    return text(MAX_PATH, default="", allow_blank=True, help_text="The directory in which relative paths start.")


class Strict(s.Serializer):
    # A misspelt key must not be ignored: without its selector, an action would take every problem.
    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict) and (unknown := data.keys() - self.fields.keys()):
            raise s.ValidationError({"non_field_errors": [f"unknown key {min(unknown)!r}"]})
        return super().to_internal_value(data)


def replace() -> s.BooleanField:
    return s.BooleanField(required=False, help_text="The workflow's outputs overwrite other files, and keep none.")


def account() -> s.CharField:
    return text(required=False, help_text="An account whose delegate you are. Default: your own.")


class InlineSite(Strict):
    """The site is added if there is none of its name. The account gets a login there, with a new key pair."""

    path = text(MAX_PATH, required=False, help_text="$SWIF_DIR.")
    globus_endpoint = text(required=False, help_text="Without one, files go by sftp.")
    login_user = text(required=False, help_text="The Unix name.")
    login_host = text(required=False)
    host_key = text(logins.MAX_KEY // 4, required=False, help_text="The host's lines of a known_hosts file.")


class NewWorkflow(Strict):
    name = text()
    user = account()
    site = text(required=False, help_text="Default: the default site.")
    login = text(required=False, help_text="The login to use, at each site that has one of this name.")
    storage = text(required=False, help_text="Likewise.")
    inline_site = InlineSite(required=False)
    max_concurrent = limit(allow_null=False)
    max_problems = limit()
    replace = replace()


class Run(Strict):
    max_concurrent = limit(allow_null=False)
    max_problems = limit()
    job_limit = limit()
    phase_limit = limit(-MAX_INT)
    priority = s.IntegerField(
        min_value=-MAX_PRIORITY, max_value=MAX_PRIORITY, required=False, help_text="Only operators raise it above 0."
    )
    replace = replace()


class Share(Strict):
    group = text(allow_null=True, help_text="Its name; null for none.")


class NewHold(Strict):
    site = text()
    reason = s.CharField(max_length=300)
    starts_at = s.DateTimeField(required=False, help_text="Default: now.")
    ends_at = s.DateTimeField(required=False, allow_null=True, help_text="Default: when it is released.")


class LoginChanges(Strict):
    method = s.ChoiceField(Login.Method.values, required=False, help_text="Only an administrator gives sudo.")
    unix_name = text(required=False)
    key = text(logins.MAX_KEY, required=False, help_text="A private key, in OpenSSH's form or PEM.")
    passphrase = text(logins.MAX_PASSPHRASE, required=False, allow_blank=True, help_text="Used once, and not kept.")
    generate_key = s.BooleanField(default=False, help_text="Have the server make a key pair.")
    no_key = s.BooleanField(default=False, help_text="Have none: you sign in with a password or a code.")
    host = text(required=False, allow_blank=True, help_text="HOST[:PORT]. Empty, to have the site's.")
    jump_hosts = text(500, required=False, allow_blank=True, help_text="As for ssh -J. Empty, to have the site's.")
    certificate = text(logins.MAX_KEY, required=False, allow_blank=True, help_text="Empty, to have none.")
    key_file = text(MAX_PATH, required=False, help_text="For the server's owner: a private key on the server.")
    agent = s.BooleanField(default=False, help_text="For the server's owner: use the server's ssh-agent.")


class NewLogin(LoginChanges):
    """It is by ssh, and gets a new key pair, unless the request says otherwise."""

    site = text()
    name = text(default=DEFAULT)
    user = text(required=False, help_text="For administrators: whose it is. Default: your own.")


class Answers(Strict):
    """With neither key, a sign-in begins."""

    step = text(64, default="", help_text="The id of the step whose prompts these answer.")
    answers = s.ListField(
        child=text(LONGEST_ANSWER, allow_blank=True),
        max_length=MOST_PROMPTS,
        default=list,
        help_text="One for each prompt. They go to the host, and are not kept.",
    )


class StorageChanges(Strict):
    root = text(MAX_PATH, required=False, help_text="$SWIF_DIR. May hold {user}.")  # type: ignore[assignment]
    quota = s.IntegerField(min_value=1, max_value=MAX_BIG_INT, required=False, allow_null=True, help_text="In bytes.")
    globus_collection = text(required=False, allow_blank=True, help_text="Default: the site's.")
    globus_path = text(MAX_PATH, required=False, allow_blank=True, help_text="The root as Globus sees it.")


class NewStorage(StorageChanges):
    site = text()
    name = text()
    user = text(required=False, help_text="For administrators: whose it is. Default: your own.")
    shared = s.BooleanField(default=False, help_text="For administrators: it is everyone's.")


class GlobusCode(Strict):
    code = text(MAX_PATH)


class DryRun(Strict):
    dry_run = s.BooleanField(default=False, help_text="Answer as if it were done, and change nothing.")


class Pause(DryRun):
    cancel_attempts = s.BooleanField(default=False, help_text="Cancel live attempts; their jobs go back to pending.")


class ImportQuery(DryRun):
    user = account()
    cwd = cwd()
    name = text(required=False, help_text="In place of the one in the file.")
    site = text(required=False, help_text="In place of the one at the top of the file.")
    login = text(required=False, allow_blank=True, help_text="In place of the file's site_login.")
    storage = text(required=False, allow_blank=True, help_text="In place of the file's site_storage.")
    replace = s.BooleanField(required=False, allow_null=True, help_text="In place of the file's.")
    progress = s.BooleanField(default=False, help_text="Answer in lines of JSON that say how far it has come.")


class JsubQuery(DryRun):
    workflow = text(help_text="The name of one of the account's workflows.")
    user = account()
    cwd = cwd()
    unique = s.BooleanField(default=False, help_text="Skip each job whose name the workflow already has.")


@extend_schema_field({"type": "object", "required": ["command"], "additionalProperties": True})
class JobField(s.JSONField):
    """Left to workflows.formats, which is many times faster than a serializer and reads import files too."""


class NewJobs(JsubQuery):
    create_workflow = s.BooleanField(default=False, help_text="Create the workflow if there is none of that name.")
    replace = replace()
    jobs = s.ListField(
        child=JobField(), min_length=1, max_length=MAX_JOBS_PER_REQUEST, help_text="With the keys of an import file."
    )


class TagPair(Strict):
    name = text()
    value = text(MAX_PATH, allow_blank=True)


class StaleQuery(Strict):
    after = s.IntegerField(min_value=0, max_value=MAX_BIG_INT, default=0, help_text="As the last reply gave it.")


class Free(DryRun):
    after = s.IntegerField(min_value=0, max_value=MAX_BIG_INT, default=0, help_text="As the last reply gave it.")


class Selection(DryRun):
    """Jobs by id, name or pattern, narrowed by the rest."""

    ids = s.ListField(child=s.IntegerField(min_value=0, max_value=MAX_BIG_INT), default=list)
    names = s.ListField(child=text(), default=list)
    patterns = s.ListField(child=text(patterns.MAX_LENGTH), default=list, max_length=100, help_text="For whole names.")
    problems = s.ListField(
        child=text(), default=None, allow_null=True, max_length=100, help_text="Only these problems; if empty, any."
    )
    causes = s.ListField(child=text(), default=list, max_length=100)
    tags = s.ListField(child=TagPair(), default=list, max_length=500, help_text="Of each name, one of the values.")
    phases = s.ListField(child=s.IntegerField(min_value=-MAX_INT, max_value=MAX_INT), default=list, max_length=100)
    all = s.BooleanField(default=False, help_text="Every job, with or without a problem.")

    def selector(self) -> Selector:
        return Selector(
            **{field.name: self.validated_data[field.name] for field in fields(Selector) if field.name in self.fields}
        )


@extend_schema_field({"type": "object", "required": ["site"], "additionalProperties": True})
class SiteJobField(s.JSONField):
    """Left to workflows.formats, as a job is."""


class AddSiteJob(Selection):
    site_job = SiteJobField(help_text="With the keys that it has in an import file.")
    cwd = cwd()


class RemoveSiteJob(Selection):
    site = text()


class Select(Selection):
    """Jobs by id, name or pattern, narrowed by the rest. With none of them, every job that has a problem."""

    force = s.BooleanField(default=False, help_text="Do not wait for the old batch job to be confirmed gone.")

    def options(self) -> Options:
        data = self.validated_data
        reader = JobReader(data.get("cwd", ""))
        edits = Edits.read(data, reader, find_site(data["site"]) if "site" in data else None)
        refresh_inputs = [reader.uri(uri) for uri in data.get("refresh_inputs", [])]
        return Options(data.get("resurrect", False), data["force"], refresh_inputs, edits, data["dry_run"])


class Retry(Select):
    resurrect = s.BooleanField(default=False, help_text="Take done and abandoned jobs too.")
    refresh_inputs = s.ListField(child=text(MAX_PATH), default=list, max_length=1000)
    cwd = cwd()


class Redirect(Select):
    outputs = s.DictField(
        child=text(MAX_PATH), default=dict, help_text="New destinations, by the outputs' local names."
    )
    redirect = s.DictField(child=text(MAX_PATH), default=dict, help_text="New directories, by the old ones.")
    cwd = cwd()


class Adjust(Strict):
    operation = s.ChoiceField(["add", "mult", "set"])
    value = s.FloatField(min_value=0, max_value=MAX_BIG_INT)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if math.isnan(attrs["value"]) or (attrs["operation"] == "mult" and not attrs["value"]):
            raise s.ValidationError("the factor must be a number above 0")
        return attrs


class Modify(Retry, Redirect):
    ram_bytes = Adjust(required=False)
    disk_bytes = Adjust(required=False)
    time_secs = Adjust(required=False)
    cores = Adjust(required=False)
    account = text(required=False, allow_blank=True)
    partition = text(required=False, allow_blank=True)
    constraint = text(required=False, allow_blank=True)
    batch_flags = s.ListField(child=text(MAX_PATH), required=False, help_text="In place of those that the jobs have.")
    more_batch_flags = s.ListField(child=text(MAX_PATH), required=False, help_text="After those that they have.")
    command = text(values.MAX_COMMAND, required=False)
    check = text(values.MAX_COMMAND, required=False, allow_blank=True, help_text="Empty, to have none.")
    min_bytes = s.DictField(
        child=s.IntegerField(min_value=0, max_value=MAX_BIG_INT),
        default=dict,
        help_text="New least sizes, by the outputs' local names; 0 for none.",
    )
    shell = text(MAX_PATH, required=False, allow_blank=True)
    site = text(required=False)
    stdout = text(MAX_PATH, required=False, allow_blank=True)
    stderr = text(MAX_PATH, required=False, allow_blank=True)

    def validate_cores(self, cores: dict[str, Any]) -> dict[str, Any]:
        if cores["operation"] == "set" and cores["value"] < 1:
            raise s.ValidationError("must be at least 1")
        return cores


class NewRule(s.Serializer):
    """Only a description: workflows.formats.rules reads it, as it does the rules of an import file."""

    problems = s.ListField(child=s.CharField(), help_text="If empty, any but USER_CANCEL.")
    exit_code = s.IntegerField(required=False)
    log_matches = s.CharField(required=False, help_text="A regular expression.")
    ram_bytes = Adjust(required=False)
    disk_bytes = Adjust(required=False)
    time_secs = Adjust(required=False)
    max_ram_bytes = s.IntegerField(required=False)
    max_disk_bytes = s.IntegerField(required=False)
    max_time_secs = s.IntegerField(required=False)
    max_attempts = s.IntegerField(required=False)
    backoff_secs = s.IntegerField(required=False)
    then = s.ChoiceField(Rule.Then.values, required=False)


class Notify(Strict):
    occasions = s.ListField(child=s.ChoiceField(Occasion.values), min_length=1, max_length=100)
    emails = s.ListField(child=text(), default=list, max_length=100, help_text="Default: yours; with off, all.")
    off = s.BooleanField(default=False, help_text="End these notifications.")


class LogQuery(Strict):
    stream = s.ChoiceField(["stdout", "stderr"], default="stdout")
    bytes = s.IntegerField(min_value=1, max_value=10**7, default=65536, help_text="The most to return.")
    offset = s.IntegerField(
        min_value=0, max_value=MAX_BIG_INT, required=False, help_text="Default: so as to reach its end."
    )
