"""The errors, in the OpenAPI description."""

from typing import Any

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


def add_errors(result: dict[str, Any], **arguments: Any) -> dict[str, Any]:
    result["components"]["schemas"]["Error"] = ERROR
    for operation in (each for methods in result["paths"].values() for each in methods.values()):
        for status, meaning in MEANINGS.items():
            content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
            operation["responses"][status] = {"description": meaning, "content": content}
    return result
