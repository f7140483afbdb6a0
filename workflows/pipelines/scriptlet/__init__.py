"""Runs one scriptlet. These files are copied to its attempt, so they use only Python 3.9's standard library."""

from typing import Any

# A value from a user's script or expression, on which any operation may be tried.
Dynamic = Any
