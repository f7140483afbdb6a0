"""The staged files, directories and kept files that a workflow has at each site."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import Count, Exists, OuterRef, QuerySet, Sum

from sites.db.planner import in_id_order, through_index, unindexed
from sites.logins.selection import places
from sites.models import Login
from transfers.models import StagedCopy
from workflows.models import Input, KeptFile, Workflow

PATHS_SHOWN = 100


@dataclass(frozen=True)
class SiteStorage:
    site: str
    root: str
    directories: int
    kept_paths: list[str]
    # The copies that its unfinished jobs need. The owner's other workflows may share them.
    staged_files: int
    staged_bytes: int
    # The files that its outputs have replaced. `kept_paths` says where the first of them are now.
    kept_files: int
    kept_bytes: int


def kept_files(workflow: Workflow) -> QuerySet[KeptFile]:
    return KeptFile.objects.filter(workflow_id=workflow.id)


def totals(files: QuerySet[KeptFile]) -> dict[str, int]:
    return files.aggregate(kept_files=Count("id"), kept_bytes=Sum("size", default=0))


def by_site(workflow: Workflow) -> Iterator[SiteStorage]:
    needed = Input.objects.filter(source_key=OuterRef("file__source_key"), needed=True, job__workflow=workflow)
    for login in Login.objects.filter(user_id=workflow.owner_id).select_related("site", "user").order_by("id"):
        place = places(workflow.owner_id, workflow.login, workflow.storage).get(login.site_id)
        in_use = place is not None and place.login == login
        copies = StagedCopy.objects.filter(Exists(needed), login=login, state=StagedCopy.State.PRESENT)
        staged = copies.aggregate(staged_files=Count("id"), staged_bytes=Sum("file__size", default=0))
        directories = _directories(workflow, login)
        kept = kept_files(workflow).filter(unindexed(login=login))
        paths = list(in_id_order(kept).values_list("path", flat=True)[:PATHS_SHOWN])
        if (in_use and login.site_id == workflow.site_id) or staged["staged_files"] or directories or paths:
            root = place.storage.root_of(login) if place and in_use else login.root
            yield SiteStorage(login.site.name, root, directories, paths, **staged, **totals(kept))


def _directories(workflow: Workflow, login: Login) -> int:
    """Count the attempts' directories. An attempt that reached a node has one, so only the others' rows are read."""
    uncleaned = through_index(workflow.attempts.filter(login=login, cleaned__in=[False]), "attempt_node")
    return uncleaned.count() - uncleaned.filter(nodes="", directory="").count()
