"""The API's error replies, which are all {"detail": "one line that names the cause"}, and their OpenAPI schema."""

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions, status
from rest_framework.response import Response
from rest_framework.views import exception_handler

from sites.errors import SiteFault
from workflows.errors import Invalid, NameTaken, NotFound
from workflows.formats.values import Json

MAX_MESSAGE = 10_000
# The subclasses of Invalid come before it.
STATUSES = {NotFound: 404, NameTaken: 409, Invalid: 400, PermissionDenied: 403, SiteFault: 503}
ERROR = {
    "type": "object",
    "properties": {"detail": {"type": "string", "description": "One line that names the cause."}},
    "required": ["detail"],
}
MEANINGS = {
    "4XX": "400: bad input. 401, 403: not allowed. 404: no such thing. 409: the name is taken. 413: too large. "
    "429: too many wrong passwords; see Retry-After.",
    "503": "A site that had to be asked did not answer.",
}


def handle(error: Exception, context: dict[str, object]) -> Response | None:
    if response := _respond(error, context):
        # A message may quote the request, which can be huge or hold characters that UTF-8 cannot encode.
        detail = str(response.data["detail"]).encode(errors="backslashreplace").decode()
        response.data = {"detail": detail if len(detail) <= MAX_MESSAGE else f"{detail[:MAX_MESSAGE]}..."}
    return response


def _respond(error: Exception, context: dict[str, object]) -> Response | None:
    for kind, code in STATUSES.items():
        if isinstance(error, kind):
            return Response({"detail": str(error)}, code)
    if isinstance(error, exceptions.ValidationError):
        return Response({"detail": _first_message(error.detail)}, status.HTTP_400_BAD_REQUEST)
    return exception_handler(error, context)


@csrf_exempt
def no_such_route(request: HttpRequest) -> JsonResponse:
    detail = f"there is no route {request.path}; routes end with /, and take ids rather than names"
    return JsonResponse({"detail": detail}, status=status.HTTP_404_NOT_FOUND)


def _first_message(detail: object) -> str:
    if isinstance(detail, dict):
        key, inner = next(iter(detail.items()))
        return _first_message(inner) if key == "non_field_errors" else f"{key}: {_first_message(inner)}"
    return _first_message(next(filter(None, detail))) if isinstance(detail, list) else str(detail)


def add_errors(result: Json, **arguments: object) -> Json:
    """Add the error replies to every operation of the OpenAPI description."""
    result["components"]["schemas"]["Error"] = ERROR
    for operation in (each for methods in result["paths"].values() for each in methods.values()):
        for code, meaning in MEANINGS.items():
            content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
            operation["responses"][code] = {"description": meaning, "content": content}
    return result
