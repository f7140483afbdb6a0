"""`typing.Any`, without importing `typing`, which would add a tenth to the time that a command takes."""

__all__ = ["Any"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any
else:
    Any = object
