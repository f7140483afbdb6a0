"""Give jobs another site at which they may run, or take one away."""

from collections.abc import Sequence
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from sites.db.bulk import delete_rows, insert_rows, update_rows
from sites.db.chunks import grouped
from sites.models import Site
from sites.users import User
from workflows.actions.idempotency import ANY_TIME, Once
from workflows.actions.jobs import Result, in_chunks
from workflows.errors import Invalid
from workflows.formats.spec import SiteJobSpec
from workflows.models import SETTINGS, Job, SiteJob, Workflow
from workflows.models.choices import ACTIVE, UNFINISHED
from workflows.permissions import Right, require
from workflows.selection.selector import Selector
from workflows.state.states import Change


def add(
    user: User,
    workflow: Workflow,
    selector: Selector,
    site: Site,
    spec: SiteJobSpec,
    once: Once = ANY_TIME,
    *,
    dry_run: bool = False,
) -> Result:
    """Let the jobs run at the site too. An existing site job there is replaced, and live attempts are unaffected."""
    _check(user, workflow, selector)

    def add_to_chunk(change: Change, selected: QuerySet[Job], result: Result) -> None:
        ids = _count_applicable(selected, Q(progress__in=UNFINISHED), result)
        if dry_run or not ids:
            return
        sites = Site.objects.in_bulk()
        new, replaced = [], {}
        for job_id, rows in _by_job(ids, *SETTINGS).items():
            settings = spec.settings_at(site, {key: rows[0][key] for key in SETTINGS}, sites[rows[0]["site_id"]])
            if old := next((row for row in rows if row["site_id"] == site.id), None):
                replaced[old["id"]] = settings
            else:
                new.append({**settings, "job_id": job_id, "site_id": site.id})
                note_choice(change, [site.id, *(row["site_id"] for row in rows)])
            change.record(f"its site job at {site} was replaced" if old else f"it may also run at {site}", job_id)
        insert_rows(SiteJob, new)
        update_rows(SiteJob, replaced)
        change.needs_analysis = True

    return in_chunks(user, workflow, selector, add_to_chunk, once)


def remove(
    user: User, workflow: Workflow, selector: Selector, site: Site, once: Once = ANY_TIME, *, dry_run: bool = False
) -> Result:
    """Stop the jobs from running at the site. Pass over a job that has no other site, or a live attempt there."""
    _check(user, workflow, selector)
    site_jobs = SiteJob.objects.filter(job=OuterRef("id"))
    applies = Q(Exists(site_jobs.filter(site=site)), Exists(site_jobs.exclude(site=site)), progress__in=UNFINISHED)
    applies &= ~Q(progress__in=ACTIVE, site=site)

    def remove_from_chunk(change: Change, selected: QuerySet[Job], result: Result) -> None:
        ids = _count_applicable(selected, applies, result)
        if dry_run or not ids:
            return
        delete_rows(SiteJob.objects.filter(job_id__in=ids, site=site))
        counted_here = list(Job.objects.filter(id__in=ids, site=site).values_list("id", flat=True))
        for job_id, rows in _by_job(counted_here).items():
            change.recount_at_site(rows[0]["site_id"], [job_id])
        for job_id in ids:
            change.record(f"it may no longer run at {site}", job_id)
        change.needs_analysis = True

    return in_chunks(user, workflow, selector, remove_from_chunk, once)


def note_choice(change: Change, site_ids: Sequence[int]) -> None:
    """Tell the scheduler all the sites of a job that has several, since the job may be counted at any of them."""
    change.summary.other_sites = sorted({*change.summary.other_sites, *site_ids})


def _check(user: User, workflow: Workflow, selector: Selector) -> None:
    require(user, Right.CHANGE_WHAT_RUNS, workflow)
    if selector.is_empty:
        raise Invalid("say which jobs, or -all")


def _count_applicable(selected: QuerySet[Job], applies: Q, result: Result) -> list[int]:
    names = dict(selected.filter(applies).order_by("id").values_list("id", "name"))
    result.count(selected.count(), len(names), names.values())
    return list(names)


def _by_job(job_ids: Sequence[int], *fields: str) -> dict[int, list[dict[str, Any]]]:
    """Return each job's site jobs, the preferred one first."""
    rows = SiteJob.objects.filter(job_id__in=job_ids).values("id", "job_id", "site_id", *fields)
    return grouped((row["job_id"], row) for row in sorted(rows, key=lambda row: row["id"]))
