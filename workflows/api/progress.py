"""A reply that says how far long work has come, in lines of JSON. The last has the `status` and the `reply`."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from django.http import StreamingHttpResponse
from rest_framework import status

from workflows.actions.imports import Steps
from workflows.api import errors
from workflows.models import Workflow

log = logging.getLogger(__name__)

LINES = "application/x-ndjson"


def as_lines(steps: Steps, reply: Callable[[Workflow], Any]) -> StreamingHttpResponse:
    """A line that cannot be sent, because the client has gone, stops the work."""

    def lines() -> Iterator[str]:
        last: dict[str, Any]
        try:
            with closing(steps):
                while True:
                    yield json.dumps(next(steps)._asdict()) + "\n"
        except StopIteration as end:
            last = {"status": status.HTTP_201_CREATED, "reply": reply(end.value)}
        except Exception as error:
            if refusal := errors.handle(error, {}):
                last = {"status": refusal.status_code, "reply": refusal.data}
            else:
                log.exception("an import failed")
                detail = "the server failed, and its log says why"
                last = {"status": status.HTTP_500_INTERNAL_SERVER_ERROR, "reply": {"detail": detail}}
        yield json.dumps(last) + "\n"

    # nginx would otherwise hold the lines back.
    return StreamingHttpResponse(lines(), content_type=LINES, headers={"X-Accel-Buffering": "no"})
