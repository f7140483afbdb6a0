"""Remove a workflow's kept files: those that were moved aside to make way for its outputs."""

import time
from dataclasses import dataclass, field

from django.db.models import Count, Sum

from sites import units
from sites.db.chunks import grouped, id_chunks
from sites.errors import SiteFault
from sites.logins.selection import home_login
from sites.models import Login
from sites.users import User
from transfers.staging import kept_files
from transfers.staging.kept_files import Fate
from workflows.dataflow import replacement
from workflows.formats.values import MAX_BIG_INT
from workflows.models import KeptFile, Workflow
from workflows.permissions import Right, require
from workflows.state.states import changing

# A request stops after the first chunk of files that ends later than this.
SECONDS = 10
FILES_PER_STEP = 200
REASONS_SHOWN = 20


@dataclass
class Freed:
    files: int = 0
    bytes: int = 0
    # How many files could not be removed, and the reasons for the first of them.
    left: int = 0
    reasons: list[str] = field(default_factory=list)
    # The id of the last file that was handled, if more may follow.
    after: int | None = None


def free(user: User, workflow: Workflow, after: int = 0, up_to: int = MAX_BIG_INT, *, dry_run: bool = False) -> Freed:
    """Remove the kept files whose ids are above `after` and at most `up_to`, until the time is up."""
    require(user, Right.SEE_DETAILS if dry_run else Right.FREE, workflow)
    files = KeptFile.objects.filter(workflow_id=workflow.id, id__gt=after, id__lte=up_to)
    if dry_run:
        return Freed(**files.aggregate(files=Count("id"), bytes=Sum("size", default=0)))
    # Each file must be in the workflow's history before its row is deleted.
    while replacement.not_in_history(workflow.id).exists():
        with changing(workflow.id, "loop:analysis") as change:
            replacement.add_to_history(change)
    freed, deadline = Freed(), time.monotonic() + SECONDS
    for ids in id_chunks(files, FILES_PER_STEP):
        by_login = grouped((file.login_id, file) for file in KeptFile.objects.filter(id__in=ids))
        for login in Login.objects.filter(id__in=list(by_login)).select_related("site", "user"):
            if (home := home_login(login.user_id, login.site)) is None:
                raise SiteFault(f"{login.user} has no login through which to reach the files")
            _remove(user, workflow, home, by_login[login.id], freed)
        if time.monotonic() > deadline:
            freed.after = ids[-1]
            break
    return freed


def _remove(user: User, workflow: Workflow, home: Login, files: list[KeptFile], freed: Freed) -> None:
    fates = kept_files.remove(home, {each.id: (each.exact_path, each.stamp) for each in files})
    removed = [each for each in files if fates[each.id][0] == Fate.REMOVED]
    size = sum(each.size for each in removed)
    left = [
        f"{each.path}: {fates[each.id][1] or 'it has changed since it was kept, so it is yours to remove'}"
        for each in files
        if fates[each.id][0] in (Fate.CHANGED, Fate.FAILED)
    ]
    with changing(workflow.id, user.username) as change:
        KeptFile.objects.filter(id__in=[id for id, (fate, _) in fates.items() if fate != Fate.FAILED]).delete()
        if removed:
            change.record(f"removed {len(removed)} kept file{'s' * (len(removed) > 1)}, of {units.rounded(size)}")
    freed.files += len(removed)
    freed.bytes += size
    freed.left += len(left)
    freed.reasons = [*freed.reasons, *left][:REASONS_SHOWN]
