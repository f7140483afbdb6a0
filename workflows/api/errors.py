"""Every error is {"detail": "one line that names the cause"}."""

from typing import IO, Any

from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions, parsers, status
from rest_framework.response import Response
from rest_framework.views import exception_handler

from sites.errors import SiteFault
from workflows.errors import Invalid, NameTaken, NotFound


class JSONParser(parsers.JSONParser):
    def parse(self, stream: IO[Any], media_type: str | None = None, parser_context: Any = None) -> Any:
        try:
            return super().parse(stream, media_type, parser_context)
        except RecursionError:
            raise exceptions.ParseError("the JSON is nested too deeply") from None


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, Invalid):
        codes = {NotFound: status.HTTP_404_NOT_FOUND, NameTaken: status.HTTP_409_CONFLICT}
        return Response({"detail": str(error)}, codes.get(type(error), status.HTTP_400_BAD_REQUEST))
    if isinstance(error, SiteFault):
        return Response({"detail": str(error)}, status.HTTP_503_SERVICE_UNAVAILABLE)
    if isinstance(error, PermissionDenied):
        return Response({"detail": str(error)}, status.HTTP_403_FORBIDDEN)
    if isinstance(error, exceptions.ValidationError):
        return Response({"detail": _first_message(error.detail)}, status.HTTP_400_BAD_REQUEST)
    return exception_handler(error, context)


@csrf_exempt
def no_such_route(request: HttpRequest) -> JsonResponse:
    detail = f"there is no route {request.path}; routes end with /, and take ids rather than names"
    return JsonResponse({"detail": detail}, status=status.HTTP_404_NOT_FOUND)


def _first_message(detail: Any) -> str:
    if isinstance(detail, dict):
        key, inner = next(iter(detail.items()))
        return _first_message(inner) if key == "non_field_errors" else f"{key}: {_first_message(inner)}"
    return _first_message(next(filter(None, detail))) if isinstance(detail, list) else str(detail)
