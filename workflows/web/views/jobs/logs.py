"""An attempt's stdout and stderr: their ends, following them as they grow, and downloading them."""

from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render

from sites.models import slug
from workflows.errors import Invalid, NotFound
from workflows.models import Attempt
from workflows.permissions import Right
from workflows.reports import logs
from workflows.web.decorators import Context, PageRequest, attachment, is_id, page
from workflows.web.views import find_workflow

TAIL_BYTES = 100_000


def find_attempt(request: PageRequest, attempt_id: int) -> Attempt:
    attempt = get_object_or_404(Attempt.objects.select_related("job", "login__site", "login__user"), id=attempt_id)
    attempt.workflow = find_workflow(request, attempt.workflow_id, Right.SEE_DETAILS)
    return attempt


def unread(attempt: Attempt) -> list[Context]:
    """Name the attempt's logs, which the browser then fetches. A page itself never waits for a site."""
    if not attempt.batch_id or (attempt.may_be_running and not attempt.started_at):
        return []
    streams = ["stdout"] if attempt.log_path("stdout") == attempt.log_path("stderr") else ["stderr", "stdout"]
    return [{"stream": stream, "unread": True} for stream in streams]


@page
def tail(request: PageRequest, attempt_id: int, stream: str) -> HttpResponse:
    """Show the end of a log or, given an offset, only what has been written since."""
    attempt = find_attempt(request, attempt_id)
    if "offset" not in request.GET:
        return render(request, "job/log.html", {"attempt": attempt, "log": _read(request, attempt, stream)})
    if not is_id(offset := request.GET["offset"]):
        raise Invalid("the offset must be a whole number")
    log = _read(request, attempt, stream, int(offset))
    return render(request, "job/log_text.html", {"attempt": attempt, "log": log})


def _read(request: PageRequest, attempt: Attempt, stream: str, offset: int | None = None) -> Context:
    found = {"stream": stream, "growing": attempt.may_be_running, "following": offset is not None, "end": offset or 0}
    try:
        log = logs.read(request.user, attempt, stream, TAIL_BYTES, offset)
        # A browser could not hold all that some jobs print, so following skips ahead.
        if offset is not None and (log.size < offset or log.size - log.start > TAIL_BYTES):
            log = logs.read(request.user, attempt, stream, TAIL_BYTES)
    except NotFound as error:
        kept = attempt.stderr_tail if stream == "stderr" and offset is None else ""
        return found | {"error": str(error), "text": kept}
    return found | vars(log) | {"skipped": offset is not None and log.start != offset}


@page
def download(request: PageRequest, attempt_id: int, stream: str) -> StreamingHttpResponse:
    attempt = find_attempt(request, attempt_id)
    size, pieces = logs.read_whole(request.user, attempt, stream)
    name = f"{slug(attempt.job.name)}-{attempt.id}.{stream}.txt"
    # With the length, a download that a site's fault cuts short shows as failed.
    headers = attachment(name) | {"Content-Length": str(size)}
    return StreamingHttpResponse(pieces, content_type="text/plain; charset=utf-8", headers=headers)
