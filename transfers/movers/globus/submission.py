"""Submits a task to Globus exactly once, however often that is tried."""

from __future__ import annotations

from collections.abc import Iterable

import globus_sdk
from django.utils.crypto import salted_hmac

from sites.errors import SiteFault
from transfers.models import MoverTask
from transfers.movers.globus import clients, sessions
from transfers.movers.globus.access import SIGN_IN_ADVICE, Access
from transfers.movers.globus.endpoints import Side


class Conflict(Exception):
    """An unfinished task has the same paths."""


class Rejected(Exception):
    """Globus will never take this task."""


def find(client: globus_sdk.TransferClient, task: MoverTask) -> str:
    """Return Globus's id for the task, or "" if Globus does not have it."""
    label = _label(task.token)
    listed = client.task_list(filter={"label": f"={label}"})
    return next((each["task_id"] for each in listed if each["label"] == label), "")


def submit(
    client: globus_sdk.TransferClient,
    access: Access,
    task: MoverTask,
    sides: tuple[Side, Side],
    paths: Iterable[tuple[str, str]],
) -> str:
    """Submit the task and return Globus's id for it, which is the same for each try with one submission id."""
    # With external_checksum one mismatch would fail every file, and sync_level would hide files from the history.
    request = globus_sdk.TransferData(
        sides[0].collection,
        sides[1].collection,
        label=_label(task.token),
        submission_id=task.submission_id,
        verify_checksum=True,
        encrypt_data=True,
        skip_source_errors=True,
        fail_on_quota_errors=True,
        notify_on_succeeded=False,
        notify_on_failed=False,
        notify_on_inactive=False,
    )
    for source, destination in paths:
        request.add_item(source, destination, recursive=False)
    between = f"from {sides[0].login.site} to {sides[1].login.site}"
    no_consent = f"Globus needs your consent to move files {between}: {SIGN_IN_ADVICE}"
    try:
        task_id = _send(client, request)
    except globus_sdk.TransferAPIError as error:
        access.ask_for(scopes := sessions.scopes_in(error))
        if sessions.in_error(error):
            raise
        if scopes:
            raise SiteFault(access.report(no_consent)) from None
        if _is_conflict(error):
            raise Conflict from None
        if error.http_status == 400:
            raise Rejected(clients.explain(error)) from None
        if error.http_status in (403, 404, 409):
            advice = "check each globus_collection, and that Globus's own pages let you open it"
            raise SiteFault(f"files cannot be moved {between} ({clients.explain(error)}): {advice}") from None
        raise
    access.clear(no_consent)
    return task_id


def _send(client: globus_sdk.TransferClient, request: globus_sdk.TransferData) -> str:
    try:
        return client.submit_transfer(request)["task_id"]
    except globus_sdk.TransferAPIError as error:
        if not _is_conflict(error) or not _cancel_orphans(client):
            raise
    return client.submit_transfer(request)["task_id"]


def _is_conflict(error: globus_sdk.TransferAPIError) -> bool:
    return error.http_status == 409 and (error.code or "").endswith("Conflict")


def _cancel_orphans(client: globus_sdk.TransferClient) -> bool:
    """Cancel the user's open tasks that this server made and no longer knows. Return whether there were any."""
    unfinished = client.paginated.task_list(filter={"status": ["ACTIVE", "INACTIVE"]}).items()
    prefix = _label("")
    labels = {task["label"] or "": task["task_id"] for task in unfinished}
    ours = {label.removeprefix(prefix): id for label, id in labels.items() if label.startswith(prefix)}
    orphans = set(ours) - set(MoverTask.objects.filter(token__in=list(ours)).values_list("token", flat=True))
    for token in orphans:
        client.cancel_task(ours[token])
    return bool(orphans)


def _label(token: str) -> str:
    """Return a task's label. It names this server too, since one person may use two servers."""
    return f"swif-{salted_hmac('transfers.globus', '', algorithm='sha256').hexdigest()[:8]}-{token}"
