"""The interface through which a plug-in changes the shared pages. Each plug-in registers in its own web/pages.py."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from django.core.files.uploadedfile import UploadedFile
from django.http import HttpResponse
from django.utils.module_loading import autodiscover_modules

from workflows.actions import rollback
from workflows.models import Attempt, Job, Workflow
from workflows.models.choices import FINISHED_JOB
from workflows.web import badges
from workflows.web.decorators import Context, PageRequest
from workflows.web.filters import JobDetails, JobStates
from workflows.web.forms.confirmations import Confirmation


class Link(NamedTuple):
    # The page marks the link whose name is its `section` or its `tab`.
    name: str
    route: str
    label: str


class Page(NamedTuple):
    template: str
    context: Context


class Pages:
    """What the pages show for one kind of workflow. The defaults are a plain workflow's.

    A method that may return None does so to get the plain page. Templates have this object as `plugin`.
    """

    # Additions to every page: a link in the top bar, a style sheet, and entries like those of wording.PHRASES.
    section: Link | None = None
    style_sheet = ""
    phrases: Sequence[tuple[str, str, str]] = ()

    # The workflow's heading. `tabs` are added for viewers who may see details, and `list_route` follows a deletion.
    tabs: Sequence[Link] = ()
    jobs_label = "Jobs"
    heading_template = ""
    no_jobs_template = "workflow/no_jobs.html"
    list_route = "overview"
    shows_tags = True
    standing = staticmethod(badges.of_workflow)

    # The list of jobs. `detail_filters` are for viewers who may see details.
    state_filters: type[JobStates] = JobStates
    detail_filters: type[JobDetails] = JobDetails
    hidden_columns: Sequence[str] = ()

    # Actions on jobs. `explanations` replace the usual ones, by action, and `act_template` is their dialog.
    explanations: Mapping[str, str] = {}
    act_template = "workflow/act.html"
    # A plain job with a problem has caused nothing downstream, so it is retried and not rolled back.
    rollback_states: Sequence[str] = FINISHED_JOB
    roll_back: Callable[..., dict[str, Any]] = staticmethod(rollback.roll_back)
    # The form for viewers who may change what runs. Its visible fields are passed to `roll_back`.
    rollback_form: type[Confirmation] = Confirmation

    # A form of its own on the Submit page.
    upload_template = ""

    def heading_context(self, request: PageRequest, workflow: Workflow, context: Context) -> Context:
        """Return what the plug-in adds to the context of every tab. `tab_query` is appended to the tabs' links."""
        return {}

    def summary_page(self, request: PageRequest, workflow: Workflow) -> Page | None:
        return None

    def graph_page(self, request: PageRequest, workflow: Workflow) -> Page | None:
        return None

    def job_page(self, request: PageRequest, job: Job, attempts: Sequence[Attempt]) -> Page | None:
        return None

    def attempt_page(self, request: PageRequest, attempt: Attempt) -> Page | None:
        return None

    def job_notes(self, jobs: Sequence[Job]) -> dict[int, str]:
        """Return, by job id, what the Why column says of those jobs that were found in a cache."""
        return {}

    def upload_context(self, request: PageRequest) -> Context:
        return {}

    def take_upload(self, request: PageRequest, file: UploadedFile, chosen: Context) -> HttpResponse | None:
        """Answer an upload to Submit if the file is the plug-in's. `chosen` has the site, directory and owner."""
        return None


_registered: dict[str, Pages] = {"": Pages()}


def register(kind: str, pages: Pages) -> None:
    _registered[kind] = pages


@cache
def _by_kind() -> dict[str, Pages]:
    # The plug-ins' pages are imported on first use, because workers and most commands never need them.
    autodiscover_modules("web.pages")
    return dict(sorted(_registered.items()))


def of(workflow: Workflow) -> Pages:
    return _by_kind()[workflow.kind]


def of_all_kinds() -> list[Pages]:
    return list(_by_kind().values())
