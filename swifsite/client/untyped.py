"""The types of the API's JSON. Importing `typing` would add a tenth to the time that a command takes."""

__all__ = ["Any", "Record"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any
else:
    Any = object

Record = dict[str, Any]
