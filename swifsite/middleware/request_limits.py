"""Limits on requests. A request that is too large is refused by its headers, before its body is read."""

import re
from collections import defaultdict
from io import BytesIO

from django.conf import settings
from django.core.exceptions import BadRequest, DisallowedHost, RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.core.signals import request_started
from django.dispatch import receiver
from django.forms.formsets import INITIAL_FORM_COUNT, TOTAL_FORM_COUNT
from django.http import HttpRequest, HttpResponse, JsonResponse, QueryDict
from django.shortcuts import render
from django.utils.deprecation import MiddlewareMixin
from gunicorn.http.errors import ParseException

from sites import units
from workflows.actions.imports import MAX_IMPORT_BYTES
from workflows.formats import jsub
from workflows.pipelines.formats import task_xml

SIGN_IN_BYTES = 100_000
MOST_ROWS = 100
MOST_SEARCH_WORDS = 50
# Limits by route name. Other routes have DATA_UPLOAD_MAX_MEMORY_SIZE. docs/api.md lists them.
BYTES = {
    **dict.fromkeys(["login", "tokens"], SIGN_IN_BYTES),
    **dict.fromkeys(["task-list", "task-validate"], task_xml.MAX_BYTES),
    "job-add-jsub": jsub.MAX_BYTES,
    "workflow-import-file": MAX_IMPORT_BYTES,
}
# A form is stored before its view checks the sender, so these limits are only for signed-in users.
UPLOAD_BYTES = dict.fromkeys(["submit", "submit-wdl"], 4 * 10**9)


class SizeMiddleware(MiddlewareMixin):
    """This must come before CsrfViewMiddleware, which reads forms."""

    def process_view(self, request: HttpRequest, *view: object) -> HttpResponse | None:
        assert request.resolver_match
        route, usual = request.resolver_match.view_name, _usual()
        limit, who = BYTES.get(route, usual), ""
        if route in UPLOAD_BYTES:
            limit, who = (UPLOAD_BYTES[route], "") if request.user.is_authenticated else (usual, "until you sign in")
        if "HTTP_TRANSFER_ENCODING" in request.META:
            if limit > usual:
                limit, who = usual, "without a Content-Length"
            _read_chunks(request, limit + 1)
        if int(request.META.get("CONTENT_LENGTH") or 0) <= limit:
            return None
        return _refuse(
            request, f"the request is larger than {units.rounded(limit)}{who and f', which is the limit {who}'}", 413
        )


@receiver(request_started)
def read_as_utf_8(environ: dict[str, str], **signal: object) -> None:
    """Drop the charset, since Django would decode with any codec named there, even one that decompresses."""
    if "CONTENT_TYPE" in environ:
        environ["CONTENT_TYPE"] = re.sub(r"(?i);\s*+charset[^;]*", "", environ["CONTENT_TYPE"])


def check_row_counts(form: QueryDict) -> None:
    """Refuse a formset that claims more rows than it has, since Django would build them all."""
    rows = defaultdict(set)
    for name in form:
        if len(parts := name.rsplit("-", 2)) == 3 and parts[1].isdecimal():
            rows[parts[0]].add(parts[1])
    for name in form:
        prefix, _, counter = name.rpartition("-")
        if counter not in (TOTAL_FORM_COUNT, INITIAL_FORM_COUNT):
            continue
        if not re.fullmatch("[0-9]{1,9}", claimed := str(form[name])) or int(claimed) > len(rows[prefix]):
            raise BadRequest(f"the form's {counter} does not agree with the rows that it has")
        if int(claimed) > MOST_ROWS:
            raise BadRequest(f"the form has more than {MOST_ROWS} rows")


def check_search(query: QueryDict) -> None:
    """Refuse a long search, since the admin makes a condition of each word for each column."""
    if any(len(query.get(name, "").split()) > MOST_SEARCH_WORDS for name in ("q", "term")):
        raise BadRequest(f"a search may have at most {MOST_SEARCH_WORDS} words")


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Answer a request that Django itself refuses."""
    match exception:
        case RequestDataTooBig():
            return _refuse(request, f"the form's fields are larger than {units.rounded(_usual())}", 413)
        case TooManyFieldsSent():
            return _refuse(request, f"the request has more than {settings.DATA_UPLOAD_MAX_NUMBER_FIELDS} fields", 413)
        case TooManyFilesSent():
            return _refuse(request, f"the request has more than {settings.DATA_UPLOAD_MAX_NUMBER_FILES} files", 413)
        case BadRequest():
            return _refuse(request, str(exception), 400)
        case DisallowedHost():
            return _refuse(request, "the server does not answer to this host name; see SWIF_ALLOWED_HOSTS", 400)
    return _refuse(request, "the request cannot be read", 400)


def _read_chunks(request: HttpRequest, most: int) -> None:
    """Read a chunked body. Django would take it for an empty one, and an action would lose its selector."""
    try:
        content = request.META["wsgi.input"].read(most)
    except (OSError, ParseException):
        raise BadRequest("the request's chunks cannot be read") from None
    request._stream = BytesIO(content)
    request.META["CONTENT_LENGTH"] = str(len(content))


def _usual() -> int:
    return settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0


def _refuse(request: HttpRequest, reason: str, status: int) -> HttpResponse:
    # A page needs what the later middleware adds.
    if request.path.startswith("/api/") or not hasattr(request, "htmx"):
        return JsonResponse({"detail": reason}, status=status)
    return render(request, "refused.html", {"reason": reason}, status=status)
